/* One request, from its head to its answer. A refused request is still read to its end, and discarded: closing a socket
 * with unread data resets it, and most clients then never see the answer. */
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "gateway/http_private.h"
#include "gateway/json_write.h"
#include "iam/rights.h"

#include <assert.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    WORKING_MAX = 2, /* the threads also start sandboxes, and parsing takes several times a body's memory */
    WARNING_GAP_MS = 10000,
    DRAINED_BYTES_MAX = 64 << 20,
};

int http_reserve(struct http_request *request, size_t size, dsec_error *err) {
    if (http_room_hold(request, request->held_bytes + size, err) < 0) return error_code(err);
    request->reserved_bytes += size;
    return 0;
}

static void suspend(struct http_request *request) {
    request->is_suspended = true;
    MHD_suspend_connection(request->connection->mhd);
}

static void on_hangup(uv_poll_t *poll, int status, int events);

void http_request_park(struct http_request *request) {
    uv_timer_stop(&request->connection->timer);
    suspend(request);
    uv_poll_start(&request->connection->hangup, UV_DISCONNECT, on_hangup);
}

void http_request_resume(struct http_request *request) {
    if (!request->is_suspended) return;
    request->is_suspended = false;
    http_connection_expect(request->connection, 0);
    uv_poll_stop(&request->connection->hangup);
    MHD_resume_connection(request->connection->mhd);
    http_server_wake(request->server);
}

static void answer(struct http_request *request, unsigned status, const char *type, struct buffer *take_body) {
    assert(!request->status);
    request->status = status;
    request->type = type;
    request->reply = *take_body;
    *take_body = (struct buffer){0};
    buffer_fini(&request->body);
    http_request_resume(request);
}

static void refuse(struct http_request *request, unsigned status, const char *detail) {
    struct buffer body = {0};
    buffer_append_text(&body, request->is_streamed ? "{\"message\":" : "{\"detail\":");
    json_write_text(&body, detail);
    buffer_append_text(&body, "}");
    http_room_release(request);
    answer(request, status, HTTP_JSON, &body);
}

/* Clients seldom show the body of a 504, so the log is where its cause can be found. */
static void shed(struct http_request *request, const dsec_error *why) {
    struct http_server *server = request->server;
    if (why->code != -ECANCELED && !server->is_closing) {
        server->shed_count++;
        if (uv_now(server->loop) >= server->next_warning_ms) {
            log_warning("answered 504 over HTTP (%" PRIu64 " so far): %s", server->shed_count, why->message);
            server->next_warning_ms = uv_now(server->loop) + WARNING_GAP_MS;
        }
    }
    refuse(request, MHD_HTTP_GATEWAY_TIMEOUT, why->message);
}

void http_fail(struct http_request *request, const dsec_error *failure) {
    static const struct {
        int code;
        unsigned status;
    } statuses[] = {{-EBADMSG, 400}, {-ENOKEY, 401}, {-EPERM, 403},       {-E2BIG, 413},
                    {-EFBIG, 413},   {-EINVAL, 422}, {-ENAMETOOLONG, 422}};
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        if (statuses[i].code != failure->code) continue;
        refuse(request, statuses[i].status, failure->message);
        return;
    }
    shed(request, failure);
}

void http_reply(struct http_request *request, unsigned status, const char *type, struct buffer *take_body) {
    dsec_error err;
    if (http_room_hold(request, request->held_bytes - request->reserved_bytes + buffer_size(take_body), &err) == 0) {
        answer(request, status, type, take_body);
    } else {
        buffer_fini(take_body);
        shed(request, &err);
    }
}

void http_request_cancel(struct http_request *request, int code, const char *why) {
    dsec_error err;
    error_describe(&err, code, "%s", why);
    if (request->wanted_bytes) {
        shed(request, &err);
    } else if (request->events && (!request->status || request->reply_state == REPLY_OPEN) && !request->is_cancelled) {
        request->is_cancelled = true;
        request->events->on_cancel(request->owner, &err);
    }
}

static void on_hangup(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    uv_poll_stop(poll);
    http_request_cancel(((struct http_connection *)poll->data)->request, -ECANCELED, "the client hung up");
}

static void on_deadline(uv_timer_t *timer) {
    http_request_cancel(((struct http_connection *)timer->data)->request, -ETIMEDOUT,
                        "the request did not finish within the time that a client waits for it");
}

static void start_timer(const struct http_request *request, uv_timer_cb callback, uint64_t deadline_ns) {
    uint64_t now_ns = clock_monotonic_ns();
    uv_timer_start(&request->connection->timer, callback, (MAX(deadline_ns, now_ns) - now_ns) / NS_PER_MS, 0);
}

void http_set_deadline(struct http_request *request, uint64_t deadline_ns) {
    start_timer(request, on_deadline, deadline_ns);
}

void http_watch(struct http_request *request, const struct http_events *events, void *owner) {
    request->events = events;
    request->owner = owner;
}

static void start_work(struct http_server *server);

static void on_thread(uv_work_t *job) {
    const struct http_request *request = job->data;
    request->work(request->owner);
}

static void on_worked(uv_work_t *job, int status) {
    (void)status;
    const struct http_request *request = job->data;
    request->server->working--;
    start_work(request->server);
    request->done(request->owner);
}

static void start_work(struct http_server *server) {
    struct http_request *request = server->awaiting_work;
    if (!request || server->working == WORKING_MAX) return;
    DL_DELETE(server->awaiting_work, request);
    server->working++;
    request->job.data = request;
    uv_queue_work(server->loop, &request->job, on_thread, on_worked);
}

void http_work(struct http_request *request, size_t size, void (*work)(void *owner), void (*done)(void *owner)) {
    if (size <= HTTP_SMALL_BYTES) {
        work(request->owner);
        done(request->owner);
        return;
    }
    request->work = work;
    request->done = done;
    DL_APPEND(request->server->awaiting_work, request);
    start_work(request->server);
}

const struct caller *http_caller(const struct http_request *request) {
    return &request->caller;
}

struct buffer *http_body(struct http_request *request) {
    return &request->body;
}

const char *http_argument(const struct http_request *request, const char *name) {
    const char *value = MHD_lookup_connection_value(request->connection->mhd, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

uint64_t http_arrival_ns(const struct http_request *request) {
    struct tcp_info info = {0};
    getsockopt(request->connection->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    uint64_t now_ns = clock_monotonic_ns();
    return now_ns - MIN(now_ns, info.tcpi_last_data_recv * NS_PER_MS);
}

const char *http_header(const struct http_request *request, const char *name) {
    const char *value = MHD_lookup_connection_value(request->connection->mhd, MHD_HEADER_KIND, name);
    return value ? value : "";
}

static const char *token_of(const struct http_request *request) {
    const char *token = http_bearer_token(http_header(request, MHD_HTTP_HEADER_AUTHORIZATION));
    if (!token && request->route->access == HTTP_BEARER_OR_URL) token = http_argument(request, "token");
    return token ? token : "";
}

void http_trust(struct http_request *request, const struct caller *caller) {
    request->caller = (struct caller){must_strdup(caller->name), must_strdup(caller->home),
                                      must_strdup(caller->project), caller->rights};
    http_connection_keep(request->connection);
}

static void on_identified(void *owner, const struct caller *caller, const dsec_error *failure) {
    struct http_request *request = owner;
    request->stage = IDENTIFIED;
    dsec_error err;
    if (failure) {
        http_fail(request, failure);
    } else if (request->route->rights & ~caller->rights) {
        error_describe(&err, -EPERM, "the token lacks the right \"%s\", which %s needs",
                       rights_first_name(request->route->rights & ~caller->rights), request->route->path);
        http_fail(request, &err);
    } else {
        http_trust(request, caller);
    }
    http_request_resume(request);
}

static struct http_request *request_new(struct http_connection *connection, const char *method, const char *path) {
    const struct http_options *options = &connection->server->options;
    struct http_request *request = connection->request = must_new(struct http_request);
    *request = (struct http_request){connection->server, connection, .stage = IDENTIFIED};
    request->is_streamed = options->is_streamed && options->is_streamed(options->context, request, path);
    if (request->is_streamed) return request;
    request->head_ns = http_arrival_ns(request);
    for (const struct http_route *route = options->routes; route->path && !request->route; route++) {
        if (strcmp(route->path, path) != 0) continue;
        if (strcmp(route->method, method) == 0) request->route = route;
        request->allowed_method = route->method;
    }
    if (!request->allowed_method) {
        refuse(request, MHD_HTTP_NOT_FOUND, "nothing is served at this path");
    } else if (!request->route) {
        refuse(request, MHD_HTTP_METHOD_NOT_ALLOWED, "this path takes another method");
    } else if (request->route->access != HTTP_OPEN) {
        request->stage = IDENTIFYING;
        options->identify(options->context, token_of(request), on_identified, request);
    }
    return request;
}

static enum MHD_Result send_answer(struct http_request *request) {
    const struct http_server *server = request->server;
    struct MHD_Response *response =
        request->reply_state != REPLY_WHOLE
            ? http_stream_response(request)
            : MHD_create_response_from_buffer(buffer_size(&request->reply), buffer_data(&request->reply),
                                              MHD_RESPMEM_PERSISTENT);
    if (!response) return MHD_NO;
    if (request->type) MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, request->type);
    for (struct http_pair header = {0}; http_next_pair(&header, &request->reply_headers);)
        MHD_add_response_header(response, header.name, header.value);
    if (request->status == MHD_HTTP_UNAUTHORIZED && !request->is_streamed)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (request->status == MHD_HTTP_METHOD_NOT_ALLOWED && !request->is_streamed)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, request->allowed_method);
    /* Connections that are kept alive must leave room for those in the backlog. */
    if (server->is_closing || server->connection_count > server->options.limits.connections / 2)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    enum MHD_Result result = MHD_queue_response(request->connection->mhd, request->status, response);
    MHD_destroy_response(response);
    http_connection_expect(request->connection, buffer_size(&request->reply));
    return result;
}

static bool fits(struct http_request *request, uint64_t size) {
    if (size <= request->route->body_max) return true;
    dsec_error err;
    error_describe(&err, -E2BIG, "the body is larger than %zu MiB", request->route->body_max / MIB);
    http_fail(request, &err);
    return false;
}

/* 0 if it comes in chunks. */
static uint64_t declared_size(const struct http_request *request) {
    if (*http_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING)) return 0;
    return strtoull(http_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10);
}

static enum MHD_Result start_receiving(struct http_request *request, const char *method, const char *path) {
    const struct http_options *options = &request->server->options;
    const char *coding = http_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    bool has_end = !*coding || strcasecmp(coding, "chunked") == 0;
    if (!request->status && !has_end) refuse(request, MHD_HTTP_BAD_REQUEST, "Transfer-Encoding can only be chunked");
    request->stage = RECEIVING;
    if (!request->status && request->is_streamed)
        options->handle_streamed(request, method, path, options->context);
    else if (!request->status)
        fits(request, declared_size(request));
    bool is_too_long_to_drain = request->is_streamed && declared_size(request) > DRAINED_BYTES_MAX;
    http_connection_expect(request->connection, 0);
    bool awaits_leave = strcasecmp(http_header(request, MHD_HTTP_HEADER_EXPECT), "100-continue") == 0;
    return request->status && (awaits_leave || !has_end || is_too_long_to_drain) ? send_answer(request) : MHD_YES;
}

static void on_no_room(uv_timer_t *timer) {
    http_request_cancel(((struct http_connection *)timer->data)->request, -EAGAIN,
                        "this node, or the project's share of it, had no room for another large request in time");
}

static void await_room(struct http_request *request) {
    http_request_park(request);
    start_timer(request, on_no_room, request->head_ns + request->server->options.limits.room_ms * NS_PER_MS);
}

/* False if the piece must come again after a suspension. */
static bool receive(struct http_request *request, const char *data, size_t size) {
    if (request->is_streamed) return http_stream_receive(request, data, size);
    size_t before = buffer_size(&request->body);
    if (request->status || !fits(request, before + size)) return true;
    if (before + size > HTTP_SMALL_BYTES && !request->held_bytes) {
        uint64_t declared = declared_size(request);
        if (!http_room_ask(request, declared ? declared : request->route->body_max)) {
            await_room(request);
            return false;
        }
    }
    buffer_append(&request->body, data, size);
    if ((before + size) / HTTP_STRIDE_BYTES > before / HTTP_STRIDE_BYTES)
        http_connection_expect(request->connection, 0);
    return true;
}

static enum MHD_Result dispatch(struct http_request *request) {
    struct http_connection *connection = request->connection;
    request->stage = RECEIVED;
    if (!request->status && !request->is_streamed) http_room_hold(request, buffer_size(&request->body), NULL);
    uv_timer_stop(&connection->timer);
    if (!request->status && request->is_streamed)
        request->events->on_progress(request->owner);
    else if (!request->status)
        request->route->handle(request, request->server->options.context);
    if (request->status) return send_answer(request);
    suspend(request);
    uv_poll_start(&connection->hangup, UV_DISCONNECT, on_hangup);
    return MHD_YES;
}

/* libmicrohttpd waits for an edge after a short read, and so misses an end that came with the data. This makes one. */
static void on_hangup_in_body(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    uv_os_fd_t fd;
    uv_poll_stop(poll);
    if (uv_fileno((uv_handle_t *)poll, &fd) == 0) shutdown(fd, SHUT_RD);
}

/* Called for the head, for each piece of the body, at its end, and again after each suspension. */
enum MHD_Result http_on_progress(void *server, struct MHD_Connection *mhd, const char *path, const char *method,
                                 const char *version, const char *data, size_t *size, void **slot) {
    (void)server, (void)version;
    if (!*slot)
        *slot =
            request_new(MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context, method, path);
    struct http_request *request = *slot;
    if (request->stage == IDENTIFYING) {
        uv_timer_stop(&request->connection->timer);
        suspend(request);
        return MHD_YES;
    }
    if (request->stage == IDENTIFIED) return start_receiving(request, method, path);
    if (request->stage == RECEIVED && !request->status) return http_request_park(request), MHD_YES;
    if (request->stage == RECEIVED) return send_answer(request);
    if (!request->status && request->server->is_closing && !request->is_streamed)
        refuse(request, MHD_HTTP_GATEWAY_TIMEOUT, HTTP_STOPPING);
    if (*size == 0) return dispatch(request);
    uv_poll_start(&request->connection->hangup, UV_DISCONNECT, on_hangup_in_body);
    if (receive(request, data, *size)) *size = 0;
    return MHD_YES;
}

/* A suspended request is never completed, so only the handler of a streamed one can still have this one. */
void http_on_completed(void *server, struct MHD_Connection *mhd, void **slot, enum MHD_RequestTerminationCode why) {
    (void)server, (void)mhd, (void)why;
    struct http_request *request = *slot;
    if (!request) return;
    *slot = NULL;
    if (request->events) request->events->on_end(request->owner);
    request->connection->request = NULL;
    request->connection->has_served = true;
    http_connection_expect(request->connection, 0);
    http_room_release(request);
    buffer_fini(&request->body);
    buffer_fini(&request->reply);
    buffer_fini(&request->reply_headers);
    free((char *)request->caller.name);
    free((char *)request->caller.home);
    free((char *)request->caller.project);
    free(request);
}
