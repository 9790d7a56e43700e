#include "cli/common_flags.h"
#include "cli/outcome.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/signals.h"

#include <inttypes.h>

static int detach(const struct invocation *call, dsec_exec_opts opts) {
    opts.flags = (opts.flags & ~(uint32_t)DSEC_EXEC_STREAM) | DSEC_EXEC_DETACH;
    signals_release();
    AUTO_RESULT dsec_exec *exec = NULL;
    dsec_error err;
    if (dsec_exec_run(&exec, call->client, call->operands.items[0], call->operands.items + 1, &opts, &err) < 0)
        return verb_failed(call, &err);
    if (exec->cause != DSEC_EXEC_NOT_ENDED) return outcome_report(call, exec);
    if (call->options.json)
        print_json(exec_record(exec));
    else
        printf("%" PRIu64 "\n", exec->id);
    return 0;
}

static int run(const struct invocation *call) {
    const char *id = call->operands.items[0];
    dsec_exec_opts opts = exec_opts_of(&call->options);
    if (call->options.outlive) opts.flags |= DSEC_EXEC_OUTLIVE;
    if (call->options.detach) return detach(call, opts);
    struct relay r;
    if (relay_begin(&r, call) == 0)
        dsec_exec_run_async(&r.op, r.queue, NULL, id, call->operands.items + 1, &opts, &r.failure);
    r.signalled_sandbox = id;
    relay_follow(&r);
    return outcome_of_relay(call, &r);
}

static const struct flag flags[] = {
    {"detach", 'd', FLAG_SWITCH, OPTION(detach), NULL,
     "Print the exec's number once it has started, and leave it running"},
    {"outlive", 0, FLAG_SWITCH, OPTION(outlive), NULL, "Let the command go on if dsec dies; by default it is killed"},
    {0},
};

const struct verb exec_verb = {
    .name = "exec",
    .operands = "ID COMMAND...",
    .summary = "Run a command in a sandbox",
    .details = "Flags go before ID. No shell is involved. SIGINT and SIGTERM are passed on to the command.\n"
               "\n  dsec exec --timeout 5m -w /src \"$id\" pytest -x\n  dsec exec -it \"$id\" bash",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .flags = {command_flags, key_flags, flags, process_flags, workdir_flags},
    .flags_end = FLAGS_BEFORE_OPERANDS,
    .relays_status = true,
    .catches_signals = true,
    .run = run,
};
