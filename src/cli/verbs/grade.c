#include "cli/common_flags.h"
#include "cli/outcome.h"

#include <stdio.h>

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    dsec_grade_opts opts = DSEC_GRADE_OPTS_INIT;
    opts.keep = o->kept.items;
    opts.restore = o->restored.items;
    opts.layers = o->layers.items;
    opts.env = o->env.items;
    opts.cwd = o->cwd;
    opts.user = o->user;
    opts.timeout_ms = o->timeout_ms;
    opts.output_limit = o->output_limit;
    AUTO_RESULT dsec_exec *verdict = NULL;
    dsec_error err;
    if (dsec_sandbox_grade(&verdict, call->client, call->operands.items[0], call->operands.items + 1, &opts, &err) < 0)
        return verb_failed(call, &err);
    if (!o->json) {
        fwrite(verdict->out.data, 1, verdict->out.size, stdout);
        fflush(stdout);
        fwrite(verdict->err.data, 1, verdict->err.size, stderr);
    }
    return outcome_report(call, verdict);
}

static const struct flag flags[] = {
    {"keep", 0, FLAG_LIST, OPTION(kept), "PATH", "Take only the changes at or beneath these; repeats"},
    {"restore", 0, FLAG_LIST, OPTION(restored), "PATH", "Put back as the image has it, or remove; repeats"},
    {"layer", 0, FLAG_LIST, OPTION(layers), "IMAGE", "Stack the hidden tests on top; repeats, lowest first"},
    {"timeout", 0, FLAG_QUANTITY, OPTION(timeout_ms), "TIME", "Kill the verifier after this long (default 10m)",
     parse_duration, INT64_MAX},
    {"output-limit", 0, FLAG_QUANTITY, OPTION(output_limit), "SIZE",
     "Last bytes kept of each stream (default and at most 1M)", parse_size, INT64_MAX},
    {0},
};

const struct verb grade_verb = {
    .name = "grade",
    .operands = "ID COMMAND...",
    .summary = "Run a verifier on a clean copy of a sandbox's files",
    .details =
        "The copy has none of its processes and no network, and the original is not changed. Flags go before ID.\n"
        "A PATH may hold wildcards, and one without a slash matches that name anywhere. The status is the\n"
        "verifier's, or 125 if there is no verdict.\n"
        "\n  dsec grade --keep /repo/src --restore conftest.py --layer tests -w /repo \"$id\" pytest",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .flags = {flags, process_flags, workdir_flags},
    .flags_end = FLAGS_BEFORE_OPERANDS,
    .relays_status = true,
    .run = run,
};
