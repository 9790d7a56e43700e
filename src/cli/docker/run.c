/* `run`, `create` and `start`. */
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/docker/docker.h"
#include "cli/outcome.h"
#include "cli/signals.h"

#include <signal.h>

static int read_variables(struct strings *out, const char *path, dsec_error *err) {
    FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "open %s", path);
    AUTO_FREE char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        char *start = line + text_mark_length(line, SIZE_MAX);
        start += strspn(start, " \t");
        start[strcspn(start, "\r\n")] = '\0';
        if (*start && *start != '#') strings_add(out, &docker_pool, pool_text(&docker_pool, "%s", start));
    }
    int code = ferror(file) ? error_errno(err, "read %s", path) : 0;
    fclose(file);
    return code;
}

int gather_variables(const char *const **out, const struct options *o, dsec_error *err) {
    struct strings given = {0};
    for (size_t i = 0; i < o->files.count; i++)
        if (read_variables(&given, o->files.items[i], err) < 0) return error_code(err);
    for (size_t i = 0; i < o->env.count; i++) strings_add(&given, &docker_pool, o->env.items[i]);
    AUTO_FREE const char **valued =
        arguments_with_values((struct string_list){(const char **)given.items, given.count});
    *out = list_of(strings_of(valued));
    return 0;
}

static int obtain_image(const char **out, const struct invocation *call, dsec_error *err) {
    const char *reference = call->operands.items[0], *policy = call->options.pull ? call->options.pull : "missing";
    bool always = strcmp(policy, "always") == 0, never = strcmp(policy, "never") == 0;
    if (!always && !never && strcmp(policy, "missing") != 0)
        return error_set(err, -EINVAL, "--pull takes always, missing or never");
    AUTO_RESULT dsec_image *image = NULL;
    int code = always ? -ENOENT : find_image(&image, call->client, reference, err);
    if (code == -ENOENT && !never) {
        if (!always) say_bare("Unable to find image '%s' locally", image_full_name(&docker_pool, reference));
        code = pull_image(&image, call, reference, err);
    }
    if (code == 0) *out = pool_text(&docker_pool, "%s", image->name);
    return code;
}

static int read_options(dsec_create_opts *opts, struct container *c, const struct options *o, dsec_error *err) {
    static const char *const open_network[] = {"internet", NULL};
    struct strings capabilities, labels;
    if (container_capabilities(&capabilities, &docker_pool, strings_of(o->capabilities.items), err) < 0 ||
        container_network(&c->has_network, o->network, err) < 0 || container_check_platform(o->platform, err) < 0 ||
        container_write_labels(&labels, &docker_pool, c, err) < 0 || gather_variables(&opts->env, o, err) < 0)
        return error_code(err);
    if (o->gpus && !text_to_number(&(uint64_t){0}, o->gpus, 64))
        return error_set(err, -ENOTSUP, "--gpus takes only a number");
    opts->flags = o->entrypoint_text ? DSEC_CREATE_NO_ENTRYPOINT : 0;
    for (size_t i = 0; i < capabilities.count; i++)
        opts->flags |= strcmp(capabilities.items[i], "SYS_ADMIN") == 0 ? DSEC_CREATE_SYS_ADMIN : DSEC_CREATE_SYS_PTRACE;
    opts->labels = list_of(labels);
    opts->allow = c->has_network ? open_network : NULL;
    opts->devices = o->gpus ? list_of(STRINGS(pool_text(&docker_pool, "gpu=%s", o->gpus))) : NULL;
    opts->memory_bytes = o->memory_bytes ? o->memory_bytes : CONTAINER_MEMORY_DEFAULT;
    opts->max_processes = o->processes ? (uint32_t)o->processes : CONTAINER_PROCESSES_DEFAULT;
    opts->millicpus = (uint32_t)o->millicpus;
    opts->disk_bytes = CONTAINER_DISK_BYTES;
    opts->ttl_ms = CONTAINER_TTL_MS;
    opts->idle_ms = c->removes_itself ? CONTAINER_REMOVAL_MS : 0;
    opts->cwd = o->cwd;
    opts->user = o->user;
    opts->publish = o->publish.items;
    opts->publish_count = o->publish.count;
    return 0;
}

/* Before it is made, anyone who has the name holds it. */
static int check_name(const struct invocation *call, const struct container *own, dsec_error *err) {
    struct container *holders;
    size_t count = 0;
    char *label = pool_text(&docker_pool, CONTAINER_NAME_KEY "=%s", own->name);
    if (call->options.name && list_containers(&holders, &count, call->client, STRINGS(label), err) < 0)
        return error_code(err);
    for (size_t i = 0; i < count; i++)
        if (!own->id || container_precedes(holders[i].created_unix_ms, holders[i].id, own))
            return container_name_conflict(err, own->name, holders[i].id);
    return 0;
}

static int create(struct container *c, const struct invocation *call, dsec_error *err) {
    const struct options *o = &call->options;
    *c = (struct container){o->name, .labels = strings_of(o->labels.items), .removes_itself = o->remove,
                            .has_terminal = o->terminal, .has_whole_command = call->verb == &docker_create};
    if (o->entrypoint_text && *o->entrypoint_text) strings_add(&c->command, &docker_pool, o->entrypoint_text);
    for (size_t i = 1; i < call->operands.count; i++) strings_add(&c->command, &docker_pool, call->operands.items[i]);
    dsec_create_opts opts = DSEC_CREATE_OPTS_INIT;
    AUTO_RESULT dsec_sandbox *sandbox = NULL;
    if (read_options(&opts, c, o, err) < 0 || obtain_image(&c->image, call, err) < 0 || check_name(call, c, err) < 0 ||
        dsec_sandbox_create(&sandbox, call->client, c->image, &opts, err) < 0)
        return error_code(err);
    c->id = pool_text(&docker_pool, "%s", sandbox->id);
    c->created_unix_ms = sandbox->created_unix_ms;
    if (check_name(call, c, err) == 0) return 0;
    dsec_sandbox_kill(call->client, c->id, NULL);
    return error_code(err);
}

static dsec_exec_opts start_opts(const struct container *c, bool has_stdin, uint32_t flags) {
    dsec_exec_opts opts = DSEC_EXEC_OPTS_INIT;
    opts.flags =
        flags | DSEC_EXEC_ENTRYPOINT | (c->has_terminal ? DSEC_EXEC_TERMINAL : 0) | (has_stdin ? DSEC_EXEC_STDIN : 0);
    opts.output_limit = CONTAINER_OUTPUT_BYTES;
    return opts;
}

/* Returns the status. */
static int start_detached(const struct invocation *call, const struct container *c, bool has_stdin) {
    AUTO_RESULT dsec_exec *exec = NULL;
    dsec_exec_opts opts = start_opts(c, has_stdin, DSEC_EXEC_DETACH);
    dsec_error err;
    int status = dsec_exec_run(&exec, call->client, c->id, list_of(c->command), &opts, &err) < 0
                     ? daemon_failed(call, &err)
                 : exec->cause ? outcome_report(call, exec)
                               : 0;
    if (status && c->removes_itself) dsec_sandbox_kill(call->client, c->id, NULL);
    return status;
}

/* As under Docker, the container goes on if this process is killed outright. */
static int start_attached(const struct invocation *call, const struct container *c) {
    struct relay r;
    dsec_exec_opts opts = start_opts(c, call->options.interactive, DSEC_EXEC_STREAM | DSEC_EXEC_OUTLIVE);
    if (relay_begin(&r, call) == 0)
        dsec_exec_run_async(&r.op, r.queue, NULL, c->id, list_of(c->command), &opts, &r.failure);
    r.signalled_sandbox = c->id;
    relay_follow(&r);
    signals_release();
    if (c->removes_itself)
        dsec_sandbox_kill(call->client, c->id, NULL);
    else if (r.done)
        dsec_exec_signal(call->client, c->id, CONTAINER_EXEC_ID, SIGKILL, NULL);
    const dsec_exec *exec = r.done ? r.done->exec : NULL;
    bool was_removed = exec && exec->cause == DSEC_EXEC_SANDBOX_ENDED && exec->sandbox_cause == DSEC_SANDBOX_KILLED;
    if (was_removed) dsec_free(r.done);
    return was_removed ? 128 + SIGKILL : outcome_of_relay(call, &r);
}

static int run(const struct invocation *call) {
    struct container c;
    dsec_error err;
    bool attaches = call->verb == &docker_run && !call->options.detach;
    if (call->verb->catches_signals && !attaches) signals_release();
    if (create(&c, call, &err) < 0) return daemon_failed(call, &err);
    if (attaches) return start_attached(call, &c);
    int status = call->verb == &docker_run ? start_detached(call, &c, call->options.interactive) : 0;
    if (status == 0) puts(c.id);
    return status;
}

static const struct flag attachment_flags[] = {
    {"detach", 'd', FLAG_SWITCH, OPTION(detach), NULL, "Print its id, and leave it running"},
    {"interactive", 'i', FLAG_SWITCH, OPTION(interactive), NULL, "Keep its stdin open"},
    {0},
};

static const struct flag flags[] = {
    {"name", 0, FLAG_TEXT, OPTION(name), "NAME", "Its name"},
    {"rm", 0, FLAG_SWITCH, OPTION(remove), NULL, "Remove it when its command ends"},
    {"label", 'l', FLAG_LIST, OPTION(labels), "KEY[=VALUE]", "Attach a label; repeats"},
    {"publish", 'p', FLAG_PORTS, OPTION(publish), "PORT", "Publish on its node, as " PORT_SYNTAX},
    {"network", 0, FLAG_TEXT, OPTION(network), "bridge|none",
     "The open internet, which is the default, or loopback only"},
    {"net", 0, FLAG_TEXT, OPTION(network), "bridge|none", "The same"},
    {"entrypoint", 0, FLAG_ANY_TEXT, OPTION(entrypoint_text), "PROGRAM", "In place of the image's"},
    {"memory", 'm', FLAG_QUANTITY, OPTION(memory_bytes), "SIZE", "Memory limit (default 16G)", parse_size, UINT64_MAX},
    {"cpus", 0, FLAG_QUANTITY, OPTION(millicpus), "CORES", "CPU ceiling", parse_cpus, UINT32_MAX},
    {"pids-limit", 0, FLAG_QUANTITY, OPTION(processes), "N", "Most processes (default 16384)", parse_count, UINT32_MAX},
    {"gpus", 0, FLAG_TEXT, OPTION(gpus), "N", "Take so many GPUs"},
    {"cap-add", 0, FLAG_LIST, OPTION(capabilities), "NAME", "SYS_ADMIN or SYS_PTRACE, within its user namespace"},
    {"pull", 0, FLAG_TEXT, OPTION(pull), "WHEN", "always, missing or never"},
    {"platform", 0, FLAG_TEXT, OPTION(platform), "OS/ARCH", "Only the node's own"},
    {"init", 0, FLAG_SWITCH, OPTION(start), NULL, "There is always an init"},
    {0},
};

const struct verb docker_run = {"run",
                                "IMAGE [COMMAND...]",
                                "Run a command in a new container",
                                NULL,
                                1,
                                ANY_NUMBER,
                                {attachment_flags, flags, docker_process_flags},
                                FLAGS_BEFORE_FIRST,
                                .relays_status = true,
                                .catches_signals = true,
                                .has_no_result = true,
                                .run = run};

const struct verb docker_create = {"create",
                                   "IMAGE [COMMAND...]",
                                   "Make a container, and print its id",
                                   NULL,
                                   1,
                                   ANY_NUMBER,
                                   {flags, docker_process_flags},
                                   FLAGS_BEFORE_FIRST,
                                   .has_no_result = true,
                                   .run = run};

static int start_one(const struct invocation *call, const char *reference, dsec_error *err) {
    struct container c;
    if (find_container(&c, call->client, reference, err) < 0 || container_check_start(&c, err) < 0)
        return error_code(err);
    if (c.state == CONTAINER_CREATED && start_detached(call, &c, c.has_terminal) != 0)
        return error_set(err, -ENOEXEC, "failed to start containers: %.300s", reference);
    puts(reference);
    return 0;
}

static int run_start(const struct invocation *call) {
    return for_each_operand(call, start_one);
}

const struct verb docker_start = {
    "start",         "CONTAINER...", "Start containers that have been made", NULL, 1, ANY_NUMBER, .has_no_result = true,
    .run = run_start};
