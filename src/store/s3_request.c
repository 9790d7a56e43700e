#include "store/s3_request.h"

#include "base/memory.h"
#include "base/text.h"
#include "store/driver.h"
#include "store/s3_sign.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    STALL_S = 10,
    STALL_BYTES_PER_S = 1024,
    IDLE_CONNECTION_S = 20, /* a firewall may drop an older one without a word */
    IO_BUFFER_BYTES = 256 << 10,
    ERROR_BODY_MAX = 16 << 10,
};

static bool is_success(long status) {
    return status == 200 || status == 204 || status == 206;
}

/* "bytes FIRST-LAST/SIZE", where the size may be a star. */
static void parse_content_range(struct s3_request *r, char *value) {
    if (strncasecmp(value, "bytes ", 6) != 0) return;
    value += 6;
    r->has_range = text_to_number(&r->range_start, strsep(&value, "-"), INT64_MAX);
    const char *slash = value ? strchr(value, '/') : NULL;
    if (!slash || !text_to_number(&r->object_size, slash + 1, INT64_MAX)) r->object_size = UINT64_MAX;
}

static size_t on_header(char *data, size_t one, size_t size, void *request) {
    (void)one;
    struct s3_request *r = request;
    AUTO_FREE char *line = must_copy(data, size);
    line[strcspn(line, "\r\n")] = '\0';
    char *value = line;
    const char *name = strsep(&value, ":");
    if (!value) return size;
    value += strspn(value, " \t");
    if (strcasecmp(name, "content-range") == 0) parse_content_range(r, value);
    if (strcasecmp(name, "x-amz-bucket-region") == 0 && store_is_key_part(value, strlen(value)))
        text_copy(r->bucket_region, sizeof r->bucket_region, value);
    return size;
}

static bool has_wrong_range(const struct s3_request *r) {
    return r->status == 206 && (r->size == 0 || !r->has_range || r->range_start != r->offset);
}

/* A server that ignores ranges sends the object from its start. Returns whether to go on. */
static bool take_range(struct s3_request *r, const char *data, size_t size) {
    uint64_t unwanted = r->status == 206 || r->position >= r->offset ? 0 : r->offset - r->position;
    r->position += size;
    if (unwanted >= size) return true;
    size_t offered = size - unwanted, wanted = r->size - r->received, taken = offered < wanted ? offered : wanted;
    memcpy((char *)r->into + r->received, data + unwanted, taken);
    r->received += taken;
    r->has_enough = offered > wanted;
    return !r->has_enough;
}

static size_t on_body(char *data, size_t one, size_t size, void *request) {
    (void)one;
    struct s3_request *r = request;
    curl_easy_getinfo(r->transfer.easy, CURLINFO_RESPONSE_CODE, &r->status);
    if (!is_success(r->status) || (r->size == 0 && !r->whole)) {
        buffer_append(&r->error_body, data, size);
        return buffer_size(&r->error_body) > ERROR_BODY_MAX ? 0 : size;
    }
    if (has_wrong_range(r)) return 0;
    if (r->size > 0) return take_range(r, data, size) ? size : 0;
    r->is_too_big = size > r->max_bytes - r->received;
    if (r->is_too_big) return 0;
    buffer_append(r->whole, data, size);
    r->received += size;
    return size;
}

static void set_target(struct s3_request *r) {
    const struct s3_settings *s = r->settings;
    AUTO_BUFFER struct buffer path = {0}, url = {0};
    buffer_append_text(&path, s->bucket_path);
    if (r->key) {
        s3_encode(&path, s->prefix, true);
        s3_encode(&path, r->key, true);
    }
    buffer_append(&path, "", 1);
    struct s3_message message = {r->method, (char *)buffer_data(&path), r->query ? r->query : "", r->body, r->body_size,
                                 time(NULL)};
    r->headers = s3_sign(s, &message);
    buffer_append_text(&url, s->origin);
    buffer_append_text(&url, message.path);
    buffer_append_text(&url, r->query ? "?" : "");
    buffer_append(&url, message.query, strlen(message.query) + 1);
    curl_easy_setopt(r->transfer.easy, CURLOPT_URL, buffer_data(&url));
}

static void set_connection(CURL *easy, const struct s3_settings *s) {
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "dsec/" DSEC_VERSION);
    /* Under HTTP/2 one hung connection would hold up every read. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)STALL_S);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)STALL_S);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_S);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, (long)IDLE_CONNECTION_S);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)IO_BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (s->proxy) curl_easy_setopt(easy, CURLOPT_PROXY, s->proxy);
    if (s->ca_bundle) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, s->ca_bundle);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
}

void s3_request_prepare(struct s3_request *r) {
    CURL *easy = r->transfer.easy = curl_easy_init();
    if (!easy) abort();
    r->object_size = UINT64_MAX;
    set_connection(easy, r->settings);
    set_target(r);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, r->method);
    if (strcmp(r->method, "PUT") == 0) {
        /* Unlike an upload callback, this can be sent again when a reused connection turns out to be closed. */
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)r->body_size);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, r->body_size ? r->body : "");
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)IO_BUFFER_BYTES);
        s3_add_header(&r->headers, "Content-Type", "application/octet-stream");
        s3_add_header(&r->headers, "Expect", ""); /* saves a round trip */
    }
    if (r->size > 0) {
        char range[64];
        snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, r->offset, r->offset + r->size - 1);
        s3_add_header(&r->headers, "Range", range);
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, r->headers);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, r);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, r);
}

static int code_of_refusal(long status, const char *name) {
    static const struct {
        const char *name;
        int code;
    } known[] = {{"RequestTimeout", -ETIMEDOUT},
                 {"IncompleteBody", -EIO},
                 {"XAmzContentSHA256Mismatch", -EIO},
                 {"BadDigest", -EIO},
                 {"SlowDown", -EIO},
                 {"QuotaExceeded", -ENOSPC},
                 {"XMinioStorageFull", -ENOSPC},
                 {"EntityTooLarge", -EFBIG}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0) return known[i].code;
    if (status == 507) return -ENOSPC;
    /* Any 404 but NoSuchKey is for the bucket, or from something that stands in the store's place. */
    bool may_pass = status < 300 || status >= 500 || status == 404 || status == 408 || status == 409 || status == 429;
    return may_pass ? -EIO : -EACCES;
}

static int describe_refusal(struct s3_request *r, dsec_error *err) {
    char name[S3_CODE_MAX];
    s3_parse_error(name, &r->error_body);
    if (r->status == 404 && r->key && strcmp(name, "NoSuchKey") == 0) return error_set(err, -ENOENT, "no such object");
    if (r->status == 416 && r->size > 0) return error_set(err, -ENODATA, "it ends before byte %" PRIu64, r->offset + 1);
    int code = code_of_refusal(r->status, name);
    bool is_elsewhere = *r->bucket_region && strcmp(r->bucket_region, r->settings->region) != 0;
    const char *hint = is_elsewhere                                  ? "; the bucket's region is "
                       : code == -EACCES && !r->settings->access_key ? "; AWS_ACCESS_KEY_ID is not set"
                                                                     : "";
    return error_set(err, code, "HTTP %ld%s%s%s%s", r->status, *name ? " " : "", name, hint,
                     is_elsewhere ? r->bucket_region : "");
}

/* libcurl's longer descriptions are not used, since they can quote a proxy's password. */
static int describe_breakdown(struct s3_request *r, CURLcode result, dsec_error *err) {
    if (result == CURLE_ABORTED_BY_CALLBACK) return error_set(err, -ECANCELED, "interrupted");
    if (result == CURLE_OPERATION_TIMEDOUT) return error_set(err, -ETIMEDOUT, "no progress for %d s", STALL_S);
    long number = 0;
    curl_easy_getinfo(r->transfer.easy, CURLINFO_OS_ERRNO, &number);
    const char *cause = number > 0 ? strerrordesc_np((int)number) : NULL;
    return error_set(err, -EIO, "%s%s%s", curl_easy_strerror(result), cause ? ": " : "", cause ? cause : "");
}

static int judge_range(struct s3_request *r, dsec_error *err) {
    curl_off_t length = -1;
    curl_easy_getinfo(r->transfer.easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (r->status == 200) r->object_size = length >= 0 ? (uint64_t)length : UINT64_MAX;
    if (r->received == r->size) return 0;
    /* A body that merely stops says nothing about the object. */
    if (r->object_size >= r->offset + r->size) return error_set(err, -EIO, "the answer is cut short");
    return error_set(err, -ENODATA, "it ends before byte %" PRIu64, r->offset + r->size);
}

static int judge(struct s3_request *r, CURLcode result, dsec_error *err) {
    curl_easy_getinfo(r->transfer.easy, CURLINFO_RESPONSE_CODE, &r->status);
    if (result == CURLE_ABORTED_BY_CALLBACK) return describe_breakdown(r, result, err);
    if (r->status >= 200 && !is_success(r->status)) return describe_refusal(r, err);
    if (r->is_too_big) return error_set(err, -EFBIG, "it is over %zu bytes", r->max_bytes);
    if (has_wrong_range(r)) return error_set(err, -EIO, "the answer is for another range");
    if (result != CURLE_OK && !r->has_enough) return describe_breakdown(r, result, err);
    if (r->status == 204 && (r->size > 0 || r->whole)) return describe_refusal(r, err);
    return r->size > 0 ? judge_range(r, err) : 0;
}

int s3_request_finish(struct s3_request *r, CURLcode result, dsec_error *err) {
    int code = judge(r, result, err);
    if (code < 0)
        error_prefix(err, "%s %.200s in bucket %.63s at %.100s", r->key ? r->method : "list", r->key ? r->key : "keys",
                     r->settings->bucket, r->settings->host);
    curl_easy_cleanup(r->transfer.easy);
    curl_slist_free_all(r->headers);
    buffer_fini(&r->error_body);
    return code;
}
