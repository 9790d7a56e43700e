#include "cli/job_selection.h"

#include "cli/allocate.h"
#include "cli/output.h"

#include <string.h>

char *job_name_of(const char *claim) {
    return allocate_text("%.*s", (int)strcspn(claim, ":"), claim);
}

int job_selection_run(const struct invocation *call, job_action act, const char *if_unreachable) {
    if (call->operands.items || call->options.labels.items)
        return verb_misused(call, "%s takes ids, --label or --job, but only one of them", call->verb->name);
    AUTO_FREE char *name = job_name_of(call->options.job);
    dsec_list_opts which = DSEC_LIST_OPTS_INIT;
    which.flags = DSEC_LIST_PARTIAL;
    which.job = name;
    dsec_job_opts opts = DSEC_JOB_OPTS_INIT;
    opts.flags = DSEC_JOB_PARTIAL;
    AUTO_RESULT dsec_sandboxes *members = NULL;
    AUTO_RESULT dsec_job *job = NULL;
    dsec_error err;
    if (dsec_sandbox_list(&members, call->client, &which, &err) < 0 || act(&job, call->client, name, &opts, &err) < 0)
        return verb_failed(call, &err);
    json_t *ids = call->options.json ? json_array() : NULL;
    for (size_t i = 0; i < members->count; i++) {
        if (ids)
            json_array_append_new(ids, json_of_text(members->items[i]->id));
        else
            puts(members->items[i]->id);
    }
    if (ids) print_json(ids);
    say_unreachable(job->unreachable_nodes, if_unreachable);
    return job->unreachable_nodes.count > 0 ? STATUS_FAILED : 0;
}
