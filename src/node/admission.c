/* Whether the node takes a new sandbox: its room, its disk, its labels, draining, a cordon, a fence, and the project's
 * quota. */
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "node/fault.h"
#include "node/node_private.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* An empty file, so that it can be made on a full disk. */
#define DRAINING_NAME "draining"

static void tell_owner(uv_timer_t *timer) {
    const struct node *node = timer->data;
    if (!node->quiescent) node->options.on_load_changed(node->options.context);
}

void admission_announce(struct node *node) {
    if (node->options.on_load_changed) uv_timer_start(&node->admission.news_timer, tell_owner, 0, 0);
}

void admission_init(struct node *node) {
    struct admission_state *a = &node->admission;
    uv_timer_t *timers[] = {&a->news_timer, &a->cordon_timer, &a->fence_timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(node->loop, timers[i]);
        uv_unref((uv_handle_t *)timers[i]);
        timers[i]->data = node;
    }
    a->is_draining = faccessat(node->options.host->state_fd, DRAINING_NAME, F_OK, 0) == 0;
    if (a->is_draining) log_info("the node is draining, and takes no new sandboxes");
}

void admission_close(struct node *node) {
    uv_close((uv_handle_t *)&node->admission.news_timer, NULL);
    uv_close((uv_handle_t *)&node->admission.cordon_timer, NULL);
    uv_close((uv_handle_t *)&node->admission.fence_timer, NULL);
}

enum admission admission_of(const struct node *node, const char **detail) {
    const struct admission_state *a = &node->admission;
    *detail = a->on_fence_done ? "the cluster has fenced it, and it is ending its sandboxes" : a->cordon_reason.message;
    disk_room_refresh(node->disk_room, node->options.host->state_fd, node->options.disk_reserve_bytes);
    if (a->is_draining || **detail) return a->is_draining ? ADMISSION_DRAINING : ADMISSION_CORDONED;
    const char *objection =
        *node->disk_room->objection ? node->disk_room->objection : governing_objection(node->governing);
    if (objection) *detail = objection;
    return objection ? ADMISSION_PRESSED : ADMISSION_OPEN;
}

int admission_check_open(const struct node *node, const char *what, dsec_error *err) {
    const char *detail;
    enum admission admission = admission_of(node, &detail);
    if (admission == ADMISSION_DRAINING)
        return error_set(err, -EAGAIN, "the node is draining, and takes no new %s", what);
    return admission == ADMISSION_CORDONED ? error_set(err, -EAGAIN, "the node is cordoned: %.450s", detail) : 0;
}

static int check_room(const struct node *node, const Dsec__V1__SandboxSpec *spec, uint32_t count, dsec_error *err) {
    if (admission_check_open(node, "sandboxes", err) < 0) return -EAGAIN;
    if (*node->disk_room->objection)
        return error_set(err, -EAGAIN, "the node takes no new sandboxes, as %s", node->disk_room->objection);
    if ((uint64_t)node->live_count + count <= node->options.max_sandboxes)
        return governing_check_room(node->governing, spec, count, err);
    return error_set(err, -EAGAIN,
                     "the node has %" PRIu32 " sandboxes and its limit is %" PRIu32 ", so there is no room for %" PRIu32
                     " more",
                     node->live_count, node->options.max_sandboxes, count);
}

int admission_check(const struct node *node, const Dsec__V1__SandboxSpec *spec, uint32_t count, dsec_error *err) {
    int code = check_room(node, spec, count, err);
    if (code < 0) activity_on_refused(node->activity, count);
    return code;
}

static int check_labels_and_devices(const struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    for (size_t i = 0; i < spec->n_constraints; i++)
        if (!labels_satisfy(node->options.labels, (const char *const *)&spec->constraints[i], 1))
            return error_set(err, -ENODEV, "this node's labels do not meet the constraint \"%.300s\"",
                             spec->constraints[i]);
    return devices_check_offered(node->options.devices, spec_devices(spec), err);
}

int node_check_suited(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    const struct node_backend *backend = node_backend_named(node, spec->backend);
    if (*spec->backend && !backend)
        return error_set(err, -ENOTSUP, "this node has no backend named \"%.100s\"", spec->backend);
    if (backend && backend->ops->runs_steps)
        return error_set(err, -ENOTSUP,
                         "backend \"%s\" runs function calls, not sandboxes: use `dsec call` or Calls.Call",
                         spec->backend);
    const char *lack = backend ? node_backend_lack(backend) : NULL;
    if (lack) return error_set(err, -ENOTSUP, "this node cannot run the backend \"%s\": %s", spec->backend, lack);
    return check_labels_and_devices(node, spec, err);
}

int node_check_honoured(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    const struct node_backend *backend = node_backend_named(node, *spec->backend ? spec->backend : BACKEND_DEFAULT);
    return backend ? wishes_check_honoured(spec, backend->ops, err) : 0;
}

int node_admit_task(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    return check_labels_and_devices(node, spec, err) < 0 ? error_code(err) : admission_check_open(node, "calls", err);
}

static struct amount amount_of(const struct sandbox *s) {
    return (struct amount){1, s->spec->millicpus, s->spec->memory_bytes};
}

/* A create that a shutdown cuts short gets no answer. */
static void on_charged(struct quota_charge *charge, const dsec_error *failure) {
    struct sandbox *s = CONTAINER_OF(charge, struct sandbox, charge);
    if (s->node->quiescent) return;
    if (failure) {
        sandbox_fail_start(s, failure);
        return;
    }
    s->awaits_quota = false;
    activity_end_phase(s, START_ADMISSION);
    if (s->origin)
        fork_on_charged(s);
    else if (*s->spec->restored_from)
        arrival_begin(s);
    else if (s->kind == KIND_GRADER)
        start_enqueue(s);
    else
        stacking_begin(s);
}

/* The quota comes before the images, so that a project that is over it cannot have any pulled. */
void admission_charge(struct sandbox *s) {
    if (s->kind == KIND_SANDBOX) governing_promise(s);
    s->awaits_quota = true;
    s->charge.on_done = on_charged;
    dsec_error err;
    int code = s->grant ? 0 : devices_acquire(&s->grant, s->node->options.devices, spec_devices(s->spec), &err);
    sandbox_name_devices(s, device_grant_names(s->grant));
    if (code == 0) code = quotas_charge(s->node->options.quotas, &s->charge, s->project, amount_of(s), &err);
    if (code != QUOTA_WAITS) on_charged(&s->charge, code < 0 ? &err : NULL);
}

void admission_adopt(struct sandbox *s) {
    quotas_adopt(s->node->options.quotas, &s->charge, s->project, amount_of(s));
}

static void finish_fence(uv_timer_t *timer) {
    struct node *node = timer->data;
    struct admission_state *a = &node->admission;
    void (*done)(void *) = a->on_fence_done;
    a->on_fence_done = NULL;
    if (node->quiescent) return;
    refusals_add_before(&node->refusals, clock_unix_ms());
    admission_announce(node);
    done(a->fence_context);
}

static void finish_fence_if_empty(struct node *node) {
    if (node->admission.on_fence_done && node->live_count == 0 && !node->workers)
        uv_timer_start(&node->admission.fence_timer, finish_fence, 0, 0);
}

void admission_on_ended(struct sandbox *s) {
    struct node *node = s->node;
    quotas_release(node->options.quotas, &s->charge);
    if (s->kind == KIND_SANDBOX && node->live_count + 1 == node->options.max_sandboxes) admission_announce(node);
    finish_fence_if_empty(node);
}

void node_end_fenced(struct node *node, void (*done)(void *context), void *context) {
    static const dsec_error fenced = {-ESTALE, "the cluster fenced its node"};
    node->admission.on_fence_done = done;
    node->admission.fence_context = context;
    admission_announce(node);
    finish_fence_if_empty(node);
    /* Newest first, or each stop would let the next in the queue start. */
    struct sandbox *newest = node->sandboxes;
    while (newest && newest->hh.next) newest = newest->hh.next;
    for (struct sandbox *s = newest; s; s = s->hh.prev) {
        sandbox_fail_start(s, &fenced);
        sandbox_stop(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST, DSEC__V1__BLAME__BLAME_PLATFORM,
                     fenced.message);
    }
    workers_stop(node, fenced.message);
}

static void lift_cordon(uv_timer_t *timer) {
    struct node *node = timer->data;
    log_info("the cordon is lifted");
    uv_timer_stop(timer);
    node->admission.cordon_reason = (dsec_error){0};
    admission_announce(node);
}

/* A worker needs less of the node than a sandbox, so its start does not show that creates work. */
void admission_on_ready(struct sandbox *s) {
    struct admission_state *a = &s->node->admission;
    uint64_t now_ms = uv_now(s->node->loop);
    cordon_on_success(&a->worker_cordon, s->project, now_ms);
    if (s->kind == KIND_SANDBOX) cordon_on_success(&a->cordon, s->project, now_ms);
}

void admission_on_fault(struct sandbox *s, enum fault_source source, const dsec_error *failure) {
    struct node *node = s->node;
    struct admission_state *a = &node->admission;
    if (!node->options.in_cluster || a->cordon_reason.code || s->state > SANDBOX_STARTING ||
        !fault_is_of_node(failure->code))
        return;
    uint64_t images[1 + SPEC_LAYERS_MAX];
    uint64_t now_ms = uv_now(node->loop);
    struct cordon *cordon = s->kind == KIND_SANDBOX ? &a->cordon : &a->worker_cordon;
    uint64_t pause_ms = source == FAULT_IN_NODE ? cordon_on_fault(cordon, s->project, now_ms)
                                                : cordon_on_image_fault(cordon, s->project, images,
                                                                        spec_hash_images(images, s->spec), now_ms);
    if (pause_ms == 0) return;
    error_describe(&a->cordon_reason, failure->code, "its creates keep failing: %.400s", failure->message);
    text_scrub(a->cordon_reason.message);
    log_warning("the node is cordoned for %" PRIu64 " s, as %s", pause_ms / 1000, a->cordon_reason.message);
    uv_timer_start(&a->cordon_timer, lift_cordon, pause_ms, 0);
    admission_announce(node);
}

static void on_synced(uv_fs_t *request) {
    if (request->result < 0) log_warning("sync the state directory: %s", uv_strerror((int)request->result));
    uv_fs_req_cleanup(request);
    free(request);
}

int node_drain(struct node *node, bool draining, dsec_error *err) {
    struct admission_state *a = &node->admission;
    int state_fd = node->options.host->state_fd;
    if (draining ? mknodat(state_fd, DRAINING_NAME, S_IFREG | 0644, 0) < 0 && errno != EEXIST
                 : unlinkat(state_fd, DRAINING_NAME, 0) < 0 && errno != ENOENT) {
        error_describe_system(err, -errno, "record whether the node is draining");
        return fault_of_node(err);
    }
    uv_fs_fsync(node->loop, must_new(uv_fs_t), state_fd, on_synced);
    if (draining != a->is_draining) log_info(draining ? "the node is draining" : "the node is no longer draining");
    a->is_draining = draining;
    if (!draining) {
        cordon_reset(&a->cordon);
        cordon_reset(&a->worker_cordon);
        if (a->cordon_reason.code) lift_cordon(&a->cordon_timer);
    }
    admission_announce(node);
    return 0;
}
