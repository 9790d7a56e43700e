#include "gateway/exchange.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>

#define BACKLOG_MAX (64 * KIB)

/* Matching takes the square of a path's length, and no name in one can be this long. */
enum { MATCHED_BYTES_MAX = 1024 };

static const dsec_error gone = {-ECANCELED, "the client hung up"};

/* With `pool`, it also gives what each '*' stood for. */
static bool matches(char **out, struct pool *pool, const char *pattern, const char *path) {
    size_t length = strcspn(pattern, "*");
    if (strncmp(pattern, path, length) != 0) return false;
    if (!pattern[length]) return !path[length];
    pattern += length + 1;
    path += length;
    for (const char *end = path; *end++;) {
        if (*end != *pattern || !matches(out + 1, pool, pattern, end)) continue;
        if (pool) *out = pool_copy(pool, path, (size_t)(end - path));
        return true;
    }
    return false;
}

const struct route *route_find(const struct route *routes, const char *method, const char *path) {
    char *unused[3];
    if (strlen(path) > MATCHED_BYTES_MAX) return NULL;
    for (; routes->pattern; routes++)
        if ((!method || !routes->method || strcmp(routes->method, method) == 0) &&
            matches(unused, NULL, routes->pattern, path))
            return routes;
    return NULL;
}

static char *look_up(const struct buffer *pairs, const char *wanted, int (*compare)(const char *, const char *)) {
    for (struct http_pair pair = {0}; http_next_pair(&pair, pairs);)
        if (compare(pair.name, wanted) == 0) return pair.value;
    return "";
}

char *exchange_header(const struct exchange *x, const char *name) {
    return look_up(&x->headers, name, strcasecmp);
}

char *exchange_argument(const struct exchange *x, const char *name) {
    return look_up(&x->query, name, strcmp);
}

int exchange_number(uint64_t *out, const struct exchange *x, const char *name, uint64_t max, dsec_error *err) {
    const char *text = exchange_argument(x, name);
    if (!*text || text_to_number(out, text, max)) return 0;
    return error_set(err, -EINVAL, "\"%s\" is not a whole number of at most %" PRIu64, name, max);
}

struct identification {
    struct session *session; /* NULL once it has stopped waiting */
    dsec_error failure;
    bool is_done;
};

static void on_identified(void *owner, const struct caller *caller, const dsec_error *failure) {
    struct identification *i = owner;
    if (!i->session) {
        free(i);
        return;
    }
    if (failure)
        i->failure = *failure;
    else
        session_set_caller(i->session, caller);
    i->is_done = true;
    session_wake(i->session);
}

int exchange_identify(struct exchange *x, const char *token, dsec_error *err) {
    struct identification *i = must_copy(&(struct identification){x->session}, sizeof *i);
    front_identify(x->gateway->front, &(struct rpc_credentials){token, ""}, on_identified, i);
    int code = 0;
    while (!i->is_done && code == 0) code = session_wait(x->session, SESSION_FOREVER, err);
    if (code == 0 && i->failure.code) code = error_set(err, i->failure.code, "%s", i->failure.message);
    i->session = NULL;
    if (i->is_done) free(i);
    if (code == 0 && x->http) http_trust(x->http, &x->session->caller);
    return code;
}

ssize_t exchange_read(const void **out, void *exchange, dsec_error *err) {
    struct exchange *x = exchange;
    for (buffer_fini(&x->piece); !x->has_body_ended;) {
        if (!x->http) return error_set(err, gone.code, "%s", gone.message);
        x->has_body_ended = http_take_body(&x->piece, x->http);
        if (buffer_size(&x->piece) > 0 || x->has_body_ended) break;
        if (session_wait(x->session, SESSION_FOREVER, err) < 0) return error_code(err);
    }
    *out = buffer_data(&x->piece);
    return (ssize_t)buffer_size(&x->piece);
}

int exchange_reserve(struct exchange *x, size_t size, dsec_error *err) {
    return x->http ? http_reserve(x->http, size, err) : error_set(err, gone.code, "%s", gone.message);
}

int exchange_parse_json(json_t **out, const void *text, size_t size, dsec_error *err) {
    json_error_t fault = {0};
    json_auto_t *json = size ? json_loadb(text, size, JSON_DECODE_ANY, &fault) : json_null();
    if (!json) return error_set(err, -EINVAL, "the body is not JSON: %s, at byte %d", fault.text, fault.position);
    if (!json_is_object(json) && !json_is_null(json)) return error_set(err, -EINVAL, "the body is not a JSON object");
    *out = json_is_null(json) ? json_object() : json_incref(json);
    return 0;
}

/* Parsed JSON takes several times the memory of its text. */
static int read_json(struct exchange *x, dsec_error *err) {
    AUTO_BUFFER struct buffer body = {0};
    bool fits = strtoull(exchange_header(x, "Content-Length"), NULL, 10) <= EXCHANGE_JSON_MAX;
    ssize_t size = 0;
    for (const void *data; fits && (size = exchange_read(&data, x, err)) > 0;) {
        if (exchange_reserve(x, 4 * (size_t)size, err) < 0) return error_code(err);
        buffer_append(&body, data, (size_t)size);
        fits = buffer_size(&body) <= EXCHANGE_JSON_MAX;
    }
    if (!fits) return error_set(err, -E2BIG, "the body is larger than 2 MiB");
    return size < 0 ? (int)size : exchange_parse_json(&x->json, buffer_data(&body), buffer_size(&body), err);
}

void exchange_add_header(struct exchange *x, const char *name, const char *value) {
    if (x->http) http_add_header(x->http, name, value);
}

int exchange_reply_text(struct exchange *x, unsigned status, const char *type, const char *text) {
    struct buffer body = {0};
    x->has_answered = true;
    if (!x->http) return 0;
    buffer_append_text(&body, text);
    http_reply(x->http, status, type, &body);
    return 0;
}

int exchange_reply(struct exchange *x, unsigned status, json_t *take_json) {
    AUTO_FREE char *text = take_json ? json_dumps(take_json, JSON_COMPACT) : NULL;
    json_decref(take_json);
    return exchange_reply_text(x, status, text ? HTTP_JSON : NULL, text ? text : "");
}

void exchange_begin(struct exchange *x, unsigned status, const char *type, enum http_framing framing) {
    x->has_answered = x->is_streaming = true;
    if (x->http) http_begin_reply(x->http, status, type, framing);
}

int exchange_write(struct exchange *x, const void *data, size_t size, dsec_error *err) {
    while (x->http && http_reply_backlog(x->http) >= BACKLOG_MAX)
        if (session_wait(x->session, SESSION_FOREVER, err) < 0) return error_code(err);
    if (!x->http) return error_set(err, gone.code, "%s", gone.message);
    http_write_reply(x->http, data, size);
    return 0;
}

int exchange_await_reader(struct exchange *x, dsec_error *err) {
    for (uint64_t gap_ms = 1; x->http && !http_reply_was_read(x->http); gap_ms += gap_ms < 100)
        if (session_wait(x->session, session_now_ms(x->session) + gap_ms, err) < 0) return error_code(err);
    return 0;
}

unsigned status_for_code(const struct status_row *table, int code) {
    while (table->code && table->code != code) table++;
    return table->status;
}

static void free_if_unused(struct exchange *x) {
    if (x->is_over && !x->http) free(x);
}

static void run(struct session *s, void *exchange) {
    (void)s;
    struct exchange *x = exchange;
    const struct dialect *dialect = x->route->dialect;
    dsec_error err;
    int code = dialect->identify ? dialect->identify(x, &err) : 0;
    if (code == 0 && x->route->takes_json) code = read_json(x, &err);
    if (code == 0) code = x->route->serve(x, &err);
    bool can_refuse = !x->has_answered || dialect->refuses_midway;
    if (code < 0) text_scrub(err.message);
    if (code < 0 && can_refuse) dialect->refuse(x, &err);
    if (x->is_streaming && x->http) http_end_reply(x->http, code >= 0 || can_refuse);
    json_decref(x->json);
    buffer_fini(&x->headers);
    buffer_fini(&x->query);
    buffer_fini(&x->piece);
    x->is_over = true;
    free_if_unused(x);
}

static void on_cancel(void *exchange, const dsec_error *why) {
    const struct exchange *x = exchange;
    if (!x->is_over) session_cancel(x->session, why);
}

static void on_end(void *exchange) {
    struct exchange *x = exchange;
    x->http = NULL;
    on_cancel(x, &gone);
    free_if_unused(x);
}

static void on_progress(void *exchange) {
    const struct exchange *x = exchange;
    if (!x->is_over) session_wake(x->session);
}

void exchange_start(struct gateway *gateway, struct http_request *http, const struct route *route, const char *method,
                    const char *path) {
    static const struct http_events events = {on_cancel, on_end, on_progress};
    struct exchange *x = must_new(struct exchange);
    struct session *s;
    dsec_error err;
    if (session_new(&s, gateway->front->workflows, run, x, &err) < 0) {
        http_fail(http, &err);
        free(x);
        return;
    }
    *x = (struct exchange){gateway,
                           s,
                           &s->pool,
                           route,
                           pool_text(&s->pool, "%s", method),
                           pool_text(&s->pool, "%s", http_target(http)),
                           {"", ""},
                           .http = http};
    if (strlen(path) <= MATCHED_BYTES_MAX) matches(x->parameters, x->pool, route->pattern, path);
    http_copy_headers(&x->headers, http);
    http_copy_query(&x->query, http);
    http_watch(http, &events, x);
    session_start(s);
}
