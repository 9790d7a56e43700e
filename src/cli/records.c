#include "cli/records.h"

#include "cli/allocate.h"
#include "cli/output.h"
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

static json_t *labels_record(const char *const *labels) {
    json_t *record = json_object();
    for (; *labels; labels++) {
        size_t length = strcspn(*labels, "="), size;
        SCOPED char *key = unicode_repair(&size, *labels, length);
        put_text(record, key, *labels + length + ((*labels)[length] == '='));
    }
    return record;
}

json_t *sandbox_record(const dsec_sandbox *sandbox) {
    json_t *record = json_object();
    put_text(record, "id", sandbox->id);
    put_text(record, "state", dsec_sandbox_state_name(sandbox->state));
    put_text(record, "node", sandbox->node);
    put_text(record, "image", sandbox->image);
    put(record, "layers", json_of_list(sandbox->layers));
    put_text(record, "backend", sandbox->backend);
    put(record, "labels", labels_record(sandbox->labels));
    put_number(record, "memory_bytes", sandbox->memory_bytes);
    put_number(record, "millicpus", sandbox->millicpus);
    put_number(record, "max_processes", sandbox->max_processes);
    put_number(record, "ttl_ms", sandbox->ttl_ms);
    put_number(record, "idle_ms", sandbox->idle_ms);
    put(record, "env", json_of_list(sandbox->env));
    put_text(record, "cwd", sandbox->cwd);
    put_text(record, "user", sandbox->user);
    put(record, "argv", json_of_list(sandbox->argv));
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
    return record;
}

json_t *image_record(const dsec_image *image) {
    json_t *record = listed_image_record(image), *layers = json_array();
    for (size_t i = 0; i < image->layer_count; i++) json_array_append_new(layers, layer_record(image->layers[i]));
    put(record, "layers", layers);
    return record;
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
    return record;
}

int exec_status(const dsec_exec *exec) {
    bool is_result = exec->blame == DSEC_BLAME_WORKLOAD || exec->blame == DSEC_BLAME_CALLER;
    return is_result && exec->exit_code >= 0 && exec->exit_code <= UINT8_MAX ? exec->exit_code : STATUS_PLATFORM;
}

json_t *exec_record(const dsec_exec *exec) {
    json_t *record = json_object();
    put_number(record, "exec_id", exec->id);
    put_number(record, "pid", exec->pid);
    if (exec->cause == DSEC_EXEC_NOT_ENDED) return record;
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
    put(record, "output_held", json_boolean(exec->output_held));
    put(record, "shell_started", json_boolean(exec->shell_started));
    put(record, "shell_ended", json_boolean(exec->shell_ended));
    return record;
}
