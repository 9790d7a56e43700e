/* `stop`, `kill` and `rm`. */
#include "cli/docker/docker.h"

#include <signal.h>

/* Negative for no limit. */
static int await_exit(dsec_client *client, const struct container *c, int timeout_ms, dsec_error *err) {
    dsec_queue *queue = NULL;
    AUTO_RESULT dsec_event *event = NULL;
    int code = dsec_queue_new(&queue, client, err);
    if (code == 0) code = dsec_exec_attach_async(NULL, queue, NULL, c->id, CONTAINER_EXEC_ID, NULL, err);
    if (code == 0) code = dsec_queue_next(&event, queue, timeout_ms, err);
    if (event && event->error) code = error_set(err, event->error->code, "%s", event->error->message);
    dsec_queue_free(queue);
    return code;
}

/* Killing an exec ends all that it started, even after it has exited. */
static int end_processes(dsec_client *client, const struct container *c, dsec_error *err) {
    AUTO_RESULT dsec_execs *execs = NULL;
    if (c->removes_itself) return dsec_sandbox_kill(client, c->id, err);
    if (dsec_exec_list(&execs, client, c->id, err) < 0) return error_code(err);
    for (size_t i = execs->count; i-- > 0;)
        if (dsec_exec_signal(client, c->id, execs->items[i]->id, SIGKILL, err) < 0 && err->code != -ESRCH)
            return error_code(err);
    return await_exit(client, c, -1, err);
}

static int stop_one(const struct invocation *call, const char *reference, dsec_error *err) {
    struct container c;
    int signal = SIGTERM;
    uint64_t grace_s = CONTAINER_STOP_DEFAULT_S;
    const struct options *o = &call->options;
    if (o->time && parse_offset(&grace_s, o->time, 86400))
        return error_set(err, -EINVAL, "the time is not 0 to 86400 seconds");
    if ((o->signal && container_signal(&signal, o->signal, err) < 0) ||
        find_container(&c, call->client, reference, err) < 0)
        return error_code(err);
    if (container_check_running(&c, NULL) == 0 &&
        (dsec_exec_signal(call->client, c.id, CONTAINER_EXEC_ID, signal, err) < 0 ||
         await_exit(call->client, &c, (int)grace_s * 1000, err) < 0))
        return error_code(err);
    if (c.state != CONTAINER_CREATED && end_processes(call->client, &c, err) < 0) return error_code(err);
    puts(reference);
    return 0;
}

static int kill_one(const struct invocation *call, const char *reference, dsec_error *err) {
    struct container c;
    int signal = SIGKILL;
    if ((call->options.signal && container_signal(&signal, call->options.signal, err) < 0) ||
        find_running(&c, call->client, reference, err) < 0 ||
        (signal == SIGKILL ? end_processes(call->client, &c, err)
                           : dsec_exec_signal(call->client, c.id, CONTAINER_EXEC_ID, signal, err)) < 0)
        return error_code(err);
    puts(reference);
    return 0;
}

static int remove_one(const struct invocation *call, const char *reference, dsec_error *err) {
    struct container c;
    int code = find_container(&c, call->client, reference, err);
    if (code == -ESRCH && call->options.force) return 0;
    if (code < 0 || container_check_removal(&c, call->options.force, err) < 0 ||
        dsec_sandbox_kill(call->client, c.id, err) < 0)
        return error_code(err);
    puts(reference);
    return 0;
}

static int run(const struct invocation *call) {
    return for_each_operand(call, call->verb == &docker_stop   ? stop_one
                                  : call->verb == &docker_kill ? kill_one
                                                               : remove_one);
}

static const struct flag signal_flags[] = {
    {"signal", 's', FLAG_TEXT, OPTION(signal), "SIGNAL", "The one to send"},
    {0},
};

static const struct flag stop_flags[] = {
    {"time", 't', FLAG_TEXT, OPTION(time), "SECONDS", "How long to wait before killing it (default 10)"},
    {"timeout", 0, FLAG_TEXT, OPTION(time), "SECONDS", "The same"},
    {0},
};

static const struct flag rm_flags[] = {
    {"force", 'f', FLAG_SWITCH, OPTION(force), NULL, "Even if it is running"},
    {"volumes", 'v', FLAG_SWITCH, OPTION(all), NULL, "All of its files go in any case"},
    {0},
};

const struct verb docker_stop = {"stop",    "CONTAINER...", "Stop containers",          NULL,
                                 1,         ANY_NUMBER,     {stop_flags, signal_flags}, .has_no_result = true,
                                 .run = run};
const struct verb docker_kill = {"kill",     "CONTAINER...", "Kill containers",     NULL,      1,
                                 ANY_NUMBER, {signal_flags}, .has_no_result = true, .run = run};
const struct verb docker_rm = {"rm",       "CONTAINER...", "Remove containers",   NULL,      1,
                               ANY_NUMBER, {rm_flags},     .has_no_result = true, .run = run};
