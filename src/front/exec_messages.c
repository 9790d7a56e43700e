#include "front/exec_messages.h"

#include "base/text.h"
#include "node/result.h"

#include <string.h>

enum { SIGNAL_MAX = 64, SHELL_NAME_MAX = 64 };

void exec_result_fill(struct exec_result *out, struct wire_result result, struct frame *frame,
                      const struct sandbox *sandbox) {
    Dsec__V1__ExecResult *m = &out->message;
    out->detail.message[0] = '\0';
    if (frame) frame_next_text(out->detail.message, sizeof out->detail.message, frame);
    result_describe(m, result, out->detail.message);
    const Dsec__V1__Ending *ending = sandbox_ending(sandbox);
    if (m->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SANDBOX_ENDED && ending) {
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
