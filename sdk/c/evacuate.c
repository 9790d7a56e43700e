/* Emptying a node: an event for each of its sandboxes, or a list of them all. */
#include "arguments.h"
#include "convert.h"
#include "op.h"

#include <dsec/v1/moves.pb-c.h>

struct evacuation {
    dsec_op op;
    bool makes_list;
    struct growing moves;
};

static const dsec_move *convert_move(struct arena *arena, const Dsec__V1__Move *from) {
    dsec_move *move = arena_make(arena, dsec_move);
    if (move)
        *move = (dsec_move){arena_text(arena, from->id), arena_text(arena, from->project), from->stored,
                            arena_text(arena, from->restored_as), convert_error(arena, from->error)};
    return move;
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct evacuation *e = (struct evacuation *)op;
    if (e->makes_list) {
        const void *move = convert_move(op->arena, response);
        return growing_append(&e->moves, &move, sizeof move, err);
    }
    struct event *event = op_event(op, DSEC_EVENT_MOVED);
    if (event) event->public.move = convert_move(event->arena, response);
    return op_post(op, event, err);
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    (void)err;
    struct evacuation *e = (struct evacuation *)op;
    if (code < 0 || !e->makes_list) return code;
    dsec_moves *list = arena_make(op->arena, dsec_moves);
    dsec_bytes items = growing_move(&e->moves, op->arena);
    if (list) *list = (dsec_moves){items.size / sizeof(void *), (const dsec_move *const *)items.data};
    op->done->result = list;
    return 0;
}

static void fini(dsec_op *op) {
    growing_fini(&((struct evacuation *)op)->moves);
}

static int start(dsec_op **out, dsec_queue *queue, void *context, const char *node, const dsec_evacuate_opts *opts,
                 bool makes_list, dsec_error *err) {
    static const struct op_kind kind = {
        .size = sizeof(struct evacuation), .on_response = on_response, .on_end = on_end, .fini = fini};
    static const struct rpc_remote_method method = {"/dsec.v1.Moves/Evacuate", &dsec__v1__move__descriptor};
    dsec_evacuate_opts o;
    struct evacuation *e;
    int code = OPTIONS_LOAD(&o, dsec_evacuate_opts, opts, DSEC_EVACUATE_STORE_ONLY, err);
    if (code >= 0) code = text_require(node, "the node's id", err);
    if (code >= 0) code = op_new(&e, &kind, queue, context, err);
    if (code < 0) return code;
    e->makes_list = makes_list;
    Dsec__V1__EvacuateRequest request = DSEC__V1__EVACUATE_REQUEST__INIT;
    request.node = (char *)node;
    request.store_only = (o.flags & DSEC_EVACUATE_STORE_ONLY) != 0;
    request.keep_ms = o.keep_ms;
    request.queue_ms = o.queue_ms;
    return op_start(out, &e->op, 0, &method, &request, err);
}

int dsec_node_evacuate_async(dsec_op **out, dsec_queue *queue, void *context, const char *node,
                             const dsec_evacuate_opts *opts, dsec_error *err) {
    return start(out, queue, context, node, opts, false, err);
}

int dsec_node_evacuate(dsec_moves **out, dsec_client *client, const char *node, const dsec_evacuate_opts *opts,
                       dsec_error *err) {
    return BLOCKING(out, client, err, start(NULL, queue, NULL, node, opts, true, err));
}
