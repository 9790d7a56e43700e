/* Template builds. One is asked for, gets its files, is started, and is then polled: so this daemon keeps its state. */
#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "gateway/e2b/build_plan.h"
#include "gateway/e2b/private.h"

#include <sys/param.h>
#include <utlist.h>

enum { RECORDS_MAX = 512, LOG_LINES_MAX = 4000, LOG_LINE_BYTES = 500, LOG_PAGE = 500, KEPT_MS = 3600 * 1000 };

struct template_build {
    struct build_listener listener;
    struct pool pool;
    char *id, *project, *name;
    struct strings tags;
    uint64_t cpus, memory_mb, touched_ms;
    enum { WAITING, BUILDING, READY, FAILED } status;
    json_t *body, *log;
    struct buffer line;
    dsec_error failure;
    struct template_build *leader; /* an equal one that was under way, and whose outcome is this one's too */
    struct template_build *prev, *next;
};

static void forget(struct e2b *e2b, struct template_build *b) {
    DL_DELETE(e2b->builds, b);
    pool_fini(&b->pool);
    json_decref(b->body);
    json_decref(b->log);
    buffer_fini(&b->line);
    free(b);
}

void builds_free(struct e2b *e2b) {
    while (e2b->builds) forget(e2b, e2b->builds);
}

/* Those that have ended give way after a minute. A leader is touched whenever a follower is, so it never goes first. */
static int make_room(struct exchange *x, dsec_error *err) {
    struct e2b *e2b = x->gateway->e2b;
    struct template_build *b, *next;
    size_t count;
    DL_COUNT(e2b->builds, b, count);
    uint64_t kept_ms = count < RECORDS_MAX ? KEPT_MS : 60000, now_ms = session_now_ms(x->session);
    DL_FOREACH_SAFE (e2b->builds, b, next)
        if (b->status != BUILDING && b->touched_ms + kept_ms < now_ms) forget(e2b, b), count--;
    return count < RECORDS_MAX ? 0 : error_set(err, -EAGAIN, "this daemon keeps %d builds already", RECORDS_MAX);
}

int serve_request_build(struct exchange *x, dsec_error *err) {
    struct fields f = fields_of(x->json, x->pool, err);
    char *name = field_text(f, "name", field_text(f, "alias", "")), random[33];
    uint64_t cpus = field_number(f, "cpuCount", 0, 4096), memory_mb = field_number(f, "memoryMB", 0, 1 << 22);
    struct strings tags;
    if (template_read_tags(&tags, f) < 0) return error_code(err);
    int code = call_inspect_image(NULL, x->session, name, err);
    if ((code < 0 && code != -ENOENT) || make_room(x, err) < 0) return error_code(err);
    if (!(x->session->caller.rights & RIGHT_IMAGES))
        return error_set(err, -EPERM, "the token lacks the right \"images\"");
    struct template_build *b = must_new(struct template_build);
    random_hex(random, sizeof random - 1);
    b->id = template_build_id(&b->pool, random);
    b->project = pool_text(&b->pool, "%s", x->session->caller.project);
    b->name = pool_text(&b->pool, "%s", name);
    for (size_t i = 0; i < tags.count; i++)
        strings_add(&b->tags, &b->pool, pool_text(&b->pool, "%.256s", tags.items[i]));
    b->cpus = cpus;
    b->memory_mb = memory_mb;
    b->touched_ms = session_now_ms(x->session);
    b->log = json_array();
    DL_APPEND(x->gateway->e2b->builds, b);
    return exchange_reply(x, 202,
                          json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", name, "buildID", b->id,
                                    "public", false, "aliases", name, "names", name, "tags", json_of_strings(tags)));
}

int serve_file_link(struct exchange *x, dsec_error *err) {
    const char *image = plan_files_image(x->pool, x->parameters[1]), *scheme = exchange_header(x, "X-Forwarded-Proto");
    if (!image) return error_set(err, -EINVAL, "the hash is not 16 to 128 hexadecimal digits");
    int code = call_inspect_image(NULL, x->session, image, err);
    if (code < 0 && code != -ENOENT) return code;
    const char *url = pool_text(x->pool, "%s://%s/template-files?ticket=%s",
                                *scheme               ? scheme
                                : x->gateway->has_tls ? "https"
                                                      : "http",
                                exchange_header(x, "Host"), ticket_make(x, TICKET_UPLOAD, image));
    return exchange_reply(x, 201, json_pack("{s:b, s:o}", "present", code == 0, "url", json_of_text(url)));
}

int serve_file_upload(struct exchange *x, dsec_error *err) {
    char *image;
    if (ticket_use(&image, x, TICKET_UPLOAD, exchange_argument(x, "ticket"), err) < 0 ||
        call_import_files(x->session, image, BUILD_CONTEXT_PATH, exchange_read, x, err) < 0)
        return error_code(err);
    return exchange_reply(x, 200, NULL);
}

static void end_line(struct template_build *b) {
    size_t count = json_array_size(b->log);
    if (count <= LOG_LINES_MAX)
        json_array_append_new(b->log, json_pack("[I, o]", (json_int_t)clock_unix_ms(),
                                                count < LOG_LINES_MAX
                                                    ? json_of_data(buffer_data(&b->line), buffer_size(&b->line))
                                                    : json_string("the rest of the log is left out")));
    buffer_fini(&b->line);
}

static int write_log(struct build_listener *listener, const void *data, size_t size, dsec_error *err) {
    (void)err;
    struct template_build *b = (struct template_build *)listener;
    for (const char *at = data; at < (const char *)data + size && json_array_size(b->log) <= LOG_LINES_MAX; at++) {
        if (*at != '\n') buffer_append(&b->line, at, 1);
        if (*at == '\n' || buffer_size(&b->line) == LOG_LINE_BYTES) end_line(b);
    }
    return 0;
}

static int pull_with_login(struct session *s, const char *base, struct fields f) {
    struct fields login = field_object(f, "fromImageRegistry");
    if (!login.object) return fields_check(f);
    if (strcmp(field_text(login, "type", ""), "registry") != 0)
        return error_set(f.err, -ENOTSUP, "of the logins to a registry, only a name and a password are supported");
    Dsec__V1__RegistryCredentials *credentials =
        MESSAGE(RegistryCredentials, registry_credentials, .username = field_text(login, "username", ""),
                .password = field_text(login, "password", ""));
    return call_pull(NULL, s, MESSAGE(PullRequest, pull_request, .reference = (char *)base, .credentials = credentials),
                     f.err);
}

static struct strings labels_of(const struct template_build *b, struct fields f) {
    struct strings labels = {0};
    const char *start = field_text(f, "startCmd", NULL), *ready = field_text(f, "readyCmd", NULL);
    strings_add(&labels, f.pool, pool_text(f.pool, LABEL_CPUS "=%ju", (uintmax_t)b->cpus));
    strings_add(&labels, f.pool, pool_text(f.pool, LABEL_MEMORY "=%ju", (uintmax_t)b->memory_mb));
    if (start) strings_add(&labels, f.pool, pool_text(f.pool, LABEL_START "=%s", start));
    if (start || ready) strings_add(&labels, f.pool, pool_text(f.pool, LABEL_READY "=%s", ready ? ready : ""));
    return labels;
}

static int build(struct template_build *b, struct session *s, dsec_error *err) {
    struct fields f = fields_of(b->body, &s->pool, err);
    struct strings labels = labels_of(b, f);
    struct dockerfile file;
    const char *base;
    Dsec__V1__BuildRequest *request =
        MESSAGE(BuildRequest, build_request, .name = b->name, .labels = labels.items, .n_labels = labels.count,
                .network = MESSAGE(NetworkRules, network_rules, .allow = (char *[]){"internet"}, .n_allow = 1));
    AUTO_MESSAGE Dsec__V1__Image *image = NULL;
    if (plan_build(&file, request, &base, f) < 0 || pull_with_login(s, base, f) < 0 ||
        build_image(&image, s, &file, request, &b->listener, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < b->tags.count; i++)
        if (call_tag(NULL, s, b->name, template_with_tag(&s->pool, b->name, b->tags.items[i]), NULL,
                     (struct strings){0}, err) < 0)
            return error_code(err);
    return 0;
}

static void run(struct session *s, void *context) {
    struct template_build *b = context;
    b->listener.write = write_log;
    b->status = build(b, s, &b->failure) < 0 ? FAILED : READY;
    if (buffer_size(&b->line)) end_line(b);
    b->touched_ms = session_now_ms(s);
    json_decref(b->body);
    b->body = NULL;
}

static int find(struct template_build **out, struct exchange *x, dsec_error *err) {
    struct template_build *b = x->gateway->e2b->builds;
    while (b && (strcmp(b->id, x->parameters[1]) != 0 || strcmp(b->project, x->session->caller.project) != 0))
        b = b->next;
    if (!b) return error_set(err, -ENOENT, "this daemon has no such build; it may have been restarted");
    b->touched_ms = session_now_ms(x->session);
    if (b->leader) b->leader->touched_ms = b->touched_ms;
    *out = b;
    return 0;
}

static struct template_build *find_equal(struct exchange *x, const struct template_build *b) {
    for (struct template_build *other = x->gateway->e2b->builds; other; other = other->next)
        if (other->status == BUILDING && strcmp(other->project, b->project) == 0 && strcmp(other->name, b->name) == 0 &&
            other->cpus == b->cpus && other->memory_mb == b->memory_mb && !b->tags.count &&
            json_equal(other->body, x->json))
            return other;
    return NULL;
}

int serve_start_build(struct exchange *x, dsec_error *err) {
    struct template_build *b;
    struct session *s;
    if (find(&b, x, err) < 0) return error_code(err);
    if (b->status != WAITING || b->leader) return exchange_reply(x, 202, NULL);
    if ((b->leader = find_equal(x, b))) return exchange_reply(x, 202, NULL);
    if (session_new(&s, x->session->workflows, run, b, err) < 0) return error_code(err);
    b->status = BUILDING;
    b->body = json_incref(x->json);
    session_set_caller(s, &x->session->caller);
    session_wake(s);
    return exchange_reply(x, 202, NULL);
}

int serve_build_status(struct exchange *x, dsec_error *err) {
    static const char *const statuses[] = {"waiting", "building", "ready", "error"};
    struct template_build *own;
    uint64_t offset = 0;
    if (find(&own, x, err) < 0 || exchange_number(&offset, x, "logsOffset", UINT32_MAX, err) < 0)
        return error_code(err);
    const struct template_build *b = own->leader ? own->leader : own;
    json_t *entries = json_array();
    for (size_t i = offset; i < MIN(json_array_size(b->log), offset + LOG_PAGE); i++) {
        const json_t *line = json_array_get(b->log, i);
        json_array_append_new(entries, json_pack("{s:o, s:s, s:O}", "timestamp",
                                                 json_of_time(json_integer_value(json_array_get(line, 0))), "level",
                                                 "info", "message", json_array_get(line, 1)));
    }
    json_t *reason = b->status != FAILED
                         ? NULL
                         : json_pack("{s:o, s:o}", "message", json_of_text(b->failure.message), "step",
                                     b->listener.line ? json_sprintf("%u", b->listener.line) : json_string("base"));
    return exchange_reply(x, 200,
                          json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", own->name, "buildID", own->id,
                                    "status", statuses[b->status], "logs", "logEntries", entries, "reason", reason));
}
