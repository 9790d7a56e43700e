#include "oci/hosts.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "oci/reference.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { AUTHORITIES_MAX = 4 * MIB, HTTPS_PORT = 443 };

#define SEPARATORS ", \t"

bool host_of_url(struct host *out, const char *url) {
    bool is_tls = strncasecmp(url, "https://", strlen("https://")) == 0;
    if (!is_tls && strncasecmp(url, "http://", strlen("http://")) != 0) return false;
    CURLU *parsed = curl_url();
    char *name = NULL, *port = NULL;
    uint64_t number = 0;
    bool is_valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_HOST, &name, 0) == CURLUE_OK && strlen(name) < sizeof out->name &&
                    curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                    text_to_number(&number, port, UINT16_MAX);
    if (is_valid) {
        *out = (struct host){.port = (unsigned)number, .is_tls = is_tls};
        const char *bare = name + (*name == '[');
        for (size_t i = 0; bare[i] && bare[i] != ']'; i++) out->name[i] = (char)tolower((unsigned char)bare[i]);
    }
    curl_free(name);
    curl_free(port);
    curl_url_cleanup(parsed);
    return is_valid;
}

bool host_equal(const struct host *left, const struct host *right) {
    return strcmp(left->name, right->name) == 0 && left->port == right->port && left->is_tls == right->is_tls;
}

struct network {
    int family;
    uint8_t address[sizeof(struct in6_addr)];
    uint64_t bits;
};

/* ADDRESS/BITS, or one ADDRESS. */
static bool network_parse(struct network *out, const char *text) {
    char address[INET6_ADDRSTRLEN];
    size_t length = strcspn(text, "/");
    if (length >= sizeof address) return false;
    text_copy(address, length + 1, text);
    *out = strchr(address, ':') ? (struct network){AF_INET6, .bits = 128} : (struct network){AF_INET, .bits = 32};
    return inet_pton(out->family, address, out->address) == 1 &&
           (!text[length] || text_to_number(&out->bits, text + length + 1, out->bits));
}

static bool network_holds(const char *text, const struct host *host) {
    struct network network, member;
    if (!network_parse(&network, text) || !network_parse(&member, host->name) || network.family != member.family)
        return false;
    for (size_t bit = 0; bit < network.bits; bit++)
        if ((network.address[bit / CHAR_BIT] ^ member.address[bit / CHAR_BIT]) & (0x80 >> bit % CHAR_BIT)) return false;
    return true;
}

bool host_is_loopback(const struct host *host) {
    return strcmp(host->name, "localhost") == 0 || network_holds("127.0.0.0/8", host) || network_holds("::1", host);
}

static bool is_below(const char *name, const char *domain) {
    size_t length = strlen(name), tail = strlen(domain);
    return length > tail && name[length - tail - 1] == '.' && strcasecmp(name + length - tail, domain) == 0;
}

/* Cuts `item` up. With `as_domain`, a name covers those below it, and .NAME or *.NAME only those. */
static bool item_covers(char *item, const struct host *host, bool as_domain) {
    if (network_holds(item, host)) return true;
    char *colon = strrchr(item, ':');
    if (colon && !strchr(colon, ']')) {
        uint64_t port;
        if (!text_to_number(&port, colon + 1, UINT16_MAX) || port != host->port) return false;
        *colon = '\0';
    }
    if (*item == '[') {
        item[strcspn(item, "]")] = '\0';
        return network_holds(item + 1, host);
    }
    if (strcasecmp(item, host->name) == 0) return true;
    return as_domain && (strcmp(item, "*") == 0 || is_below(host->name, item + strspn(item, "*.")));
}

static bool list_covers(const char *list, const struct host *host, bool as_domain) {
    AUTO_FREE char *copy = must_strdup(list);
    for (char *rest = copy, *item; (item = strsep(&rest, SEPARATORS));)
        if (*item && item_covers(item, host, as_domain)) return true;
    return false;
}

bool host_is_listed(const struct host *host, const char *list) {
    return list_covers(list, host, false);
}

int host_list_check(const char *list, dsec_error *err) {
    AUTO_FREE char *copy = must_strdup(list);
    for (char *rest = copy, *item; (item = strsep(&rest, SEPARATORS));) {
        struct network network;
        char registry[REFERENCE_PART_MAX + 1];
        if (*item && !network_parse(&network, item) && !reference_parse_registry(registry, item, strlen(item)))
            return error_set(err, -EINVAL, "\"%.200s\" is not HOST, HOST:PORT or ADDRESS/BITS", item);
    }
    return 0;
}

static const char *either_variable(const char *first, const char *second) {
    const char *value = getenv(first);
    if (!value || !*value) value = getenv(second);
    return value ? value : "";
}

const char *host_proxy(const struct host *host) {
    if (host_is_loopback(host) || list_covers(either_variable("NO_PROXY", "no_proxy"), host, true)) return "";
    const char *proxy =
        host->is_tls ? either_variable("HTTPS_PROXY", "https_proxy") : either_variable("HTTP_PROXY", "http_proxy");
    return *proxy ? proxy : either_variable("ALL_PROXY", "all_proxy");
}

static int append_pem(struct buffer *out, int dir_fd, const char *path, dsec_error *err) {
    AUTO_FREE char *text = must_realloc(NULL, AUTHORITIES_MAX);
    if (file_read(text, AUTHORITIES_MAX, dir_fd, path, err) < 0) {
        err->code = -EIO; /* the node's settings are at fault, not the request */
        return error_wrap(err, "read a certificate authority");
    }
    buffer_append_text(out, text);
    buffer_append_text(out, "\n");
    return 0;
}

int host_read_authorities(struct buffer *out, const struct host *host, const char *directory, dsec_error *err) {
    const char *bundle = getenv("SSL_CERT_FILE");
    if (bundle && *bundle && append_pem(out, AT_FDCWD, bundle, err) < 0) return error_code(err);
    char path[PATH_MAX], port[16] = "";
    if (host->port != HTTPS_PORT) snprintf(port, sizeof port, ":%u", host->port);
    bool is_ipv6 = strchr(host->name, ':');
    snprintf(path, sizeof path, "%s/%s%s%s%s", directory, is_ipv6 ? "[" : "", host->name, is_ipv6 ? "]" : "", port);
    AUTO_DIR DIR *listing = opendir(path);
    for (struct dirent *entry; listing && (entry = directory_next(listing));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (suffix && strcmp(suffix, ".crt") == 0 && append_pem(out, dirfd(listing), entry->d_name, err) < 0)
            return error_wrap(err, "%s", path);
    }
    return 0;
}
