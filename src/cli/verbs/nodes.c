#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

/* Each look asks every node of the cluster. */
enum { LOOK_GAP_FIRST_MS = 50, LOOK_GAP_MAX_MS = 2000 };

static char *state_of(const dsec_node *n) {
    const char *state = dsec_node_state_name(n->state);
    if (n->admission == DSEC_ADMISSION_OPEN) return allocate_text("%s", state);
    return allocate_text("%s,%s", state, dsec_admission_name(n->admission));
}

static void print_table(const dsec_node *const *nodes, size_t count) {
    struct table table = {0};
    TABLE_ROW(&table, "ID", "HOSTNAME", "ADDRESS", "STATE", "ROLE", "VERSION", "SANDBOXES", "MEMORY", "BACKENDS",
              "LABELS");
    for (size_t i = 0; i < count; i++) {
        const dsec_node *n = nodes[i];
        AUTO_FREE char *load = allocate_text("%" PRIu32 "/%" PRIu32, n->sandboxes, n->max_sandboxes),
                       *memory = allocate_text("%" PRIu32 "%%", n->memory_used), *state = state_of(n),
                       *backends = join(n->backends, ","), *labels = join(n->labels, ",");
        const char *role = n->cloud ? "cloud" : "worker";
        TABLE_ROW(&table, n->id, n->hostname, n->address, state, n->front_only ? "front" : role, n->version,
                  n->front_only ? "" : load, n->front_only ? "" : memory, backends, labels);
    }
    table_print(&table);
    fflush(stdout);
    for (size_t i = 0; i < count; i++)
        if (*nodes[i]->admission_detail)
            say("node %s is %s: %s", nodes[i]->id, dsec_admission_name(nodes[i]->admission),
                nodes[i]->admission_detail);
}

static int show(const struct invocation *call, const dsec_node *node) {
    if (call->options.json)
        print_json(node_record(node));
    else
        print_table(&node, 1);
    return 0;
}

static int list(const struct invocation *call) {
    AUTO_RESULT dsec_nodes *nodes = NULL;
    dsec_error err;
    if (dsec_node_list(&nodes, call->client, &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        PRINT_RECORDS(nodes, node_record);
    else
        print_table(nodes->items, nodes->count);
    return 0;
}

static const dsec_node *find(const dsec_nodes *nodes, const char *id) {
    for (size_t i = 0; i < nodes->count; i++)
        if (strcmp(nodes->items[i]->id, id) == 0) return nodes->items[i];
    return NULL;
}

/* Only the node's own word counts, since gossip may be behind. */
static int await_empty(const struct invocation *call, const char *id) {
    for (int gap_ms = LOOK_GAP_FIRST_MS;; gap_ms = MIN(2 * gap_ms, LOOK_GAP_MAX_MS)) {
        AUTO_RESULT dsec_nodes *nodes = NULL;
        dsec_error err;
        if (dsec_node_list(&nodes, call->client, &err) < 0) return verb_failed(call, &err);
        const dsec_node *n = find(nodes, id);
        if (!n || n->state == DSEC_NODE_SILENT || n->state == DSEC_NODE_FENCED) {
            say("node %s is %s, and may not be empty", id, n ? dsec_node_state_name(n->state) : "gone");
            return STATUS_FAILED;
        }
        bool answered = n->gossip || !*n->address;
        if (answered && n->admission == DSEC_ADMISSION_OPEN) {
            say("node %s is no longer draining", id);
            return STATUS_FAILED;
        }
        if (answered && n->sandboxes == 0 && n->tearing_down == 0) return show(call, n);
        if (gap_ms == LOOK_GAP_FIRST_MS) say("waiting for the sandboxes on node %s to end: %" PRIu32, id, n->sandboxes);
        poll(NULL, 0, gap_ms);
    }
}

static int change(const struct invocation *call, int (*how)(dsec_node **, dsec_client *, const char *, dsec_error *)) {
    AUTO_RESULT dsec_node *node = NULL;
    dsec_error err;
    if (how(&node, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    return call->options.wait ? await_empty(call, node->id) : show(call, node);
}

/* One that ended by itself first has left the node all the same. */
static bool report_move(json_t *records, const dsec_move *move) {
    const dsec_error *error = move->error;
    if (records) {
        json_t *record =
            json_pack("{s:o, s:o, s:b, s:o}", "id", json_of_text(move->id), "project", json_of_text(move->project),
                      "stored", move->stored, "restored_as", json_of_text(move->restored_as));
        if (error) json_object_set_new(record, "error", json_of_text(error->message));
        json_array_append_new(records, record);
    } else if (move->stored) {
        printf("%s %s\n", move->id, *move->restored_as ? move->restored_as : "stored");
        fflush(stdout);
    }
    if (error) say("%s: %s", move->id, error->message);
    return !error || (!move->stored && error->code == -ESHUTDOWN);
}

static int follow_moves(const struct invocation *call, dsec_queue *queue, json_t *records) {
    for (int status = 0;;) {
        AUTO_RESULT dsec_event *event = NULL;
        dsec_error err;
        if (dsec_queue_next(&event, queue, -1, &err) < 0) return verb_failed(call, &err);
        if (event->type == DSEC_EVENT_DONE) return event->error ? verb_failed(call, event->error) : status;
        if (event->type == DSEC_EVENT_MOVED && !report_move(records, event->move)) status = STATUS_FAILED;
    }
}

static int evacuate(const struct invocation *call) {
    const struct options *o = &call->options;
    dsec_evacuate_opts opts = DSEC_EVACUATE_OPTS_INIT;
    opts.flags = o->store ? DSEC_EVACUATE_STORE_ONLY : 0;
    opts.keep_ms = o->keep_ms;
    opts.queue_ms = o->queue_ms;
    json_auto_t *records = o->json ? json_array() : NULL;
    dsec_queue *queue = NULL;
    dsec_error err;
    int code = dsec_queue_new(&queue, call->client, &err);
    if (code == 0) code = dsec_node_evacuate_async(NULL, queue, NULL, call->operands.items[0], &opts, &err);
    int status = code < 0 ? verb_failed(call, &err) : follow_moves(call, queue, records);
    dsec_queue_free(queue);
    if (records) print_json(json_incref(records));
    return status;
}

static int drain(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->wait + o->move + o->store > 1) return verb_misused(call, "give only one of --wait, --move and --store");
    if (o->move || o->store) return evacuate(call);
    if (o->keep_ms || o->queue_ms) return verb_misused(call, "--keep and --queue need --move or --store");
    return change(call, dsec_node_drain);
}

static int undrain(const struct invocation *call) {
    return change(call, dsec_node_undrain);
}

static int fence(const struct invocation *call) {
    return change(call, dsec_node_fence);
}

const struct verb nodes_verb = {
    .name = "nodes",
    .operands = "",
    .summary = "List the machines of the cluster",
    .details = "A node is alive, suspect, silent or fenced; and if it takes no sandboxes, draining, cordoned, stalled\n"
               "or pressed.\n"
               "See also `dsec nodes drain`, `dsec nodes undrain` and `dsec nodes fence`.",
    .run = list,
};

static const struct flag drain_flags[] = {
    {"wait", 0, FLAG_SWITCH, OPTION(wait), NULL, "Return once it has no sandbox left"},
    {"move", 0, FLAG_SWITCH, OPTION(move), NULL, "Move its sandboxes to other nodes, and print the old and new ids"},
    {"store", 0, FLAG_SWITCH, OPTION(store), NULL, "Stop its sandboxes to the store, and leave them there"},
    {"keep", 0, FLAG_QUANTITY, OPTION(keep_ms), "TIME", "How long the store keeps them (default 7d)", parse_duration,
     INT64_MAX},
    {"queue", 0, FLAG_QUANTITY, OPTION(queue_ms), "TIME", "How long each waits for room elsewhere (default 1m)",
     parse_duration, INT64_MAX},
    {0},
};

const struct verb nodes_drain_verb = {
    .name = "nodes drain",
    .operands = "ID",
    .summary = "Give a node no new sandboxes",
    .details =
        "Those that it has go on, unless they are moved. It stays drained across restarts, until `dsec nodes undrain`.",
    .operands_min = 1,
    .operands_max = 1,
    .flags = {drain_flags},
    .run = drain,
};

const struct verb nodes_undrain_verb = {
    .name = "nodes undrain",
    .operands = "ID",
    .summary = "Let a drained or cordoned node take sandboxes again",
    .operands_min = 1,
    .operands_max = 1,
    .run = undrain,
};

const struct verb nodes_fence_verb = {
    .name = "nodes fence",
    .operands = "ID",
    .summary = "Give up a silent node now",
    .details = "Its sandboxes end as node_lost, and its quota is freed. If it comes back, it ends them.",
    .operands_min = 1,
    .operands_max = 1,
    .run = fence,
};
