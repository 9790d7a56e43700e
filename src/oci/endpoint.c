#include "oci/endpoint.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "oci/auth.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

enum { PAUSE_SLICE_MS = 100 };

static int send_by(struct http_reply *reply, const struct endpoint *e, bool is_tls, struct http_client *client,
                   const struct endpoint_request *request, dsec_error *err) {
    AUTO_FREE char *url = NULL;
    if (asprintf(&url, "%s://%s%s/v2/%s/%s/%s", is_tls ? "https" : "http", e->host, e->prefix, request->repository,
                 request->kind, request->name) < 0)
        abort();
    struct http_request call = {.url = url,
                                .accept = request->accept,
                                .authorization = e->authorization,
                                .trusts_insecure = e->is_insecure,
                                .download = request->download};
    return http_send(reply, client, &call, err);
}

static bool has_answer(const struct http_reply *reply) {
    return reply->status || reply->is_elsewhere;
}

/* The first answer settles the scheme, before any secret is sent. */
static int send_request(struct http_reply *reply, struct endpoint *e, struct http_client *client,
                        const struct endpoint_request *request, dsec_error *err) {
    int code = send_by(reply, e, e->may_use_tls, client, request, err);
    if (e->may_use_tls && has_answer(reply)) e->may_use_plain = false;
    if (e->may_use_tls && e->may_use_plain && code != -ECANCELED) {
        code = send_by(reply, e, false, client, request, err);
        /* A server that wants TLS after all says 400, and a proxy that cannot reach it says 5xx. */
        if (reply->status == HTTP_BAD_REQUEST) reply->setback.kind = SETBACK_UNREACHABLE;
        if (reply->status && reply->status != HTTP_BAD_REQUEST && reply->status < HTTP_SERVER_ERROR)
            e->may_use_tls = false;
    }
    e->was_reached = e->was_reached || (has_answer(reply) && reply->setback.kind != SETBACK_UNREACHABLE);
    return code;
}

/* A challenge comes with the first request, and again whenever a token has run out. */
static int send_authorized(struct http_reply *reply, struct endpoint *e, struct http_client *client,
                           const struct endpoint_request *request, dsec_error *err) {
    const struct registry_credentials credentials = {e->login.username, e->login.password, e->login.identity_token};
    int code = send_request(reply, e, client, request, err);
    if (code == -EACCES && reply->status == HTTP_UNAUTHORIZED && *reply->challenge) {
        struct auth_request login = {reply->challenge, request->repository, &credentials, e->is_insecure};
        free(e->authorization);
        e->authorization = NULL;
        code = auth_answer(&e->authorization, &reply->setback, client, &login, err);
        if (code == 0) code = send_request(reply, e, client, request, err);
    }
    if (code != -EACCES) return code;
    if (credentials_are_given(&credentials))
        return error_wrap(err, "the credentials were refused, or the repository does not exist");
    return error_wrap(err, "the repository may not exist, or may need a login");
}

static int refuse_bytes(struct http_reply *reply, struct download *download, const char *problem, dsec_error *err) {
    reply->setback = (struct setback){SETBACK_WRONG_BYTES};
    download_restart(download);
    return error_set(err, -EIO, "%s sent the wrong bytes: %s", reply->host, problem);
}

/* A signed manifest of schema 1 has a digest over only a part of it. It is refused later, for what it is. */
static bool is_signed_schema_1(const struct http_reply *reply, const struct download *download) {
    return download->fd < 0 && !download->digest && strstr(reply->content_type, "prettyjws");
}

static int attempt(struct digest *out, struct http_reply *reply, struct endpoint *e, struct http_client *client,
                   const struct endpoint_request *request, dsec_error *err) {
    struct download *download = request->download;
    int code = send_authorized(reply, e, client, request, err);
    if ((code == -E2BIG && download->has_size) || (code == -EIO && reply->status == HTTP_BAD_RANGE))
        return refuse_bytes(reply, download, "their size is not the one in the manifest", err);
    if (code < 0) return code;
    if (download->has_size && download->size_bytes < download->limit_bytes) {
        reply->setback.kind = SETBACK_PASSING;
        return error_set(err, -EIO, "%s sent only %" PRIu64 " of %" PRIu64 " bytes", reply->host, download->size_bytes,
                         download->limit_bytes);
    }
    struct digest stated;
    const struct digest *expected = download->digest;
    if (!expected && digest_parse(&stated, reply->content_digest) && !is_signed_schema_1(reply, download))
        expected = &stated;
    download_finish(out, download);
    return expected && !digest_equal(out, expected)
               ? refuse_bytes(reply, download, "they do not match their digest", err)
               : 0;
}

static int pause_for(uint64_t delay_ms, const struct download *download, dsec_error *err) {
    uint64_t end = clock_monotonic_ns() + delay_ms * NS_PER_MS;
    for (uint64_t now; (now = clock_monotonic_ns()) < end;) {
        int code = progress_report(download->progress, download->step, download->fd < 0 ? 0 : download->size_bytes,
                                   download->fd < 0 ? 0 : download->limit_bytes, err);
        if (code < 0) return code;
        uint64_t left_ms = (end - now) / NS_PER_MS + 1;
        poll(NULL, 0, left_ms < PAUSE_SLICE_MS ? (int)left_ms : PAUSE_SLICE_MS);
    }
    return 0;
}

int endpoint_get(struct digest *out, struct endpoint *endpoint, struct http_client *client,
                 const struct endpoint_request *request, dsec_error *err) {
    struct retry retry = {.has_fallback = endpoint->is_mirror};
    for (;;) {
        struct http_reply reply;
        int code = attempt(out, &reply, endpoint, client, request, err);
        if (code == 0 || reply.setback.kind == SETBACK_FINAL) return code;
        uint32_t random;
        random_bytes(&random, sizeof random);
        retry.was_reached = endpoint->was_reached;
        uint64_t kept_bytes = request->download->digest ? request->download->size_bytes : 0;
        int64_t delay_ms = retry_delay_ms(&retry, &reply.setback, kept_bytes, random);
        if (delay_ms < 0) return retry.attempts > 1 ? error_wrap(err, "after %u attempts", retry.attempts) : code;
        code = pause_for((uint64_t)delay_ms, request->download, err);
        if (code < 0) return code;
    }
}

void endpoint_fini(struct endpoint *endpoint) {
    registry_login_fini(&endpoint->login);
    free(endpoint->authorization);
    *endpoint = (struct endpoint){0};
}
