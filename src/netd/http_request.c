#include "netd/http_request.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { HEAD_PATIENCE_MS = 120 * 1000, LINGER_MS = 2000, TARGET_BYTES_MAX = 32 * 1024 };

bool http_send_all(int fd, const void *data, size_t size) {
    for (size_t sent = 0; sent < size;) {
        ssize_t part = send(fd, (const char *)data + sent, size - sent, MSG_NOSIGNAL);
        if (part < 0 && (errno != EAGAIN || fd_await(fd, POLLOUT, -1) < 0)) return false;
        if (part > 0) sent += (size_t)part;
    }
    return true;
}

static uint64_t deadline_in(int ms) {
    return clock_monotonic_ns() + (uint64_t)ms * NS_PER_MS;
}

static int ms_until(uint64_t deadline_ns) {
    uint64_t now_ns = clock_monotonic_ns();
    return now_ns < deadline_ns ? (int)((deadline_ns - now_ns) / NS_PER_MS) : 0;
}

void http_socket_linger(int fd) {
    uint64_t deadline_ns = deadline_in(LINGER_MS);
    char unwanted[16 * 1024];
    shutdown(fd, SHUT_WR);
    for (int ms = LINGER_MS; ms > 0; ms = ms_until(deadline_ns))
        if (fd_await(fd, POLLIN, ms) < 0 || recv(fd, unwanted, sizeof unwanted, 0) <= 0) return;
}

void http_socket_reset(int fd) {
    if (connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) < 0) shutdown(fd, SHUT_RDWR);
}

void http_append_header(struct buffer *out, const char *name, const char *value) {
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    buffer_append_text(out, value);
    buffer_append_text(out, "\r\n");
}

void http_append_length(struct buffer *out, uint64_t length) {
    buffer_printf(out, "Content-Length: %" PRIu64 "\r\n", length);
}

/* Package managers show the status line and not the body, so both have the message. */
void http_request_fail(const struct http_request *request, enum http_status status, const char *message) {
    const struct http_reader *reader = request->reader;
    AUTO_BUFFER struct buffer answer = {0};
    buffer_printf(&answer, "HTTP/1.1 %d %s: %.400s\r\n", (int)status, http_status_str(status), message);
    http_append_header(&answer, "Content-Type", "text/plain");
    http_append_length(&answer, strlen(message) + 1);
    buffer_append_text(&answer, "Connection: close\r\n\r\n");
    if (!reader->has_head || reader->parser.method != HTTP_HEAD) {
        buffer_append_text(&answer, message);
        buffer_append_text(&answer, "\n");
    }
    if (http_send_all(reader->fd, buffer_data(&answer), buffer_size(&answer))) http_socket_linger(reader->fd);
}

static void record(const struct http_request *request, const char *place) {
    char subject[INCIDENT_SUBJECT_SIZE];
    const char *path = request->target && request->target[0] == '/' ? request->target : "";
    snprintf(subject, sizeof subject, "%s%.*s", place, (int)strcspn(path, "?"), path);
    request->hooks->on_incident(request->hooks->context, INCIDENT_REQUEST_REFUSED, subject);
}

void http_request_refuse(const struct http_request *request, const char *place, const char *message) {
    record(request, place);
    http_request_fail(request, HTTP_STATUS_FORBIDDEN, message);
}

bool http_request_next_header(const struct http_request *request, struct http_header *header) {
    const char *head = (const char *)buffer_data(&request->reader->head);
    const char *previous = header->value ? header->value : head;
    header->name = previous + strlen(previous) + 1;
    if (header->name >= head + buffer_size(&request->reader->head)) return false;
    header->value = header->name + strlen(header->name) + 1;
    return true;
}

const char *http_request_header(const struct http_request *request, const char *name) {
    for (struct http_header header = {0}; http_request_next_header(request, &header);)
        if (strcasecmp(header.name, name) == 0) return header.value;
    return NULL;
}

static int folded(char c) {
    return c == '_' ? '-' : tolower((unsigned char)c);
}

bool http_name_is_among(const char *name, const char *const *names) {
    for (; *names; names++) {
        size_t i = 0;
        while (name[i] && folded(name[i]) == folded((*names)[i])) i++;
        if (!name[i] && !(*names)[i]) return true;
    }
    return false;
}

static const char *set_authority(struct http_request *request, const char *text, size_t length) {
    static const char *const flaw = "a Host that is no host name or IPv4 address";
    char host[HTTP_AUTHORITY_SIZE];
    uint64_t port;
    while (length > 0 && isblank((unsigned char)text[length - 1])) length--;
    if (length >= sizeof host) return flaw;
    memcpy(host, text, length);
    host[length] = '\0';
    memcpy(request->authority, host, length + 1);
    char *colon = strchr(host, ':');
    if (colon) *colon = '\0';
    if (colon && !text_to_number(&port, colon + 1, UINT16_MAX)) return flaw;
    if (inet_pton(AF_INET, host, &(struct in_addr){0}) == 1) return NULL;
    return host_name_parse(request->name, host, strlen(host)) ? flaw : NULL;
}

/* The host in an absolute target overrides the Host header: RFC 9112, section 3.2.2. */
static const char *set_target(struct http_request *request, const char *host) {
    char *target = (char *)buffer_data(&request->reader->head);
    if (strlen(target) > TARGET_BYTES_MAX) return "a target of over 32 KiB";
    if (strchr(target, '#')) return "a fragment in the target";
    if (target[0] == '/' || strcmp(target, "*") == 0) {
        request->target = target;
        if (!host) return request->is_http_1_0 ? NULL : "no Host header";
        return set_authority(request, host, strlen(host));
    }
    if (strncasecmp(target, "http://", 7) != 0) return "a target that is no path or http URL";
    size_t length = strcspn(target + 7, "/?");
    const char *flaw = set_authority(request, target + 7, length);
    char *path = target + 7 + length;
    if (*path != '/') *--path = '/';
    request->target = path;
    return flaw;
}

static const char *examine(struct http_request *request) {
    const struct http_reader *reader = request->reader;
    const char *host = NULL;
    size_t codings = 0;
    request->method = http_method_str(reader->parser.method);
    request->is_http_1_0 = reader->parser.http_minor == 0;
    request->has_body = reader->is_chunked || (reader->length > 0 && reader->length != HTTP_UNKNOWN_LENGTH);
    if (reader->parser.http_major != 1) return "a version other than HTTP/1";
    for (struct http_header header = {0}; http_request_next_header(request, &header);) {
        if (strcasecmp(header.name, "Host") == 0) {
            if (host) return "two Host headers";
            host = header.value;
        }
        if (strcasecmp(header.name, "Transfer-Encoding") != 0) continue;
        if (codings++ > 0 || request->is_http_1_0 || strcasecmp(header.value, "chunked") != 0)
            return "a Transfer-Encoding other than HTTP/1.1's chunked";
    }
    return (codings > 0) == reader->is_chunked ? set_target(request, host) : "an unclear Transfer-Encoding";
}

static enum http_event await_head(struct http_reader *reader, int server_fd) {
    uint64_t deadline_ns = deadline_in(HEAD_PATIENCE_MS);
    for (;;) {
        enum http_event event = http_reader_step(reader);
        if (event != EVENT_MOVED && event != EVENT_BLOCKED) return event;
        struct pollfd fds[] = {{reader->fd, POLLIN}, {server_fd, POLLIN}};
        int ms = ms_until(deadline_ns);
        if (ms == 0 || (event == EVENT_BLOCKED && poll(fds, 2, ms) > 0 && fds[1].revents)) return EVENT_CLOSED;
    }
}

bool http_request_read(struct http_request *out, struct http_reader *reader, int server_fd, const char *place,
                       const struct http_hooks *hooks) {
    *out = (struct http_request){reader, hooks};
    http_reader_restart(reader);
    enum http_event event = await_head(reader, server_fd);
    if (event != EVENT_HEAD && event != EVENT_MALFORMED) return false;
    if (event == EVENT_HEAD && reader->parser.method == HTTP_CONNECT) {
        http_request_refuse(out, (const char *)buffer_data(&reader->head),
                            "the sandbox's network rules allow no CONNECT");
        return false;
    }
    const char *flaw = event == EVENT_HEAD ? examine(out) : reader->flaw;
    if (!flaw) return true;
    char message[256];
    snprintf(message, sizeof message, "the sandbox's network takes only plain HTTP/1 here, and found %s", flaw);
    record(out, place);
    http_request_fail(out, HTTP_STATUS_BAD_REQUEST, message);
    return false;
}
