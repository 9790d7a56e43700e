/* HTTP to a server inside a sandbox, named by two headers or by a host of the form PORT-ID.DOMAIN. */
#include "base/text.h"
#include "gateway/e2b/private.h"

#include <http_parser.h>

#define ID_DIGITS "0123456789abcdef"
#define HOP_HEADERS " connection keep-alive transfer-encoding te trailer upgrade expect proxy-authorization "
#define OUR_HEADERS " e2b-sandbox-id e2b-sandbox-port e2b-traffic-access-token x-access-token x-api-key "
enum { ID_LENGTH = 32, HEAD_BYTES_MAX = 16 << 10 };

struct destination {
    uint64_t port;
    char id[ID_LENGTH + 1];
};

static bool find_destination(struct destination *out, const char *host, const char *port, const char *id) {
    size_t digits = strspn(host, "0123456789");
    text_copy(out->id, sizeof out->id, id);
    if (*port) return text_to_number(&out->port, port, UINT16_MAX);
    if (digits < 1 || digits > 5 || host[digits] != '-' || strspn(host + digits + 1, ID_DIGITS) != ID_LENGTH)
        return false;
    out->port = strtoul(host, NULL, 10);
    text_copy(out->id, sizeof out->id, host + digits + 1);
    return true;
}

bool port_is_asked_for(const struct http_request *request) {
    struct destination to;
    return find_destination(&to, http_header(request, "Host"), http_header(request, "E2b-Sandbox-Port"), "") &&
           to.port != ENVD_PORT;
}

static bool is_among(struct exchange *x, const char *names, const char *name) {
    return strcasestr(names, pool_text(x->pool, " %s ", name));
}

static int send_bytes(struct call *call, const void *data, size_t size, dsec_error *err) {
    return call_send(call,
                     MESSAGE(ConnectRequest, connect_request, .request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_DATA,
                             .data = {size, (uint8_t *)data}),
                     err);
}

static int send_request(struct exchange *x, struct call *call, dsec_error *err) {
    bool is_chunked = *exchange_header(x, "Transfer-Encoding");
    struct strings lines = strings_copy(x->pool, STRINGS(pool_text(x->pool, "%s %s HTTP/1.1", x->method, x->target)));
    const char *dropped = is_chunked ? HOP_HEADERS OUR_HEADERS " content-length " : HOP_HEADERS OUR_HEADERS;
    for (struct http_pair header = {0}; http_next_pair(&header, &x->headers);)
        if (!is_among(x, dropped, header.name))
            strings_add(&lines, x->pool, pool_text(x->pool, "%s: %s", header.name, header.value));
    if (is_chunked) strings_add(&lines, x->pool, "Transfer-Encoding: chunked");
    strings_add(&lines, x->pool, "Connection: close\r\n\r\n");
    const char *head = strings_join(x->pool, lines, "\r\n");
    if (send_bytes(call, head, strlen(head), err) < 0) return error_code(err);
    for (;;) {
        const void *data;
        char length[24];
        ssize_t size = exchange_read(&data, x, err);
        int length_size = snprintf(length, sizeof length, "%zx\r\n", (size_t)size);
        if (size < 0 || (is_chunked && send_bytes(call, length, (size_t)length_size, err) < 0) ||
            (size > 0 && send_bytes(call, data, (size_t)size, err) < 0) ||
            (is_chunked && send_bytes(call, "\r\n", 2, err) < 0))
            return error_code(err);
        if (size == 0) return 0;
    }
}

struct answer {
    struct exchange *x;
    dsec_error *err;
    struct buffer name, value;
    size_t head_bytes;
    bool has_value, is_whole;
};

static void pass_header(const http_parser *parser) {
    struct answer *a = parser->data;
    const char *name = pool_copy(a->x->pool, buffer_data(&a->name), buffer_size(&a->name));
    if (*name && parser->status_code >= 200 && !a->x->has_answered &&
        !is_among(a->x, HOP_HEADERS "content-length ", name))
        exchange_add_header(a->x, name, pool_copy(a->x->pool, buffer_data(&a->value), buffer_size(&a->value)));
    buffer_fini(&a->name);
    buffer_fini(&a->value);
    a->has_value = false;
}

static int add_to_head(struct answer *a, struct buffer *part, const char *data, size_t size) {
    buffer_append(part, data, size);
    if ((a->head_bytes += size + 1) <= HEAD_BYTES_MAX) return 0;
    return error_set(a->err, -EPROTO, "the head of the server's answer is larger than 16 KiB");
}

static int on_name(http_parser *parser, const char *data, size_t size) {
    struct answer *a = parser->data;
    if (a->has_value) pass_header(parser);
    return add_to_head(a, &a->name, data, size);
}

static int on_value(http_parser *parser, const char *data, size_t size) {
    struct answer *a = parser->data;
    a->has_value = true;
    return add_to_head(a, &a->value, data, size);
}

/* Returns 1 if no body follows. */
static int on_head(http_parser *parser) {
    struct answer *a = parser->data;
    unsigned status = parser->status_code;
    pass_header(parser);
    if (status < 200) return 0;
    bool has_body = strcmp(a->x->method, "HEAD") != 0 && status != 204 && status != 304;
    if (has_body)
        exchange_begin(a->x, status, NULL, HTTP_CHUNKED);
    else
        exchange_reply(a->x, status, NULL);
    return !has_body;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    struct answer *a = parser->data;
    return a->x->is_streaming ? exchange_write(a->x, data, size, a->err) : 0;
}

/* Failing stops the parser, since nothing more is wanted. */
static int on_whole(http_parser *parser) {
    struct answer *a = parser->data;
    return a->is_whole = a->x->has_answered;
}

static int relay_answer(struct answer *a, struct call *call) {
    static const http_parser_settings settings = {.on_header_field = on_name,
                                                  .on_header_value = on_value,
                                                  .on_headers_complete = on_head,
                                                  .on_body = on_body,
                                                  .on_message_complete = on_whole};
    http_parser parser = {.data = a};
    http_parser_init(&parser, HTTP_RESPONSE);
    for (;;) {
        const Dsec__V1__ConnectResponse *response;
        int code = call_receive(&response, call, a->err);
        if (code < 0) return code;
        bool has_ended = code == 0 || response->response_case != DSEC__V1__CONNECT_RESPONSE__RESPONSE_DATA;
        if (!has_ended && !response->data.len) continue;
        error_describe(a->err, -EPROTO, "the server in the sandbox did not give a whole HTTP answer");
        http_parser_execute(&parser, &settings, has_ended ? "" : (char *)response->data.data,
                            has_ended ? 0 : response->data.len);
        if (a->is_whole) return 0;
        if (has_ended || parser.http_errno || parser.upgrade) return error_code(a->err);
    }
}

int serve_port(struct exchange *x, dsec_error *err) {
    struct destination to;
    find_destination(&to, exchange_header(x, "Host"), exchange_header(x, "E2b-Sandbox-Port"),
                     exchange_header(x, "E2b-Sandbox-Id"));
    const char *traffic = exchange_header(x, "E2b-Traffic-Access-Token");
    if (ticket_use(&x->sandbox_id, x, *traffic ? TICKET_TRAFFIC : TICKET_ACCESS,
                   *traffic ? traffic : exchange_header(x, "X-Access-Token"), err) < 0)
        return error_code(err);
    if (strcmp(to.id, x->sandbox_id) != 0) return error_set(err, -ENOKEY, "the token is for another sandbox");
    if (*exchange_header(x, "Upgrade") && strcasecmp(exchange_header(x, "Upgrade"), "h2c") != 0)
        return error_set(err, -ENOTSUP, "WebSockets are not supported here; publish the port instead");
    AUTO_CALL struct call call = {0};
    Dsec__V1__ConnectStart *start =
        MESSAGE(ConnectStart, connect_start, .sandbox_id = to.id, .port = (uint32_t)to.port);
    call_open(&call, x->session, "Ports/Connect",
              MESSAGE(ConnectRequest, connect_request, .request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_START,
                      .start = start));
    int code = call_receive(&(void *){NULL}, &call, err);
    if (code == -ECONNREFUSED) return error_wrap(err, "The sandbox is running but port is not open");
    if (code < 0 || send_request(x, &call, err) < 0) return error_code(err);
    struct answer answer = {x, err};
    code = relay_answer(&answer, &call);
    buffer_fini(&answer.name);
    buffer_fini(&answer.value);
    return code;
}
