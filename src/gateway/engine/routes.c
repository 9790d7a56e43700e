#include "gateway/engine/private.h"

#define API_VERSION "1.41"

static int identify(struct exchange *x, dsec_error *err) {
    return exchange_identify(x, NULL, err);
}

static void refuse(struct exchange *x, const dsec_error *failure) {
    static const struct status_row statuses[] = {
        {-EINVAL, 400},  {-ENOEXEC, 400}, {-ENOTDIR, 400},   {-EMEDIUMTYPE, 400}, {-EPERM, 403}, {-EROFS, 403},
        {-ENOENT, 404},  {-ESRCH, 404},   {-ESHUTDOWN, 409}, {-EEXIST, 409},      {-EBUSY, 409}, {-E2BIG, 413},
        {-ENOTSUP, 501}, {0, 500}};
    exchange_reply(x, status_for_code(statuses, failure->code), json_pack("{s:s}", "message", failure->message));
}

static int serve_ping(struct exchange *x, dsec_error *err) {
    (void)err;
    exchange_add_header(x, "Api-Version", API_VERSION);
    return exchange_reply_text(x, 200, "text/plain", "OK");
}

static int serve_version(struct exchange *x, dsec_error *err) {
    (void)err;
    return exchange_reply(x, 200,
                          json_pack("{s:s, s:s, s:s, s:s, s:{s:s}}", "Version", DSEC_VERSION, "ApiVersion", API_VERSION,
                                    "MinAPIVersion", "1.24", "Os", "linux", "Platform", "Name", "dsec"));
}

static int serve_unsupported(struct exchange *x, dsec_error *err) {
    return error_set(err, -ENOTSUP, "%.20s %.*s is not in the part of the Engine API that dsecd serves", x->method,
                     (int)strcspn(x->target, "?"), x->target);
}

static const struct dialect docker = {identify, refuse};

static const struct route routes[] = {
    {NULL, "/_ping", serve_ping, &docker},
    {"GET", "/version", serve_version, &docker},
    {"POST", "/containers/create", engine_create, &docker, true},
    {"GET", "/containers/json", engine_ps, &docker},
    {"GET", "/containers/*/json", engine_inspect, &docker},
    {"POST", "/containers/*/start", engine_start, &docker},
    {"POST", "/containers/*/stop", engine_stop, &docker},
    {"POST", "/containers/*/kill", engine_kill, &docker},
    {"PUT", "/containers/*/archive", engine_put_archive, &docker},
    {"POST", "/containers/*/exec", engine_exec_create, &docker, true},
    {"DELETE", "/containers/*", engine_remove, &docker},
    {"POST", "/exec/*/start", engine_exec_start, &docker, true},
    {"GET", "/exec/*/json", engine_exec_inspect, &docker},
    {"GET", "/images/json", engine_images, &docker},
    {"POST", "/images/create", engine_pull, &docker},
    {"GET", "/images/*/json", engine_image_inspect, &docker},
    {"DELETE", "/images/*", engine_image_remove, &docker},
    {0},
};

const char *engine_path(const char *path) {
    size_t digits = strncmp(path, "/v", 2) == 0 ? strspn(path + 2, "0123456789.") : 0;
    return digits ? path + 2 + digits : path;
}

const struct route *engine_route(const char *method, const char *path) {
    static const struct route other = {NULL, "*", serve_unsupported, &docker};
    const struct route *found = route_find(routes, method, path);
    return found ? found : &other;
}
