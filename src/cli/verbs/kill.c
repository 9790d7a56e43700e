#include "cli/common_flags.h"
#include "cli/job_selection.h"
#include "cli/output.h"

#define NOT_KILLED "its sandboxes were not killed"

static int run(const struct invocation *call) {
    if (call->options.job) return job_selection_run(call, dsec_job_kill, NOT_KILLED);
    dsec_selection which = DSEC_SELECTION_INIT;
    which.flags = DSEC_KILL_PARTIAL;
    which.ids = call->operands.items;
    which.labels = call->options.labels.items;
    if (!which.ids == !which.labels) return verb_misused(call, "kill needs either ids, --label or --job");
    AUTO_RESULT dsec_killed *killed = NULL;
    dsec_error err;
    if (dsec_sandbox_kill_many(&killed, call->client, &which, &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(json_of_list(killed->ids.items));
    else
        for (size_t i = 0; i < killed->ids.count; i++) puts(killed->ids.items[i]);
    for (size_t i = 0; i < killed->unknown_ids.count; i++) say("no such sandbox: \"%s\"", killed->unknown_ids.items[i]);
    say_unreachable(killed->unreachable_nodes, NOT_KILLED);
    for (size_t i = 0; i < killed->unreachable_ids.count; i++)
        say("%s may still be running", killed->unreachable_ids.items[i]);
    return killed->unknown_ids.count + killed->unreachable_nodes.count > 0 ? STATUS_FAILED : 0;
}

const struct verb kill_verb = {
    .name = "kill",
    .operands = "[ID...]",
    .summary = "End sandboxes, by id, label or job, and print their ids",
    .details = "It returns when none of their processes is left. An unknown id, or a node that does not answer, is an\n"
               "error, but spares no other. Killing a job also ends its lease.",
    .operands_max = ANY_NUMBER,
    .flags = {selection_flags},
    .run = run,
};
