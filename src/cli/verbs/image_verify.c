#include "cli/output.h"
#include "cli/progress.h"

#include <inttypes.h>

static void print_report(const char *name, const dsec_verify_report *report) {
    if (report->problem_count == 0) {
        print_line("%s: whole, %s checked", name, format_size(report->checked_bytes).text);
        return;
    }
    uint64_t shown = 0;
    print_line("%s: damaged", name);
    for (; report->problems[shown]; shown++) print_line("  %s", report->problems[shown]);
    if (shown < report->problem_count) print_line("  and %" PRIu64 " more", report->problem_count - shown);
}

static int verify(json_t *records, const struct invocation *call, const char *name) {
    dsec_verify_opts opts = DSEC_VERIFY_OPTS_INIT;
    opts.on_progress = progress_show_step;
    opts.context = (char *)name;
    AUTO_RESULT dsec_verify_report *report = NULL;
    dsec_error err;
    int code = dsec_image_verify(&report, call->client, name, &opts, &err);
    progress_clear();
    if (code < 0) return verb_failed(call, &err);
    if (records)
        json_array_append_new(records,
                              json_pack("{s:o, s:I, s:I, s:o}", "name", json_of_text(name), "checked_bytes",
                                        (json_int_t)report->checked_bytes, "problem_count",
                                        (json_int_t)report->problem_count, "problems", json_of_list(report->problems)));
    else
        print_report(name, report);
    fflush(stdout);
    if (report->problem_count == 0) return 0;
    say("%s is damaged in the store; import or pull it again", name);
    return STATUS_FAILED;
}

static int run(const struct invocation *call) {
    int status = 0;
    json_auto_t *records = call->options.json ? json_array() : NULL;
    for (const char **name = call->operands.items; *name; name++)
        if (verify(records, call, *name) != 0) status = STATUS_FAILED;
    if (json_array_size(records) > 0) print_json(json_incref(records));
    return status;
}

const struct verb image_verify_verb = {
    .name = "image verify",
    .operands = "NAME...",
    .summary = "Read images from the store, and check every byte",
    .details = "Exits with 1 if any is damaged, or cannot be checked.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .run = run,
};
