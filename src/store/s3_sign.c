#include "store/s3_sign.h"

#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"

#include <openssl/hmac.h>
#include <string.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

/* Appends each of the strings. */
#define append_all(out, ...) append_texts(out, (const char *const[]){__VA_ARGS__, NULL})

static void append_texts(struct buffer *out, const char *const *texts) {
    while (*texts) buffer_append_text(out, *texts++);
}

static const char *as_text(struct buffer *b) {
    *buffer_reserve(b, 1) = '\0';
    return (const char *)buffer_data(b);
}

void s3_encode(struct buffer *out, const char *text, bool keep_slashes) {
    static const char unreserved[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
    for (; *text; text++) {
        if (strchr(unreserved, *text) || (*text == '/' && keep_slashes))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

void s3_add_header(struct curl_slist **headers, const char *name, const char *value) {
    AUTO_BUFFER struct buffer line = {0};
    append_all(&line, name, *value ? ": " : ":", value);
    *headers = curl_slist_append(*headers, as_text(&line));
    if (!*headers) abort();
}

/* Each step's result is the key of the next. */
static void chain_hmacs(struct digest *out, const char *secret, const char *const *steps) {
    AUTO_BUFFER struct buffer key = {0};
    append_all(&key, "AWS4", secret);
    uint8_t result[DIGEST_BYTES] = {0};
    for (; *steps; steps++) {
        if (!HMAC(EVP_sha256(), buffer_data(&key), (int)buffer_size(&key), (const uint8_t *)*steps, strlen(*steps),
                  result, NULL))
            abort();
        buffer_consume(&key, buffer_size(&key));
        buffer_append(&key, result, sizeof result);
    }
    text_hex(out->hex, result, sizeof result);
}

struct curl_slist *s3_sign(const struct s3_settings *s, const struct s3_message *m) {
    struct curl_slist *headers = NULL;
    if (!s->access_key) {
        s3_add_header(&headers, "host", s->host);
        return headers;
    }
    struct tm utc;
    char day[16], moment[24];
    strftime(day, sizeof day, "%Y%m%d", gmtime_r(&m->time, &utc));
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", &utc);
    struct digest body, request, signature;
    digest_of_bytes(&body, m->body_size ? m->body : "", m->body_size);

    const char *const sorted[][2] = {{"host", s->host},
                                     {"x-amz-content-sha256", body.hex},
                                     {"x-amz-date", moment},
                                     {"x-amz-security-token", s->session_token}};
    AUTO_BUFFER struct buffer canonical = {0}, names = {0}, scope = {0}, summary = {0}, authorization = {0};
    append_all(&canonical, m->method, "\n", m->path, "\n", m->query, "\n");
    for (size_t i = 0; i < COUNT_OF(sorted) && sorted[i][1]; i++) {
        s3_add_header(&headers, sorted[i][0], sorted[i][1]);
        append_all(&canonical, sorted[i][0], ":", sorted[i][1], "\n");
        append_all(&names, i ? ";" : "", sorted[i][0]);
    }
    append_all(&canonical, "\n", as_text(&names), "\n", body.hex);
    digest_of_bytes(&request, buffer_data(&canonical), buffer_size(&canonical));

    append_all(&scope, day, "/", s->region, "/s3/aws4_request");
    append_all(&summary, ALGORITHM, "\n", moment, "\n", as_text(&scope), "\n", request.hex);
    chain_hmacs(&signature, s->secret_key,
                (const char *const[]){day, s->region, "s3", "aws4_request", as_text(&summary), NULL});
    append_all(&authorization, ALGORITHM, " Credential=", s->access_key, "/", as_text(&scope),
               ", SignedHeaders=", as_text(&names), ", Signature=", signature.hex);
    s3_add_header(&headers, "authorization", as_text(&authorization));
    return headers;
}
