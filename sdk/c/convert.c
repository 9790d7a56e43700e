#include "convert.h"

#include "arguments.h"
#include "devices.h"
#include "network.h"

#include <dsec/images.h>
#include <dsec/v1/images.pb-c.h>
#include <string.h>

static const dsec_exec *convert_main_result(struct arena *arena, const Dsec__V1__ExecResult *result) {
    dsec_exec *exec = result ? exec_new(arena, 1, 0) : NULL;
    if (exec) exec_set_result(exec, result);
    return exec;
}

/* A copy. */
static dsec_incidents convert_incidents(struct arena *arena, Dsec__V1__Incident *const *from, size_t count) {
    static const dsec_incident *const none[] = {NULL};
    if (count == 0) return (dsec_incidents){0, none};
    dsec_incident *incidents = arena_array(arena, count, sizeof *incidents);
    const dsec_incident **list = arena_array(arena, count + 1, sizeof *list);
    for (size_t i = 0; incidents && list && i < count; i++) {
        incidents[i] = (dsec_incident){(dsec_incident_kind)from[i]->kind, arena_text(arena, from[i]->subject),
                                       from[i]->count, from[i]->first_unix_ms, from[i]->last_unix_ms};
        list[i] = &incidents[i];
    }
    return (dsec_incidents){count, list};
}

static const dsec_usage *convert_usage(struct arena *arena, const Dsec__V1__Usage *from) {
    dsec_usage *usage = from ? arena_make(arena, dsec_usage) : NULL;
    if (usage)
        *usage = (dsec_usage){from->cpu_ns,       from->millicpus,   from->held,         from->held_ms,
                              from->memory_bytes, from->cache_bytes, from->swapped_bytes};
    return usage;
}

static const dsec_start_times *convert_start_times(struct arena *arena, const Dsec__V1__StartTimes *from) {
    dsec_start_times *times = from ? arena_make(arena, dsec_start_times) : NULL;
    if (times)
        *times = (dsec_start_times){from->admission_us, from->images_us, from->queue_us,
                                    from->instance_us,  from->agent_us,  from->record_us};
    return times;
}

const void *convert_sandbox(struct arena *arena, const void *message) {
    static const Dsec__V1__SandboxSpec no_spec = DSEC__V1__SANDBOX_SPEC__INIT;
    static const Dsec__V1__Ending no_ending = DSEC__V1__ENDING__INIT;
    static const Dsec__V1__NetworkRules no_rules = DSEC__V1__NETWORK_RULES__INIT;
    const Dsec__V1__Sandbox *from = message;
    const Dsec__V1__SandboxSpec *spec = from->spec ? from->spec : &no_spec;
    const Dsec__V1__Ending *ending = from->ending ? from->ending : &no_ending;
    const Dsec__V1__NetworkRules *rules = spec->network ? spec->network : &no_rules;
    dsec_sandbox *sandbox = arena_make(arena, dsec_sandbox);
    if (!sandbox) return NULL;
    *sandbox = (dsec_sandbox){
        .id = from->id,
        .node = from->node,
        .state = (dsec_sandbox_state)from->state,
        .created_unix_ms = from->created_unix_ms,
        .expires_unix_ms = from->expires_unix_ms,
        .image = spec->image,
        .backend = spec->backend,
        .layers = list_of_texts(arena, spec->layers, spec->n_layers),
        .memory_bytes = spec->memory_bytes,
        .millicpus = spec->millicpus,
        .max_processes = spec->max_processes,
        .ttl_ms = spec->ttl_ms,
        .idle_ms = spec->idle_ms,
        .labels = list_of_map(arena, spec->labels, spec->n_labels),
        .env = list_of_bytes(arena, spec->env, spec->n_env),
        .cwd = spec->cwd,
        .user = spec->user,
        .argv = list_of_bytes(arena, spec->argv, spec->n_argv),
        .cause = (dsec_sandbox_cause)ending->cause,
        .blame = (dsec_blame)ending->blame,
        .detail = ending->detail,
        .ended_unix_ms = ending->at_unix_ms,
        .exit_code = ending->main_result ? ending->main_result->exit_code : -1,
        .main_output = arena_bytes(arena, ending->main_output.data, ending->main_output.len),
        .main_result = convert_main_result(arena, ending->main_result),
        .project = from->project,
        .restored_from = from->restored_from,
        .constraints = list_of_texts(arena, spec->constraints, spec->n_constraints),
        .devices = list_of_devices(arena, spec->devices, spec->n_devices),
        .devices_given = list_of_texts(arena, from->devices, from->n_devices),
        .disk_bytes = spec->disk_bytes,
        .data_disk_bytes = spec->data_disk_bytes,
        .firmware = (dsec_firmware)spec->firmware,
        .allow = list_of_texts(arena, rules->allow, rules->n_allow),
        .deny = list_of_texts(arena, rules->deny, rules->n_deny),
        .group = spec->group,
        .names = list_of_texts(arena, spec->names, spec->n_names),
        .address = from->address,
        .ports = array_of_ports(arena, from->ports, from->n_ports),
        .port_count = from->n_ports,
        .protected_paths = list_of_texts(arena, spec->protected_paths, spec->n_protected_paths),
        .max_inodes = spec->max_inodes,
        .max_stored_output_bytes = spec->max_stored_output_bytes,
        .max_open_files = spec->max_open_files,
        .max_terminals = spec->max_terminals,
        .incidents = convert_incidents(arena, from->incidents, from->n_incidents),
        .incident_total = from->incident_count,
        .job = spec->job,
        .pause_after_idle_ms = spec->pause_after_idle_ms,
        .max_pause_ms = spec->max_pause_ms,
        .pause_cause = (dsec_pause_cause)from->pause_cause,
        .is_worker = spec->job_worker,
        .qos = (dsec_qos)spec->qos,
        .usage = convert_usage(arena, from->usage),
        .start_times = convert_start_times(arena, from->start_times),
        .create_flags = (spec->start_image_command ? DSEC_CREATE_START : 0) |
                        (spec->ignore_entrypoint ? DSEC_CREATE_NO_ENTRYPOINT : 0),
    };
    for (size_t i = 0; i < spec->n_capabilities; i++)
        sandbox->create_flags |= strcmp(spec->capabilities[i], "SYS_ADMIN") == 0    ? DSEC_CREATE_SYS_ADMIN
                                 : strcmp(spec->capabilities[i], "SYS_PTRACE") == 0 ? DSEC_CREATE_SYS_PTRACE
                                                                                    : 0;
    return sandbox;
}

static const dsec_layer *const *convert_layers(struct arena *arena, const Dsec__V1__Image *image) {
    dsec_layer *layers = arena_array(arena, image->n_layers + 1, sizeof *layers);
    const dsec_layer **list = arena_array(arena, image->n_layers + 1, sizeof *list);
    for (size_t i = 0; layers && list && i < image->n_layers; i++) {
        const Dsec__V1__ImageLayer *from = image->layers[i];
        layers[i] = (dsec_layer){from->digest, from->size_bytes, from->stored_bytes};
        list[i] = &layers[i];
    }
    return list;
}

const void *convert_image(struct arena *arena, const void *message) {
    static const Dsec__V1__ImageConfig no_config = DSEC__V1__IMAGE_CONFIG__INIT;
    const Dsec__V1__Image *from = message;
    const Dsec__V1__ImageConfig *config = from->config ? from->config : &no_config;
    dsec_image *image = arena_make(arena, dsec_image);
    if (!image) return NULL;
    *image = (dsec_image){.name = from->name,
                          .digest = from->digest,
                          .source = from->source,
                          .size_bytes = from->size_bytes,
                          .stored_bytes = from->stored_bytes,
                          .created_unix_ms = from->created_unix_ms,
                          .env = list_of_texts(arena, config->env, config->n_env),
                          .cwd = config->cwd,
                          .user = config->user,
                          .entrypoint = list_of_texts(arena, config->entrypoint, config->n_entrypoint),
                          .cmd = list_of_texts(arena, config->cmd, config->n_cmd),
                          .layer_count = from->n_layers,
                          .layers = convert_layers(arena, from),
                          .project = from->project,
                          .labels = list_of_texts(arena, from->labels, from->n_labels)};
    return image;
}

const dsec_error *error_new(struct arena *arena, int code, const char *message) {
    dsec_error *error = arena_make(arena, dsec_error);
    if (error) error_describe(error, code, "%s", message);
    return error;
}

const dsec_error *convert_error(struct arena *arena, const Dsec__V1__Error *from) {
    return from ? error_new(arena, error_from_name(from->name), from->message) : NULL;
}

dsec_exec *exec_new(struct arena *arena, uint64_t id, uint32_t pid) {
    dsec_exec *exec = arena_make(arena, dsec_exec);
    if (!exec) return NULL;
    *exec = (dsec_exec){
        .id = id, .pid = pid, .command = "", .shell = "", .exit_code = -1, .detail = "", .out = {""}, .err = {""}};
    return exec;
}

void exec_set_result(dsec_exec *exec, const Dsec__V1__ExecResult *result) {
    exec->cause = (dsec_exec_cause)result->cause;
    exec->blame = (dsec_blame)result->blame;
    exec->exit_code = result->exit_code;
    exec->signal = (int)result->signal;
    exec->detail = result->detail;
    exec->sandbox_cause = (dsec_sandbox_cause)result->sandbox_cause;
    exec->wall_ns = result->wall_ns;
    exec->cpu_ns = result->cpu_ns;
    exec->paused_ns = result->paused_ns;
    exec->stalled_ns = result->stalled_ns;
    exec->oom_kills = result->oom_kills;
    exec->out_total = result->stdout_bytes;
    exec->err_total = result->stderr_bytes;
    exec->truncated = result->truncated;
    exec->output_held = result->output_held;
    exec->shell_started = result->shell_started;
    exec->shell_ended = result->shell_ended;
}

const dsec_step *convert_step(struct arena *arena, const Dsec__V1__StepResult *from) {
    dsec_step *step = arena_make(arena, dsec_step);
    dsec_exec *exec = exec_new(arena, 0, 0);
    dsec_call_file *files = arena_array(arena, from->n_files, sizeof *files);
    if (!step || !exec || !files) return NULL;
    exec_set_result(exec, from->result);
    exec->detail = arena_text(arena, exec->detail);
    exec->out = arena_bytes(arena, from->stdout.data, from->stdout.len);
    exec->err = arena_bytes(arena, from->stderr.data, from->stderr.len);
    exec->truncated |= exec->out.size < exec->out_total || exec->err.size < exec->err_total;
    for (size_t i = 0; i < from->n_files; i++) {
        const Dsec__V1__CallFile *file = from->files[i];
        files[i] = (dsec_call_file){arena_text(arena, file->path),
                                    arena_bytes(arena, file->content.data, file->content.len), file->executable};
    }
    *step = (dsec_step){.exec = exec,
                        .peak_memory_bytes = from->peak_memory_bytes,
                        .files = files,
                        .file_count = from->n_files,
                        .queued_ns = from->queued_ns,
                        .attempts = from->attempts,
                        .cached = from->cached,
                        .incidents = convert_incidents(arena, from->incidents, from->n_incidents)};
    return step;
}
