/* The Ports service. */
#include "front/machine_handlers.h"
#include "front/port_requests.h"
#include "front/relay.h"
#include "front/routing.h"
#include "node/machines.h"

struct port_stream {
    struct relay relay;
    bool connected, client_ended, port_ended;
};

static int on_connect_request(struct relay *relay, const void *message, dsec_error *err) {
    const Dsec__V1__ConnectRequest *request = message;
    struct port_stream *stream = (struct port_stream *)relay;
    if (port_check_request(&stream->client_ended, request, err) < 0) return error_code(err);
    if (stream->client_ended)
        channel_send(&relay->channel, (struct frame){.type = FRAME_END});
    else
        channel_send(&relay->channel,
                     (struct frame){.type = FRAME_DATA, .tail = request->data.data, .tail_size = request->data.len});
    return 0;
}

static void on_connect_frame(struct relay *relay, struct frame *frame) {
    struct port_stream *stream = (struct port_stream *)relay;
    Dsec__V1__ConnectResponse response = DSEC__V1__CONNECT_RESPONSE__INIT;
    if (frame_is_last(frame)) {
        rpc_finish(relay->call, NULL);
        return;
    }
    /* STARTED and END use no credit, so each is passed on only once. */
    if (frame->type == FRAME_STARTED && !stream->connected) {
        response.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_CONNECTED;
        response.connected = stream->connected = true;
    } else if (frame->type == FRAME_END && !stream->port_ended) {
        response.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_EOF;
        response.eof = stream->port_ended = true;
    } else if (frame->type == FRAME_DATA) {
        response.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_DATA;
        response.data = (ProtobufCBinaryData){frame->tail_size, (uint8_t *)frame->tail};
    }
    if (response.response_case) rpc_send(relay->call, &response);
}

static void connect_port(struct rpc_call *call, struct front *front, const char *id, uint16_t port) {
    static const struct relay_ops ops = {sizeof(struct port_stream), on_connect_request, on_connect_frame};
    struct sandbox *sandbox = routing_require(call, front, id);
    struct wire_connect connect = {port};
    if (sandbox && sandbox_has_own_ports(sandbox))
        machine_connect_port(call, front, sandbox, port);
    else if (sandbox)
        relay_open(relay_new(call, &ops), front, id, (struct frame){.type = FRAME_CONNECT, FRAME_FIXED(connect)});
}

static void handle_connect(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__ConnectRequest *request = message;
    if (request->request_case != DSEC__V1__CONNECT_REQUEST__REQUEST_START) {
        rpc_fail(call, -EINVAL, "the first request of a port stream must be start");
    } else if (request->start->port < 1 || request->start->port > UINT16_MAX) {
        rpc_fail(call, -EINVAL, "port %u is not between 1 and %d", request->start->port, UINT16_MAX);
    } else {
        connect_port(call, front, request->start->sandbox_id, (uint16_t)request->start->port);
    }
}

static const char *connect_target(const void *message) {
    const Dsec__V1__ConnectRequest *request = message;
    return request->request_case == DSEC__V1__CONNECT_REQUEST__REQUEST_START ? request->start->sandbox_id : NULL;
}

const struct rpc_method front_port_methods[] = {
    {"/dsec.v1.Ports/Connect", &dsec__v1__connect_request__descriptor, handle_connect, .rights = RIGHT_EXEC,
     connect_target},
    {0},
};
