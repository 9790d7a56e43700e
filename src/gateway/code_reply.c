#include "gateway/code_reply.h"

#include "base/clock.h"
#include "base/memory.h"
#include "calls/builds.h"
#include "gateway/json_write.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

/* Those that no repeat would cure. */
static bool blames_request(int code) {
    static const int codes[] = {ENOTSUP, ENOEXEC,      ENOENT, ENODEV, EDQUOT,  EACCES, EPERM, EINVAL,
                                E2BIG,   ENAMETOOLONG, EFBIG,  EISDIR, ENOTDIR, EEXIST, ELOOP, EROFS};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (code == -codes[i]) return true;
    return false;
}

/* NULL unless a limit ended it for which SandboxFusion has no status. */
static const char *limit_reached(const Dsec__V1__ExecResult *result) {
    switch (result->cause) {
    case DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_OUT_OF_MEMORY:
        return "out of memory";
    case DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_PROCESS_LIMIT:
        return "process limit reached";
    case DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_OUTPUT_LIMIT:
        return "output limit reached";
    case DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_DISK_FULL:
        return "disk full";
    default:
        return NULL;
    }
}

/* As Python's subprocess gives it: a signal is negative. */
static int return_code(const Dsec__V1__ExecResult *result) {
    if (limit_reached(result)) return -SIGKILL;
    return result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SIGNALED ? -(int)result->signal : result->exit_code;
}

static void write_step(struct buffer *out, const Dsec__V1__StepResult *step) {
    if (!step) {
        buffer_append_text(out, "null");
        return;
    }
    bool timed_out = step->result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_TIMEOUT;
    char code[16] = "null";
    if (!timed_out) snprintf(code, sizeof code, "%d", return_code(step->result));
    buffer_printf(out, "{\"status\":\"%s\",\"execution_time\":%.6f,\"return_code\":%s,\"stdout\":",
                  timed_out ? "TimeLimitExceeded" : "Finished", (double)step->result->wall_ns / NS_PER_S, code);
    json_write_bytes(out, step->stdout.data, step->stdout.len);
    buffer_append_text(out, ",\"stderr\":");
    json_write_bytes(out, step->stderr.data, step->stderr.len);
    buffer_append_text(out, "}");
}

static void write_reply(struct buffer *out, const char *status, const char *message, const char *node,
                        const Dsec__V1__StepResult *compiled, const Dsec__V1__StepResult *ran) {
    buffer_append_text(out, "{\"status\":");
    json_write_text(out, status);
    buffer_append_text(out, ",\"message\":");
    json_write_text(out, message);
    buffer_append_text(out, ",\"compile_result\":");
    write_step(out, compiled);
    buffer_append_text(out, ",\"run_result\":");
    write_step(out, ran);
    buffer_append_text(out, ",\"executor_pod_name\":");
    *node ? json_write_text(out, node) : buffer_append_text(out, "null");
    buffer_append_text(out, ",\"files\":{");
    for (size_t i = 0; ran && i < ran->n_files; i++) {
        if (i) buffer_append_text(out, ",");
        json_write_text(out, ran->files[i]->path);
        buffer_append_text(out, ":");
        json_write_base64(out, ran->files[i]->content.data, ran->files[i]->content.len);
    }
    buffer_append_text(out, "}}");
}

int code_reply_write(struct buffer *out, const struct code_outcome *outcome, dsec_error *err) {
    const dsec_error *failure = &outcome->failure;
    if (failure->code) {
        if (!blames_request(failure->code)) return error_set(err, -EAGAIN, "%s", failure->message);
        write_reply(out, "SandboxError", failure->message, outcome->node, NULL, NULL);
        return 0;
    }
    const Dsec__V1__StepResult *last = outcome->ran ? outcome->ran : outcome->compiled;
    if (!last || !last->result || (outcome->compiled && !outcome->compiled->result) ||
        (!outcome->ran && step_succeeded(last)))
        return error_set(err, -EAGAIN, "the node gave no result");
    const Dsec__V1__ExecResult *result = last->result;
    if (result->blame == DSEC__V1__BLAME__BLAME_CALLER &&
        result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED) {
        write_reply(out, "SandboxError", result->detail, outcome->node, NULL, NULL);
        return 0;
    }
    if (result->blame != DSEC__V1__BLAME__BLAME_WORKLOAD)
        return error_set(err, -EAGAIN, "the platform spoiled the run%s%s", *result->detail ? ": " : "", result->detail);
    const char *limit = limit_reached(result);
    char message[512];
    snprintf(message, sizeof message, "%s%s%s", limit ? limit : "", limit && *result->detail ? ": " : "",
             result->detail);
    write_reply(out, step_succeeded(last) ? "Success" : "Failed", step_succeeded(last) ? "" : message, outcome->node,
                outcome->compiled, outcome->ran);
    return 0;
}
