#include "dsecd/daemon.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "calls/tasks.h"
#include "dsecd/admin_token.h"
#include "dsecd/cluster.h"
#include "dsecd/host.h"
#include "dsecd/listeners.h"
#include "dsecd/supervisor.h"
#include "front/calls.h"
#include "jobs/jobs.h"
#include "journal/journal.h"
#include "quota/quotas.h"
#include "workflow/session.h"

#include <assert.h>
#include <signal.h>
#include <unistd.h>

#define PID_NAME "dsecd.pid"

static const int stop_signals[] = {SIGTERM, SIGINT};

struct daemon {
    const struct options *options;
    const struct state_dir *state;
    const struct cluster_key *key;
    struct front front;
    struct rpc_server *server;
    struct workflows workflows;
    struct gateway gateway;
    const char *admin_token;
    struct cluster *cluster;
    struct calls_parts calls;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    bool is_stopping;
    dsec_error failure;
};

static void open_calls(struct daemon *daemon) {
    const struct options *options = daemon->options;
    struct front *front = &daemon->front;
    struct calls_parts *parts = &daemon->calls;
    if (front->node) {
        struct pools_options pools = {options->call_slots ? (uint32_t)options->call_slots : host_processors(),
                                      (uint32_t)options->max_workers, options->keep_workers_s * 1000};
        parts->pools = pools_new(front->loop, front->node, front->quotas, &pools);
        parts->tasks = tasks_new(front->loop, parts->pools, parts->languages, options->compile_cache_bytes);
    }
    parts->cloud_above_percent = (uint32_t)options->cloud_above_percent;
    front->calls = calls_new(front, parts);
}

/* First of all, so that no call takes what the shutdown does to its worker for a result. */
static void close_calls(struct daemon *daemon) {
    calls_quiesce(daemon->front.calls);
    if (!daemon->front.node) return;
    tasks_close(daemon->calls.tasks);
    pools_close(daemon->calls.pools);
}

/* After this, a second signal kills the daemon at once, which sandboxes survive just as well. */
static void stop(struct daemon *daemon) {
    if (daemon->is_stopping) return;
    daemon->is_stopping = true;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    workflows_close(&daemon->workflows);
    gateway_stop(&daemon->gateway);
    close_calls(daemon);
    if (daemon->front.journal) journal_quiesce(daemon->front.journal);
    if (daemon->front.node) node_quiesce(daemon->front.node);
    jobs_quiesce(daemon->front.jobs);
    iam_interrupt(daemon->front.iam);
    rpc_server_close(daemon->server);
    cluster_leave(daemon->cluster);
}

static void on_signal(uv_signal_t *handle, int signal) {
    (void)signal;
    log_info("stopping; sandboxes go on running");
    stop(handle->data);
}

static void on_refused(void *context, const dsec_error *why) {
    struct daemon *daemon = context;
    daemon->failure = *why;
    error_prefix(&daemon->failure, "cannot join the cluster");
    stop(daemon);
}

static void on_load_changed(void *daemon) {
    cluster_publish_load(((struct daemon *)daemon)->cluster);
}

static void on_worker_connection(void *daemon, int take_fd) {
    rpc_server_adopt(((struct daemon *)daemon)->server, take_fd);
}

static void on_projects_changed(void *context) {
    const struct daemon *daemon = context;
    if (daemon->front.quotas) quotas_on_projects_changed(daemon->front.quotas);
}

void daemon_remove_runtime_files(const struct state_dir *state) {
    unlinkat(state->fd, SOCKET_NAME, 0);
    unlinkat(state->fd, PID_NAME, 0);
}

/* A daemon must be able to start on a full disk, since killing sandboxes is how it is freed. */
static void write_pid(const struct state_dir *state) {
    char pid[16];
    dsec_error err;
    if (file_replace(state->fd, PID_NAME, pid, (size_t)snprintf(pid, sizeof pid, "%d\n", getpid()), 0644, &err) == 0)
        return;
    log_warning("%s", err.message);
    unlinkat(state->fd, PID_NAME, 0);
}

static int open_doors(struct daemon *daemon, dsec_error *err) {
    struct cluster_parts parts = {daemon->options, daemon->state, daemon->key, &daemon->front,
                                  daemon->server,  on_refused,    daemon};
    if (!daemon->key)
        quotas_start(daemon->front.quotas, 0);
    else if (cluster_open(&daemon->cluster, &parts, err) < 0)
        return error_code(err);
    daemon->gateway = (struct gateway){&daemon->front, daemon->options->run_code_image, daemon->admin_token};
    return listeners_start(daemon->server, &daemon->gateway, daemon->options, daemon->state, err);
}

static int serve(struct daemon *daemon, dsec_error *err) {
    uv_loop_t *loop = daemon->front.loop;
    if (rpc_server_new(&daemon->server, loop, front_methods, &front_gate, &daemon->front, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, stop_signals[i]);
    }
    write_pid(daemon->state);
    daemon->workflows = (struct workflows){loop, daemon->server};
    daemon->front.workflows = &daemon->workflows;
    open_calls(daemon);
    daemon->failure.code = open_doors(daemon, &daemon->failure);
    if (daemon->failure.code)
        stop(daemon);
    else
        supervisor_report_ready();
    uv_run(loop, UV_RUN_DEFAULT);
    if (daemon->gateway.has_engine) unlink(daemon->options->docker_socket);
    gateway_fini(&daemon->gateway);
    daemon_remove_runtime_files(daemon->state);
    cluster_free(daemon->cluster);
    daemon->cluster = NULL;
    calls_free(daemon->front.calls);
    *err = daemon->failure;
    return err->code;
}

static void on_job_lost(void *daemon, const char *project, const char *job, int64_t created_until_unix_ms) {
    journal_on_job_ended(((struct daemon *)daemon)->front.journal, project, job, created_until_unix_ms);
}

static int serve_with_node(bool *in_use, struct daemon *daemon, struct node_options node, dsec_error *err) {
    node.quotas = daemon->front.quotas;
    node.iam = daemon->front.iam;
    node.jobs = daemon->front.jobs;
    node.on_worker_connection = on_worker_connection;
    node.on_load_changed = on_load_changed;
    node.on_job_lost = on_job_lost;
    node.context = daemon;
    daemon->front.images = node.host->images;
    if (node_open(&daemon->front.node, daemon->front.loop, &node, err) < 0) return error_code(err);
    const struct options *options = daemon->options;
    struct journal_bounds bounds = {options->journals_bytes, options->journal_bytes, options->keep_journals_s * 1000};
    daemon->front.journal = journal_open(daemon->front.loop, daemon->front.node, daemon->state, bounds);
    int code = serve(daemon, err);
    journal_close(daemon->front.journal);
    daemon->front.journal = NULL;
    *in_use = node_is_in_use(daemon->front.node);
    node_close(daemon->front.node);
    return code;
}

static int serve_with_devices(bool *in_use, struct daemon *daemon, struct node_options node, dsec_error *err) {
    const char *cdi_dirs = daemon->options->cdi_dirs;
    node.devices = devices_open(cdi_dirs ? cdi_dirs : CDI_DIRS_DEFAULT);
    int code = serve_with_node(in_use, daemon, node, err);
    devices_close(node.devices);
    return code;
}

static int serve_with_records(bool *in_use, struct daemon *daemon, const struct node_options *node, dsec_error *err) {
    struct front *front = &daemon->front;
    char token[ADMIN_TOKEN_SIZE];
    struct iam_options iam = {.state_dir = daemon->state->path,
                              .etcd = daemon_etcd(daemon->options),
                              .root_only = daemon->key && !daemon->options->etcd,
                              .admin_token = token,
                              .on_projects_changed = on_projects_changed,
                              .context = daemon};
    if (admin_token_load(token, daemon->state->fd, daemon->key, err) < 0 ||
        iam_open(&front->iam, front->loop, &iam, err) < 0)
        return error_code(err);
    daemon->admin_token = token;
    front->quotas = quotas_new(front->loop, front->iam, front->self);
    int code = jobs_open(&front->jobs, front->loop, front->iam, !iam.root_only, err);
    if (code == 0) code = node ? serve_with_devices(in_use, daemon, *node, err) : serve(daemon, err);
    iam_interrupt(front->iam);
    if (front->jobs) jobs_close(front->jobs);
    struct quotas *quotas = front->quotas;
    front->quotas = NULL;
    quotas_close(quotas);
    iam_close(front->iam);
    return code;
}

struct etcd_options daemon_etcd(const struct options *options) {
    return (struct etcd_options){options->etcd, options->etcd_ca, options->etcd_cert, options->etcd_key};
}

int daemon_run(bool *in_use, const struct options *options, const struct state_dir *state,
               const struct cluster_key *key, const struct node_options *node, dsec_error *err) {
    uv_loop_t loop;
    int code = uv_loop_init(&loop);
    if (code < 0) return error_set(err, code, "start the event loop: %s", uv_strerror(code));
    struct daemon daemon = {options, state, key, .front = {.loop = &loop}};
    node_id_parse(&daemon.front.self, state->node_id);
    struct languages *languages;
    code = languages_load(&languages, options->languages, err);
    if (code == 0) {
        daemon.calls.languages = languages;
        code = serve_with_records(in_use, &daemon, node, err);
        languages_free(languages);
    }
    /* Closing one handle may close another. Waiting instead would turn a forgotten one into a hang. */
    for (int turn = 0; turn < 16 && uv_run(&loop, UV_RUN_NOWAIT); turn++) continue;
    int still_open = uv_loop_close(&loop);
    assert(still_open == 0);
    return code;
}
