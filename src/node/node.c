/* The table of sandboxes, and how long ended ones stay in it. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "jobs/jobs.h"
#include "node/boots.h"
#include "node/network.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

enum { ENDED_MAX = 50000, FORGET_SLACK_MS = 1000 };
#define ENDED_BYTES_MAX (64 * MIB)

const dsec_error node_stopping_error = {-EAGAIN, "the node is stopping"};

int node_check_not_stopping(const struct node *node, dsec_error *err) {
    return node->quiescent ? error_set(err, node_stopping_error.code, "%s", node_stopping_error.message) : 0;
}

struct node_backend *node_backend_named(struct node *node, const char *name) {
    for (size_t i = 0; i < node->backend_count; i++)
        if (strcmp(node->backends[i].ops->name, name) == 0) return &node->backends[i];
    return NULL;
}

const char *node_backend_lack(const struct node_backend *backend) {
    return backend->ops->lack ? backend->ops->lack(backend->state) : NULL;
}

static size_t weight_of(const struct sandbox *s) {
    return dsec__v1__sandbox_spec__get_packed_size(s->spec) +
           (s->changed_spec ? dsec__v1__sandbox_spec__get_packed_size(s->changed_spec) : 0) +
           s->ending.main_output.len + incident_table_bytes(&s->incidents) + incident_table_bytes(&s->agent_totals);
}

void node_forget(struct sandbox *s) {
    struct sandbox **table = s->kind == KIND_SANDBOX ? &s->node->sandboxes : &s->node->workers;
    key_unbind(s, true);
    incidents_on_recorded(s);
    HASH_DEL(*table, s);
    sandbox_unref(s);
}

static void forget_old(uv_timer_t *timer) {
    struct node *node = timer->data;
    int64_t now_ms = clock_unix_ms();
    for (struct sandbox *s; (s = node->ended);) {
        int64_t left_ms = s->ending.at_unix_ms + (int64_t)node->options.keep_ended_ms - now_ms;
        if (left_ms > 0 && node->ended_count <= ENDED_MAX && node->ended_bytes <= ENDED_BYTES_MAX) {
            /* A little late, so that one wake-up serves a whole burst. */
            uv_timer_start(timer, forget_old, (uint64_t)left_ms + FORGET_SLACK_MS, 0);
            return;
        }
        DL_DELETE2(node->ended, s, ended_prev, ended_next);
        node->ended_count--;
        node->ended_bytes -= s->kept_bytes;
        if (s->ending.at_unix_ms > node->forgotten_unix_ms) node->forgotten_unix_ms = s->ending.at_unix_ms;
        records_forget(node->records, s->serial, node->forgotten_unix_ms);
        node_forget(s);
    }
}

void node_weigh(struct sandbox *s) {
    struct node *node = s->node;
    if (!s->ended_prev) return;
    node->ended_bytes -= s->kept_bytes;
    s->kept_bytes = weight_of(s);
    node->ended_bytes += s->kept_bytes;
    if (node->ended_count == 1 || node->ended_count > ENDED_MAX || node->ended_bytes > ENDED_BYTES_MAX)
        uv_timer_start(&node->forget_timer, forget_old, 0, 0);
}

void node_keep_ended(struct sandbox *s) {
    struct node *node = s->node;
    DL_APPEND2(node->ended, s, ended_prev, ended_next);
    node->ended_count++;
    node_weigh(s);
}

static int open_parts(struct node *node, dsec_error *err) {
    const struct backend_host *host = node->options.host;
    gethostname(node->hostname, sizeof node->hostname - 1);
    if (file_read(node->boot_id, sizeof node->boot_id, AT_FDCWD, "/proc/sys/kernel/random/boot_id", err) < 0 ||
        boots_note(&node->restarted_unix_ms, host->state_fd, node->boot_id, err) < 0 ||
        records_open(&node->records, node->loop, host->state_dir, err) < 0 || networks_open(node, err) < 0 ||
        governing_open(node, err) < 0)
        return error_code(err);
    node->forgotten_unix_ms = MAX(records_forgotten_unix_ms(node->records), node->restarted_unix_ms);
    for (const struct backend_ops *const *ops = node->options.backends; *ops; ops++) {
        assert(node->backend_count < BACKENDS_MAX);
        struct node_backend *backend = &node->backends[node->backend_count];
        backend->ops = *ops;
        if ((*ops)->open(&backend->state, host, err) < 0) return error_code(err);
        refill_init(&backend->refill, node->loop, *ops, backend->state, node->options.spares,
                    node->options.workers / 4);
        node->backend_count++;
        const char *lack = node_backend_lack(backend);
        if (!lack) node->offered_names[node->offered_count++] = (*ops)->name;
        /* Other nodes answer for it there, and cannot say why. */
        if (lack && node->options.in_cluster) log_info("the backend \"%s\" is not offered: %s", (*ops)->name, lack);
    }
    return node_recover(node, err);
}

int node_open(struct node **out, uv_loop_t *loop, const struct node_options *options, dsec_error *err) {
    struct node *node = must_new(struct node);
    node->loop = loop;
    node->options = *options;
    uv_timer_init(loop, &node->forget_timer);
    uv_unref((uv_handle_t *)&node->forget_timer);
    uv_timer_init(loop, &node->store_timer);
    uv_unref((uv_handle_t *)&node->store_timer);
    node->forget_timer.data = node->store_timer.data = node;
    node->gauges = must_new(struct gauges);
    node->disk_room = must_new(struct disk_room);
    node->activity = activity_new();
    if (!node->options.labels) node->options.labels = "";
    node->labels = must_split(&node->label_count, node->options.labels);
    admission_init(node);
    /* Which ids an earlier daemon refused is not known. */
    refusals_add_before(&node->refusals, clock_unix_ms());
    job_members_listen(node);
    node->stacking = stacking_new(node);
    node->overdue = overdue_new(node);
    node->disk_limits = disk_limits_new(node);
    node->lanes = lanes_new(loop, options->workers);
    if (open_parts(node, err) < 0) {
        node_close(node);
        return error_code(err);
    }
    start_more(node);
    *out = node;
    return 0;
}

void node_quiesce(struct node *node) {
    node->quiescent = true;
    images_interrupt(node->options.host->images);
    lanes_quiesce(node->lanes);
    for (struct sandbox *s = node->sandboxes; s; s = s->hh.next) {
        if (s->awaits_quota) quotas_release(node->options.quotas, &s->charge);
        /* The next daemon needs to know when it was stalled. */
        if (s->machine && s->state == SANDBOX_RUNNING) sandbox_record(s, NULL, NULL);
        machine_reconsider(s);
        freezer_reconsider(s);
        job_route_close(s);
    }
    departures_quiesce(node);
    incidents_store_all(node);
    workers_stop(node, node_stopping_error.message);
    start_more(node);
}

bool node_is_in_use(const struct node *node) {
    const struct sandbox *s = node->sandboxes;
    while (s && !s->has_instance) s = s->hh.next;
    return s != NULL;
}

void node_close(struct node *node) {
    assert(!node->workers);
    /* First, or the layers of sandboxes that go on running would be let go as their stacks are released. */
    if (!node->quiescent) images_interrupt(node->options.host->images);
    if (node->options.jobs) jobs_quiesce(node->options.jobs);
    governing_close(node);
    admission_close(node);
    overdue_close(node->overdue);
    disk_limits_close(node->disk_limits);
    stacking_close(node->stacking);
    lanes_close(node->lanes);
    node->lanes = NULL;
    departures_close(node);
    networks_close(node);
    struct sandbox *s, *next;
    HASH_ITER (hh, node->sandboxes, s, next) {
        link_close(s->link);
        machine_close(s);
        freezer_close(s);
        job_members_leave(s);
        sandbox_release_images(s);
        network_free(s);
        node_forget(s);
    }
    uv_close((uv_handle_t *)&node->forget_timer, NULL);
    uv_close((uv_handle_t *)&node->store_timer, NULL);
    for (size_t i = 0; i < node->backend_count; i++) refill_fini(&node->backends[i].refill);
    uv_run(node->loop, UV_RUN_NOWAIT);
    for (size_t i = 0; i < node->backend_count; i++) node->backends[i].ops->close(node->backends[i].state);
    records_close(node->records);
    refusals_fini(&node->refusals);
    image_notes_fini(&node->image_notes);
    free(node->gauges);
    free(node->disk_room);
    activity_free(node->activity);
    free(node->labels);
    free(node);
}

int node_purge(const struct node_options *options, dsec_error *err) {
    for (const struct backend_ops *const *ops = options->backends; *ops; ops++)
        if ((*ops)->purge(options->host, err) < 0) return error_code(err);
    if (options->net && net_purge(options->host->state_fd, options->host->node_id, err) < 0) return error_code(err);
    return records_purge(options->host->state_fd, err) < 0 ? error_code(err)
                                                           : boots_purge(options->host->state_fd, err);
}

struct devices *node_devices(const struct node *node) {
    return node->options.devices;
}

void node_describe(Dsec__V1__Node *out, const struct node *node) {
    *out = (Dsec__V1__Node)DSEC__V1__NODE__INIT;
    out->id = (char *)node->options.host->node_id;
    out->hostname = (char *)node->hostname;
    out->version = DSEC_VERSION;
    out->backends = (char **)node->offered_names;
    out->n_backends = node->offered_count;
    out->labels = node->labels;
    out->n_labels = node->label_count;
    out->devices = devices_list_offered(&out->n_devices, node->options.devices);
    out->devices_held = devices_list_held(&out->n_devices_held, node->options.devices);
    out->cloud = node->options.cloud;
    const char *detail;
    out->admission = (Dsec__V1__Admission)admission_of(node, &detail);
    out->admission_detail = (char *)detail;
    gauges_refresh(node->gauges);
    out->memory_used = governing_memory_used(node->governing);
    out->usage = governing_describe(node->governing);
    out->activity = activity_describe(node->activity);
    out->disk_bytes = node->disk_room->size_bytes;
    out->disk_free_bytes = node->disk_room->free_bytes;
    out->disk_reserve_bytes = node->disk_room->reserve_bytes;
    out->cpu_pressure = node->gauges->cpu_pressure;
    out->memory_pressure = node->gauges->memory_pressure;
    out->sandboxes = node->live_count;
    out->starting = node->unready_count;
    out->max_sandboxes = node->options.max_sandboxes;
    out->tearing_down =
        node->destroy_queue_count + node->destroying_count + lane_job_count(node->lanes, LANE_OF_TEARDOWN);
    for (size_t i = 0; i < node->backend_count; i++) {
        out->spares += refill_count(&node->backends[i].refill);
        out->max_spares += node->backends[i].refill.wanted;
    }
}

void node_read_load(struct member_load *out, struct node *node) {
    const char *detail;
    gauges_refresh(node->gauges);
    *out = (struct member_load){.stamp_ms = (uint64_t)clock_unix_ms(),
                                .sandboxes = node->live_count,
                                .starting = node->unready_count,
                                .memory_used = governing_memory_used(node->governing),
                                .cpu_pressure = node->gauges->cpu_pressure,
                                .memory_pressure = node->gauges->memory_pressure,
                                .admission = (uint8_t)admission_of(node, &detail)};
}

int node_find(struct sandbox **out, const struct node *node, const char *id, dsec_error *err) {
    struct sandbox *s;
    HASH_FIND_STR(node->sandboxes, id, s);
    if (!s) return error_set(err, -ESRCH, "no such sandbox: \"%.100s\"", id);
    *out = s;
    return 0;
}

bool node_may_have_lost(const struct node *node, const char *id) {
    struct sandbox *s;
    return node->restarted_unix_ms &&
           clock_unix_ms() - node->restarted_unix_ms < (int64_t)node->options.keep_ended_ms &&
           strncmp(id, node->options.host->node_id, NODE_ID_DIGITS) == 0 && strlen(id) == SANDBOX_ID_DIGITS &&
           node_find(&s, node, id, NULL) < 0;
}

struct sandbox *node_first_after(const struct node *node, uint64_t serial) {
    struct sandbox *s = node->sandboxes;
    while (s && s->serial <= serial) s = s->hh.next;
    return s;
}
