#include "base/text.h"
#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

static void print_table(const dsec_images *images, bool names_only) {
    struct table table = {0};
    if (!names_only) TABLE_ROW(&table, "NAME", "DIGEST", "SIZE", "STORED", "CREATED", "PROJECT");
    for (size_t i = 0; i < images->count; i++) {
        const dsec_image *image = images->items[i];
        AUTO_FREE char *digest = allocate_text("%.19s", image->digest);
        if (names_only)
            TABLE_ROW(&table, image->name);
        else
            TABLE_ROW(&table, image->name, digest, format_size(image->size_bytes).text,
                      format_size(image->stored_bytes).text, format_time(image->created_unix_ms).text, image->project);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    if (call->options.quiet && call->options.json) return verb_misused(call, "give --quiet or --json, not both");
    AUTO_RESULT dsec_images *images = NULL;
    dsec_error err;
    if (dsec_image_list(&images, call->client, &err) < 0) return verb_failed(call, &err);
    AUTO_FREE const dsec_image **items = allocate((images->count + 1) * sizeof *items);
    dsec_images shown = {0, items};
    for (size_t i = 0; i < images->count; i++)
        if (call->options.all || !text_starts_with(images->items[i]->name, DSEC_BUILD_CACHE_PREFIX))
            items[shown.count++] = images->items[i];
    if (call->options.json)
        PRINT_RECORDS(&shown, listed_image_record);
    else
        print_table(&shown, call->options.quiet);
    return 0;
}

static const struct flag flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Those of the build cache too"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only names"},
    {0},
};

const struct verb image_ls_verb = {
    .name = "image ls",
    .operands = "",
    .summary = "List images",
    .flags = {flags},
    .run = run,
};
