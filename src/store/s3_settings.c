#include "store/s3_settings.h"

#include "base/memory.h"
#include "base/text.h"
#include "store/driver.h"

#include <curl/curl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define ALPHANUMERIC LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { BUCKET_MAX = 255, REGION_MAX = 63 };

__attribute__((format(printf, 1, 2))) static char *must_format(const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    if (vasprintf(&text, format, args) < 0) abort();
    va_end(args);
    return text;
}

/* An empty variable counts as unset. */
static char *copy_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? must_strdup(value) : NULL;
}

static bool is_made_of(const char *text, const char *allowed, size_t max) {
    size_t length = strlen(text);
    return length > 0 && length <= max && strspn(text, allowed) == length;
}

static int parse_bucket(struct s3_settings *s, char *path, dsec_error *err) {
    s->bucket = must_strdup(strsep(&path, "/"));
    if (!is_made_of(s->bucket, ALPHANUMERIC ".-_", BUCKET_MAX) || *s->bucket == '.')
        return error_set(err, -EINVAL,
                         "the store's URL needs a bucket of letters, digits, '.', '-' and '_'; "
                         "keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    s->prefix = must_strdup("");
    for (const char *part; (part = strsep(&path, "/"));) {
        if (!*part) continue;
        if (!store_is_key_part(part, strlen(part)))
            return error_set(err, -EINVAL,
                             "each part of the prefix in the store's URL is up to 255 letters, digits and . _ - + : @, "
                             "and does not start with a dot");
        AUTO_FREE char *shorter = s->prefix;
        s->prefix = must_format("%s%s/", shorter, part);
    }
    if (strlen(s->prefix) > S3_PREFIX_MAX + 1)
        return error_set(err, -EINVAL, "the prefix in the store's URL is longer than %d bytes", S3_PREFIX_MAX);
    return 0;
}

static int parse_query(char **endpoint, char **region, char *query, dsec_error *err) {
    for (char *value; (value = strsep(&query, "&"));) {
        const char *name = strsep(&value, "=");
        char **setting = strcmp(name, "endpoint") == 0 ? endpoint : strcmp(name, "region") == 0 ? region : NULL;
        if (!setting || *setting || !value || !*value)
            return error_set(err, -EINVAL, "the store's URL takes only endpoint=URL and region=NAME, once each");
        char *decoded = curl_easy_unescape(NULL, value, 0, NULL);
        *setting = must_strdup(decoded ? decoded : "");
        curl_free(decoded);
    }
    return 0;
}

/* Stores other than Amazon's seldom have a host name for each bucket, so the bucket goes in the path. */
static int use_endpoint(struct s3_settings *s, const char *endpoint, dsec_error *err) {
    bool is_web = text_starts_with(endpoint, "http://") || text_starts_with(endpoint, "https://");
    const char *host = is_web ? strchr(endpoint, '/') + 2 : "", *path = strchrnul(host, '/');
    s->host = must_copy(host, (size_t)(path - host));
    CURLU *parser = curl_url();
    bool is_valid = is_made_of(s->host, ALPHANUMERIC ".-_:[]", SIZE_MAX) && !path[strspn(path, ALPHANUMERIC "/-_~")] &&
                    curl_url_set(parser, CURLUPART_URL, endpoint, 0) == CURLUE_OK;
    curl_url_cleanup(parser);
    if (!is_valid)
        return error_set(err, -EINVAL, "the S3 endpoint must be http://HOST[:PORT][/PATH], or the same with https");
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/') length--;
    s->origin = must_copy(endpoint, (size_t)(path - endpoint));
    s->bucket_path = must_format("%.*s/%s/", (int)length, path, s->bucket);
    return 0;
}

static void use_amazon(struct s3_settings *s) {
    const char *domain = text_starts_with(s->region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    /* Amazon's certificates cover one more label, so a bucket with a dot in it cannot be a host. */
    bool is_label = is_made_of(s->bucket, LOWER_AND_DIGITS "-", 63);
    s->host = must_format("%s%ss3.%s.%s", is_label ? s->bucket : "", is_label ? "." : "", s->region, domain);
    s->origin = must_format("https://%s", s->host);
    s->bucket_path = is_label ? must_strdup("/") : must_format("/%s/", s->bucket);
}

/* A stray line end, as a file saved on Windows leaves, would end a header early. */
static int read_credential(char **out, const char *name, dsec_error *err) {
    *out = copy_variable(name);
    for (const char *c = *out; c && *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            return error_set(err, -EINVAL, "%s holds a line end or another control character", name);
    return 0;
}

static int read_environment(struct s3_settings *s, dsec_error *err) {
    if (read_credential(&s->access_key, "AWS_ACCESS_KEY_ID", err) < 0 ||
        read_credential(&s->secret_key, "AWS_SECRET_ACCESS_KEY", err) < 0 ||
        read_credential(&s->session_token, "AWS_SESSION_TOKEN", err) < 0)
        return -EINVAL;
    if (!s->access_key != !s->secret_key || (s->session_token && !s->access_key))
        return error_set(err, -EINVAL, "S3 needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or no key or token");
    s->ca_bundle = copy_variable("AWS_CA_BUNDLE");
    if (s->ca_bundle && access(s->ca_bundle, R_OK) < 0) return error_errno(err, "AWS_CA_BUNDLE: %s", s->ca_bundle);
    /* libcurl reads every other proxy variable in both cases. */
    if (text_starts_with(s->origin, "http:") && !getenv("http_proxy")) s->proxy = copy_variable("HTTP_PROXY");
    return 0;
}

int s3_settings_init(struct s3_settings *s, const char *location, dsec_error *err) {
    *s = (struct s3_settings){0};
    AUTO_FREE char *copy = must_strdup(location);
    AUTO_FREE char *endpoint = NULL;
    char *query = copy, *path = strsep(&query, "?");
    if (parse_bucket(s, path, err) < 0 || parse_query(&endpoint, &s->region, query, err) < 0) return -EINVAL;

    if (!s->region) s->region = copy_variable("AWS_REGION");
    if (!s->region) s->region = copy_variable("AWS_DEFAULT_REGION");
    if (!s->region) s->region = must_strdup("us-east-1");
    if (!is_made_of(s->region, ALPHANUMERIC "-_", REGION_MAX))
        return error_set(err, -EINVAL, "the S3 region is up to %d letters, digits, '-' and '_'", REGION_MAX);

    if (!endpoint) endpoint = copy_variable("AWS_ENDPOINT_URL_S3");
    if (!endpoint) endpoint = copy_variable("AWS_ENDPOINT_URL");
    if (!endpoint)
        use_amazon(s);
    else if (use_endpoint(s, endpoint, err) < 0)
        return -EINVAL;
    return read_environment(s, err);
}

void s3_settings_fini(struct s3_settings *s) {
    char *owned[] = {s->bucket,     s->region,     s->prefix,        s->origin,    s->host, s->bucket_path,
                     s->access_key, s->secret_key, s->session_token, s->ca_bundle, s->proxy};
    for (size_t i = 0; i < COUNT_OF(owned); i++) free(owned[i]);
    *s = (struct s3_settings){0};
}
