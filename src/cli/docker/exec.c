/* The verbs that reach into a container: `exec`, `logs`, `wait` and `cp`. */
#include "cli/arguments.h"
#include "cli/docker/docker.h"
#include "cli/outcome.h"
#include "cli/signals.h"

#include <sys/stat.h>
#include <unistd.h>

const struct flag docker_process_flags[] = {
    {"env", 'e', FLAG_LIST, OPTION(env), "NAME[=VALUE]", "Set a variable; repeats"},
    {"env-file", 0, FLAG_LIST, OPTION(files), "FILE", "Read variables from a file"},
    {"workdir", 'w', FLAG_TEXT, OPTION(cwd), "DIR", "The working directory"},
    {"user", 'u', FLAG_TEXT, OPTION(user), "USER[:GROUP]", "Who runs it"},
    {"tty", 't', FLAG_SWITCH, OPTION(terminal), NULL, "Run it on a terminal"},
    {0},
};

/* If both lead to one place, only merging them at the source keeps their order. */
static bool shares_output(void) {
    struct stat out, err;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
           out.st_ino == err.st_ino;
}

static int run_exec(const struct invocation *call) {
    const struct options *o = &call->options;
    struct container c;
    struct relay r;
    dsec_exec_opts opts = DSEC_EXEC_OPTS_INIT;
    opts.flags = (o->detach ? DSEC_EXEC_DETACH : DSEC_EXEC_STREAM) | (o->interactive ? DSEC_EXEC_STDIN : 0) |
                 (o->terminal ? DSEC_EXEC_TERMINAL : 0) | (shares_output() ? DSEC_EXEC_MERGE : 0);
    opts.cwd = o->cwd;
    opts.user = o->user;
    if (gather_variables(&opts.env, o, &r.failure) < 0 ||
        find_running(&c, call->client, call->operands.items[0], &r.failure) < 0)
        return daemon_failed(call, &r.failure);
    if (o->detach) {
        AUTO_RESULT dsec_exec *exec = NULL;
        if (dsec_exec_run(&exec, call->client, c.id, call->operands.items + 1, &opts, &r.failure) < 0)
            return daemon_failed(call, &r.failure);
        return exec->cause ? outcome_report(call, exec) : 0;
    }
    if (relay_begin(&r, call) == 0)
        dsec_exec_run_async(&r.op, r.queue, NULL, c.id, call->operands.items + 1, &opts, &r.failure);
    r.signalled_sandbox = c.id;
    relay_follow(&r);
    return outcome_of_relay(call, &r);
}

static const struct flag exec_flags[] = {
    {"detach", 'd', FLAG_SWITCH, OPTION(detach), NULL, "Leave it running"},
    {"interactive", 'i', FLAG_SWITCH, OPTION(interactive), NULL, "Pass stdin on"},
    {0},
};

const struct verb docker_exec = {"exec",
                                 "CONTAINER COMMAND...",
                                 "Run a command in a running container",
                                 "The command is killed if this process is.",
                                 2,
                                 ANY_NUMBER,
                                 {exec_flags, docker_process_flags},
                                 FLAGS_BEFORE_FIRST,
                                 .relays_status = true,
                                 .has_no_result = true,
                                 .catches_signals = true,
                                 .run = run_exec};

static int run_logs(const struct invocation *call) {
    struct container c;
    struct relay r;
    dsec_attach_opts opts = DSEC_ATTACH_OPTS_INIT;
    opts.flags = DSEC_EXEC_STREAM | (call->options.follow ? 0 : DSEC_ATTACH_SO_FAR);
    if (find_container(&c, call->client, call->operands.items[0], &r.failure) < 0)
        return daemon_failed(call, &r.failure);
    if (c.state == CONTAINER_CREATED) return 0;
    if (relay_begin(&r, call) == 0)
        dsec_exec_attach_async(&r.op, r.queue, NULL, c.id, CONTAINER_EXEC_ID, &opts, &r.failure);
    relay_follow(&r);
    if (r.done && r.done->exec->truncated) say("only the last 16 MiB of each stream were kept");
    dsec_free(r.done);
    return relay_check(&r, call);
}

static const struct flag logs_flags[] = {
    {"follow", 'f', FLAG_SWITCH, OPTION(follow), NULL, "Go on until it exits"},
    {0},
};

const struct verb docker_logs = {"logs",
                                 "CONTAINER",
                                 "Show what a container's command has written",
                                 NULL,
                                 1,
                                 1,
                                 {logs_flags},
                                 .has_no_result = true,
                                 .catches_signals = true,
                                 .run = run_logs};

static int wait_one(const struct invocation *call, const char *reference, dsec_error *err) {
    struct container c;
    AUTO_RESULT dsec_exec *exec = NULL;
    if (find_container(&c, call->client, reference, err) < 0 ||
        (c.state != CONTAINER_CREATED && dsec_exec_attach(&exec, call->client, c.id, CONTAINER_EXEC_ID, NULL, err) < 0))
        return error_code(err);
    printf("%d\n", exec ? exec_status(exec) : 0);
    return 0;
}

static int run_wait(const struct invocation *call) {
    return for_each_operand(call, wait_one);
}

const struct verb docker_wait = {"wait",
                                 "CONTAINER...",
                                 "Wait for containers to exit, and print their statuses",
                                 NULL,
                                 1,
                                 ANY_NUMBER,
                                 .has_no_result = true,
                                 .run = run_wait};

static int run_cp(const struct invocation *call) {
    const char *source = call->operands.items[0], *destination = call->operands.items[1];
    const char *inward = operand_remote_path(destination), *outward = operand_remote_path(source),
               *path = inward ? inward : outward;
    if (strcmp(source, "-") == 0 || strcmp(destination, "-") == 0)
        return verb_misused(call, "a tar stream (-) is not supported; run tar with `exec -i`");
    if (!path || (inward && outward)) return verb_misused(call, "exactly one of the two must be CONTAINER:PATH");
    const char *remote = inward ? destination : source;
    struct container c;
    dsec_error err;
    dsec_copy_opts opts = DSEC_COPY_OPTS_INIT;
    opts.flags =
        (call->options.follow ? DSEC_COPY_FOLLOW : 0) | (call->options.archive || inward ? DSEC_COPY_OWNERS : 0);
    if (find_container(&c, call->client, pool_copy(&docker_pool, remote, (size_t)(path - remote - 1)), &err) < 0)
        return daemon_failed(call, &err);
    path = pool_text(&docker_pool, "%s%s", *path == '/' ? "" : "/", path);
    int code = inward ? dsec_upload(NULL, call->client, c.id, source, path, &opts, &err)
                      : dsec_download(NULL, call->client, c.id, path, destination, &opts, &err);
    return code < 0 ? daemon_failed(call, &err) : 0;
}

static const struct flag cp_flags[] = {
    {"follow-link", 'L', FLAG_SWITCH, OPTION(follow), NULL, "If SOURCE is a symlink, copy what it points to"},
    {"archive", 'a', FLAG_SWITCH, OPTION(archive), NULL, "Keep owners on the way out too, if you are root"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "It is always quiet"},
    {0},
};

const struct verb docker_cp = {"cp",
                               "SOURCE DESTINATION",
                               "Copy files to or from CONTAINER:PATH",
                               NULL,
                               2,
                               2,
                               {cp_flags},
                               .has_no_result = true,
                               .run = run_cp};
