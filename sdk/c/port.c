/* A TCP stream to a port inside a sandbox. */
#include "op.h"

#include <dsec/v1/files.pb-c.h>

struct port {
    dsec_op op;
    uint64_t received;
};

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct port *p = (struct port *)op;
    const Dsec__V1__ConnectResponse *r = response;
    switch (r->response_case) {
    case DSEC__V1__CONNECT_RESPONSE__RESPONSE_CONNECTED:
        return op_post(op, op_event(op, DSEC_EVENT_STARTED), err);
    case DSEC__V1__CONNECT_RESPONSE__RESPONSE_DATA:
        p->received += r->data.len;
        return op_post_data(op, DSEC_STDOUT, r->data, p->received - r->data.len, 0, err);
    case DSEC__V1__CONNECT_RESPONSE__RESPONSE_EOF:
        return op_post(op, op_event(op, DSEC_EVENT_EOF), err);
    default:
        return 0;
    }
}

static void send_input(dsec_op *op, ProtobufCBinaryData bytes) {
    Dsec__V1__ConnectRequest request = DSEC__V1__CONNECT_REQUEST__INIT;
    request.request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_DATA;
    request.data = bytes;
    rpc_stream_send(op->stream, &request, false);
}

static int send_next(dsec_op *op, dsec_error *err) {
    (void)err;
    Dsec__V1__ConnectRequest request = DSEC__V1__CONNECT_REQUEST__INIT;
    request.request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_EOF;
    request.eof = true;
    if (op_take_close(op)) rpc_stream_send(op->stream, &request, false);
    return 0;
}

int dsec_port_connect_async(dsec_op **out, dsec_queue *queue, void *context, const char *sandbox_id, uint32_t port,
                            dsec_error *err) {
    static const struct op_kind kind = {
        .size = sizeof(struct port), .on_response = on_response, .send_next = send_next, .send_input = send_input};
    static const struct rpc_remote_method method = {"/dsec.v1.Ports/Connect", &dsec__v1__connect_response__descriptor,
                                                    true};
    dsec_op *op;
    int code = op_new(&op, &kind, queue, context, err);
    if (code < 0) return code;
    op->input = INPUT_OPEN;
    Dsec__V1__ConnectStart start = DSEC__V1__CONNECT_START__INIT;
    start.sandbox_id = (char *)sandbox_id;
    start.port = port;
    Dsec__V1__ConnectRequest request = DSEC__V1__CONNECT_REQUEST__INIT;
    request.request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_START;
    request.start = &start;
    return op_start(out, op, 0, &method, &request, err);
}
