#include "gateway/http_private.h"

#include <assert.h>
#include <linux/sockios.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <sys/param.h>

enum { BLOCK_BYTES = 32 << 10 };

static enum MHD_Result copy_pair(void *out, enum MHD_ValueKind kind, const char *name, size_t name_size,
                                 const char *value, size_t value_size) {
    (void)kind;
    /* One with a NUL in it would be taken for a shorter one. This is not UTF-8, so it is refused wherever it goes. */
    if (value && strlen(value) != value_size) value = "\xff";
    if (strlen(name) != name_size) return MHD_YES;
    buffer_append(out, name, name_size + 1);
    buffer_append(out, value ? value : "", (value ? strlen(value) : 0) + 1);
    return MHD_YES;
}

void http_copy_headers(struct buffer *out, const struct http_request *request) {
    MHD_get_connection_values_n(request->connection->mhd, MHD_HEADER_KIND, copy_pair, out);
}

void http_copy_query(struct buffer *out, const struct http_request *request) {
    MHD_get_connection_values_n(request->connection->mhd, MHD_GET_ARGUMENT_KIND, copy_pair, out);
}

bool http_next_pair(struct http_pair *pair, const struct buffer *pairs) {
    char *start = (char *)buffer_data(pairs);
    size_t at = pair->value ? (size_t)(pair->value - start) + strlen(pair->value) + 1 : 0;
    if (at >= buffer_size(pairs)) return false;
    pair->name = start + at;
    pair->value = pair->name + strlen(pair->name) + 1;
    return true;
}

char *http_bearer_token(const char *authorization) {
    static const char scheme[] = "Bearer ";
    return strncasecmp(authorization, scheme, strlen(scheme)) == 0 ? (char *)authorization + strlen(scheme) : NULL;
}

const char *http_target(const struct http_request *request) {
    return request->connection->target;
}

void http_allow_trickle(struct http_request *request) {
    request->may_trickle = true;
}

bool http_stream_receive(struct http_request *request, const char *data, size_t size) {
    if (request->status) return true;
    if (buffer_size(&request->body) >= HTTP_SMALL_BYTES) {
        http_request_park(request);
        return false;
    }
    uint64_t before = request->received_bytes;
    request->received_bytes += size;
    buffer_append(&request->body, data, size);
    if (request->may_trickle || request->received_bytes / HTTP_STRIDE_BYTES > before / HTTP_STRIDE_BYTES)
        http_connection_expect(request->connection, 0);
    request->events->on_progress(request->owner);
    return true;
}

bool http_take_body(struct buffer *out, struct http_request *request) {
    *out = request->body;
    request->body = (struct buffer){0};
    if (request->stage == RECEIVED) return true;
    http_request_resume(request);
    return false;
}

void http_add_header(struct http_request *request, const char *name, const char *value) {
    buffer_append(&request->reply_headers, name, strlen(name) + 1);
    buffer_append(&request->reply_headers, value, strlen(value) + 1);
}

void http_begin_reply(struct http_request *request, unsigned status, const char *type, enum http_framing framing) {
    assert(!request->status);
    request->status = status;
    request->type = type;
    request->framing = framing;
    request->reply_state = REPLY_OPEN;
    buffer_fini(&request->body);
    http_request_resume(request);
}

void http_write_reply(struct http_request *request, const void *data, size_t size) {
    buffer_append(&request->reply, data, size);
    http_request_resume(request);
}

size_t http_reply_backlog(const struct http_request *request) {
    return buffer_size(&request->reply);
}

bool http_reply_was_read(const struct http_request *request) {
    int unread = 0;
    ioctl(request->connection->fd, SIOCOUTQ, &unread);
    return request->has_sent_head && !buffer_size(&request->reply) && unread == 0;
}

void http_end_reply(struct http_request *request, bool is_whole) {
    request->reply_state = is_whole ? REPLY_ENDED : REPLY_BROKEN;
    http_request_resume(request);
}

static ssize_t on_room(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    struct http_request *request = context;
    size_t size = MIN(room, buffer_size(&request->reply));
    request->has_sent_head = true;
    if (size == 0 && request->reply_state != REPLY_OPEN)
        return request->reply_state == REPLY_ENDED ? MHD_CONTENT_READER_END_OF_STREAM
                                                   : MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0) {
        buffer_fini(&request->reply);
        http_request_park(request);
    } else {
        memcpy(out, buffer_data(&request->reply), size);
        buffer_consume(&request->reply, size);
        http_connection_expect(request->connection, 0);
    }
    request->events->on_progress(request->owner);
    return (ssize_t)size;
}

struct MHD_Response *http_stream_response(struct http_request *request) {
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, on_room, request, NULL);
    if (response && request->framing == HTTP_UNTIL_CLOSE)
        MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    return response;
}
