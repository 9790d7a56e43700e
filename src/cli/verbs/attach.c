#include "cli/arguments.h"
#include "cli/outcome.h"

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    uint64_t exec_id;
    int status = argument_quantity(&exec_id, call, "EXEC", call->operands.items[1], parse_count, UINT64_MAX);
    if (status) return status;
    dsec_attach_opts opts = DSEC_ATTACH_OPTS_INIT;
    opts.flags = (o->json ? 0 : DSEC_EXEC_STREAM) | (o->interactive ? DSEC_EXEC_STDIN : 0);
    opts.out_offset = o->out_offset;
    opts.err_offset = o->err_offset;
    struct relay r;
    if (relay_begin(&r, call) == 0)
        dsec_exec_attach_async(&r.op, r.queue, NULL, call->operands.items[0], exec_id, &opts, &r.failure);
    relay_follow(&r);
    return outcome_of_relay(call, &r);
}

static const struct flag flags[] = {
    {"stdout-offset", 0, FLAG_QUANTITY, OPTION(out_offset), "N", "Skip this many bytes of stdout", parse_offset,
     INT64_MAX},
    {"stderr-offset", 0, FLAG_QUANTITY, OPTION(err_offset), "N", "Skip this many bytes of stderr", parse_offset,
     INT64_MAX},
    {"interactive", 'i', FLAG_SWITCH, OPTION(interactive), NULL, "Pass stdin on, if the command was started with -i"},
    {"tty", 't', FLAG_SWITCH, OPTION(terminal), NULL, "Join your terminal to that of a command started with -t"},
    {0},
};

const struct verb attach_verb = {
    .name = "attach",
    .operands = "ID EXEC",
    .summary = "Follow a command that is running, or replay one that has ended",
    .details = "EXEC is a number from `dsec exec -d` or `dsec execs`; a sandbox's main command is 1.\n"
               "Interrupting attach leaves the command running.",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {flags},
    .relays_status = true,
    .catches_signals = true,
    .run = run,
};
