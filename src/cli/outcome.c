#include "cli/outcome.h"

#include "cli/output.h"
#include "cli/records.h"

#include <inttypes.h>

static const char *ending_in_words(const dsec_exec *exec) {
    switch (exec->cause) {
    case DSEC_EXEC_EXITED:
    case DSEC_EXEC_SIGNALED:
    case DSEC_EXEC_SANDBOX_ENDED:
        return NULL;
    case DSEC_EXEC_TIMEOUT:
        return "timeout: the command ran out of time and was killed";
    case DSEC_EXEC_OUT_OF_MEMORY:
        return "out of memory: the command was killed";
    case DSEC_EXEC_CANCELLED:
        return "the command was cancelled";
    case DSEC_EXEC_NOT_STARTED:
        return "the command was not started";
    case DSEC_EXEC_PROCESS_LIMIT:
        return "process limit: the command made too many processes or threads and was killed";
    case DSEC_EXEC_OUTPUT_LIMIT:
        return "output limit: the command wrote too much and was killed, so its output is truncated";
    case DSEC_EXEC_DISK_FULL:
        return "disk full: the command filled its scratch space and was killed";
    default:
        return "the command ended for a reason that this version does not know";
    }
}

void outcome_explain(const dsec_exec *exec, const char *subject) {
    const char *ending = ending_in_words(exec), *colon = *exec->detail ? ": " : "";
    if (exec->cause == DSEC_EXEC_SANDBOX_ENDED && !*exec->detail)
        say("the sandbox has ended: %s", dsec_sandbox_cause_name(exec->sandbox_cause));
    else if (ending || *exec->detail)
        say("%s%s%s%s", subject, ending ? ending : "", ending ? colon : "", exec->detail);
    if (exec->blame == DSEC_BLAME_PLATFORM) say("the platform is to blame, so this says nothing about the command");
    if (exec->oom_kills > 0 && exec->cause != DSEC_EXEC_OUT_OF_MEMORY)
        say("out of memory: %" PRIu32 " of the sandbox's processes were killed meanwhile", exec->oom_kills);
    if (exec->truncated && exec->cause == DSEC_EXEC_SANDBOX_ENDED)
        say("output truncated: what had not arrived was lost with the sandbox");
    else if (exec->truncated && exec->cause != DSEC_EXEC_OUTPUT_LIMIT)
        say("output truncated: the command wrote %" PRIu64 " bytes to stdout and %" PRIu64
            " to stderr, and only the last were kept (see --output-limit)",
            exec->out_total, exec->err_total);
    if (exec->shell_ended) say("the shell session ended; the next command starts a new one");
}

static int report(const struct invocation *call, const dsec_exec *exec, const dsec_sandbox *sandbox) {
    if (call->options.json) {
        json_t *record = exec_record(exec);
        record_add_output(record, exec);
        if (sandbox) record_add_incidents(record, sandbox->incidents);
        print_json(record);
        fflush(stdout);
    }
    outcome_explain(exec, "");
    return exec_status(exec);
}

int outcome_report(const struct invocation *call, const dsec_exec *exec) {
    return report(call, exec, NULL);
}

int outcome_of_run(const struct invocation *call, struct relay *r, const dsec_sandbox *sandbox) {
    AUTO_RESULT dsec_event *done = r->done;
    return done ? report(call, done->exec, sandbox) : relay_check(r, call);
}

int outcome_of_relay(const struct invocation *call, struct relay *r) {
    return outcome_of_run(call, r, NULL);
}
