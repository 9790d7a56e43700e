#include "op.h"

#include "base/clock.h"
#include "repeat.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* Enough for a queue's thread to receive while the caller consumes. */
enum { EVENTS_AHEAD = 4 };
enum { RETRY_GAP_FIRST_MS = 25, RETRY_GAP_MAX_MS = 800, LAST_ATTEMPT_MS = 1000 };

static const dsec_error cancellation = {-ECANCELED, "the call was cancelled"};

static void destroy(dsec_op *op) {
    if (op->done) {
        if (op->kind->fini) op->kind->fini(op);
        arena_free(op->arena);
    }
    free(op->repeat);
    free(op);
}

static void free_if_unused(dsec_op *op) {
    if (op->done || op->has_handle || op->events_waiting > 0) return;
    DL_DELETE(op->queue->ops, op);
    destroy(op);
}

/* Ends the op, with the failure in op->error unless `code` is 0. */
static void finish(dsec_op *op, int code) {
    struct event *done = op->done;
    if (op->has_parked) rpc_loop_drop_parked(op->queue->loop, op);
    if (op->kind->conclude) code = op->kind->conclude(op, code, op->error);
    if (op->kind->fini) op->kind->fini(op);
    if (code >= 0) code = arena_check(op->arena, op->error);
    if (code < 0) done->public = (dsec_event){.type = DSEC_EVENT_DONE, .context = op->context, .error = op->error};
    op->done = NULL;
    op->resume_until_ns = 0;
    if (op->abandoned)
        arena_free(op->arena);
    else
        queue_post(op->queue, done);
    free_if_unused(op);
}

static void finish_cancelled(dsec_op *op) {
    *op->error = cancellation;
    finish(op, cancellation.code);
}

static void read_if_wanted(dsec_op *op) {
    if (op->stream && !op->paused && op->events_waiting < EVENTS_AHEAD) rpc_stream_read(op->stream);
}

static bool can_send(const dsec_op *op) {
    return op->stream && (!op->resume_until_ns || op->kind->starts_over) && rpc_stream_can_send(op->stream);
}

void op_send(dsec_op *op) {
    dsec_error failure;
    if (can_send(op) && op->kind->send_next && op->kind->send_next(op, &failure) < 0)
        rpc_stream_cancel(op->stream, &failure);
}

static void on_sent(void *owner) {
    dsec_op *op = owner;
    op_send(op);
    if (!op->wants_writable || !can_send(op)) return;
    op->wants_writable = false;
    dsec_error failure;
    if (op_post(op, op_event(op, DSEC_EVENT_WRITABLE), &failure) < 0) rpc_stream_cancel(op->stream, &failure);
}

static void on_response(void *owner, ProtobufCMessage *take_response) {
    dsec_op *op = owner;
    dsec_error failure;
    op->response = take_response;
    op->responded = true;
    if (op->kind->on_response && op->kind->on_response(op, take_response, &failure) < 0)
        rpc_stream_cancel(op->stream, &failure);
    protobuf_c_message_free_unpacked(op->response, NULL);
    op->response = NULL;
    read_if_wanted(op);
}

/* Gives up only after an attempt has failed past the limit, so a caller who was slow to wait still gets one. */
static void retry_later(dsec_op *op) {
    uint64_t now_ns = clock_monotonic_ns(), limit_ms = op->queue->client->reattach_ms;
    if (!op->resume_until_ns) {
        op->resume_until_ns = now_ns + limit_ms * NS_PER_MS;
        op->retry_gap_ns = RETRY_GAP_FIRST_MS * NS_PER_MS;
    } else if (now_ns >= op->resume_until_ns) {
        const char *attempt = op->kind->starts_over ? "sending" : "attaching";
        finish(op, error_wrap(op->error, "gave up %s again after %llu ms", attempt, (unsigned long long)limit_ms));
        return;
    }
    op->due_ns = MIN(now_ns + op->retry_gap_ns, op->resume_until_ns);
    op->retry_gap_ns = MIN(2 * op->retry_gap_ns, RETRY_GAP_MAX_MS * NS_PER_MS);
    queue_schedule_tick(op->queue);
}

static void on_end(void *owner, const dsec_error *failure, bool was_held) {
    dsec_op *op = owner;
    op->stream = NULL;
    op->was_reached |= !was_held;
    if (failure) *op->error = *failure;
    int code = failure ? failure->code : 0;
    if (code == -ENOTCONN && !was_held && repeat_is_possible(op)) {
        code = repeat_send(op, op->error);
        if (code == 0) return;
    }
    if (op->kind->on_end) code = op->kind->on_end(op, code, op->error);
    if (code == OP_CONTINUE) return;
    if (code != OP_RESUME)
        finish(op, code);
    else if (op->cancelled)
        finish_cancelled(op);
    else
        retry_later(op);
}

/* An op that cannot go elsewhere is better off waiting: the daemon may only have stalled. */
static void on_silence(void *owner, const dsec_error *why) {
    dsec_op *op = owner;
    if (!op->kind->can_resume) {
        if (repeat_is_possible(op)) rpc_stream_cancel(op->stream, why);
    } else if (op->kind->can_resume(op) || repeat_is_possible(op)) {
        op->has_parked = true;
        rpc_stream_park(op->stream);
        on_end(op, why, false);
    }
}

void op_tick(dsec_op *op) {
    static const dsec_error silence = {-ENOTCONN, "the daemon does not answer"};
    if (!op->resume_until_ns || (op->stream && op->kind->starts_over)) return;
    uint64_t now_ns = clock_monotonic_ns();
    queue_schedule_tick(op->queue);
    if (op->stream) {
        if (now_ns >= op->due_ns) rpc_stream_cancel(op->stream, &silence);
    } else if (op->cancelled) {
        finish_cancelled(op);
    } else if (now_ns >= op->due_ns) {
        op->due_ns = MAX(now_ns + LAST_ATTEMPT_MS * NS_PER_MS, op->resume_until_ns);
        dsec_error failure;
        if (op->kind->reopen(op, &failure) < 0) on_end(op, &failure, false);
    }
}

void op_resumed(dsec_op *op) {
    op->resume_until_ns = 0;
    on_sent(op);
}

int op_open_stream(dsec_op *op, const struct rpc_remote_method *method, const void *request, uint64_t timeout_ms,
                   dsec_error *err) {
    static const struct rpc_stream_events events = {on_response, on_sent, on_end, on_silence};
    struct rpc_stream_start start = {method, request, timeout_ms, &events, op, op->only_request, op->detour};
    op->responded = false;
    return rpc_stream_open(&op->stream, op->queue->loop, op->queue->client->channel, &start, err);
}

int op_open(dsec_op *op, const struct rpc_remote_method *method, const void *request, dsec_error *err) {
    int code = op->cancelled ? error_set(err, cancellation.code, "%s", cancellation.message)
                             : repeat_remember(op, method, request, err);
    return code < 0 ? code : op_open_stream(op, method, request, op->timeout_ms, err);
}

int op_new(void *out, const struct op_kind *kind, dsec_queue *queue, void *context, dsec_error *err) {
    int code = queue ? rpc_check_process(err) : error_set(err, -EINVAL, "the queue is NULL");
    if (code < 0) return code;
    dsec_op *op = calloc(1, kind->size);
    if (!op) return error_set(err, -ENOMEM, "out of memory");
    *op = (dsec_op){.kind = kind, .queue = queue, .context = context};
    op->done = op_event(op, DSEC_EVENT_DONE);
    op->arena = op->done ? op->done->arena : NULL;
    op->error = arena_make(op->arena, dsec_error);
    if (!op->error) {
        arena_free(op->arena);
        free(op);
        return error_set(err, -ENOMEM, "out of memory");
    }
    memcpy(out, &op, sizeof op);
    return 0;
}

int op_start(dsec_op **out, dsec_op *take_op, int code, const struct rpc_remote_method *method, const void *request,
             dsec_error *err) {
    if (!take_op) return code;
    dsec_queue *q = take_op->queue;
    pthread_mutex_lock(&q->lock);
    if (code >= 0) code = op_open(take_op, method, request, err);
    if (code == 0) {
        DL_APPEND(q->ops, take_op);
        take_op->has_handle = out;
        if (out) *out = take_op;
    }
    pthread_mutex_unlock(&q->lock);
    if (code < 0) destroy(take_op);
    return code;
}

int op_hold_bytes(ProtobufCBinaryData *out, char **copy, const dsec_op *op, const void *data, size_t size,
                  dsec_error *err) {
    if (!data && size > 0) return error_set(err, -EINVAL, "the data is NULL, yet its size is %zu", size);
    if (!op->queue->blocking && size > 0) {
        *copy = malloc(size);
        if (!*copy) return error_set(err, -ENOMEM, "out of memory");
        data = memcpy(*copy, data, size);
    }
    *out = (ProtobufCBinaryData){size, (uint8_t *)data};
    return 0;
}

ProtobufCBinaryData chunk_take(ProtobufCBinaryData *rest) {
    ProtobufCBinaryData chunk = {rest->len < CHUNK_SIZE ? rest->len : CHUNK_SIZE, rest->data};
    rest->data += chunk.len;
    rest->len -= chunk.len;
    return chunk;
}

bool op_take_close(dsec_op *op) {
    if (op->input != INPUT_CLOSING) return false;
    op->input = INPUT_CLOSED;
    return true;
}

struct event *op_event(dsec_op *op, dsec_event_type type) {
    struct arena *arena = arena_new();
    struct event *event = arena_make(arena, struct event);
    if (event)
        *event = (struct event){.public = {.type = type, .context = op->context}, .arena = arena, .op = op};
    else
        arena_free(arena);
    return event;
}

int op_post(dsec_op *op, struct event *take_event, dsec_error *err) {
    if (!take_event) return error_set(err, -ENOMEM, "out of memory");
    int code = arena_check(take_event->arena, err);
    if (code < 0)
        arena_free(take_event->arena);
    else
        queue_post(op->queue, take_event);
    return code;
}

int op_keep_response(dsec_op *op, struct arena *arena, dsec_error *err) {
    bool kept = arena_keep(arena, op->response);
    op->response = NULL;
    return kept ? 0 : error_set(err, -ENOMEM, "out of memory");
}

int op_post_data(dsec_op *op, dsec_stream stream, ProtobufCBinaryData data, uint64_t offset, uint64_t missed,
                 dsec_error *err) {
    struct event *event = op_event(op, DSEC_EVENT_DATA);
    if (event && op_keep_response(op, event->arena, err) == 0) {
        event->public.stream = stream;
        event->public.data = (dsec_bytes){data.len ? (const char *)data.data : "", data.len};
        event->public.offset = offset;
        event->public.missed = missed;
    }
    return op_post(op, event, err);
}

int op_end_by_answer(bool answered, int code, dsec_error *err) {
    if (answered && (code == -ENOTCONN || code == -ECANCELED)) return 0;
    return code < 0 || answered ? code : error_protocol(err, "it did not answer");
}

void op_event_taken(dsec_op *op) {
    read_if_wanted(op);
    free_if_unused(op);
}

static void cancel(dsec_op *op) {
    op->cancelled = true;
    if (op->stream) rpc_stream_cancel(op->stream, &cancellation);
}

void op_abandon(dsec_op *op) {
    op->abandoned = true;
    op->has_handle = false;
    queue_discard_events(op->queue, op);
    cancel(op);
    if (op->done && !op->stream)
        finish_cancelled(op);
    else
        free_if_unused(op);
}

int op_lock(dsec_op *op, dsec_error *err) {
    int code = op ? rpc_check_process(err) : error_set(err, -EINVAL, "the op is NULL");
    if (code == 0) pthread_mutex_lock(&op->queue->lock);
    return code;
}

void op_unlock(dsec_op *op) {
    pthread_mutex_unlock(&op->queue->lock);
}

static int write_locked(dsec_op *op, const void *data, size_t size, dsec_error *err) {
    if (op->input == INPUT_NONE) return error_set(err, -EINVAL, "this op takes no input");
    if (op->input != INPUT_OPEN) return error_set(err, -EPIPE, "the input has been closed");
    if (!op->done || op->cancelled) return error_set(err, -EPIPE, "the op is over");
    if (size > DSEC_WRITE_MAX) return error_set(err, -E2BIG, "one write is at most %d bytes", DSEC_WRITE_MAX);
    if (size == 0) return 0;
    if (!data) return error_set(err, -EINVAL, "the data is NULL, yet its size is %zu", size);
    op->wants_writable = !can_send(op);
    if (op->wants_writable) return error_set(err, -EAGAIN, "earlier input is still on its way");
    op->kind->send_input(op, (ProtobufCBinaryData){size, (uint8_t *)data});
    return 0;
}

int dsec_op_write(dsec_op *op, const void *data, size_t size, dsec_error *err) {
    int code = op_lock(op, err);
    if (code < 0) return code;
    code = write_locked(op, data, size, err);
    op_unlock(op);
    return code;
}

int dsec_op_close_input(dsec_op *op, dsec_error *err) {
    int code = op_lock(op, err);
    if (code < 0) return code;
    if (op->input == INPUT_NONE) code = error_set(err, -EINVAL, "this op takes no input");
    if (op->input == INPUT_OPEN) op->input = INPUT_CLOSING;
    op_send(op);
    op_unlock(op);
    return code;
}

int dsec_op_pause(dsec_op *op, bool paused, dsec_error *err) {
    int code = op_lock(op, err);
    if (code < 0) return code;
    op->paused = paused;
    read_if_wanted(op);
    op_unlock(op);
    return 0;
}

int dsec_op_cancel(dsec_op *op, dsec_error *err) {
    int code = op_lock(op, err);
    if (code < 0) return code;
    cancel(op);
    op_unlock(op);
    return 0;
}

void dsec_op_free(dsec_op *op) {
    if (op_lock(op, NULL) < 0) return;
    dsec_queue *q = op->queue;
    op_abandon(op);
    pthread_mutex_unlock(&q->lock);
}
