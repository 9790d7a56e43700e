#include "netd/http_answer.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>
#include <strings.h>

void answer_fini(struct answer *answer) {
    links_free(answer->links);
    buffer_fini(&answer->headers);
    buffer_fini(&answer->text);
    buffer_fini(&answer->out);
}

/* Such as text/html, application/json and application/vnd.pypi.simple.v1+json. */
static bool is_page_type(const char *type) {
    size_t length = strcspn(type, "; ");
    if (length < 5 || !strchr("/+", type[length - 5])) return false;
    return strncasecmp(type + length - 4, "html", 4) == 0 || strncasecmp(type + length - 4, "json", 4) == 0;
}

/* The client follows a redirect itself, so that the rules apply to where it leads. */
static void append_location(struct answer *answer, const char *value) {
    CURLU *url = curl_url();
    char *absolute = NULL;
    if (curl_url_set(url, CURLUPART_URL, answer->url, 0) == CURLUE_OK &&
        curl_url_set(url, CURLUPART_URL, value, 0) == CURLUE_OK)
        curl_url_get(url, CURLUPART_URL, &absolute, CURLU_NO_DEFAULT_PORT);
    links_rewrite_url(answer->links, &answer->headers, absolute ? absolute : value);
    curl_free(absolute);
    curl_url_cleanup(url);
}

static void add_header(struct answer *answer, const char *name, const char *value) {
    /* Those of one hop, and those that belong to the operator's login or to the upstream's own name. */
    static const char *const dropped[] = {"Connection",
                                          "Proxy-Connection",
                                          "Keep-Alive",
                                          "Content-Length",
                                          "Transfer-Encoding",
                                          "Trailer",
                                          "Upgrade",
                                          "Set-Cookie",
                                          "Authorization",
                                          "WWW-Authenticate",
                                          "Proxy-Authenticate",
                                          "Authentication-Info",
                                          "Alt-Svc",
                                          "Strict-Transport-Security",
                                          NULL};
    static const char *const locations[] = {"Location", "Content-Location", NULL};
    if (strcasecmp(name, "Content-Length") == 0 && !text_to_number(&answer->length, value, INT64_MAX))
        answer->length = HTTP_UNKNOWN_LENGTH;
    if (strcasecmp(name, "Content-Type") == 0) answer->is_page = is_page_type(value);
    if (strcasecmp(name, "Content-Encoding") == 0) answer->is_encoded = strcasecmp(value, "identity") != 0;
    if (strcasecmp(name, "Transfer-Encoding") == 0) answer->has_coding = true;
    if (http_name_is_among(name, dropped)) return;
    buffer_append_text(&answer->headers, name);
    buffer_append_text(&answer->headers, ": ");
    if (http_name_is_among(name, locations)) {
        append_location(answer, value);
    } else if (answer->links && strcasecmp(name, "Link") == 0) {
        links_rewrite(answer->links, &answer->headers, value, strlen(value));
        links_finish(answer->links, &answer->headers);
    } else {
        buffer_append_text(&answer->headers, value);
    }
    buffer_append_text(&answer->headers, "\r\n");
}

bool answer_add_line(struct answer *answer, const char *line, size_t size) {
    while (size > 0 && isspace((unsigned char)line[size - 1])) size--;
    AUTO_FREE char *name = must_copy(line, size);
    char *colon = strchr(name, ':');
    if (text_starts_with(name, "HTTP/")) {
        buffer_fini(&answer->headers);
        answer->length = HTTP_UNKNOWN_LENGTH;
        answer->is_page = answer->is_encoded = answer->has_coding = false;
    } else if (colon && !isspace((unsigned char)name[0])) {
        *colon++ = '\0';
        add_header(answer, name, colon + strspn(colon, " \t"));
    }
    return buffer_size(&answer->headers) <= HTTP_MAX_HEADER_SIZE;
}

static bool flush(struct answer *answer) {
    size_t size = buffer_size(&answer->out);
    bool is_sent = http_send_all(answer->request->reader->fd, buffer_data(&answer->out), size);
    buffer_consume(&answer->out, size);
    return is_sent;
}

bool answer_begin(struct answer *answer, int status) {
    const struct http_request *request = answer->request;
    bool is_empty = status == HTTP_STATUS_NO_CONTENT || status == HTTP_STATUS_NOT_MODIFIED;
    bool has_content = !is_empty && request->reader->parser.method != HTTP_HEAD;
    answer->is_rewritten =
        answer->links && answer->may_rewrite && status == HTTP_STATUS_OK && answer->is_page && !answer->is_encoded;
    bool has_length =
        answer->length != HTTP_UNKNOWN_LENGTH && !answer->has_coding && !answer->is_rewritten && !is_empty;
    answer->is_chunked = has_content && !has_length && !request->is_http_1_0;
    bool is_all_sent = request->reader->has_ended && buffer_size(&request->reader->out) == 0;
    answer->keeps_alive = request->reader->keeps_alive && is_all_sent && !request->is_http_1_0;
    answer->has_begun = true;

    buffer_printf(&answer->out, "HTTP/1.1 %d %s\r\n", status, http_status_str((enum http_status)status));
    buffer_append(&answer->out, buffer_data(&answer->headers), buffer_size(&answer->headers));
    if (has_length) http_append_length(&answer->out, answer->length);
    if (answer->is_chunked) http_append_header(&answer->out, "Transfer-Encoding", "chunked");
    if (!answer->keeps_alive) http_append_header(&answer->out, "Connection", "close");
    buffer_append_text(&answer->out, "\r\n");
    return flush(answer);
}

static bool send_content(struct answer *answer, const void *data, size_t size) {
    if (!answer->is_chunked || size == 0) return http_send_all(answer->request->reader->fd, data, size);
    buffer_printf(&answer->out, "%zx\r\n", size);
    buffer_append(&answer->out, data, size);
    buffer_append_text(&answer->out, "\r\n");
    return flush(answer);
}

static bool send_text(struct answer *answer) {
    size_t size = buffer_size(&answer->text);
    bool is_sent = send_content(answer, buffer_data(&answer->text), size);
    buffer_consume(&answer->text, size);
    return is_sent;
}

bool answer_add_content(struct answer *answer, const char *data, size_t size) {
    if (!answer->is_rewritten) return send_content(answer, data, size);
    links_rewrite(answer->links, &answer->text, data, size);
    return send_text(answer);
}

bool answer_end(struct answer *answer) {
    if (answer->is_rewritten) links_finish(answer->links, &answer->text);
    if (!send_text(answer)) return false;
    if (answer->is_chunked) buffer_append_text(&answer->out, "0\r\n\r\n");
    return flush(answer);
}
