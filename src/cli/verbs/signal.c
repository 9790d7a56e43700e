#include "cli/arguments.h"
#include "cli/output.h"

#include <signal.h>
#include <string.h>

/* 0 if there is no such signal. */
static int signal_number(const char *text) {
    uint64_t given;
    if (!parse_count(&given, text, NSIG - 1)) return (int)given;
    if (strncasecmp(text, "SIG", 3) == 0) text += 3;
    for (int number = 1; number < NSIG; number++)
        if (sigabbrev_np(number) && strcasecmp(text, sigabbrev_np(number)) == 0) return number;
    return 0;
}

static int run(const struct invocation *call) {
    const char **operands = call->operands.items;
    uint64_t exec_id;
    int status = argument_quantity(&exec_id, call, "EXEC", operands[1], parse_count, UINT64_MAX);
    if (status) return status;
    int number = operands[2] ? signal_number(operands[2]) : SIGTERM;
    if (number == 0) return verb_misused(call, "\"%s\" is not a signal such as TERM, SIGKILL or 9", operands[2]);
    dsec_error err;
    if (dsec_exec_signal(call->client, operands[0], exec_id, number, &err) < 0) return verb_failed(call, &err);
    if (call->options.json) print_json(json_object());
    return 0;
}

const struct verb signal_verb = {
    .name = "signal",
    .operands = "ID EXEC [SIGNAL]",
    .summary = "Send a signal to a command",
    .details = "SIGNAL is a name or a number, by default TERM, and goes to the command's process group. KILL ends "
               "every process\n"
               "that the command started.",
    .operands_min = 2,
    .operands_max = 3,
    .run = run,
};
