#include "cli/arguments.h"
#include "cli/output.h"
#include "cli/records.h"

static int run(const struct invocation *call) {
    uint64_t ttl_ms;
    int status = argument_quantity(&ttl_ms, call, "TIME", call->operands.items[1], parse_duration, INT64_MAX);
    if (status) return status;
    AUTO_RESULT dsec_sandbox *sandbox = NULL;
    dsec_error err;
    if (dsec_sandbox_extend(&sandbox, call->client, call->operands.items[0], ttl_ms, &err) < 0)
        return verb_failed(call, &err);
    if (call->options.json)
        print_json(sandbox_record(sandbox));
    else
        puts(format_time(sandbox->expires_unix_ms).text);
    return 0;
}

const struct verb extend_verb = {
    .name = "extend",
    .operands = "ID TIME",
    .summary = "Set how long a sandbox has left, and print when it expires",
    .details = "TIME, such as 30m, counts from now, and may be less than was left.",
    .operands_min = 2,
    .operands_max = 2,
    .run = run,
};
