/* Reads the operator's file. No message quotes a URL or a file's content, since either may hold a secret. */
#include "base/file.h"
#include "base/ini_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/services_private.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <string.h>
#include <strings.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

enum {
    NAME_BYTES_MAX = 48, /* inih cuts a section's name after 49 */
    SECRET_SIZE = 8192,
    CERTIFICATES_SIZE = 768 * 1024, /* of all services together */
    TIMEOUT_DEFAULT_S = 60,
    TIMEOUT_MAX_S = 3600,
};

struct reading {
    const char *path;
    struct services *services;
    struct service *service;
    size_t certificate_bytes;
};

static char *joined(const char *first, const char *second) {
    char *text = must_realloc(NULL, strlen(first) + strlen(second) + 1);
    stpcpy(stpcpy(text, first), second);
    return text;
}

static int set_once(char **field, char *take_value, const char *what, dsec_error *err) {
    AUTO_FREE char *value = take_value;
    if (*field) return error_set(err, -EINVAL, "there is already %s", what);
    *field = value;
    value = NULL;
    return 0;
}

static int add_host(struct reading *reading, const char *value, dsec_error *err) {
    struct service *service = reading->service;
    char name[HOST_NAME_SIZE];
    const char *why = host_name_parse(name, value, strlen(value));
    if (why) return error_set(err, -EINVAL, "host: %s", why);
    const struct service *owner = services_find_host(reading->services, name, NULL);
    if (owner) return error_set(err, -EINVAL, "%s is already a host of %s", name, owner->name);
    if (service->host_count == SERVICE_HOSTS_MAX)
        return error_set(err, -EINVAL, "more than %d hosts", SERVICE_HOSTS_MAX);
    service->hosts[service->host_count++].name = must_strdup(name);
    return 0;
}

/* The one that was named last, or else NAME.internal. */
static struct service_host *current_host(struct reading *reading, dsec_error *err) {
    struct service *service = reading->service;
    AUTO_FREE char *name = joined(service->name, ".internal");
    if (service->host_count == 0 && add_host(reading, name, err) < 0) return NULL;
    return &service->hosts[service->host_count - 1];
}

static char *basic_authorization(const char *credentials) {
    size_t length = strlen(credentials);
    AUTO_FREE unsigned char *encoded = must_calloc(length / 3 + 2, 4);
    EVP_EncodeBlock(encoded, (const unsigned char *)credentials, (int)length);
    return joined("Basic ", (const char *)encoded);
}

static char *url_part(CURLU *url, CURLUPart part, unsigned flags) {
    char *found = NULL, *copy = must_strdup(curl_url_get(url, part, &found, flags) == CURLUE_OK ? found : "");
    curl_free(found);
    return copy;
}

static void url_free(CURLU **url) {
    curl_url_cleanup(*url);
}

/* Splits off its credentials, and ends it with a slash. */
static int set_url(char **field, char **authorization, const char *value, const char *what, dsec_error *err) {
    __attribute__((cleanup(url_free))) CURLU *url = curl_url();
    if (strncasecmp(value, "http://", 7) != 0 && strncasecmp(value, "https://", 8) != 0)
        return error_set(err, -EINVAL, "the URL must start with http:// or https://");
    if (strpbrk(value, "?#")) return error_set(err, -EINVAL, "the URL may have no '?' or '#'");
    CURLUcode code = curl_url_set(url, CURLUPART_URL, value, 0);
    if (code != CURLUE_OK) return error_set(err, -EINVAL, "the URL is malformed: %s", curl_url_strerror(code));
    AUTO_FREE char *user = url_part(url, CURLUPART_USER, CURLU_URLDECODE);
    AUTO_FREE char *password = url_part(url, CURLUPART_PASSWORD, CURLU_URLDECODE);
    AUTO_FREE char *prefix = joined(user, ":");
    AUTO_FREE char *credentials = joined(prefix, password);
    if ((*user || *password) && set_once(authorization, basic_authorization(credentials), "a login for it", err) < 0)
        return -EINVAL;
    curl_url_set(url, CURLUPART_USER, NULL, 0);
    curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
    AUTO_FREE char *plain = url_part(url, CURLUPART_URL, CURLU_NO_DEFAULT_PORT);
    return set_once(field, joined(plain, plain[strlen(plain) - 1] == '/' ? "" : "/"), what, err);
}

static int set_upstream(struct reading *reading, const char *value, dsec_error *err) {
    struct service_host *host = current_host(reading, err);
    if (!host) return -EINVAL;
    return set_url(&host->upstream, &host->authorization, value, "an upstream for this host", err);
}

static int set_proxy(struct reading *reading, const char *value, dsec_error *err) {
    return set_url(&reading->service->proxy, &reading->service->proxy_authorization, value, "a proxy", err);
}

/* A relative name starts from the directory of the services' file. Drops a byte order mark and space at the end. */
static int read_named_file(char *text, size_t size, const struct reading *reading, const char *name, dsec_error *err) {
    const char *slash = name[0] == '/' ? NULL : strrchr(reading->path, '/');
    AUTO_FREE char *directory = must_copy(reading->path, slash ? (size_t)(slash + 1 - reading->path) : 0);
    AUTO_FREE char *path = joined(directory, name);
    ssize_t length = file_read(text, size, AT_FDCWD, path, err);
    if (length < 0) return (int)length;
    if (!text_is_clean(text, (size_t)length)) return error_set(err, -EINVAL, "%s is not UTF-8 text", path);
    while (length > 0 && isspace((unsigned char)text[length - 1])) text[--length] = '\0';
    size_t mark = text_mark_length(text, (size_t)length);
    memmove(text, text + mark, (size_t)length - mark + 1);
    return 0;
}

static int read_login(char **authorization, const struct reading *reading, const char *name, bool is_token,
                      dsec_error *err) {
    char secret[SECRET_SIZE];
    if (read_named_file(secret, sizeof secret, reading, name, err) < 0) return -EINVAL;
    if (!*secret || strpbrk(secret, "\r\n") || (!is_token && !strchr(secret, ':')))
        return error_set(err, -EINVAL, "%s must hold one line: %s", name, is_token ? "the token" : "USER:PASSWORD");
    char *value = is_token ? joined("Bearer ", secret) : basic_authorization(secret);
    return set_once(authorization, value, "a login for it", err);
}

static int set_credentials(struct reading *reading, const char *value, dsec_error *err) {
    struct service_host *host = current_host(reading, err);
    return host ? read_login(&host->authorization, reading, value, false, err) : -EINVAL;
}

static int set_token(struct reading *reading, const char *value, dsec_error *err) {
    struct service_host *host = current_host(reading, err);
    return host ? read_login(&host->authorization, reading, value, true, err) : -EINVAL;
}

static int set_proxy_credentials(struct reading *reading, const char *value, dsec_error *err) {
    return read_login(&reading->service->proxy_authorization, reading, value, false, err);
}

static int set_certificates(struct reading *reading, const char *value, dsec_error *err) {
    AUTO_FREE char *text = must_realloc(NULL, CERTIFICATES_SIZE);
    if (read_named_file(text, CERTIFICATES_SIZE, reading, value, err) < 0) return -EINVAL;
    reading->certificate_bytes += strlen(text);
    if (reading->certificate_bytes > CERTIFICATES_SIZE)
        return error_set(err, -EINVAL, "the services' certificates are over %d KiB in all", CERTIFICATES_SIZE / 1024);
    BIO *source = BIO_new_mem_buf(text, -1);
    X509 *first = PEM_read_bio_X509(source, NULL, NULL, NULL);
    bool has_one = first != NULL;
    X509_free(first);
    BIO_free(source);
    if (!has_one) return error_set(err, -EINVAL, "%s holds no certificate in PEM", value);
    return set_once(&reading->service->certificates, joined(text, "\n"), "a ca-file", err);
}

static int set_methods(struct reading *reading, const char *value, dsec_error *err) {
    static const char *const known[] = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"};
    AUTO_FREE char *words = must_strdup(value);
    AUTO_FREE char *list = must_calloc(strlen(value) + 2, 1);
    char *end = list, *rest = NULL;
    for (char *word = strtok_r(words, ", \t", &rest); word; word = strtok_r(NULL, ", \t", &rest)) {
        size_t i = 0;
        while (i < COUNT_OF(known) && strcasecmp(word, known[i]) != 0) i++;
        if (i == COUNT_OF(known))
            return error_set(err, -EINVAL, "%s is not GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS", word);
        end = stpcpy(stpcpy(end, end > list ? "," : ""), known[i]);
    }
    return set_once(&reading->service->methods, must_strdup(list), "a list of methods", err);
}

static void unquote(char *text) {
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0]) return;
    memmove(text, text + 1, length - 2);
    text[length - 2] = '\0';
}

static int add_variable(struct reading *reading, const char *value, dsec_error *err) {
    struct service *service = reading->service;
    size_t length = strspn(value, LETTERS "0123456789_");
    if (length == 0 || value[length] != '=' || isdigit((unsigned char)value[0]))
        return error_set(err, -EINVAL, "expected env = NAME=VALUE");
    for (size_t i = 0; i < service->variable_count; i++)
        if (strncmp(service->variables[i], value, length + 1) == 0)
            return error_set(err, -EINVAL, "%.*s is set already", (int)length, value);
    if (service->variable_count == SERVICE_VARIABLES_MAX)
        return error_set(err, -EINVAL, "more than %d variables", SERVICE_VARIABLES_MAX);
    char *variable = service->variables[service->variable_count++] = must_strdup(value);
    unquote(variable + length + 1);
    return 0;
}

static int set_rewrite(struct reading *reading, const char *value, dsec_error *err) {
    reading->service->rewrites = strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0;
    if (reading->service->rewrites || strcasecmp(value, "no") == 0 || strcasecmp(value, "false") == 0) return 0;
    return error_set(err, -EINVAL, "rewrite is yes or no");
}

static int set_timeout(struct reading *reading, const char *value, dsec_error *err) {
    uint64_t seconds;
    if (!text_to_number(&seconds, value, TIMEOUT_MAX_S) || seconds == 0)
        return error_set(err, -EINVAL, "timeout is a number of seconds, from 1 to %d", TIMEOUT_MAX_S);
    reading->service->timeout_s = (uint32_t)seconds;
    return 0;
}

static const struct {
    const char *key;
    int (*set)(struct reading *reading, const char *value, dsec_error *err);
} SETTINGS[] = {
    {"host", add_host},
    {"upstream", set_upstream},
    {"credentials-file", set_credentials},
    {"token-file", set_token},
    {"proxy", set_proxy},
    {"proxy-credentials-file", set_proxy_credentials},
    {"ca-file", set_certificates},
    {"methods", set_methods},
    {"env", add_variable},
    {"rewrite", set_rewrite},
    {"timeout", set_timeout},
};

static int enter_section(struct reading *reading, const char *name, dsec_error *err) {
    struct services *services = reading->services;
    if (reading->service && strcmp(reading->service->name, name) == 0) return 0;
    if (!*name) return error_set(err, -EINVAL, "a setting comes before any [service]");
    if (!service_name_is_valid(name) || strlen(name) > NAME_BYTES_MAX)
        return error_set(err, -EINVAL,
                         "[%s]: a service's name is at most %d lower-case letters, digits, '-' and '_'; it starts with "
                         "a letter, and is not \"internet\"",
                         name, NAME_BYTES_MAX);
    if (services_find(services, name)) return error_set(err, -EINVAL, "[%s] is defined twice", name);
    if (services->count == SERVICES_MAX) return error_set(err, -EINVAL, "more than %d services", SERVICES_MAX);
    reading->service = &services->list[services->count++];
    *reading->service = (struct service){.name = must_strdup(name), .rewrites = true, .timeout_s = TIMEOUT_DEFAULT_S};
    return 0;
}

static void drop_comment(char *value) {
    size_t length = 0;
    while (value[length] && !(value[length] == '#' && (length == 0 || isspace((unsigned char)value[length - 1]))))
        length++;
    while (length > 0 && isspace((unsigned char)value[length - 1])) length--;
    value[length] = '\0';
}

static int on_setting(void *context, const struct ini_entry *entry, dsec_error *err) {
    const char *section = entry->section, *key = entry->name;
    AUTO_FREE char *value = must_strdup(entry->value);
    drop_comment(value);
    unquote(value);
    if (enter_section(context, section, err) < 0) return -EINVAL;
    if (!text_is_clean(value, strlen(value))) return error_set(err, -EINVAL, "it is not UTF-8");
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        if (strcmp(key, SETTINGS[i].key) != 0) continue;
        return *value ? SETTINGS[i].set(context, value, err) : error_set(err, -EINVAL, "%s has no value", key);
    }
    return error_set(err, -EINVAL, "a service has no setting \"%s\"", key);
}

static int complete(struct service *service, dsec_error *err) {
    if (service->host_count == 0) return error_set(err, -EINVAL, "it needs an upstream, or a host and a proxy");
    if (service->proxy_authorization && !service->proxy) return error_set(err, -EINVAL, "it has a login for no proxy");
    if (!service->methods) service->methods = must_strdup("GET,HEAD");
    for (struct service_host *host = service->hosts; host < service->hosts + service->host_count; host++) {
        if (host->upstream) continue;
        if (!service->proxy) return error_set(err, -EINVAL, "%s needs an upstream, or the service a proxy", host->name);
        AUTO_FREE char *origin = joined("http://", host->name);
        host->upstream = joined(origin, "/");
    }
    return 0;
}

int services_read(struct services **out, const char *path, dsec_error *err) {
    struct reading reading = {path, must_new(struct services)};
    int code = ini_file_read(path, on_setting, &reading, err);
    for (size_t i = 0; code == 0 && i < reading.services->count; i++) {
        struct service *service = &reading.services->list[i];
        dsec_error why;
        if (complete(service, &why) < 0)
            code = error_set(err, -EINVAL, "%s, [%s]: %s", path, service->name, why.message);
    }
    if (code < 0)
        services_free(reading.services);
    else
        *out = reading.services;
    return code;
}
