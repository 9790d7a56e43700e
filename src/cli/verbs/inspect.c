#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/start_phases.h"
#include "cli/table.h"
#include "cli/unicode.h"
#include "cli/verb.h"

#include <inttypes.h>

static void add_ending(struct table *table, const dsec_sandbox *sandbox) {
    TABLE_ROW(table, "ended", format_time(sandbox->ended_unix_ms).text);
    TABLE_ROW(table, "cause", dsec_sandbox_cause_name(sandbox->cause));
    TABLE_ROW(table, "blame", dsec_blame_name(sandbox->blame));
    table_add_if_set(table, "detail", sandbox->detail);
    const dsec_exec *result = sandbox->main_result;
    if (!result) return;
    const char *cause = dsec_exec_cause_name(result->cause);
    AUTO_FREE char *with_signal = allocate_text("%s (%d)", cause, result->signal);
    TABLE_ROW(table, "result", result->cause == DSEC_EXEC_SIGNALED ? with_signal : cause);
    AUTO_FREE char *status = allocate_text("%d", sandbox->exit_code),
                   *output = unicode_escape(sandbox->main_output.data, sandbox->main_output.size);
    TABLE_ROW(table, "exit code", status);
    table_add_if_set(table, "output", output);
}

static void add_limits(struct table *table, const dsec_sandbox *sandbox) {
    if (sandbox->max_inodes) TABLE_ROW(table, "inodes", format_count(sandbox->max_inodes).text);
    if (sandbox->max_open_files) TABLE_ROW(table, "open files", format_count(sandbox->max_open_files).text);
    if (sandbox->max_terminals) TABLE_ROW(table, "terminals", format_count(sandbox->max_terminals).text);
    if (sandbox->max_stored_output_bytes)
        TABLE_ROW(table, "stored output", format_size(sandbox->max_stored_output_bytes).text);
    table_add_each(table, "protected", sandbox->protected_paths);
}

static void add_network(struct table *table, const dsec_sandbox *sandbox) {
    table_add_if_set(table, "address", sandbox->address);
    table_add_each(table, "allow", sandbox->allow);
    table_add_each(table, "deny", sandbox->deny);
    table_add_if_set(table, "group", sandbox->group);
    table_add_each(table, "name", sandbox->names);
    for (size_t i = 0; i < sandbox->port_count; i++) {
        const dsec_published_port *port = &sandbox->ports[i];
        AUTO_FREE char *text = allocate_text("%s:%" PRIu32 " -> %" PRIu32 "/%s", port->node_address, port->node_port,
                                             port->port, port_protocol(port));
        TABLE_ROW(table, "port", text);
    }
}

/* The subject is the workload's, so it goes last, where it cannot pass for another column. */
static void print_incidents(dsec_incidents incidents) {
    if (incidents.count == 0) return;
    struct table table = {0};
    TABLE_ROW(&table, "INCIDENT", "COUNT", "FIRST", "LAST", "SUBJECT");
    for (size_t i = 0; i < incidents.count; i++) {
        const dsec_incident *incident = incidents.items[i];
        TABLE_ROW(&table, dsec_incident_kind_name(incident->kind), format_count(incident->count).text,
                  format_time(incident->first_unix_ms).text, format_time(incident->last_unix_ms).text,
                  *incident->subject ? incident->subject : "(others)");
    }
    putchar('\n');
    table_print(&table);
}

static void add_start_times(struct table *table, const dsec_start_times *t) {
    if (!t) return;
    struct start_phases phases = start_phases_of(t);
    struct text_builder b;
    uint64_t total_us = 0;
    for (size_t i = 0; i < START_PHASE_COUNT; i++) total_us += phases.items[i].duration_us;
    text_builder_begin(&b);
    fprintf(b.stream, "%.1fms", (double)total_us / 1e3);
    for (size_t i = 0; i < START_PHASE_COUNT; i++)
        fprintf(b.stream, "%s %s %.1f", i ? "," : ":", phases.items[i].name, (double)phases.items[i].duration_us / 1e3);
    AUTO_FREE char *text = text_builder_end(&b);
    TABLE_ROW(table, "started in", text);
}

static void print_table(const dsec_sandbox *sandbox) {
    AUTO_FREE char *cpus = allocate_text("%g", sandbox->millicpus / 1000.0),
                   *pids = allocate_text("%" PRIu32, sandbox->max_processes), *command = join(sandbox->argv, " ");
    struct table table = {0};
    TABLE_ROW(&table, "id", sandbox->id);
    TABLE_ROW(&table, "state", dsec_sandbox_state_name(sandbox->state));
    TABLE_ROW(&table, "node", sandbox->node);
    if (sandbox->state == DSEC_STATE_UNREACHABLE) {
        table_print(&table);
        return;
    }
    TABLE_ROW(&table, "project", sandbox->project);
    table_add_if_set(&table, sandbox->is_worker ? "worker of" : "job", sandbox->job);
    if (sandbox->pause_cause) TABLE_ROW(&table, "paused by", dsec_pause_cause_name(sandbox->pause_cause));
    TABLE_ROW(&table, "backend", sandbox->backend);
    table_add_if_set(&table, "restored from", sandbox->restored_from);
    TABLE_ROW(&table, "image", sandbox->image);
    table_add_each(&table, "layer", sandbox->layers);
    table_add_each(&table, "label", sandbox->labels);
    table_add_each(&table, "constraint", sandbox->constraints);
    table_add_each(&table, "device", sandbox->devices);
    table_add_each(&table, "given", sandbox->devices_given);
    table_add_each(&table, "env", sandbox->env);
    table_add_if_set(&table, "workdir", sandbox->cwd);
    table_add_if_set(&table, "user", sandbox->user);
    table_add_if_set(&table, "command", command);
    TABLE_ROW(&table, "memory", format_size(sandbox->memory_bytes).text);
    if (sandbox->millicpus) TABLE_ROW(&table, "cpus", cpus);
    TABLE_ROW(&table, "pids", pids);
    if (sandbox->qos) TABLE_ROW(&table, "qos", dsec_qos_name(sandbox->qos));
    if (sandbox->usage && sandbox->usage->held) TABLE_ROW(&table, "waiting for", "the node's memory");
    if (sandbox->disk_bytes) TABLE_ROW(&table, "disk", format_size(sandbox->disk_bytes).text);
    if (sandbox->data_disk_bytes) TABLE_ROW(&table, "data disk", format_size(sandbox->data_disk_bytes).text);
    if (sandbox->firmware) TABLE_ROW(&table, "firmware", dsec_firmware_name(sandbox->firmware));
    add_limits(&table, sandbox);
    add_network(&table, sandbox);
    if (sandbox->idle_ms) TABLE_ROW(&table, "idle", format_duration(sandbox->idle_ms).text);
    if (sandbox->pause_after_idle_ms)
        TABLE_ROW(&table, "pause after", format_duration(sandbox->pause_after_idle_ms).text);
    if (sandbox->max_pause_ms) TABLE_ROW(&table, "max pause", format_duration(sandbox->max_pause_ms).text);
    TABLE_ROW(&table, "created", format_time(sandbox->created_unix_ms).text);
    add_start_times(&table, sandbox->start_times);
    if (sandbox->state == DSEC_STATE_ENDED)
        add_ending(&table, sandbox);
    else
        TABLE_ROW(&table, "expires", format_time(sandbox->expires_unix_ms).text);
    table_print(&table);
    print_incidents(sandbox->incidents);
}

static int run(const struct invocation *call) {
    AUTO_RESULT dsec_sandbox *sandbox = NULL;
    dsec_error err;
    if (dsec_sandbox_inspect(&sandbox, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(inspected_sandbox_record(sandbox));
    else
        print_table(sandbox);
    return 0;
}

const struct verb inspect_verb = {
    .name = "inspect",
    .operands = "ID",
    .summary = "Describe a sandbox, its incidents and, once it has ended, why",
    .operands_min = 1,
    .operands_max = 1,
    .run = run,
};
