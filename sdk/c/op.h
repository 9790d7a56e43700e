/* An op is one call to the daemon, seen as events. This is what all kinds share: lifetime, flow control, input, and
 * repeating or resuming after a lost connection. Functions need the queue's lock, which hooks are called with. */
#pragma once

#include "queue.h"

/* Bulk data travels in pieces of this size. */
enum { CHUNK_SIZE = DSEC_WRITE_MAX };

/* A hook that fails ends the op with its error. `err` is never NULL. Only `size` is required. */
struct op_kind {
    size_t size; /* of a struct that begins with the dsec_op */
    /* The response is freed afterwards, unless the hook takes it with op_keep_response. */
    int (*on_response)(dsec_op *op, const void *response, dsec_error *err);
    /* The stream can take a request: sends the next one, if there is one. */
    int (*send_next)(dsec_op *op, dsec_error *err);
    /* For dsec_op_write, when the stream can take a request. */
    void (*send_input)(dsec_op *op, ProtobufCBinaryData bytes);
    /* The stream has ended with `code`, described in `err`. Returns the op's own code, having filled in `done` if that
     * is 0; or OP_RESUME; or OP_CONTINUE, having opened another stream. */
    int (*on_end)(dsec_op *op, int code, dsec_error *err);
    /* After OP_RESUME: opens another stream with op_open. It is tried again until op_resumed or the client's limit. */
    int (*reopen)(dsec_op *op, dsec_error *err);
    void (*fini)(dsec_op *op);
    /* Whether on_end would answer a lost connection with OP_RESUME or a result. */
    bool (*can_resume)(const dsec_op *op);
    /* For a repeatable op: whether its request can still go to another address. Default: until a response has come. */
    bool (*can_repeat)(const dsec_op *op);
    /* It is about to, in place of on_end. */
    void (*on_repeat)(dsec_op *op);
    /* `reopen` asks for the work anew, so its stream may send more, and may take any time to answer. */
    bool starts_over;
    /* Has the last word on the op's code, however it ends, and may fill in `done`. */
    int (*conclude)(dsec_op *op, int code, dsec_error *err);
};

enum { OP_RESUME = 1, OP_CONTINUE };

enum op_input { INPUT_NONE, INPUT_OPEN, INPUT_CLOSING, INPUT_CLOSED };

struct dsec_op {
    const struct op_kind *kind;
    dsec_queue *queue;
    dsec_op *prev, *next;
    void *context;
    struct rpc_stream *stream; /* NULL when it is over, and between attempts to resume */
    ProtobufCMessage *response;
    struct event *done;  /* made at the start, so that an op can always end; NULL once it has */
    dsec_error *error;   /* room in `done` */
    struct arena *arena; /* the arena of `done`, for results */
    uint64_t timeout_ms;

    size_t events_waiting;
    enum op_input input;
    bool has_handle, abandoned, cancelled, paused, wants_writable;
    bool only_request; /* nothing will follow the request that opens its stream */
    bool idempotent;   /* although its method is not */
    bool responded;    /* on this stream */
    bool has_parked;
    bool was_reached; /* some daemon has taken one of its requests */

    struct repeat *repeat; /* NULL unless the request of its stream is idempotent, and there are several addresses */
    uint32_t detour;       /* for the next stream */

    uint64_t resume_until_ns; /* 0 unless it is resuming */
    uint64_t due_ns;          /* of the next attempt, or of the answer to this one */
    uint64_t retry_gap_ns;
};

/* These two need no lock. Between them the caller sets up its kind's fields, and then passes `code`: a failure there,
 * or in opening the stream, frees the op. A NULL op is passed through too. */
int op_new(void *out, const struct op_kind *kind, dsec_queue *queue, void *context, dsec_error *err);
int op_start(dsec_op **out, dsec_op *take_op, int code, const struct rpc_remote_method *method, const void *request,
             dsec_error *err);
/* Bytes that last as long as the op: a copy, unless the call is blocking. */
int op_hold_bytes(ProtobufCBinaryData *out, char **copy, const dsec_op *op, const void *data, size_t size,
                  dsec_error *err);
/* Takes the next chunk off the front. */
ProtobufCBinaryData chunk_take(ProtobufCBinaryData *rest);

int op_open(dsec_op *op, const struct rpc_remote_method *method, const void *request, dsec_error *err);
/* The part of op_open that a repeat needs. */
int op_open_stream(dsec_op *op, const struct rpc_remote_method *method, const void *request, uint64_t timeout_ms,
                   dsec_error *err);
/* Sends whatever is due, if the stream can take it. */
void op_send(dsec_op *op);
void op_resumed(dsec_op *op);
/* True once, when the caller has closed the input and the kind must say so. */
bool op_take_close(dsec_op *op);

/* An event to fill in and post. It is NULL without memory, which op_post reports. */
struct event *op_event(dsec_op *op, dsec_event_type type);
int op_post(dsec_op *op, struct event *take_event, dsec_error *err);
/* Within on_response: moves the response to an arena. It is gone if this fails. */
int op_keep_response(dsec_op *op, struct arena *arena, dsec_error *err);
/* Within on_response: posts DSEC_EVENT_DATA for bytes of the response, without copying them. */
int op_post_data(dsec_op *op, dsec_stream stream, ProtobufCBinaryData data, uint64_t offset, uint64_t missed,
                 dsec_error *err);

/* For an answer that breaks the API's rules. */
#define error_protocol(err, what) error_set(err, -EPROTO, "the daemon broke the protocol: %s", what)

/* For the on_end of a call that has one answer, which is true whatever becomes of the stream afterwards. */
int op_end_by_answer(bool answered, int code, dsec_error *err);

/* For a public function on a handle: checks it and takes the lock. */
int op_lock(dsec_op *op, dsec_error *err);
void op_unlock(dsec_op *op);

/* For the queue. Each may free the op. */
void op_event_taken(dsec_op *op);
void op_tick(dsec_op *op);
void op_abandon(dsec_op *op);
