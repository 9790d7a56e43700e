#include "cli/allocate.h"
#include "cli/common_flags.h"
#include "cli/job_selection.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INTERVAL_MS = 2000, ROWS = 20, INTERVAL_MAX_MS = 3600 * 1000 };

static const dsec_usage *usage_of(const dsec_sandbox *sandbox) {
    static const dsec_usage none;
    return sandbox->usage ? sandbox->usage : &none;
}

static int falling(uint64_t a, uint64_t b) {
    return a > b ? -1 : a < b;
}

static int by_memory(const void *left, const void *right) {
    const dsec_sandbox *a = *(const dsec_sandbox *const *)left, *b = *(const dsec_sandbox *const *)right;
    int order = falling(usage_of(a)->memory_bytes, usage_of(b)->memory_bytes);
    return order ? order : strcmp(a->id, b->id);
}

static int by_cpu(const void *left, const void *right) {
    int order = falling(usage_of(*(const dsec_sandbox *const *)left)->millicpus,
                        usage_of(*(const dsec_sandbox *const *)right)->millicpus);
    return order ? order : by_memory(left, right);
}

static void print_nodes(const dsec_nodes *nodes) {
    struct table table = {0};
    TABLE_ROW(&table, "NODE", "ADMISSION", "SANDBOXES", "CPU", "MEMORY", "CACHE", "ROOM", "HELD", "FREEZES",
              "EVICTIONS");
    for (size_t i = 0; i < nodes->count; i++) {
        const dsec_node *node = nodes->items[i];
        const dsec_node_usage *u = node->usage;
        if (!u) continue;
        AUTO_FREE char *cpu = allocate_text("%.2f/%" PRIu32, u->millicpus / 1000.0, u->cpus),
                       *memory = allocate_text("%s/%s", format_size(u->memory_bytes).text,
                                               format_size(u->memory_budget_bytes).text);
        TABLE_ROW(&table, node->id, dsec_admission_name(node->admission), format_count(node->sandboxes).text, cpu,
                  memory, format_size(u->cache_bytes).text, format_size(u->memory_room_bytes).text,
                  format_count(u->held).text, format_count(u->freezes + u->machine_pauses).text,
                  format_count(u->evictions).text);
    }
    table_print(&table);
    putchar('\n');
}

static void print_sandboxes(const dsec_sandboxes *sandboxes) {
    struct table table = {0};
    TABLE_ROW(&table, "ID", "STATE", "QOS", "CPU", "TIME", "MEMORY", "CACHE", "SWAP", "PROJECT", "IMAGE");
    for (size_t i = 0; i < sandboxes->count; i++) {
        const dsec_sandbox *s = sandboxes->items[i];
        const dsec_usage *u = usage_of(s);
        AUTO_FREE char *cpu = allocate_text("%.2f", u->millicpus / 1000.0),
                       *memory =
                           allocate_text("%s/%s", format_size(u->memory_bytes).text, format_size(s->memory_bytes).text);
        TABLE_ROW(&table, s->id, u->held ? "held" : dsec_sandbox_state_name(s->state), dsec_qos_name(s->qos), cpu,
                  format_duration(u->cpu_ns / 1000000).text, memory, format_size(u->cache_bytes).text,
                  format_size(u->swapped_bytes).text, s->project, s->image);
    }
    table_print(&table);
}

static void print_record(const dsec_nodes *nodes, const dsec_sandboxes *sandboxes) {
    json_t *of_nodes = json_array(), *of_sandboxes = json_array();
    for (size_t i = 0; i < nodes->count; i++) json_array_append_new(of_nodes, node_record(nodes->items[i]));
    for (size_t i = 0; i < sandboxes->count; i++)
        json_array_append_new(of_sandboxes, sandbox_record(sandboxes->items[i]));
    print_json(json_pack("{s:o, s:o}", "nodes", of_nodes, "sandboxes", of_sandboxes));
}

static int show(const struct invocation *call, bool clears) {
    const struct options *o = &call->options;
    AUTO_FREE char *job = job_name_of(o->job ? o->job : "");
    dsec_list_opts opts = {sizeof opts, DSEC_LIST_PARTIAL | DSEC_LIST_USAGE, o->labels.items, job};
    AUTO_RESULT dsec_sandboxes *all = NULL;
    AUTO_RESULT dsec_nodes *nodes = NULL;
    dsec_error err;
    if (dsec_sandbox_list(&all, call->client, &opts, &err) < 0 || dsec_node_list(&nodes, call->client, &err) < 0)
        return verb_failed(call, &err);
    AUTO_FREE const dsec_sandbox **sorted = allocate((all->count + 1) * sizeof(dsec_sandbox *));
    for (size_t i = 0; i < all->count; i++) sorted[i] = all->items[i];
    qsort(sorted, all->count, sizeof(dsec_sandbox *), o->sort && strcmp(o->sort, "memory") == 0 ? by_memory : by_cpu);
    uint64_t rows = o->rows ? o->rows : ROWS;
    dsec_sandboxes shown = {all->count < rows ? all->count : rows, sorted};
    if (clears) fputs("\033[H\033[2J", stdout);
    if (o->json) {
        print_record(nodes, &shown);
    } else {
        print_nodes(nodes);
        print_sandboxes(&shown);
    }
    say_unreachable(all->unreachable_nodes, "its sandboxes are not shown");
    return 0;
}

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->sort && strcmp(o->sort, "cpu") != 0 && strcmp(o->sort, "memory") != 0)
        return verb_misused(call, "--sort takes cpu or memory");
    bool is_watched = isatty(STDOUT_FILENO) && !o->json, repeats = !o->once && (is_watched || o->interval_ms);
    for (;;) {
        int status = show(call, repeats && is_watched);
        if (status != 0 || !repeats || fflush(stdout) != 0) return status;
        poll(NULL, 0, o->interval_ms ? (int)o->interval_ms : INTERVAL_MS);
    }
}

static const struct flag flags[] = {
    {"sort", 0, FLAG_TEXT, OPTION(sort), "cpu|memory", "What the busiest have most of (default cpu)"},
    {"rows", 'n', FLAG_QUANTITY, OPTION(rows), "N", "How many sandboxes to show (default 20)", parse_count, UINT32_MAX},
    {"interval", 0, FLAG_QUANTITY, OPTION(interval_ms), "TIME", "Repeat this often (default 2s, on a terminal)",
     parse_duration, INTERVAL_MAX_MS},
    {"once", 0, FLAG_SWITCH, OPTION(once), NULL, "Do not repeat"},
    {0},
};

const struct verb top_verb = {
    .name = "top",
    .operands = "",
    .summary = "Show what the nodes and the busiest sandboxes are using",
    .details =
        "CPU is in cores. MEMORY leaves out the page cache, and ROOM is what sandboxes can still take. One that is\n"
        "`held` is waiting for its node's memory.",
    .flags = {flags, selection_flags},
    .run = run,
};
