#include "cli/common_flags.h"
#include "cli/outcome.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/signals.h"

#include <signal.h>

enum {
    ORPHAN_IDLE_MS = 10000, /* ends the sandbox if we are killed outright */
    DEFAULT_TTL_MS = 3600000,
    TTL_MARGIN_MS = 60000,
    INTERRUPTED_CREATE_MS = 2000,
};

/* Even after a signal this waits a little for the answer: a sandbox whose id we never learn cannot be killed. */
static dsec_event *await_sandbox(struct relay *r, const struct invocation *call) {
    int queue_fd = dsec_queue_fd(r->queue, &r->failure);
    int patience_ms = progress_patience_ms(call);
    while (r->failure.code == 0) {
        int timeout_ms = r->fatal_signal ? INTERRUPTED_CREATE_MS : patience_ms;
        if (signals_poll(&(struct pollfd){queue_fd, POLLIN}, 1, timeout_ms) == 0) {
            if (r->fatal_signal) break;
            progress_explain_wait(call);
            patience_ms = -1;
        }
        for (int number; (number = signals_take());)
            if (number != SIGWINCH) r->fatal_signal = number;
        dsec_event *event;
        if (dsec_queue_next(&event, r->queue, 0, &r->failure) <= 0) continue;
        if (event->sandbox) return event;
        if (event->error) r->failure = *event->error;
        dsec_free(event);
    }
    return NULL;
}

static dsec_event *create(struct relay *r, const struct invocation *call) {
    const struct options *o = &call->options;
    dsec_create_opts opts = create_opts_of(o);
    if (!opts.idle_ms) opts.idle_ms = ORPHAN_IDLE_MS;
    if (!opts.ttl_ms && o->timeout_ms + TTL_MARGIN_MS > DEFAULT_TTL_MS) opts.ttl_ms = o->timeout_ms + TTL_MARGIN_MS;
    dsec_op *op;
    if (dsec_sandbox_create_async(&op, r->queue, NULL, call->operands.items[0], 1, &opts, &r->failure) < 0) return NULL;
    dsec_event *created = await_sandbox(r, call);
    dsec_op_free(op);
    return created;
}

static dsec_sandbox *inspect(const struct invocation *call, const char *id) {
    dsec_sandbox *sandbox = NULL;
    dsec_error err;
    if (dsec_sandbox_inspect(&sandbox, call->client, id, &err) == 0 && sandbox->state == DSEC_STATE_UNREACHABLE) {
        dsec_free(sandbox);
        say("the incidents are not known: the node does not answer");
        return NULL;
    }
    if (!sandbox) say("the incidents are not known: %s", err.message);
    return sandbox;
}

static int run(const struct invocation *call) {
    struct relay r;
    AUTO_RESULT dsec_event *created = relay_begin(&r, call) == 0 ? create(&r, call) : NULL;
    const char *id = r.signalled_sandbox = created ? created->sandbox->id : NULL;
    if (id && !r.fatal_signal) {
        dsec_exec_opts opts = exec_opts_of(&call->options);
        opts.flags |= DSEC_EXEC_ENTRYPOINT;
        opts.env = NULL; /* these three are the sandbox's already */
        opts.cwd = opts.user = NULL;
        dsec_exec_run_async(&r.op, r.queue, NULL, id, call->operands.items + 1, &opts, &r.failure);
    }
    relay_follow(&r);

    /* The sandbox goes before anything more is printed, since printing can block. */
    signals_release();
    dsec_error err;
    bool is_left = id && dsec_sandbox_kill(call->client, id, &err) < 0;
    if (is_left) say("sandbox %s is left to its idle timeout: %s", id, err.message);
    AUTO_RESULT dsec_sandbox *ended = id && !is_left && r.done && call->options.json ? inspect(call, id) : NULL;
    int status = outcome_of_run(call, &r, ended);
    return is_left ? STATUS_PLATFORM : status;
}

const struct verb run_verb = {
    .name = "run",
    .operands = "IMAGE [COMMAND...]",
    .summary = "Run one command in a new sandbox, and then kill it",
    .details =
        "COMMAND follows the image's entrypoint, and defaults to its cmd. A reference that the store lacks is pulled.\n"
        "Flags go before IMAGE. --idle defaults to 10s, which ends the sandbox even if dsec is killed outright.\n"
        "\n  dsec run --timeout 10s base python3 -c 'print(6 * 7)'",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .flags = {command_flags, resource_flags, sandbox_flags, rule_flags, process_flags, workdir_flags},
    .flags_end = FLAGS_BEFORE_OPERANDS,
    .relays_status = true,
    .catches_signals = true,
    .run = run,
};
