/* From the queue to RUNNING: the backend starts an agent, the agent takes its defaults and starts the main command, and
 * the sandbox goes on record. Only then is anyone told, so a sandbox without a record is one that nobody was given. */
#include "base/clock.h"
#include "base/memory.h"
#include "node/command_rules.h"
#include "node/fault.h"
#include "node/node_private.h"

#include <utlist.h>

enum {
    AGENT_PATIENCE_MS = 120000,
    /* Per worker. Beyond this, starts wait for teardown, which would otherwise fall ever further behind. */
    TEARDOWN_BACKLOG_MAX = 16,
};

struct start {
    uv_work_t work;
    struct sandbox *sandbox;
    struct buffer defaults; /* the tail of CONFIGURE */
    dsec_error failure;
};

static void describe_defaults(struct buffer *out, const Dsec__V1__SandboxSpec *spec, const struct image *const *images,
                              size_t count) {
    const char *user = spec->user, *cwd = spec->cwd;
    for (size_t i = count; i-- > 0;) {
        if (!*user) user = images[i]->info.config.user;
        if (!*cwd) cwd = images[i]->info.config.cwd;
    }
    frame_add_text(out, user);
    frame_add_text(out, cwd);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < images[i]->info.config.env_count; j++)
            frame_add_text(out, images[i]->info.config.env[j]);
    words_append(out, (struct words){spec->env, spec->n_env});
}

static void start_instance(uv_work_t *work) {
    struct start *start = CONTAINER_OF(work, struct start, work);
    struct sandbox *s = start->sandbox;
    struct images *store = s->node->options.host->images;
    const struct image *images[1 + SPEC_LAYERS_MAX];
    size_t count = 0;
    int code = 0;
    while (code == 0 && count <= s->spec->n_layers) {
        code =
            images_acquire(&images[count], store, count ? s->spec->layers[count - 1] : s->spec->image, &start->failure);
        if (code == 0) count++;
    }
    bool image_is_missing = code == -ENOENT;
    if (code == 0) describe_defaults(&start->defaults, s->spec, images, count);
    if (buffer_size(&start->defaults) > MIB)
        code = error_set(&start->failure, -E2BIG, "the images' environment is too long: the limit is 1 MiB");
    if (code == 0) code = s->backend->ops->start(s->backend->state, &s->instance, images, count, &start->failure);
    while (count > 0) images_release(store, images[--count]);
    start->failure.code = code;
    if (code < 0 && !image_is_missing && code != -E2BIG) fault_of_node(&start->failure);
}

static void release_place(struct sandbox *s) {
    if (!s->admitted || s->backend_busy) return;
    s->admitted = false;
    s->node->starting_count--;
    start_more(s->node);
}

static void on_recorded(void *context, const dsec_error *failure) {
    struct sandbox *s = context;
    if (failure) {
        sandbox_fail_start(s, failure);
    } else if (sandbox_apply(s, EVENT_READY)) {
        s->became_ready = true;
        sandbox_arm_lifetime(s);
        sandbox_notify(s);
        if (s->ending.cause) sandbox_stop(s, s->ending.cause, s->ending.blame, "");
    }
    sandbox_unref(s);
}

static void record(struct sandbox *s) {
    release_place(s);
    s->expires_unix_ms = clock_unix_ms() + (int64_t)s->spec->ttl_ms;
    sandbox_ref(s);
    sandbox_record(s, on_recorded, s);
}

/* Returns whether the frame is the last of a request that succeeded. */
static bool succeeded(struct sandbox *s, struct frame *frame) {
    dsec_error failure;
    if (frame->type == FRAME_FAILED) {
        frame_failure(&failure, frame);
        sandbox_fail_start(s, &failure);
    } else if (frame->type == FRAME_RESULT) {
        struct wire_result result;
        frame_fixed(&result, sizeof result, frame);
        failure.code = result.blame == BLAME_PLATFORM ? -EIO : -ENOEXEC;
        frame_next_text(failure.message, sizeof failure.message, frame);
        error_prefix(&failure, "start the main command");
        sandbox_fail_start(s, &failure);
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
    AUTO_BUFFER struct buffer tail = {0};
    frame_add_text(&tail, "");
    frame_add_text(&tail, "");
    words_append(&tail, (struct words){s->spec->argv, s->spec->n_argv});
    channel_open(&s->control, s->link, (struct frame){.type = FRAME_EXEC, FRAME_FIXED(request), FRAME_TAIL(&tail)},
                 &events);
}

static void on_configured(struct channel *channel, struct frame *frame) {
    struct sandbox *s = CONTAINER_OF(channel, struct sandbox, control);
    if (!succeeded(s, frame)) return;
    if (s->spec->n_argv > 0)
        start_main(s);
    else
        record(s);
}

static void on_agent_silent(uv_timer_t *timer) {
    sandbox_fail_start(timer->data, &(dsec_error){-EIO, "the sandbox did not get ready within two minutes"});
}

static void on_instance_started(uv_work_t *work, int status) {
    static const struct channel_events events = {.on_frame = on_configured, .on_lost = channel_ignore_loss};
    (void)status;
    AUTO_FREE struct start *start = CONTAINER_OF(work, struct start, work);
    struct sandbox *s = start->sandbox;
    s->backend_busy = false;
    s->has_instance = start->failure.code == 0;
    if (s->state == SANDBOX_STOPPING) {
        release_place(s);
        stop_continue(s);
    } else if (!s->has_instance) {
        sandbox_fail_start(s, &start->failure);
    } else {
        sandbox_connect(s);
    }
    if (s->state == SANDBOX_STARTING) {
        uv_timer_start(&s->timer, on_agent_silent, AGENT_PATIENCE_MS, 0);
        channel_open(&s->control, s->link, (struct frame){.type = FRAME_CONFIGURE, FRAME_TAIL(&start->defaults)},
                     &events);
    }
    buffer_fini(&start->defaults);
    sandbox_unref(s);
}

void start_more(struct node *node) {
    uint32_t workers = node->options.workers;
    while (node->start_queue && !node->quiescent && node->starting_count < workers &&
           node->destroy_queue_count < workers * TEARDOWN_BACKLOG_MAX) {
        struct sandbox *s = node->start_queue;
        DL_DELETE2(node->start_queue, s, queue_prev, queue_next);
        sandbox_apply(s, EVENT_ADMIT);
        s->admitted = s->backend_busy = true;
        node->starting_count++;
        struct start *start = must_new(struct start);
        start->sandbox = s;
        sandbox_ref(s);
        uv_queue_work(node->loop, &start->work, start_instance, on_instance_started);
    }
    bool busy = node->quiescent || node->start_queue || node->starting_count > 0;
    for (size_t i = 0; i < node->backend_count; i++) refill_set_paused(&node->backends[i].refill, busy);
}

void start_enqueue(struct sandbox *s) {
    DL_APPEND2(s->node->start_queue, s, queue_prev, queue_next);
    start_more(s->node);
}

void start_withdraw(struct sandbox *s, enum sandbox_state was) {
    if (was == SANDBOX_QUEUED) DL_DELETE2(s->node->start_queue, s, queue_prev, queue_next);
    release_place(s);
}
