/* A call joined to a socket of a machine: its console, or one of its own ports. Each side is read only while the other
 * keeps up. The socket also ends when the monitor does, so an end is passed on only once the node has confirmed it. */
#include "base/fd.h"
#include "base/memory.h"
#include "front/answers.h"
#include "front/machine_handlers.h"
#include "front/port_requests.h"
#include "front/routing.h"
#include "node/machines.h"

#include <sys/param.h>
#include <sys/socket.h>

#define PART_BYTES (64 * KIB)
/* The socket is not read while this much is waiting for the client; or the second, for a machine's last words. */
#define BACKLOG_MAX (256 * KIB)
#define LAST_BACKLOG_MAX (2 * MIB)

struct socket_call {
    struct machine_stream stream;
    struct rpc_call *call;
    uv_loop_t *loop;
    struct stream_wish wish;
    bool wants_history;
    int fd; /* -1 until it is open, and then `poll` is too */
    uv_poll_t poll;

    struct buffer unwritten;
    bool client_ended, has_written_all;
    bool has_read_all, has_passed_on_end;
    bool is_dropped; /* a read or a write has failed */
    bool is_confirming;
};

static bool is_console(const struct socket_call *s) {
    return s->wish.kind == STREAM_CONSOLE;
}

static void on_poll_closed(uv_handle_t *poll) {
    free(poll->data);
}

static void finish(struct socket_call *s, const dsec_error *failure) {
    sandbox_close_stream(&s->stream);
    rpc_finish(s->call, failure);
    buffer_fini(&s->unwritten);
    if (s->fd < 0) {
        free(s);
        return;
    }
    uv_close((uv_handle_t *)&s->poll, on_poll_closed);
    fd_close(&s->fd);
}

static void send_data(struct socket_call *s, ProtobufCBinaryData data) {
    Dsec__V1__ConsoleResponse of_console = DSEC__V1__CONSOLE_RESPONSE__INIT;
    Dsec__V1__ConnectResponse of_port = DSEC__V1__CONNECT_RESPONSE__INIT;
    of_port.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_DATA;
    of_port.data = of_console.data = data;
    rpc_send(s->call, is_console(s) ? &of_console.base : &of_port.base);
}

static void read_socket(struct socket_call *s, size_t backlog_max) {
    uint8_t part[PART_BYTES];
    while (!s->has_read_all && rpc_backlog(s->call) < backlog_max) {
        ssize_t size = recv(s->fd, part, sizeof part, 0);
        if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
        s->has_read_all = size <= 0;
        s->is_dropped |= size < 0;
        if (size > 0) send_data(s, (ProtobufCBinaryData){(size_t)size, part});
        if (size < (ssize_t)sizeof part) return;
    }
}

/* After a failure, what the other side had sent is still read to its end. */
static void write_socket(struct socket_call *s) {
    if (s->is_dropped || s->has_written_all) return;
    if (buffer_size(&s->unwritten) > 0) {
        ssize_t size = send(s->fd, buffer_data(&s->unwritten), buffer_size(&s->unwritten), MSG_NOSIGNAL);
        if (size > 0) buffer_consume(&s->unwritten, (size_t)size);
        s->is_dropped = size < 0 && errno != EAGAIN && errno != EINTR;
    }
    s->has_written_all = s->client_ended && buffer_size(&s->unwritten) == 0;
    if (s->has_written_all) shutdown(s->fd, SHUT_WR);
}

static void advance(struct socket_call *s);

static void on_drop_confirmed(struct machine_stream *stream) {
    struct socket_call *s = CONTAINER_OF(stream, struct socket_call, stream);
    dsec_error err = {-ECONNRESET, "the machine closed its console"};
    if (!is_console(s)) error_describe(&err, -ECONNRESET, "the connection to port %u was dropped", s->wish.port);
    finish(s, &err);
}

static void on_end_confirmed(struct machine_stream *stream) {
    struct socket_call *s = CONTAINER_OF(stream, struct socket_call, stream);
    Dsec__V1__ConnectResponse response = DSEC__V1__CONNECT_RESPONSE__INIT;
    response.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_EOF;
    response.eof = true;
    if (!is_console(s)) rpc_send(s->call, &response);
    s->is_confirming = false;
    s->has_passed_on_end = true;
    advance(s);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    (void)status; /* reading or writing tells more */
    (void)events;
    read_socket(poll->data, BACKLOG_MAX);
    advance(poll->data);
}

static void advance(struct socket_call *s) {
    write_socket(s);
    if (s->has_passed_on_end && s->has_written_all) {
        finish(s, NULL);
        return;
    }
    if (s->has_read_all && !s->is_confirming && (s->is_dropped || !s->has_passed_on_end)) {
        bool is_unasked = is_console(s) && !s->has_written_all; /* a serial line has no end but a detach */
        s->is_confirming = true;
        sandbox_confirm_stream(&s->stream, s->is_dropped || is_unasked ? on_drop_confirmed : on_end_confirmed);
    }
    bool has_unwritten = buffer_size(&s->unwritten) > 0;
    if (!has_unwritten && !s->is_dropped) rpc_read(s->call);
    int events = (!s->has_read_all && rpc_backlog(s->call) < BACKLOG_MAX ? UV_READABLE : 0) |
                 (has_unwritten && !s->is_dropped ? UV_WRITABLE : 0);
    uv_poll_start(&s->poll, events, on_ready); /* which stops it if there are none */
}

static int take_console_request(struct socket_call *s, const Dsec__V1__ConsoleRequest *request, dsec_error *err) {
    if (s->client_ended) return error_set(err, -EINVAL, "the console takes nothing after detach");
    s->client_ended = request->request_case == DSEC__V1__CONSOLE_REQUEST__REQUEST_DETACH && request->detach;
    if (request->request_case == DSEC__V1__CONSOLE_REQUEST__REQUEST_DATA)
        buffer_append(&s->unwritten, request->data.data, request->data.len);
    else if (!s->client_ended)
        return error_set(err, -EINVAL, "after its first request, the console takes data or detach");
    return 0;
}

static int take_port_request(struct socket_call *s, const Dsec__V1__ConnectRequest *request, dsec_error *err) {
    if (port_check_request(&s->client_ended, request, err) < 0) return error_code(err);
    if (!s->client_ended) buffer_append(&s->unwritten, request->data.data, request->data.len);
    return 0;
}

static void on_request(void *owner, const void *request) {
    struct socket_call *s = owner;
    if (!request) return;
    dsec_error err;
    if ((is_console(s) ? take_console_request(s, request, &err) : take_port_request(s, request, &err)) < 0)
        finish(s, &err);
    else
        advance(s);
}

static void on_sent(void *owner) {
    advance(owner);
}

static void on_cancel(void *owner) {
    finish(owner, &front_cancelled);
}

static void on_lost(struct machine_stream *stream, const dsec_error *why) {
    struct socket_call *s = CONTAINER_OF(stream, struct socket_call, stream);
    if (s->fd >= 0) read_socket(s, LAST_BACKLOG_MAX);
    finish(s, why);
}

static void announce(struct socket_call *s, const struct buffer *history) {
    Dsec__V1__ConnectResponse response = DSEC__V1__CONNECT_RESPONSE__INIT;
    response.response_case = DSEC__V1__CONNECT_RESPONSE__RESPONSE_CONNECTED;
    response.connected = true;
    if (is_console(s))
        send_data(s, (ProtobufCBinaryData){0});
    else
        rpc_send(s->call, &response);
    for (size_t at = 0; s->wants_history && at < buffer_size(history); at += PART_BYTES)
        send_data(s, (ProtobufCBinaryData){MIN(buffer_size(history) - at, PART_BYTES), buffer_data(history) + at});
}

static void on_opened(void *context, int take_fd, const struct buffer *history, const dsec_error *failure) {
    struct socket_call *s = context;
    if (failure) {
        finish(s, failure);
    } else if (uv_poll_init(s->loop, &s->poll, take_fd) < 0) {
        fd_close(&take_fd);
        finish(s, &(dsec_error){-EIO, "the machine's socket cannot be polled"});
    } else {
        s->fd = take_fd;
        s->poll.data = s;
        announce(s, history);
        advance(s);
    }
}

static void open_socket(struct rpc_call *call, const struct front *front, struct sandbox *sandbox,
                        struct stream_wish wish, bool wants_history) {
    static const struct rpc_events events = {on_request, on_sent, on_cancel};
    struct socket_call *s = must_new(struct socket_call);
    *s = (struct socket_call){{on_lost}, call, front->loop, wish, wants_history, .fd = -1};
    dsec_error err;
    if (sandbox_open_stream(sandbox, &s->stream, wish, on_opened, s, &err) < 0)
        finish(s, &err);
    else
        rpc_watch(call, &events, s);
}

void machine_connect_port(struct rpc_call *call, const struct front *front, struct sandbox *sandbox, uint16_t port) {
    open_socket(call, front, sandbox, (struct stream_wish){STREAM_PORT, port}, false);
}

void machine_handle_console(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__ConsoleRequest *request = message;
    if (request->request_case != DSEC__V1__CONSOLE_REQUEST__REQUEST_START) {
        rpc_fail(call, -EINVAL, "the first request of a console must be start");
        return;
    }
    struct sandbox *sandbox = routing_require(call, front, request->start->sandbox_id);
    if (sandbox) open_socket(call, front, sandbox, (struct stream_wish){STREAM_CONSOLE}, request->start->history);
}
