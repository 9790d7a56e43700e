/* The routes, and how each family of them says that something failed. */
#include "gateway/e2b/private.h"

/* The SDKs repeat a request after 502 and 503, a create too. So those are only for what surely had no effect. */
json_t *control_error(const dsec_error *failure) {
    static const struct status_row statuses[] = {{-EINVAL, 400},    {-ENOEXEC, 400}, {-ENODEV, 400},    {-ENOKEY, 401},
                                                 {-EPERM, 403},     {-EACCES, 403},  {-ENOENT, 404},    {-ESRCH, 404},
                                                 {-ESHUTDOWN, 404}, {-EEXIST, 409},  {-E2BIG, 413},     {-EDQUOT, 429},
                                                 {-ENOTSUP, 501},   {-EAGAIN, 503},  {-EHOSTDOWN, 500}, {0, 500}};
    return json_pack("{s:i, s:o}", "code", (int)status_for_code(statuses, failure->code), "message",
                     json_of_text(failure->message));
}

void control_refuse(struct exchange *x, const dsec_error *failure) {
    json_t *error = control_error(failure);
    exchange_reply(x, (unsigned)json_integer_value(json_object_get(error, "code")), error);
}

const char *envd_message(struct exchange *x, const dsec_error *failure) {
    bool is_gone = failure->code == -ESRCH || failure->code == -ESHUTDOWN;
    return is_gone ? pool_text(x->pool, "The sandbox was not found (%s)", failure->message) : failure->message;
}

void envd_refuse(struct exchange *x, const dsec_error *failure) {
    static const struct status_row statuses[] = {
        {-EINVAL, 400},  {-EISDIR, 400}, {-ENOTDIR, 400},   {-ENAMETOOLONG, 400}, {-ELOOP, 400},      {-ENOKEY, 401},
        {-EPERM, 403},   {-EACCES, 403}, {-EROFS, 403},     {-ENOENT, 404},       {-E2BIG, 413},      {-EAGAIN, 429},
        {-ENOTSUP, 501}, {-ESRCH, 502},  {-ESHUTDOWN, 502}, {-ECONNREFUSED, 502}, {-ECONNRESET, 502}, {-EPROTO, 502},
        {-EDQUOT, 507},  {-ENOSPC, 507}, {0, 500}};
    unsigned status = status_for_code(statuses, failure->code);
    exchange_reply(x, status, json_pack("{s:i, s:s}", "code", (int)status, "message", envd_message(x, failure)));
}

static int serve_unsupported(struct exchange *x, dsec_error *err) {
    return error_set(err, -ENOTSUP, "%.20s %.*s is not supported", x->method, (int)strcspn(x->target, "?"), x->target);
}

static const struct dialect control = {identify_by_key, control_refuse};
static const struct dialect ticketed = {NULL, control_refuse};
static const struct dialect envd = {identify_for_sandbox, envd_refuse};
static const struct dialect unary = {identify_for_sandbox, connect_refuse};
static const struct dialect streaming = {identify_for_sandbox, connect_refuse_stream, .refuses_midway = true};
static const struct dialect proxied = {NULL, envd_refuse};

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

static const struct route routes[] = {
    {"POST", PROCESS "Start", serve_start, &streaming},
    {"POST", PROCESS "Connect", serve_follow, &streaming},
    {"POST", PROCESS "StreamInput", serve_input_stream, &streaming},
    {"POST", PROCESS "List", serve_processes, &unary, true},
    {"POST", PROCESS "SendInput", serve_input, &unary, true},
    {"POST", PROCESS "CloseStdin", serve_close_input, &unary, true},
    {"POST", PROCESS "Update", serve_resize, &unary, true},
    {"POST", PROCESS "SendSignal", serve_signal, &unary, true},
    {"POST", FILESYSTEM "Stat", serve_stat, &unary, true},
    {"POST", FILESYSTEM "ListDir", serve_list_directory, &unary, true},
    {"POST", FILESYSTEM "MakeDir", serve_make_directory, &unary, true},
    {"POST", FILESYSTEM "Move", serve_move, &unary, true},
    {"POST", FILESYSTEM "Remove", serve_remove, &unary, true},
    {"POST", FILESYSTEM "WatchDir", serve_watch, &streaming},
    {"POST", FILESYSTEM "CreateWatcher", serve_create_watcher, &unary, true},
    {"POST", FILESYSTEM "GetWatcherEvents", serve_watcher_events, &unary, true},
    {"POST", FILESYSTEM "RemoveWatcher", serve_remove_watcher, &unary, true},
    {"GET", "/files", serve_read, &envd},
    {"POST", "/files", serve_write, &envd},
    {"GET", "/health", serve_health, &envd},

    {"POST", "/sandboxes", serve_create, &control, true},
    {"POST", "/v2/sandboxes", serve_create, &control, true},
    {"GET", "/sandboxes", serve_list, &control},
    {"GET", "/v2/sandboxes", serve_list, &control},
    {"POST", "/sandboxes/*/timeout", serve_timeout, &control, true},
    {"POST", "/sandboxes/*/pause", serve_pause, &control, true},
    {"POST", "/sandboxes/*/resume", serve_connect, &control, true},
    {"POST", "/sandboxes/*/connect", serve_connect, &control, true},
    {"POST", "/v2/sandboxes/*/connect", serve_connect, &control, true},
    {"POST", "/sandboxes/*/fork", serve_fork, &control, true},
    {"POST", "/sandboxes/*/snapshots", serve_snapshot, &control, true},
    {"PUT", "/sandboxes/*/network", serve_network, &control, true},
    {"GET", "/sandboxes/*/metrics", serve_metrics, &control},
    {NULL, "/sandboxes/*/*", serve_unsupported, &control},
    {"GET", "/sandboxes/*", serve_info, &control},
    {"DELETE", "/sandboxes/*", serve_kill, &control},
    {"GET", "/snapshots", serve_snapshots, &control},

    {"GET", "/templates/aliases/*", serve_alias, &control},
    {"POST", "/v3/templates", serve_request_build, &control, true},
    {"GET", "/templates/*/files/*", serve_file_link, &control},
    {"PUT", "/template-files", serve_file_upload, &ticketed},
    {"POST", "/v2/templates/*/builds/*", serve_start_build, &control, true},
    {"GET", "/templates/*/builds/*/status", serve_build_status, &control},
    {"POST", "/templates/tags", serve_assign_tags, &control, true},
    {"DELETE", "/templates/tags", serve_remove_tags, &control, true},
    {"DELETE", "/templates/*", serve_delete_template, &control},

    {NULL, "/template*", serve_unsupported, &control},
    {NULL, "/volume*", serve_unsupported, &control},
    {NULL, "/secret*", serve_unsupported, &control},
    {0},
};

const struct route *e2b_route(const struct http_request *request, const char *method, const char *path) {
    static const struct route port = {NULL, "*", serve_port, &proxied},
                              other = {NULL, "*", serve_unsupported, &control};
    if (port_is_asked_for(request)) return &port;
    const struct route *found = route_find(routes, method, path);
    return found ? found : route_find(routes, NULL, path) ? &other : NULL;
}
