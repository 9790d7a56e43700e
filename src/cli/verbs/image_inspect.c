#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

static void print_table(const dsec_image *image) {
    AUTO_FREE char *entrypoint = join(image->entrypoint, " "), *cmd = join(image->cmd, " ");
    struct table table = {0};
    TABLE_ROW(&table, "name", image->name);
    TABLE_ROW(&table, "project", image->project);
    TABLE_ROW(&table, "digest", image->digest);
    table_add_if_set(&table, "source", image->source);
    TABLE_ROW(&table, "created", format_time(image->created_unix_ms).text);
    TABLE_ROW(&table, "size", format_size(image->size_bytes).text);
    TABLE_ROW(&table, "stored", format_size(image->stored_bytes).text);
    table_add_each(&table, "env", image->env);
    table_add_if_set(&table, "workdir", image->cwd);
    table_add_if_set(&table, "user", image->user);
    table_add_if_set(&table, "entrypoint", entrypoint);
    table_add_if_set(&table, "cmd", cmd);
    for (size_t i = 0; i < image->layer_count; i++) {
        const dsec_layer *layer = image->layers[i];
        AUTO_FREE char *text =
            allocate_text("%.19s  %s, stored as %s", layer->digest, format_size(layer->size_bytes).text,
                          format_size(layer->stored_bytes).text);
        TABLE_ROW(&table, "layer", text);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    if (dsec_image_inspect(&image, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(image_record(image));
    else
        print_table(image);
    return 0;
}

const struct verb image_inspect_verb = {
    .name = "image inspect",
    .operands = "NAME",
    .summary = "Describe an image and its layers",
    .operands_min = 1,
    .operands_max = 1,
    .run = run,
};
