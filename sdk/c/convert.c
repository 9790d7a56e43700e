#include "convert.h"

#include "arguments.h"

static const dsec_exec *convert_main_result(struct arena *arena, const Dsec__V1__ExecResult *result) {
    dsec_exec *exec = result ? exec_new(arena, 1, 0) : NULL;
    if (exec) exec_set_result(exec, result);
    return exec;
}

const void *convert_sandbox(struct arena *arena, const void *message) {
    static const Dsec__V1__SandboxSpec no_spec = DSEC__V1__SANDBOX_SPEC__INIT;
    static const Dsec__V1__Ending no_ending = DSEC__V1__ENDING__INIT;
    const Dsec__V1__Sandbox *from = message;
    const Dsec__V1__SandboxSpec *spec = from->spec ? from->spec : &no_spec;
    const Dsec__V1__Ending *ending = from->ending ? from->ending : &no_ending;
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
    };
    return sandbox;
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
    exec->stalled_ns = result->stalled_ns;
    exec->oom_kills = result->oom_kills;
    exec->out_total = result->stdout_bytes;
    exec->err_total = result->stderr_bytes;
    exec->truncated = result->truncated;
    exec->output_held = result->output_held;
    exec->shell_started = result->shell_started;
    exec->shell_ended = result->shell_ended;
}
