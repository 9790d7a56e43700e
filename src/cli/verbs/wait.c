#include "cli/output.h"
#include "cli/records.h"
#include "cli/verb.h"

static int run(const struct invocation *call) {
    AUTO_RESULT dsec_sandbox *sandbox = NULL;
    dsec_error err;
    if (dsec_sandbox_wait(&sandbox, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(inspected_sandbox_record(sandbox));
    else if (sandbox->main_result)
        printf("%s %d\n", dsec_sandbox_cause_name(sandbox->cause), sandbox->exit_code);
    else
        puts(dsec_sandbox_cause_name(sandbox->cause));
    if (sandbox->blame != DSEC_BLAME_PLATFORM) return 0;
    say("the platform is to blame: %s", sandbox->detail);
    return STATUS_PLATFORM;
}

const struct verb wait_verb = {
    .name = "wait",
    .operands = "ID",
    .summary = "Wait until a sandbox has ended, and print why",
    .details =
        "After the cause `exited` comes the main command's status, unless a guest powered off. dsec itself exits\n"
        "with 0, or with 125 if the platform is to blame.",
    .operands_min = 1,
    .operands_max = 1,
    .run = run,
};
