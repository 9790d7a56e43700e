#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

#include <inttypes.h>

static void print_records(const dsec_nodes *nodes) {
    json_t *records = json_array();
    for (size_t i = 0; i < nodes->count; i++) json_array_append_new(records, node_record(nodes->items[i]));
    print_json(records);
}

static void print_table(const dsec_nodes *nodes) {
    struct table table = {0};
    TABLE_ROW(&table, "ID", "HOSTNAME", "VERSION", "SANDBOXES", "BACKENDS");
    for (size_t i = 0; i < nodes->count; i++) {
        const dsec_node *n = nodes->items[i];
        SCOPED char *load = allocate_text("%" PRIu32 "/%" PRIu32, n->sandboxes, n->max_sandboxes),
                    *backends = join(n->backends, ",");
        TABLE_ROW(&table, n->id, n->hostname, n->version, load, backends);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    SCOPED_RESULT dsec_nodes *nodes = NULL;
    dsec_error err;
    if (dsec_node_list(&nodes, call->client, &err) < 0) return verb_failed(call, &err);
    (call->options.json ? print_records : print_table)(nodes);
    return 0;
}

const struct verb nodes_verb = {
    .name = "nodes",
    .operands = "",
    .summary = "List the machines that run sandboxes",
    .run = run,
};
