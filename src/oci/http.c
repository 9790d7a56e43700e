#include "oci/http.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "oci/hosts.h"
#include "oci/refusal.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { ABANDON_CHECK_MS = 100, STALL_BYTES_PER_S = 256, RECEIVE_BYTES = 256 * KIB, MS_PER_S = 1000 };
/* The bodies of redirects and errors are read, to keep the connection, but not without end. */
enum { IGNORED_BYTES_MAX = MIB };

struct http_client {
    struct http_settings settings;
    CURLM *multi;
    CURL *easy;
};

/* One request and its reply, with no redirect followed. */
struct exchange {
    const struct http_request *request;
    struct http_reply *reply;
    CURL *easy;
    char retry_after[64], content_range[96], curl_message[CURL_ERROR_SIZE];
    bool has_body;
    size_t ignored_bytes;
    int code; /* of a failure in a callback */
    dsec_error *err;
};

static void start_curl(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

int http_client_new(struct http_client **out, const struct http_settings *settings, dsec_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    struct http_client *client = must_new(struct http_client);
    *client = (struct http_client){*settings, curl_multi_init(), curl_easy_init()};
    if (!client->multi || !client->easy) {
        http_client_free(client);
        return error_set(err, -EIO, "libcurl cannot start");
    }
    *out = client;
    return 0;
}

void http_client_free(struct http_client *client) {
    if (!client) return;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    free(client);
}

static bool is_success(long status) {
    return status == HTTP_OK || status == HTTP_PARTIAL;
}

/* A repeated header joins the earlier with a comma. */
static void keep_header(char *out, size_t size, const char *line, const char *name) {
    if (strncasecmp(line, name, strlen(name)) != 0) return;
    const char *value = line + strlen(name) + strspn(line + strlen(name), " \t");
    size_t used = strlen(out);
    snprintf(out + used, size - used, "%s%s", used ? ", " : "", value);
}

static size_t on_header(char *data, size_t one, size_t size, void *context) {
    struct exchange *x = context;
    size_t length = one * size;
    while (length > 0 && strchr(" \t\r\n", data[length - 1])) length--;
    AUTO_FREE char *line = must_copy(data, length);
    keep_header(x->reply->challenge, sizeof x->reply->challenge, line, "WWW-Authenticate:");
    keep_header(x->reply->content_type, sizeof x->reply->content_type, line, "Content-Type:");
    keep_header(x->reply->content_digest, sizeof x->reply->content_digest, line, "Docker-Content-Digest:");
    keep_header(x->retry_after, sizeof x->retry_after, line, "Retry-After:");
    keep_header(x->content_range, sizeof x->content_range, line, "Content-Range:");
    return one * size;
}

/* A server may answer a request for a range with everything. */
static int begin_body(struct exchange *x) {
    struct download *download = x->request->download;
    char expected[32];
    int length = snprintf(expected, sizeof expected, "bytes %" PRIu64 "-", download->size_bytes);
    x->has_body = true;
    if (x->reply->status == HTTP_PARTIAL && strncasecmp(x->content_range, expected, (size_t)length) == 0) return 0;
    download_restart(download);
    if (x->reply->status == HTTP_OK) return 0;
    x->reply->setback.kind = SETBACK_PASSING;
    return error_set(x->err, -EIO, "%s sent another range than was asked for", x->reply->host);
}

static size_t on_body(char *data, size_t one, size_t count, void *context) {
    struct exchange *x = context;
    size_t size = one * count;
    curl_easy_getinfo(x->easy, CURLINFO_RESPONSE_CODE, &x->reply->status);
    if (!is_success(x->reply->status)) {
        size_t used = strlen(x->reply->refusal), room = sizeof x->reply->refusal - 1 - used;
        memcpy(x->reply->refusal + used, data, size < room ? size : room);
        x->ignored_bytes += size;
        return x->ignored_bytes <= IGNORED_BYTES_MAX ? size : 0;
    }
    if (!x->has_body) x->code = begin_body(x);
    if (x->code == 0) x->code = download_append(x->request->download, data, size, x->err);
    return x->code == 0 ? size : 0;
}

static void add_header(struct curl_slist **headers, const char *name, const char *value) {
    AUTO_FREE char *line = NULL;
    if (asprintf(&line, "%s: %s", name, value) < 0 || !(*headers = curl_slist_append(*headers, line))) abort();
}

/* Range is a header of our own, since libcurl's option fails where the server ignores it. */
static struct curl_slist *make_headers(const struct http_request *request, bool is_elsewhere) {
    struct curl_slist *headers = NULL;
    if (request->accept) add_header(&headers, "Accept", request->accept);
    if (request->authorization && !is_elsewhere) add_header(&headers, "Authorization", request->authorization);
    if (request->download->size_bytes > 0) {
        char range[32];
        snprintf(range, sizeof range, "bytes=%" PRIu64 "-", request->download->size_bytes);
        add_header(&headers, "Range", range);
    }
    return headers;
}

bool http_may_be_insecure(const struct http_client *client, const struct host *host) {
    return host_is_loopback(host) || host_is_listed(host, client->settings.insecure);
}

static int set_trust(struct http_client *client, const struct host *host, bool trusts_insecure, dsec_error *err) {
    if (!host->is_tls) return 0;
    if (trusts_insecure && http_may_be_insecure(client, host)) {
        curl_easy_setopt(client->easy, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(client->easy, CURLOPT_SSL_VERIFYHOST, 0L);
        /* Or libcurl would parse the system's whole bundle, only to ignore it. */
        curl_easy_setopt(client->easy, CURLOPT_CAINFO, NULL);
        return 0;
    }
    AUTO_BUFFER struct buffer pem = {0};
    if (host_read_authorities(&pem, host, client->settings.authorities, err) < 0) return error_code(err);
    const char *directory = getenv("SSL_CERT_DIR");
    if (directory && *directory) curl_easy_setopt(client->easy, CURLOPT_CAPATH, directory);
    if (buffer_size(&pem) == 0) return 0;
    /* This takes the place of the system's bundle, but not of its directory, so the usual authorities still count. */
    struct curl_blob blob = {buffer_data(&pem), buffer_size(&pem), CURL_BLOB_COPY};
    curl_easy_setopt(client->easy, CURLOPT_CAINFO_BLOB, &blob);
    curl_easy_setopt(client->easy, CURLOPT_PROXY_CAINFO_BLOB, &blob);
    return 0;
}

/* libcurl's own sockets would survive an exec. */
static curl_socket_t on_open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address) {
    (void)context;
    (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static void set_options(struct http_client *client, struct exchange *x, const char *url, const struct host *host) {
    CURL *easy = client->easy;
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "dsec/" DSEC_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
    /* With one request at a time, HTTP/2 would add only its flow control. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PROXY, host_proxy(host));
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, client->settings.connect_timeout_s);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_S);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, client->settings.stall_timeout_s);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, x->curl_message);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, x);
    if (x->request->form) curl_easy_setopt(easy, CURLOPT_POSTFIELDS, x->request->form);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* leaves a stuck name lookup to end by itself */
#endif
}

/* Through the multi interface, whose waits can be as short as abandoning needs. */
static CURLcode perform(struct http_client *client) {
    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    int running = 1, queued;
    if (curl_multi_add_handle(client->multi, client->easy) != CURLM_OK) return CURLE_FAILED_INIT;
    while (!client->settings.progress->abandoned && curl_multi_perform(client->multi, &running) == CURLM_OK && running)
        if (curl_multi_poll(client->multi, NULL, 0, ABANDON_CHECK_MS, NULL) != CURLM_OK) break;
    const CURLMsg *done = curl_multi_info_read(client->multi, &queued);
    if (done) result = done->data.result;
    curl_multi_remove_handle(client->multi, client->easy);
    return result;
}

static int describe_failure(struct exchange *x, CURLcode result, const struct host *host, dsec_error *err) {
    struct http_reply *reply = x->reply;
    const char *cause = *x->curl_message ? x->curl_message : curl_easy_strerror(result);
    const char *route = *host_proxy(host) ? " through the proxy" : "";
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, -EIO, "the certificate of %s is not trusted: %s", reply->host, cause);
    long sent_bytes = 0;
    curl_easy_getinfo(x->easy, CURLINFO_REQUEST_SIZE, &sent_bytes);
    bool was_reached = reply->status || (sent_bytes > 0 && !*route);
    reply->setback.kind = was_reached ? SETBACK_PASSING : SETBACK_UNREACHABLE;
    const char *hint = result == CURLE_SSL_CONNECT_ERROR ? " (if it speaks plain HTTP, see --insecure-registry)" : "";
    return error_set(err, -EIO, "%s %s%s: %s%s", was_reached ? "lost the connection to" : "cannot reach", reply->host,
                     route, cause, hint);
}

/* Gives where a redirect leads, or else NULL. */
static int exchange(char **next_url, struct http_reply *reply, struct http_client *client,
                    const struct http_request *request, const char *url, const struct host *host, dsec_error *err) {
    struct exchange x = {request, reply, client->easy, .err = err};
    if (set_trust(client, host, request->trusts_insecure, err) < 0) return error_code(err);
    set_options(client, &x, url, host);
    struct curl_slist *headers = make_headers(request, reply->is_elsewhere);
    curl_easy_setopt(client->easy, CURLOPT_HTTPHEADER, headers);
    CURLcode result = perform(client);
    curl_slist_free_all(headers);
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &reply->status);
    if (reply->status < HTTP_OK) reply->status = 0;

    if (x.code == 0) x.code = progress_check(client->settings.progress, err);
    if (x.code < 0) return x.code;
    if (is_success(reply->status) || !reply->status) {
        if (result != CURLE_OK || !reply->status) return describe_failure(&x, result, host, err);
        return x.has_body ? 0 : begin_body(&x);
    }
    char *location = NULL;
    curl_easy_getinfo(client->easy, CURLINFO_REDIRECT_URL, &location);
    if (location) {
        *next_url = must_strdup(location);
        return 0;
    }
    setback_read_delay(&reply->setback, x.retry_after, clock_unix_ms() / MS_PER_S);
    return refusal_describe(reply, err);
}

/* libcurl would follow redirects itself, but the proxy, the trust and the secrets must be decided for each host. */
int http_send(struct http_reply *reply, struct http_client *client, const struct http_request *request,
              dsec_error *err) {
    struct host first, host;
    *reply = (struct http_reply){0};
    if (!host_of_url(&first, request->url))
        return error_set(err, -EIO, "\"%.200s\" is not an HTTP or HTTPS URL", request->url);
    struct download *download = request->download;
    if (!download->digest || download->size_bytes == download->limit_bytes) download_restart(download);
    AUTO_FREE char *url = must_strdup(request->url);
    host = first;
    for (unsigned redirects = 0; redirects <= HTTP_REDIRECTS_MAX; redirects++) {
        *reply = (struct http_reply){.is_elsewhere = reply->is_elsewhere || !host_equal(&host, &first)};
        bool is_ipv6 = strchr(host.name, ':');
        snprintf(reply->host, sizeof reply->host, is_ipv6 ? "[%s]:%u" : "%s:%u", host.name, host.port);
        char *next_url = NULL;
        int code = exchange(&next_url, reply, client, request, url, &host, err);
        curl_easy_reset(client->easy);
        if (!next_url) return code;
        free(url);
        url = next_url;
        bool was_tls = host.is_tls;
        if (!host_of_url(&host, url))
            return error_set(err, -EIO, "%s redirects to something other than HTTP or HTTPS", reply->host);
        if (was_tls && !host.is_tls) return error_set(err, -EIO, "%s redirects from HTTPS to plain HTTP", reply->host);
        if (request->form && !host_equal(&host, &first))
            return error_set(err, -EIO, "%s redirects a login to another host", reply->host);
    }
    return error_set(err, -EIO, "%s redirects more than %d times", reply->host, HTTP_REDIRECTS_MAX);
}
