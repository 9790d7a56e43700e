#include "netd/http_reader.h"

#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

static struct http_reader *reader_of(http_parser *parser) {
    return CONTAINER_OF(parser, struct http_reader, parser);
}

/* Not a response's, and not trailers, which are dropped. */
static bool keeps_head(const struct http_reader *reader) {
    return reader->reading != READING_RESPONSES && !reader->has_head;
}

static int refuse(struct http_reader *reader, const char *flaw) {
    reader->flaw = flaw;
    return -1;
}

/* The library lets through some bytes that servers disagree about, so these three check their text again. */
static int on_target(http_parser *parser, const char *text, size_t size) {
    struct http_reader *reader = reader_of(parser);
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)text[i] <= ' ') return refuse(reader, "a control character in the target");
    buffer_append(&reader->head, text, size);
    return 0;
}

static int on_name(http_parser *parser, const char *text, size_t size) {
    struct http_reader *reader = reader_of(parser);
    if (!keeps_head(reader)) return 0;
    for (size_t i = 0; i < size; i++)
        if (!isgraph((unsigned char)text[i])) return refuse(reader, "a space in a header's name");
    if (!reader->is_in_name) {
        if (++reader->header_count > HTTP_HEADERS_MAX) return refuse(reader, "too many headers");
        buffer_append(&reader->head, "", 1);
    }
    reader->is_in_name = true;
    buffer_append(&reader->head, text, size);
    return 0;
}

static int on_value(http_parser *parser, const char *text, size_t size) {
    struct http_reader *reader = reader_of(parser);
    if (!keeps_head(reader)) return 0;
    for (size_t i = 0; i < size; i++)
        if (iscntrl((unsigned char)text[i]) && text[i] != '\t')
            return refuse(reader, "a control character in a header");
    if (reader->is_in_name) buffer_append(&reader->head, "", 1);
    reader->is_in_name = false;
    buffer_append(&reader->head, text, size);
    return 0;
}

static int on_head(http_parser *parser) {
    struct http_reader *reader = reader_of(parser);
    bool is_response = reader->reading == READING_RESPONSES;
    unsigned status = parser->status_code;
    bool is_bodiless = is_response && (reader->answers_head || status < 200 || status == 204 || status == 304);
    if (!is_response && reader->is_in_name) return refuse(reader, "a header without a value");
    buffer_append(&reader->head, "", 1);
    reader->has_head = true;
    reader->is_chunked = parser->flags & F_CHUNKED;
    reader->length = parser->flags & F_CONTENTLENGTH ? parser->content_length : HTTP_UNKNOWN_LENGTH;
    reader->keeps_alive = http_should_keep_alive(parser);
    if (!is_bodiless && !reader->is_chunked && (is_response || reader->length != HTTP_UNKNOWN_LENGTH))
        reader->opaque = reader->length;
    http_parser_pause(parser, 1);
    return is_bodiless;
}

static int on_chunk(http_parser *parser) {
    struct http_reader *reader = reader_of(parser);
    reader->opaque = parser->content_length;
    if (reader->reading == READING_REQUESTS) buffer_printf(&reader->out, "%" PRIx64 "\r\n", reader->opaque);
    return 0;
}

static int on_chunk_end(http_parser *parser) {
    struct http_reader *reader = reader_of(parser);
    if (reader->reading == READING_REQUESTS) buffer_append_text(&reader->out, "\r\n");
    return 0;
}

static int on_skipped(http_parser *parser, const char *data, size_t size) {
    (void)data;
    reader_of(parser)->opaque -= size;
    return 0;
}

static int on_content(http_parser *parser, const char *data, size_t size) {
    struct http_reader *reader = reader_of(parser);
    if (reader->reading != READING_RESPONSES) buffer_append(&reader->out, data, size);
    return on_skipped(parser, data, size);
}

static int on_end(http_parser *parser) {
    struct http_reader *reader = reader_of(parser);
    reader->has_ended = true;
    /* Only now does the library know that a response to HEAD does not last until the connection closes. */
    if (reader->reading == READING_RESPONSES) reader->keeps_alive = http_should_keep_alive(parser);
    http_parser_pause(parser, 1);
    return 0;
}

void http_reader_restart(struct http_reader *reader) {
    http_parser_init(&reader->parser, reader->reading == READING_RESPONSES ? HTTP_RESPONSE : HTTP_REQUEST);
    buffer_fini(&reader->head);
    reader->header_count = reader->opaque = 0;
    reader->has_head = reader->has_ended = reader->is_in_name = false;
}

void http_reader_fini(struct http_reader *reader) {
    buffer_fini(&reader->in);
    buffer_fini(&reader->out);
    buffer_fini(&reader->head);
}

static enum http_event receive(struct http_reader *reader) {
    ssize_t size = recv(reader->fd, buffer_reserve(&reader->in, HTTP_READ_BYTES), HTTP_READ_BYTES, 0);
    if (size < 0) return errno == EAGAIN || errno == EINTR ? EVENT_BLOCKED : EVENT_BROKEN;
    buffer_commit(&reader->in, (size_t)size);
    return size ? EVENT_MOVED : EVENT_CLOSED;
}

static enum http_event parse(struct http_reader *reader) {
    static const http_parser_settings settings = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head,
        .on_chunk_header = on_chunk,
        .on_body = on_content,
        .on_chunk_complete = on_chunk_end,
        .on_message_complete = on_end,
    };
    const char *data = (const char *)buffer_data(&reader->in);
    size_t size = buffer_size(&reader->in);
    bool had_head = reader->has_head;
    if (reader->reading != READING_BYTES) {
        size = http_parser_execute(&reader->parser, &settings, data, size);
        enum http_errno code = HTTP_PARSER_ERRNO(&reader->parser);
        if (code != HPE_OK && code != HPE_PAUSED) {
            if (!reader->flaw) reader->flaw = http_errno_description(code);
            return EVENT_MALFORMED;
        }
        http_parser_pause(&reader->parser, 0);
    }
    if (reader->reading == READING_RESPONSES || reader->reading == READING_BYTES)
        buffer_append(&reader->out, data, size);
    buffer_consume(&reader->in, size);
    return reader->has_head && !had_head ? EVENT_HEAD : EVENT_MOVED;
}

enum http_event http_reader_step(struct http_reader *reader) {
    if (reader->has_ended) return EVENT_END;
    enum http_event event = http_reader_is_drained(reader) ? receive(reader) : EVENT_MOVED;
    return event == EVENT_MOVED ? parse(reader) : event;
}

uint64_t http_reader_opaque(const struct http_reader *reader) {
    return http_reader_is_drained(reader) && !reader->has_ended ? reader->opaque : 0;
}

/* The library only counts content, so zeros can stand in for it. */
void http_reader_skip(struct http_reader *reader, size_t size) {
    static const http_parser_settings settings = {.on_body = on_skipped, .on_message_complete = on_end};
    static char zeros[HTTP_READ_BYTES];
    for (size_t part; size > 0; size -= part) {
        part = size < sizeof zeros ? size : sizeof zeros;
        http_parser_execute(&reader->parser, &settings, zeros, part);
    }
}

bool http_reader_is_drained(const struct http_reader *reader) {
    return buffer_size(&reader->in) == 0;
}
