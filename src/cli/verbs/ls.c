#include "base/clock.h"
#include "cli/allocate.h"
#include "cli/common_flags.h"
#include "cli/job_selection.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"

static struct quantity_text time_between(int64_t from_ms, int64_t to_ms) {
    return format_duration(to_ms > from_ms ? (uint64_t)(to_ms - from_ms) : 0);
}

static void print_table(const dsec_sandboxes *sandboxes) {
    int64_t now_ms = clock_unix_ms();
    struct table table = {0};
    TABLE_ROW(&table, "ID", "IMAGE", "STATE", "AGE", "LEFT", "BACKEND", "PROJECT", "LABELS");
    for (size_t i = 0; i < sandboxes->count; i++) {
        const dsec_sandbox *s = sandboxes->items[i];
        AUTO_FREE char *ended = allocate_text("ended:%s", dsec_sandbox_cause_name(s->cause)),
                       *labels = join(s->labels, ",");
        struct quantity_text age = time_between(s->created_unix_ms, now_ms),
                             left = time_between(now_ms, s->expires_unix_ms);
        bool expires = s->state == DSEC_STATE_RUNNING || s->state == DSEC_STATE_PAUSED;
        TABLE_ROW(&table, s->id, s->image, s->state == DSEC_STATE_ENDED ? ended : dsec_sandbox_state_name(s->state),
                  s->created_unix_ms ? age.text : "", expires ? left.text : "", s->backend, s->project, labels);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->quiet && o->json) return verb_misused(call, "give --quiet or --json, not both");
    dsec_list_opts opts = DSEC_LIST_OPTS_INIT;
    opts.flags = DSEC_LIST_PARTIAL | (o->all ? DSEC_LIST_ENDED : 0);
    opts.labels = o->labels.items;
    AUTO_FREE char *job = job_name_of(o->job ? o->job : "");
    opts.job = job;
    AUTO_RESULT dsec_sandboxes *sandboxes = NULL;
    dsec_error err;
    if (dsec_sandbox_list(&sandboxes, call->client, &opts, &err) < 0) return verb_failed(call, &err);
    if (o->quiet)
        for (size_t i = 0; i < sandboxes->count; i++) puts(sandboxes->items[i]->id);
    else if (o->json)
        PRINT_RECORDS(sandboxes, sandbox_record);
    else
        print_table(sandboxes);
    say_unreachable(sandboxes->unreachable_nodes, "its sandboxes are not listed");
    return sandboxes->unreachable_nodes.count > 0 ? STATUS_FAILED : 0;
}

static const struct flag flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Include those that have ended and can still be inspected"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only ids"},
    {0},
};

const struct verb ls_verb = {
    .name = "ls",
    .operands = "",
    .summary = "List sandboxes, oldest first",
    .details =
        "In a cluster they come node by node. A node that does not answer is named on stderr, and the status is 1.",
    .flags = {flags, selection_flags},
    .run = run,
};
