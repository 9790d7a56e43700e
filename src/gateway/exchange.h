/* One HTTP request as a session, for the protocols that are translated call by call. Its functions may wait. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/http_stream.h"
#include "workflow/session.h"

#include <jansson.h>

enum { EXCHANGE_JSON_MAX = 2 << 20 };

struct exchange;

typedef int serve_fn(struct exchange *x, dsec_error *err);

/* What the routes of one protocol have in common. */
struct dialect {
    /* Sets the caller, by exchange_identify. NULL if the route does that itself. */
    int (*identify)(struct exchange *x, dsec_error *err);
    /* Answers with a failure. After the reply has begun it is called only with `refuses_midway`. */
    void (*refuse)(struct exchange *x, const dsec_error *failure);
    bool refuses_midway;
};

/* A table of these ends with one that has no pattern. The first that matches is taken. */
struct route {
    const char *method;  /* NULL for any */
    const char *pattern; /* in which each of up to two '*' stands for one or more characters */
    serve_fn *serve;     /* unless it fails, it must have answered */
    const struct dialect *dialect;
    bool takes_json; /* an object, where an empty body counts as an empty one */
};

/* Its strings last as long as it does. */
struct exchange {
    struct gateway *gateway;
    struct session *session;
    struct pool *pool;
    const struct route *route;
    char *method, *target, *parameters[2];
    json_t *json;
    char *token, *sandbox_id; /* for the dialect */

    struct http_request *http; /* NULL once the client has gone */
    struct buffer headers, query, piece;
    bool has_body_ended, has_answered, is_streaming, is_over;
};

/* Without a method, any will do. */
const struct route *route_find(const struct route *routes, const char *method, const char *path);
void exchange_start(struct gateway *gateway, struct http_request *http, const struct route *route, const char *method,
                    const char *path);

/* With NULL for the token, the caller is the Unix socket's. */
int exchange_identify(struct exchange *x, const char *token, dsec_error *err);

/* "" if there is none. */
char *exchange_header(const struct exchange *x, const char *name);
char *exchange_argument(const struct exchange *x, const char *name);
/* Leaves `out` alone if there is no such argument. */
int exchange_number(uint64_t *out, const struct exchange *x, const char *name, uint64_t max, dsec_error *err);

/* A byte_supplier of the body, whose context is the exchange. */
ssize_t exchange_read(const void **out, void *exchange, dsec_error *err);
/* Counts memory that it is about to hold. */
int exchange_reserve(struct exchange *x, size_t size, dsec_error *err);
/* An object. */
int exchange_parse_json(json_t **out, const void *text, size_t size, dsec_error *err);

void exchange_add_header(struct exchange *x, const char *name, const char *value);
/* These two return 0, for `return exchange_reply(...)`. The JSON may be NULL. */
int exchange_reply(struct exchange *x, unsigned status, json_t *take_json);
int exchange_reply_text(struct exchange *x, unsigned status, const char *type, const char *text);

/* The reply ends when `serve` returns, and is broken off if that fails. `type` is static, or NULL. */
void exchange_begin(struct exchange *x, unsigned status, const char *type, enum http_framing framing);
int exchange_write(struct exchange *x, const void *data, size_t size, dsec_error *err);
/* As http_reply_was_read. */
int exchange_await_reader(struct exchange *x, dsec_error *err);

struct status_row {
    int code;
    unsigned status;
};

/* The table ends with a row whose code is 0, which has the status for all others. */
unsigned status_for_code(const struct status_row *table, int code);
