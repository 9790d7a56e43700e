#include "cli/output.h"
#include "cli/progress.h"

#include <inttypes.h>

static int run(const struct invocation *call) {
    bool is_dry = call->options.dry_run;
    dsec_gc_opts opts = DSEC_GC_OPTS_INIT;
    opts.flags = is_dry ? DSEC_GC_DRY_RUN : 0;
    opts.on_progress = progress_show_step;
    AUTO_RESULT dsec_gc_report *report = NULL;
    dsec_error err;
    int code = dsec_image_gc(&report, call->client, &opts, &err);
    progress_clear();
    if (code < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(json_pack("{s:I, s:I, s:I, s:b}", "layers", (json_int_t)report->layers, "packs",
                             (json_int_t)report->packs, "freed_bytes", (json_int_t)report->freed_bytes, "dry_run",
                             is_dry));
    else
        printf("%s %s in %" PRIu64 " layer%s and %" PRIu64 " pack%s\n", is_dry ? "would free" : "freed",
               format_size(report->freed_bytes).text, report->layers, report->layers == 1 ? "" : "s", report->packs,
               report->packs == 1 ? "" : "s");
    return 0;
}

static const struct flag flags[] = {
    {"dry-run", 0, FLAG_SWITCH, OPTION(dry_run), NULL, "Count, and delete nothing"},
    {0},
};

const struct verb image_gc_verb = {
    .name = "image gc",
    .operands = "",
    .summary = "Delete from the store what no image or sandbox needs",
    .details = "It is safe beside imports and running sandboxes, on any node that shares the store.",
    .flags = {flags},
    .run = run,
};
