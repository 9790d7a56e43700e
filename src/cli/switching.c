#include "cli/switching.h"

#include "cli/allocate.h"
#include "cli/output.h"

#include <errno.h>
#include <string.h>

/* Enough to keep every node of a large cluster busy. */
enum { AT_ONCE_MAX = 1024 };

struct target {
    const char *id;
    bool succeeded;
};

struct round {
    const struct switching *how;
    struct target *targets;
    size_t count;
    bool by_label, failed;
};

/* One that was chosen by its labels may have ended since, and is then no longer meant. */
static void note_outcome(struct round *r, struct target *target, const dsec_error *failure) {
    target->succeeded = !failure;
    if (!failure || (r->by_label && (failure->code == -ESHUTDOWN || failure->code == -ESRCH))) return;
    r->failed = true;
    if (strstr(failure->message, target->id))
        say("%s", failure->message);
    else
        say("%s: %s", target->id, failure->message);
}

static int act(struct round *r, dsec_queue *queue, dsec_error *err) {
    for (size_t started = 0, ended = 0; ended < r->count;) {
        if (started < r->count && started - ended < AT_ONCE_MAX) {
            struct target *target = &r->targets[started++];
            if (r->how->start(NULL, queue, target, target->id, err) == 0) continue;
            note_outcome(r, target, err);
        } else {
            AUTO_RESULT dsec_event *event = NULL;
            if (dsec_queue_next(&event, queue, -1, err) < 0) return err->code;
            if (!event || event->type != DSEC_EVENT_DONE) continue;
            note_outcome(r, event->context, event->error);
        }
        ended++;
    }
    return 0;
}

static void print_ids(const struct round *r, bool as_json) {
    json_t *ids = as_json ? json_array() : NULL;
    for (const struct target *target = r->targets; target < r->targets + r->count; target++) {
        if (target->succeeded && ids)
            json_array_append_new(ids, json_of_text(target->id));
        else if (target->succeeded)
            puts(target->id);
    }
    if (ids) print_json(ids);
}

int switching_run(const struct invocation *call, const struct switching *how) {
    if (call->options.job) return job_selection_run(call, how->for_job, how->if_unreachable);
    const struct string_list *ids = &call->operands;
    dsec_list_opts opts = DSEC_LIST_OPTS_INIT;
    opts.flags = DSEC_LIST_PARTIAL;
    opts.labels = call->options.labels.items;
    if (!ids->items == !opts.labels)
        return verb_misused(call, "%s needs either ids, --label or --job", call->verb->name);
    AUTO_RESULT dsec_sandboxes *found = NULL;
    dsec_error err;
    if (opts.labels && dsec_sandbox_list(&found, call->client, &opts, &err) < 0) return verb_failed(call, &err);

    AUTO_FREE struct target *targets = allocate(((found ? found->count : 0) + ids->count + 1) * sizeof *targets);
    struct round r = {how, targets, .by_label = found};
    for (size_t i = 0; found && i < found->count; i++)
        if (how->concerns(found->items[i])) targets[r.count++] = (struct target){found->items[i]->id};
    for (size_t i = 0; ids->items && i < ids->count; i++) targets[r.count++] = (struct target){ids->items[i]};

    dsec_queue *queue = NULL;
    int code = dsec_queue_new(&queue, call->client, &err);
    if (code == 0) code = act(&r, queue, &err);
    dsec_queue_free(queue);
    print_ids(&r, call->options.json);
    if (found) say_unreachable(found->unreachable_nodes, how->if_unreachable);
    if (code < 0) return verb_failed(call, &err);
    return r.failed || (found && found->unreachable_nodes.count > 0) ? STATUS_FAILED : 0;
}
