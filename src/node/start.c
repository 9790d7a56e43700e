/* From the queue to RUNNING: the backend starts an agent, the agent takes its defaults and starts the main command, and
 * the sandbox goes on record. Only then is anyone told, so a sandbox without a record is one that nobody was given. */
#include "base/clock.h"
#include "base/memory.h"
#include "devices/libraries.h"
#include "node/fault.h"
#include "node/network.h"

#include <utlist.h>

enum {
    AGENT_PATIENCE_MS = 120000,
    /* Per worker. Beyond this, starts wait for teardown, which would otherwise fall ever further behind. */
    TEARDOWN_BACKLOG_MAX = 16,
};

struct start {
    uv_work_t work;
    struct lane_job job; /* instead, for a machine */
    struct sandbox *sandbox;
    struct buffer defaults; /* the tail of CONFIGURE */
    dsec_error failure;
};

static int describe_defaults(struct buffer *out, const struct sandbox *s, dsec_error *err) {
    const struct image_config *image = &s->stack->config;
    frame_add_text(out, *s->spec->user ? s->spec->user : image->user);
    frame_add_text(out, *s->spec->cwd ? s->spec->cwd : image->cwd);
    size_t env_offset = buffer_size(out);
    const struct edits *edits = &s->instance.edits;
    for (size_t i = 0; i < image->env.count; i++) frame_add_text(out, image->env.items[i]);
    for (size_t i = 0; i < edits->env_count; i++) frame_add_text(out, edits->env[i]);
    words_append(out, (struct words){s->spec->env, s->spec->n_env});
    libraries_extend_path(out, env_offset, edits);
    buffer_append(out, buffer_data(&s->forking), buffer_size(&s->forking));
    if (buffer_size(out) <= MIB) return 0;
    return error_set(err, -E2BIG, "the images' environment is too long: the limit is 1 MiB");
}

/* The tail of EXEC. */
static int describe_main(struct buffer *out, const struct sandbox *s, dsec_error *err) {
    frame_add_text(out, "");
    frame_add_text(out, "");
    struct words argv = {s->spec->argv, s->spec->n_argv}, env = {s->spec->env, s->spec->n_env};
    return image_command_append(out, &s->image_command, argv, env, err) < 0 ? error_wrap(err, "start the main command")
                                                                            : 0;
}

static int start_or_copy(struct sandbox *s, dsec_error *err) {
    return s->origin ? origin_start_copy(s->origin, &s->instance, err)
                     : s->backend->ops->start(s->backend->state, &s->instance, s->stack, err);
}

static void start_instance(uv_work_t *work) {
    struct start *start = CONTAINER_OF(work, struct start, work);
    struct sandbox *s = start->sandbox;
    dsec_error *err = &start->failure;
    int code = s->device_names ? devices_edits(&s->instance.edits, s->node->options.devices, s->device_names, err) : 0;
    if (code == 0) code = describe_defaults(&start->defaults, s, err);
    if (code == 0 && spec_has_main_command(s->spec)) code = describe_main(&s->main_request, s, err);
    if (code == 0) code = network_make_endpoint(s, err);
    if (code == 0 && start_or_copy(s, err) < 0)
        code =
            (s->device_names || s->instance.protected_count) && err->code == -ENOEXEC ? -ENOEXEC : fault_of_node(err);
    if (code == 0) governing_read_base(s);
    if (code < 0) network_drop_endpoint(s);
    edits_fini(&s->instance.edits);
    err->code = code;
}

static int boot_or_copy(struct start *start, dsec_error *err) {
    struct sandbox *s = start->sandbox;
    if (s->saved_stack) return arrival_start_machine(s, err);
    if (s->origin) return origin_start_copy(s->origin, &s->instance, err) < 0 ? fault_of_node(err) : 0;
    if (describe_defaults(&start->defaults, s, err) < 0 ||
        (spec_has_main_command(s->spec) && describe_main(&s->main_request, s, err) < 0))
        return error_code(err);
    if (s->backend->ops->start(s->backend->state, &s->instance, s->stack, err) == 0) return 0;
    return err->code == MACHINE_UNFIT ? -EINVAL : fault_of_node(err);
}

static int start_machine(struct lane_job *job, dsec_error *err) {
    struct start *start = CONTAINER_OF(job, struct start, job);
    int code = network_make_endpoint(start->sandbox, err);
    if (code == 0) code = boot_or_copy(start, err);
    if (code < 0) network_drop_endpoint(start->sandbox);
    return code;
}

static void release_place(struct sandbox *s) {
    if (!s->admitted || s->backend_busy) return;
    s->admitted = false;
    s->node->starting_count--;
    start_more(s->node);
}

/* The agent works within the images and the spec's limits, so either may be the cause. */
static void fail(struct sandbox *s, const dsec_error *failure) {
    admission_on_fault(s, FAULT_IN_IMAGES, failure);
    sandbox_fail_start(s, failure);
}

static void become_ready(struct sandbox *s) {
    s->became_ready = true;
    activity_on_ready(s);
    admission_on_ready(s);
    if (s->kind == KIND_SANDBOX)
        lifetime_arm(s);
    else
        uv_timer_stop(&s->timer);
    if (s->has_instance) governing_add(s);
    disk_limits_watch(s, true);
    arrival_on_running(s);
    sandbox_notify(s);
    if (s->ending.cause) sandbox_stop(s, s->ending.cause, s->ending.blame, "");
    if (s->state == SANDBOX_RUNNING) job_members_join(s);
}

static void on_recorded(void *context, const dsec_error *failure) {
    struct sandbox *s = context;
    if (failure) {
        admission_on_fault(s, FAULT_IN_NODE, failure);
        sandbox_fail_start(s, failure);
    } else if (sandbox_apply(s, EVENT_READY)) {
        become_ready(s);
    }
    sandbox_unref(s);
}

static void record(struct sandbox *s) {
    activity_end_phase(s, START_AGENT);
    release_place(s);
    s->expires_unix_ms = clock_unix_ms() + (int64_t)(s->ttl_left_ms ? s->ttl_left_ms : s->spec->ttl_ms);
    sandbox_ref(s);
    sandbox_record(s, on_recorded, s);
}

/* Returns whether the frame is the last of a request that succeeded. */
static bool succeeded(struct sandbox *s, struct frame *frame) {
    dsec_error failure;
    if (frame->type == FRAME_FAILED) {
        frame_failure(&failure, frame);
        fail(s, &failure);
    } else if (frame->type == FRAME_RESULT) {
        struct wire_result result;
        frame_fixed(&result, sizeof result, frame);
        failure.code = result.blame == BLAME_PLATFORM ? -EIO : -ENOEXEC;
        frame_next_text(failure.message, sizeof failure.message, frame);
        error_prefix(&failure, "start the main command");
        fail(s, &failure);
    }
    return frame->type == FRAME_DONE;
}

static void on_main_started(struct channel *channel, struct frame *frame) {
    struct sandbox *s = CONTAINER_OF(channel, struct sandbox, control);
    if (succeeded(s, frame)) record(s);
}

static void start_main(struct sandbox *s) {
    static const struct channel_events events = {.on_frame = on_main_started, .on_lost = channel_ignore_loss};
    struct wire_exec request = {.output_limit = OUTPUT_LIMIT_DEFAULT,
                                .flags = EXEC_FLAG_MAIN | EXEC_FLAG_MERGE | EXEC_FLAG_DETACH};
    channel_open(&s->control, s->link,
                 (struct frame){.type = FRAME_EXEC, FRAME_FIXED(request), FRAME_TAIL(&s->main_request)}, &events);
    buffer_fini(&s->main_request);
}

static void on_configured(struct channel *channel, struct frame *frame) {
    struct sandbox *s = CONTAINER_OF(channel, struct sandbox, control);
    if (!succeeded(s, frame)) return;
    if (spec_has_main_command(s->spec))
        start_main(s);
    else if (s->kind == KIND_SANDBOX)
        record(s);
    else if (sandbox_apply(s, EVENT_READY))
        become_ready(s);
}

static void on_agent_silent(uv_timer_t *timer) {
    fail(timer->data, &(dsec_error){-EIO, "the sandbox did not get ready within two minutes"});
}

static void configure(struct sandbox *s, const struct buffer *defaults) {
    static const struct channel_events events = {.on_frame = on_configured, .on_lost = channel_ignore_loss};
    uv_timer_start(&s->timer, on_agent_silent, AGENT_PATIENCE_MS, 0);
    struct wire_configure limits = wishes_for_agent(&s->instance);
    limits.capabilities = wishes_capabilities(s->spec);
    channel_open(&s->control, s->link,
                 (struct frame){.type = FRAME_CONFIGURE, FRAME_FIXED(limits), FRAME_TAIL(defaults)}, &events);
}

/* Returns whether the start goes on. */
static bool take_instance(struct sandbox *s, enum fault_source source, const dsec_error *failure) {
    s->backend_busy = false;
    s->has_instance = !failure;
    activity_end_phase(s, START_INSTANCE);
    network_show(s);
    if (s->state == SANDBOX_STOPPING) {
        release_place(s);
        stop_continue(s);
    } else if (failure) {
        if (!s->origin) admission_on_fault(s, source, failure);
        sandbox_fail_start(s, failure);
    }
    return s->state == SANDBOX_STARTING;
}

static void on_instance_started(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct start *start = CONTAINER_OF(work, struct start, work);
    struct sandbox *s = start->sandbox;
    if (take_instance(s, FAULT_IN_NODE, start->failure.code ? &start->failure : NULL)) sandbox_connect(s);
    if (s->state == SANDBOX_STARTING) {
        configure(s, &start->defaults);
        /* Its imports may take many seconds. */
        if (s->kind == KIND_WORKER) release_place(s);
    }
    origin_unref(s->origin);
    s->origin = NULL;
    buffer_fini(&start->defaults);
    sandbox_unref(s);
}

/* A copy's agent has its defaults and runs its main command already. */
static void begin_machine(struct sandbox *s, const struct buffer *defaults) {
    if (!machine_begin(s, defaults))
        sandbox_fault(s, "the daemon cannot watch another connection");
    else if (s->origin || sandbox_machine_ops(s)->needs_no_agent)
        record(s);
    else
        configure(s, defaults);
}

/* A guest mounts the images itself, within the spec's limits, so only a full disk is surely the node's fault. */
static void on_machine_started(struct lane_job *job, const dsec_error *failure) {
    AUTO_FREE struct start *start = CONTAINER_OF(job, struct start, job);
    struct sandbox *s = start->sandbox;
    /* A create that a shutdown cuts short gets no answer. */
    if (failure && s->node->quiescent && s->state == SANDBOX_STARTING)
        s->backend_busy = false;
    else if (take_instance(s, failure && failure->code == -ENOSPC ? FAULT_IN_NODE : FAULT_IN_IMAGES, failure))
        begin_machine(s, &start->defaults);
    origin_unref(s->origin);
    s->origin = NULL;
    buffer_fini(&start->defaults);
    start_more(s->node);
    sandbox_unref(s);
}

/* Once a workload may have run, its end is a result, and the create succeeds as it does for a quick main command. */
void start_on_guest_ended(struct sandbox *s, const Dsec__V1__Ending *ending) {
    bool is_being_recorded = s->expires_unix_ms != 0;
    if (!is_being_recorded && s->control.request != FRAME_EXEC) {
        sandbox_fault(s, ending->detail);
        return;
    }
    sandbox_set_ending(s, ending);
    channel_close(&s->control, false);
    if (!is_being_recorded) record(s);
}

static struct start *admit(struct sandbox **queue) {
    struct start *start = must_new(struct start);
    struct sandbox *s = start->sandbox = *queue;
    sandbox_ref(s);
    DL_DELETE2(*queue, s, queue_prev, queue_next);
    sandbox_apply(s, EVENT_ADMIT);
    activity_end_phase(s, START_QUEUE);
    s->backend_busy = true;
    if (!s->origin) sandbox_take_image_command(s);
    return start;
}

static struct sandbox **queue_of(const struct sandbox *s) {
    return sandbox_machine_ops(s) ? &s->node->machine_queue : &s->node->start_queue;
}

void start_more(struct node *node) {
    uint32_t workers = node->options.workers;
    while (node->start_queue && !node->quiescent && node->starting_count < workers &&
           node->destroy_queue_count < workers * TEARDOWN_BACKLOG_MAX) {
        struct start *start = admit(&node->start_queue);
        start->sandbox->admitted = true;
        node->starting_count++;
        uv_queue_work(node->loop, &start->work, start_instance, on_instance_started);
    }
    while (node->machine_queue && !node->quiescent && lane_has_room(node->lanes, LANE_OF_STARTS)) {
        struct start *start = admit(&node->machine_queue);
        start->job = (struct lane_job){start_machine, on_machine_started};
        lane_submit(node->lanes, LANE_OF_STARTS, &start->job);
    }
    bool busy = node->quiescent || node->start_queue || node->starting_count > 0;
    for (size_t i = 0; i < node->backend_count; i++) refill_set_paused(&node->backends[i].refill, busy);
}

void start_enqueue(struct sandbox *s) {
    activity_end_phase(s, START_IMAGES);
    image_notes_add_use(&s->node->image_notes, s->spec);
    if (s->kind == KIND_LOOKUP) {
        sandbox_apply(s, EVENT_ADMIT);
        sandbox_apply(s, EVENT_READY);
        sandbox_notify(s);
        return;
    }
    struct sandbox **queue = queue_of(s);
    DL_APPEND2(*queue, s, queue_prev, queue_next);
    start_more(s->node);
}

void start_withdraw(struct sandbox *s, enum sandbox_state was) {
    struct sandbox **queue = queue_of(s);
    if (s->awaits_quota)
        quotas_release(s->node->options.quotas, &s->charge);
    else if (s->stack_job)
        stacking_leave(s);
    else if (was == SANDBOX_QUEUED && !s->awaits_capture)
        DL_DELETE2(*queue, s, queue_prev, queue_next);
    release_place(s);
}
