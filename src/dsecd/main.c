/* dsecd: wires the parts together, and runs the loop until it is told to stop. */
#include "backends/container/container.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "dsecd/host.h"
#include "dsecd/listeners.h"
#include "dsecd/pager_home.h"
#include "front/front.h"
#include "node/node.h"

#include <assert.h>
#include <signal.h>
#include <unistd.h>

#define PID_NAME "dsecd.pid"

static const struct backend_ops *const backends[] = {&container_backend, NULL};
static const int stop_signals[] = {SIGTERM, SIGINT};

struct daemon {
    struct front front;
    struct rpc_server *server;
    uv_signal_t signals[COUNT_OF(stop_signals)];
};

/* After this, a second signal kills the daemon at once, which sandboxes survive just as well. */
static void stop(struct daemon *daemon) {
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    node_quiesce(daemon->front.node);
    rpc_server_close(daemon->server);
}

static void on_signal(uv_signal_t *handle, int signal) {
    (void)signal;
    log_info("stopping; sandboxes go on running");
    stop(handle->data);
}

static void remove_runtime_files(const struct state_dir *state) {
    unlinkat(state->fd, SOCKET_NAME, 0);
    unlinkat(state->fd, PID_NAME, 0);
}

static int serve(struct daemon *daemon, const struct options *options, const struct state_dir *state, dsec_error *err) {
    uv_loop_t *loop = daemon->front.loop;
    if (rpc_server_new(&daemon->server, loop, front_methods, &daemon->front, err) < 0) return error_code(err);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, stop_signals[i]);
    }
    /* A daemon must be able to start on a full disk, since killing sandboxes is how it is freed. */
    char pid[16];
    if (file_replace(state->fd, PID_NAME, pid, (size_t)snprintf(pid, sizeof pid, "%d\n", getpid()), 0644, err) < 0) {
        log_warning("%s", err->message);
        unlinkat(state->fd, PID_NAME, 0);
    }
    int code = listeners_start(daemon->server, options, state, err);
    if (code < 0) stop(daemon);
    uv_run(loop, UV_RUN_DEFAULT);
    remove_runtime_files(state);
    return code;
}

static int run_node(bool *in_use, struct node_options *node, const struct options *options,
                    const struct state_dir *state, dsec_error *err) {
    uv_loop_t loop;
    int code = uv_loop_init(&loop);
    if (code < 0) return error_set(err, code, "start the event loop: %s", uv_strerror(code));
    struct daemon daemon = {.front = {.loop = &loop, .images = node->host->images}};
    code = node_open(&daemon.front.node, &loop, node, err);
    if (code == 0) {
        code = serve(&daemon, options, state, err);
        *in_use = node_is_in_use(daemon.front.node);
        node_close(daemon.front.node);
    }
    int still_open = uv_loop_close(&loop);
    assert(still_open == 0);
    return code;
}

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static int run_with_images(struct node_options *node, struct backend_host *host, struct cgroup_root *cgroups,
                           const struct options *options, const struct state_dir *state, dsec_error *err) {
    struct images_options images = {.state_dir = state->path,
                                    .program_dir = host->program_dir,
                                    .node_id = state->node_id,
                                    .store_url = options->store,
                                    .patience_ms = options->store_patience_s * 1000,
                                    .keep_mounted_ms = options->keep_mounted_s * 1000,
                                    .registries = {.mirrors = or_empty(options->registry_mirrors),
                                                   .insecure = or_empty(options->insecure_registries),
                                                   .auth_file = or_empty(options->registry_auth)},
                                    .pulls_on_create = options->pull_on_create,
                                    .home = pager_home_in(cgroups)};
    if (registry_options_check(&images.registries, err) < 0 ||
        host_fit_cache(&images.cache_bytes, options->cache_bytes, state->fd, err) < 0 ||
        images_open(&host->images, &images, err) < 0)
        return error_code(err);
    bool in_use = true; /* a node that fails to open may not have found all that is running */
    int code = run_node(&in_use, node, options, state, err);
    images_close(host->images, in_use);
    return code;
}

static int run_in(const struct state_dir *state, const struct options *options, dsec_error *err) {
    char program_dir[PATH_MAX];
    struct cgroup_root cgroups;
    struct backend_host host = {state->path, program_dir, state->node_id, state->fd, .cgroups = &cgroups};
    struct node_options node = {.host = &host, .backends = backends, .keep_ended_ms = options->keep_ended_s * 1000};
    if (options->purge) {
        remove_runtime_files(state);
        return cgroup_root_purge(state->fd, err) < 0 ? error_code(err) : node_purge(&node, err);
    }
    node.workers = host_size_workers();
    if (host_program_dir(program_dir, err) < 0 ||
        host_fit_sandboxes(&node.max_sandboxes, options->max_sandboxes, err) < 0 ||
        host_fit_spares(&node.spares, options->spares, err) < 0 ||
        cgroup_root_open(&cgroups, state->fd, state->node_id, err) < 0)
        return error_code(err);
    int code = run_with_images(&node, &host, &cgroups, options, state, err);
    cgroup_root_close(&cgroups);
    return code;
}

static int run(const struct options *options, dsec_error *err) {
    if (host_enter(err) < 0) return error_code(err);
    if (options->purge && access(options->state_dir, F_OK) < 0)
        return error_errno(err, "state directory %s", options->state_dir);
    struct state_dir state;
    if (state_dir_open(&state, options->state_dir, err) < 0) return error_code(err);
    int code = run_in(&state, options, err);
    state_dir_close(&state);
    return code;
}

int main(int argc, char **argv) {
    __attribute__((cleanup(options_fini))) struct options options;
    dsec_error err;
    if (options_parse(&options, argc, argv, &err) < 0) {
        fprintf(stderr, "dsecd: %s\nTry `dsecd --help`.\n", err.message);
        return 2;
    }
    if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        puts("dsecd " DSEC_VERSION);
    } else if (run(&options, &err) < 0) {
        log_error("%s", err.message);
        return 1;
    }
    return 0;
}
