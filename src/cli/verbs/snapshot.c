#include "cli/progress.h"
#include "cli/records.h"

static int run(const struct invocation *call) {
    dsec_snapshot_opts opts = DSEC_SNAPSHOT_OPTS_INIT;
    opts.on_progress = progress_show_step;
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    int code =
        dsec_sandbox_snapshot(&image, call->client, call->operands.items[0], call->operands.items[1], &opts, &err);
    progress_clear();
    if (code < 0) return verb_failed(call, &err);
    print_new_image(image, call->options.json);
    return 0;
}

const struct verb snapshot_verb = {
    .name = "snapshot",
    .operands = "ID NAME",
    .summary = "Store a full VM's disk and memory as an image, and print its digest",
    .details = "A sandbox that is created from it goes on from that moment. An image that has the name is replaced.\n"
               "\n  dsec snapshot \"$id\" desktop/logged-in\n  dsec create --backend fullvm desktop/logged-in",
    .operands_min = 2,
    .operands_max = 2,
    .run = run,
};
