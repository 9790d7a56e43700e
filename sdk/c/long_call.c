#include "long_call.h"

static int post_progress(dsec_op *op, const Dsec__V1__Progress *from, dsec_error *err) {
    struct event *event = op_event(op, DSEC_EVENT_PROGRESS);
    dsec_progress *progress = event ? arena_make(event->arena, dsec_progress) : NULL;
    if (progress) {
        *progress = (dsec_progress){arena_text(event->arena, from->step), from->done_bytes, from->total_bytes};
        event->public.progress = progress;
    }
    return op_post(op, event, err);
}

int long_call_on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct long_call *call = (struct long_call *)op;
    struct long_response parts = call->method->split(response);
    if (parts.progress) return post_progress(op, parts.progress, err);
    if (!parts.result) return 0;
    if (call->answered) return error_protocol(err, "it answered twice");
    int code = op_keep_response(op, op->arena, err);
    if (code < 0) return code;
    call->answered = true;
    call->method->convert(op->done, parts.result);
    return 0;
}

int long_call_on_end(dsec_op *op, int code, dsec_error *err) {
    return op_end_by_answer(((struct long_call *)op)->answered, code, err);
}

static bool can_repeat(const dsec_op *op) {
    return !((const struct long_call *)op)->answered;
}

int long_call_start(dsec_op **out, dsec_queue *queue, void *context, const struct long_method *method,
                    const void *request, struct progress_listener listener, dsec_error *err) {
    static const struct op_kind kind = {.size = sizeof(struct long_call),
                                        .on_response = long_call_on_response,
                                        .on_end = long_call_on_end,
                                        .can_repeat = can_repeat};
    if (queue && !queue->blocking && listener.on_progress)
        return error_set(err, -EINVAL, "an _async call gives its progress as events, and takes no on_progress");
    struct long_call *call;
    int code = op_new(&call, &kind, queue, context, err);
    if (code < 0) return code;
    call->method = method;
    if (listener.on_progress) call->op.queue->listener = listener;
    return op_start(out, &call->op, 0, &method->remote, request, err);
}
