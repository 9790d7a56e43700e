#include "cli/records.h"

#include "base/error.h"
#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/port_list.h"
#include "cli/start_phases.h"
#include "cli/status.h"
#include "cli/unicode.h"

#include <string.h>

static void put(json_t *record, const char *key, json_t *take_value) {
    json_object_set_new(record, key, take_value);
}

static void put_text(json_t *record, const char *key, const char *text) {
    put(record, key, json_of_text(text));
}

static void put_number(json_t *record, const char *key, uint64_t number) {
    put(record, key, json_integer((json_int_t)number));
}

json_t *labels_record(const char *const *labels) {
    json_t *record = json_object();
    for (; *labels; labels++) {
        size_t length = strcspn(*labels, "="), size;
        AUTO_FREE char *key = unicode_repair(&size, *labels, length);
        put_text(record, key, *labels + length + ((*labels)[length] == '='));
    }
    return record;
}

json_t *error_record(const dsec_error *error) {
    return json_pack("{s:s, s:o}", "name", error_name(error->code), "message", json_of_text(error->message));
}

json_t *port_record(const dsec_published_port *port) {
    json_t *record = json_object();
    put_number(record, "port", port->port);
    put_text(record, "protocol", port_protocol(port));
    put_text(record, "node_address", port->node_address);
    put_number(record, "node_port", port->node_port);
    return record;
}

void record_add_incidents(json_t *record, dsec_incidents incidents) {
    json_t *list = json_array();
    for (size_t i = 0; i < incidents.count; i++) {
        const dsec_incident *incident = incidents.items[i];
        json_t *item = json_object();
        put_text(item, "kind", dsec_incident_kind_name(incident->kind));
        put_text(item, "subject", incident->subject);
        put_number(item, "count", incident->count);
        put(item, "first_unix_ms", json_integer(incident->first_unix_ms));
        put(item, "last_unix_ms", json_integer(incident->last_unix_ms));
        json_array_append_new(list, item);
    }
    put(record, "incidents", list);
}

static void put_network(json_t *record, const dsec_sandbox *sandbox) {
    json_t *ports = json_array();
    for (size_t i = 0; i < sandbox->port_count; i++) json_array_append_new(ports, port_record(&sandbox->ports[i]));
    put(record, "allow", json_of_list(sandbox->allow));
    put(record, "deny", json_of_list(sandbox->deny));
    put_text(record, "group", sandbox->group);
    put(record, "names", json_of_list(sandbox->names));
    put_text(record, "address", sandbox->address);
    put(record, "ports", ports);
}

static json_t *usage_record(const dsec_usage *usage) {
    json_t *record = json_object();
    put_number(record, "cpu_ns", usage->cpu_ns);
    put_number(record, "millicpus", usage->millicpus);
    put_number(record, "memory_bytes", usage->memory_bytes);
    put_number(record, "cache_bytes", usage->cache_bytes);
    put_number(record, "swapped_bytes", usage->swapped_bytes);
    put_number(record, "held_ms", usage->held_ms);
    put(record, "held", json_boolean(usage->held));
    return record;
}

static json_t *start_times_record(const dsec_start_times *times) {
    json_t *record = json_object();
    struct start_phases phases = start_phases_of(times);
    for (size_t i = 0; i < START_PHASE_COUNT; i++) {
        AUTO_FREE char *key = allocate_text("%s_us", phases.items[i].name);
        put_number(record, key, phases.items[i].duration_us);
    }
    return record;
}

json_t *sandbox_record(const dsec_sandbox *sandbox) {
    json_t *record = json_object();
    put_text(record, "id", sandbox->id);
    put_text(record, "state", dsec_sandbox_state_name(sandbox->state));
    put_text(record, "node", sandbox->node);
    if (sandbox->state == DSEC_STATE_UNREACHABLE) return record;
    put_text(record, "project", sandbox->project);
    if (*sandbox->restored_from) put_text(record, "restored_from", sandbox->restored_from);
    put_text(record, "image", sandbox->image);
    put(record, "layers", json_of_list(sandbox->layers));
    put_text(record, "backend", sandbox->backend);
    put(record, "labels", labels_record(sandbox->labels));
    put(record, "constraints", json_of_list(sandbox->constraints));
    put(record, "devices", json_of_list(sandbox->devices));
    put(record, "devices_given", json_of_list(sandbox->devices_given));
    put_number(record, "memory_bytes", sandbox->memory_bytes);
    put_number(record, "millicpus", sandbox->millicpus);
    put_number(record, "max_processes", sandbox->max_processes);
    put_number(record, "disk_bytes", sandbox->disk_bytes);
    put_number(record, "data_disk_bytes", sandbox->data_disk_bytes);
    put_text(record, "firmware", sandbox->firmware ? dsec_firmware_name(sandbox->firmware) : "");
    put_number(record, "max_inodes", sandbox->max_inodes);
    put_number(record, "max_open_files", sandbox->max_open_files);
    put_number(record, "max_terminals", sandbox->max_terminals);
    put_number(record, "max_stored_output_bytes", sandbox->max_stored_output_bytes);
    put(record, "protected_paths", json_of_list(sandbox->protected_paths));
    put_network(record, sandbox);
    put_number(record, "incident_count", sandbox->incident_total);
    put_number(record, "ttl_ms", sandbox->ttl_ms);
    put_number(record, "idle_ms", sandbox->idle_ms);
    put_text(record, "qos", dsec_qos_name(sandbox->qos));
    if (sandbox->usage) put(record, "usage", usage_record(sandbox->usage));
    if (sandbox->start_times) put(record, "start_times", start_times_record(sandbox->start_times));
    put_text(record, "job", sandbox->job);
    put(record, "worker", json_boolean(sandbox->is_worker));
    put_number(record, "pause_after_idle_ms", sandbox->pause_after_idle_ms);
    put_number(record, "max_pause_ms", sandbox->max_pause_ms);
    if (sandbox->pause_cause) put_text(record, "pause_cause", dsec_pause_cause_name(sandbox->pause_cause));
    put(record, "env", json_of_list(sandbox->env));
    put_text(record, "cwd", sandbox->cwd);
    put_text(record, "user", sandbox->user);
    put(record, "argv", json_of_list(sandbox->argv));
    put(record, "start", json_boolean(sandbox->create_flags & DSEC_CREATE_START));
    put(record, "sys_admin", json_boolean(sandbox->create_flags & DSEC_CREATE_SYS_ADMIN));
    put(record, "sys_ptrace", json_boolean(sandbox->create_flags & DSEC_CREATE_SYS_PTRACE));
    put(record, "no_entrypoint", json_boolean(sandbox->create_flags & DSEC_CREATE_NO_ENTRYPOINT));
    put(record, "created_unix_ms", json_integer(sandbox->created_unix_ms));
    put(record, "expires_unix_ms", json_integer(sandbox->expires_unix_ms));
    if (sandbox->state != DSEC_STATE_ENDED) return record;
    put(record, "ended_unix_ms", json_integer(sandbox->ended_unix_ms));
    put_text(record, "cause", dsec_sandbox_cause_name(sandbox->cause));
    put_text(record, "blame", dsec_blame_name(sandbox->blame));
    put_text(record, "detail", sandbox->detail);
    if (!sandbox->main_result) return record;
    put(record, "main_result", exec_record(sandbox->main_result));
    put(record, "exit_code", json_integer(sandbox->exit_code));
    put(record, "main_output", json_of_bytes(sandbox->main_output));
    return record;
}

json_t *inspected_sandbox_record(const dsec_sandbox *sandbox) {
    json_t *record = sandbox_record(sandbox);
    if (sandbox->state != DSEC_STATE_UNREACHABLE) record_add_incidents(record, sandbox->incidents);
    return record;
}

static json_t *layer_record(const dsec_layer *layer) {
    json_t *record = json_object();
    put_text(record, "digest", layer->digest);
    put_number(record, "size_bytes", layer->size_bytes);
    put_number(record, "stored_bytes", layer->stored_bytes);
    return record;
}

json_t *listed_image_record(const dsec_image *image) {
    json_t *record = json_object();
    put_text(record, "name", image->name);
    put_text(record, "project", image->project);
    put_text(record, "digest", image->digest);
    put_number(record, "size_bytes", image->size_bytes);
    put_number(record, "stored_bytes", image->stored_bytes);
    put_text(record, "source", image->source);
    put(record, "created_unix_ms", json_integer(image->created_unix_ms));
    put(record, "env", json_of_list(image->env));
    put_text(record, "cwd", image->cwd);
    put_text(record, "user", image->user);
    put(record, "entrypoint", json_of_list(image->entrypoint));
    put(record, "cmd", json_of_list(image->cmd));
    put(record, "labels", json_of_list(image->labels));
    return record;
}

json_t *image_record(const dsec_image *image) {
    json_t *record = listed_image_record(image), *layers = json_array();
    for (size_t i = 0; i < image->layer_count; i++) json_array_append_new(layers, layer_record(image->layers[i]));
    put(record, "layers", layers);
    return record;
}

void print_new_image(const dsec_image *image, bool as_json) {
    if (as_json)
        print_json(image_record(image));
    else
        print_line("%s", image->digest);
}

static json_t *traffic_record(const dsec_image_traffic *traffic) {
    json_t *record = json_object();
    put_number(record, "fetched_bytes", traffic->fetched_bytes);
    put_number(record, "touched_bytes", traffic->touched_bytes);
    put_number(record, "cache_written_bytes", traffic->cache_written_bytes);
    put_number(record, "cache_bytes", traffic->cache_bytes);
    put_number(record, "mounted_layers", traffic->mounted_layers);
    return record;
}

static json_t *gossip_record(const dsec_gossip_traffic *traffic) {
    json_t *record = json_object();
    put_number(record, "sent", traffic->sent);
    put_number(record, "received", traffic->received);
    put_number(record, "sent_bytes", traffic->sent_bytes);
    put_number(record, "received_bytes", traffic->received_bytes);
    put_number(record, "unauthenticated", traffic->unauthenticated);
    put_number(record, "replayed", traffic->replayed);
    put_number(record, "malformed", traffic->malformed);
    return record;
}

static json_t *node_usage_record(const dsec_node_usage *usage) {
    json_t *record = json_object();
    put_number(record, "memory_budget_bytes", usage->memory_budget_bytes);
    put_number(record, "memory_room_bytes", usage->memory_room_bytes);
    put_number(record, "memory_bytes", usage->memory_bytes);
    put_number(record, "cache_bytes", usage->cache_bytes);
    put_number(record, "millicpus", usage->millicpus);
    put_number(record, "cpus", usage->cpus);
    put_number(record, "cores_apart", usage->cores_apart);
    put_number(record, "held", usage->held);
    put_number(record, "refusals", usage->refusals);
    put_number(record, "reclaims", usage->reclaims);
    put_number(record, "reclaimed_bytes", usage->reclaimed_bytes);
    put_number(record, "reclaim_backoffs", usage->reclaim_backoffs);
    put_number(record, "freezes", usage->freezes);
    put_number(record, "machine_pauses", usage->machine_pauses);
    put_number(record, "evictions", usage->evictions);
    put_number(record, "weight_changes", usage->weight_changes);
    put_number(record, "partition_changes", usage->partition_changes);
    put(record, "core_scheduling", json_boolean(usage->core_scheduling));
    return record;
}

json_t *node_record(const dsec_node *node) {
    json_t *record = json_object();
    put_text(record, "id", node->id);
    put_text(record, "hostname", node->hostname);
    put_text(record, "version", node->version);
    put(record, "backends", json_of_list(node->backends));
    put_number(record, "sandboxes", node->sandboxes);
    put_number(record, "max_sandboxes", node->max_sandboxes);
    put_number(record, "tearing_down", node->tearing_down);
    put_number(record, "spares", node->spares);
    put_number(record, "max_spares", node->max_spares);
    put(record, "images", traffic_record(node->images));
    put_text(record, "state", dsec_node_state_name(node->state));
    put_text(record, "admission", dsec_admission_name(node->admission));
    put_text(record, "admission_detail", node->admission_detail);
    put_text(record, "address", node->address);
    put(record, "labels", labels_record(node->labels));
    put(record, "devices", labels_record(node->devices));
    put(record, "devices_held", labels_record(node->devices_held));
    put(record, "front_only", json_boolean(node->front_only));
    put(record, "cloud", json_boolean(node->cloud));
    put_number(record, "memory_used", node->memory_used);
    put_number(record, "cpu_pressure", node->cpu_pressure);
    put_number(record, "memory_pressure", node->memory_pressure);
    put_number(record, "starting", node->starting);
    if (node->usage) put(record, "usage", node_usage_record(node->usage));
    if (node->gossip) put(record, "gossip", gossip_record(node->gossip));
    return record;
}

static void put_limit(json_t *record, const char *key, uint64_t limit) {
    put(record, key, limit == DSEC_UNLIMITED ? json_null() : json_integer((json_int_t)limit));
}

static json_t *amount_record(const dsec_amount *amount) {
    json_t *record = json_object();
    put_number(record, "sandboxes", amount->sandboxes);
    put_number(record, "millicpus", amount->millicpus);
    put_number(record, "memory_bytes", amount->memory_bytes);
    return record;
}

json_t *project_record(const dsec_project *project) {
    json_t *record = json_object(), *quota = json_object();
    put_limit(quota, "sandboxes", project->max_sandboxes);
    put_limit(quota, "millicpus", project->max_millicpus);
    put_limit(quota, "memory_bytes", project->max_memory_bytes);
    put_limit(quota, "nodes", project->max_nodes);
    put_text(record, "path", project->path);
    put(record, "created_unix_ms", json_integer(project->created_unix_ms));
    put(record, "quota", quota);
    if (project->used) put(record, "used", amount_record(project->used));
    if (project->leased) put(record, "leased", amount_record(project->leased));
    return record;
}

json_t *audit_record(const dsec_audit_entry *entry) {
    json_t *record = json_object();
    put(record, "at_unix_ms", json_integer(entry->at_unix_ms));
    put_text(record, "actor", entry->actor);
    put_text(record, "action", entry->action);
    put_text(record, "project", entry->project);
    put_text(record, "subject", entry->subject);
    put_text(record, "detail", entry->detail);
    return record;
}

json_t *token_record(const dsec_token *token) {
    json_t *record = json_object();
    const char *rights[RIGHT_NAMES_SIZE];
    put_text(record, "id", token->id);
    if (*token->secret) put_text(record, "secret", token->secret);
    put_text(record, "project", token->project);
    put(record, "rights", json_of_list(right_names(rights, token->rights)));
    put_text(record, "note", token->note);
    put(record, "created_unix_ms", json_integer(token->created_unix_ms));
    put(record, "expires_unix_ms", json_integer(token->expires_unix_ms));
    put_text(record, "made_by", token->made_by);
    return record;
}

const char *const *right_names(const char *out[RIGHT_NAMES_SIZE], uint64_t rights) {
    size_t count = 0;
    for (unsigned bit = 0; bit < RIGHT_NAMES_SIZE - 1; bit++)
        if (rights >> bit & 1) out[count++] = dsec_right_name((dsec_right)(1U << bit));
    out[count] = NULL;
    return out;
}

static void put_ending(json_t *record, const dsec_exec *exec) {
    put_text(record, "cause", dsec_exec_cause_name(exec->cause));
    put_text(record, "blame", dsec_blame_name(exec->blame));
    put(record, "exit_code", json_integer(exec_status(exec)));
    put(record, "signal", json_integer(exec->signal));
    put_text(record, "detail", exec->detail);
    if (exec->cause == DSEC_EXEC_SANDBOX_ENDED)
        put_text(record, "sandbox_cause", dsec_sandbox_cause_name(exec->sandbox_cause));
    put_number(record, "wall_ns", exec->wall_ns);
    put_number(record, "cpu_ns", exec->cpu_ns);
    put_number(record, "stalled_ns", exec->stalled_ns);
    put_number(record, "oom_kills", exec->oom_kills);
    put_number(record, "stdout_bytes", exec->out_total);
    put_number(record, "stderr_bytes", exec->err_total);
}

json_t *exec_record(const dsec_exec *exec) {
    json_t *record = json_object();
    put_number(record, "exec_id", exec->id);
    put_number(record, "pid", exec->pid);
    if (exec->cause == DSEC_EXEC_NOT_ENDED) return record;
    put_ending(record, exec);
    put_number(record, "paused_ns", exec->paused_ns);
    put(record, "output_held", json_boolean(exec->output_held));
    put(record, "shell_started", json_boolean(exec->shell_started));
    put(record, "shell_ended", json_boolean(exec->shell_ended));
    return record;
}

void record_add_output(json_t *record, const dsec_exec *exec) {
    put(record, "truncated", json_boolean(exec->truncated));
    put(record, "stdout", json_of_bytes(exec->out));
    put(record, "stderr", json_of_bytes(exec->err));
}

static json_t *step_record(const dsec_step *step) {
    json_t *record = json_object();
    put_ending(record, step->exec);
    record_add_output(record, step->exec);
    put_number(record, "peak_memory_bytes", step->peak_memory_bytes);
    put_number(record, "queued_ns", step->queued_ns);
    put_number(record, "attempts", step->attempts);
    record_add_incidents(record, step->incidents);
    return record;
}

json_t *call_record(const dsec_call_result *result) {
    const dsec_step *last = result->run ? result->run : result->spoiled ? result->spoiled : result->compile;
    json_t *record = step_record(last), *files = json_array();
    if (result->outcome == DSEC_CALL_NOT_COMPILED) put_text(record, "cause", "not_compiled");
    for (size_t i = 0; i < last->file_count; i++) json_array_append_new(files, json_of_text(last->files[i].path));
    put(record, "files", files);
    put_text(record, "node", result->node);
    if (!result->compile) return record;
    json_t *compile = step_record(result->compile);
    put(compile, "cached", json_boolean(result->compile->cached));
    put(record, "compile", compile);
    return record;
}

json_t *language_record(const dsec_language *language) {
    json_t *record = json_object();
    put_text(record, "name", language->name);
    put(record, "aliases", json_of_list(language->aliases));
    put(record, "extensions", json_of_list(language->extensions));
    put_text(record, "source", language->source);
    put(record, "compile", json_of_list(language->compile));
    put(record, "run", json_of_list(language->run));
    return record;
}
