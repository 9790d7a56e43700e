#include "front/exec_messages.h"

#include "base/text.h"

#include <string.h>

enum { SIGNAL_MAX = 64, SHELL_NAME_MAX = 64 };

void exec_result_fill(struct exec_result *out, struct wire_result result, struct frame *frame,
                      const struct sandbox *sandbox) {
    wire_result_check(&result);
    Dsec__V1__ExecResult *m = &out->message;
    *m = (Dsec__V1__ExecResult)DSEC__V1__EXEC_RESULT__INIT;
    out->detail.message[0] = '\0';
    if (frame) frame_next_text(out->detail.message, sizeof out->detail.message, frame);
    m->detail = out->detail.message;
    m->cause = (Dsec__V1__ExecCause)result.cause;
    m->blame = (Dsec__V1__Blame)result.blame;
    m->exit_code = result.exit_code;
    m->signal = result.signal;
    m->wall_ns = result.wall_ns;
    m->cpu_ns = result.cpu_ns;
    m->stalled_ns = result.stalled_ns;
    m->stdout_bytes = result.sizes[0];
    m->stderr_bytes = result.sizes[1];
    m->oom_kills = result.oom_kills;
    m->truncated = (result.flags & RESULT_TRUNCATED) != 0;
    m->output_held = (result.flags & RESULT_OUTPUT_HELD) != 0;
    m->shell_started = (result.flags & RESULT_SHELL_STARTED) != 0;
    m->shell_ended = (result.flags & RESULT_SHELL_ENDED) != 0;
    const Dsec__V1__Ending *ending = sandbox_ending(sandbox);
    if (result.cause == EXEC_SANDBOX_ENDED && ending) {
        m->sandbox_cause = ending->cause;
        m->blame = ending->blame;
        sandbox_ended_error(sandbox, &out->detail);
        text_scrub(out->detail.message);
    }
}

int signal_check(uint32_t signal, dsec_error *err) {
    if (signal >= 1 && signal <= SIGNAL_MAX) return 0;
    return error_set(err, -EINVAL, "signal %u is not between 1 and %d", signal, SIGNAL_MAX);
}

int shell_name_check(const char **name, dsec_error *err) {
    if (!**name) *name = "default";
    if (strlen(*name) <= SHELL_NAME_MAX) return 0;
    return error_set(err, -EINVAL, "a shell's name is too long: the limit is %d bytes", SHELL_NAME_MAX);
}
