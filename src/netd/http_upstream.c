#include "netd/http_upstream.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/memory.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { IDLE_MAX = 32, ADDRESS_LIFE_S = 30, CONNECT_PATIENCE_S = 10, RECEIVE_BYTES = 128 * 1024 };

struct mirrors {
    atomic_size_t references;
    struct services *services;
    pthread_mutex_t lock;
    struct upstream *idle[IDLE_MAX]; /* the oldest first */
    size_t idle_count;
};

static void start_library(void) {
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) abort();
}

struct mirrors *mirrors_new(struct services *take_services) {
    struct mirrors *mirrors = must_new(struct mirrors);
    atomic_init(&mirrors->references, 1);
    mirrors->services = take_services;
    pthread_mutex_init(&mirrors->lock, NULL);
    return mirrors;
}

struct mirrors *mirrors_ref(struct mirrors *mirrors) {
    atomic_fetch_add(&mirrors->references, 1);
    return mirrors;
}

static void upstream_free(struct upstream *upstream) {
    if (!upstream) return;
    curl_easy_cleanup(upstream->curl);
    curl_slist_free_all(upstream->addresses);
    curl_slist_free_all(upstream->proxy_headers);
    free(upstream);
}

void mirrors_unref(struct mirrors *mirrors) {
    if (!mirrors || atomic_fetch_sub(&mirrors->references, 1) > 1) return;
    for (size_t i = 0; i < mirrors->idle_count; i++) upstream_free(mirrors->idle[i]);
    pthread_mutex_destroy(&mirrors->lock);
    services_free(mirrors->services);
    free(mirrors);
}

const struct services *mirrors_services(const struct mirrors *mirrors) {
    return mirrors->services;
}

static void add_line(struct curl_slist **lines, struct buffer *line) {
    buffer_append(line, "", 1);
    *lines = curl_slist_append(*lines, (const char *)buffer_data(line));
    if (!*lines) abort();
}

void upstream_add_header(struct curl_slist **headers, const char *name, const char *value) {
    AUTO_BUFFER struct buffer line = {0};
    buffer_append_text(&line, name);
    buffer_append_text(&line, ": ");
    buffer_append_text(&line, value);
    add_line(headers, &line);
}

static struct upstream *upstream_new(const struct service *service, const struct service_host *host) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    struct upstream *upstream = must_new(struct upstream);
    CURL *curl = curl_easy_init();
    if (!curl) abort();
    *upstream = (struct upstream){curl, service, host};
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, upstream->message);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_PATIENCE_S);
    curl_easy_setopt(curl, CURLOPT_MAXCONNECTS, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, service->proxy ? service->proxy : "");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    /* Without a port, libcurl would try 1080. */
    if (service->proxy && strncmp(service->proxy, "http:", 5) == 0) curl_easy_setopt(curl, CURLOPT_PROXYPORT, 80L);
    if (service->proxy_authorization) {
        upstream_add_header(&upstream->proxy_headers, "Proxy-Authorization", service->proxy_authorization);
        curl_easy_setopt(curl, CURLOPT_PROXYHEADER, upstream->proxy_headers);
    }
    /* These replace the machine's bundle, but not its directory of the same certificates. */
    if (service->certificates) {
        struct curl_blob blob = {service->certificates, strlen(service->certificates), CURL_BLOB_NOCOPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &blob);
    }
    return upstream;
}

static struct upstream *remove_idle(struct mirrors *mirrors, size_t index) {
    struct upstream *upstream = mirrors->idle[index];
    memmove(&mirrors->idle[index], &mirrors->idle[index + 1], (--mirrors->idle_count - index) * sizeof *mirrors->idle);
    return upstream;
}

struct upstream *upstream_take(struct mirrors *mirrors, const struct service *service,
                               const struct service_host *host) {
    struct upstream *found = NULL;
    pthread_mutex_lock(&mirrors->lock);
    for (size_t i = mirrors->idle_count; i > 0 && !found; i--)
        if (mirrors->idle[i - 1]->host == host) found = remove_idle(mirrors, i - 1);
    pthread_mutex_unlock(&mirrors->lock);
    return found ? found : upstream_new(service, host);
}

void upstream_return(struct mirrors *mirrors, struct upstream *upstream, bool has_served) {
    struct upstream *surplus = upstream;
    if (has_served) {
        pthread_mutex_lock(&mirrors->lock);
        surplus = mirrors->idle_count == IDLE_MAX ? remove_idle(mirrors, 0) : NULL;
        mirrors->idle[mirrors->idle_count++] = upstream;
        pthread_mutex_unlock(&mirrors->lock);
    }
    upstream_free(surplus);
}

static char *part_of(const char *text, CURLUPart part) {
    CURLU *url = curl_url();
    char *found = NULL;
    curl_url_set(url, CURLUPART_URL, text, 0);
    curl_url_get(url, part, &found, CURLU_DEFAULT_PORT);
    char *copy = must_strdup(found ? found : "");
    curl_free(found);
    curl_url_cleanup(url);
    return copy;
}

int upstream_locate(struct upstream *upstream, const struct http_hooks *hooks, dsec_error *err) {
    if (upstream->addresses && clock_monotonic_ns() - upstream->resolved_ns < ADDRESS_LIFE_S * NS_PER_S) return 0;
    const char *url = upstream->service->proxy ? upstream->service->proxy : upstream->host->upstream;
    AUTO_FREE char *host = part_of(url, CURLUPART_HOST);
    AUTO_FREE char *port = part_of(url, CURLUPART_PORT);
    char name[HOST_NAME_SIZE];
    /* libcurl needs no lookup for an address, or for localhost. */
    if (host_name_parse(name, host, strlen(host)) || strcmp(name, "localhost") == 0) return 0;
    uint32_t addresses[HTTP_ADDRESSES_MAX];
    int count = hooks->resolve(hooks->context, name, addresses);
    if (count <= 0) return error_set(err, -EHOSTUNREACH, "cannot look up %s", name);
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "%s:%s", host, port);
    for (int i = 0; i < count; i++) {
        char dotted[INET_ADDRSTRLEN];
        buffer_append_text(&line, i ? "," : ":");
        buffer_append_text(&line, inet_ntop(AF_INET, &(struct in_addr){htonl(addresses[i])}, dotted, sizeof dotted));
    }
    curl_slist_free_all(upstream->addresses);
    upstream->addresses = NULL;
    add_line(&upstream->addresses, &line);
    curl_easy_setopt(upstream->curl, CURLOPT_RESOLVE, upstream->addresses);
    upstream->resolved_ns = clock_monotonic_ns();
    return 0;
}
