/* The routes, the files of the page, and who may ask for what. */
#include "base/memory.h"
#include "gateway/dashboard/private.h"
#include "gateway/fields.h"
#include "iam/rules.h"

#define ROOT "/dashboard/"
#define SCRIPT "text/javascript; charset=utf-8"

static const struct {
    const char *name, *type, *text;
} files[] = {
    {"", "text/html; charset=utf-8",
     (const char[]){
#include "dashboard/page/index.html.inc"
         0}},
    {"style.css", "text/css; charset=utf-8",
     (const char[]){
#include "dashboard/page/style.css.inc"
         0}},
    {"main.js", SCRIPT,
     (const char[]){
#include "dashboard/page/main.js.inc"
         0}},
    {"api.js", SCRIPT,
     (const char[]){
#include "dashboard/page/api.js.inc"
         0}},
    {"dom.js", SCRIPT,
     (const char[]){
#include "dashboard/page/dom.js.inc"
         0}},
    {"charts.js", SCRIPT,
     (const char[]){
#include "dashboard/page/charts.js.inc"
         0}},
    {"nodes.js", SCRIPT,
     (const char[]){
#include "dashboard/page/nodes.js.inc"
         0}},
    {"sandboxes.js", SCRIPT,
     (const char[]){
#include "dashboard/page/sandboxes.js.inc"
         0}},
    {"sandbox.js", SCRIPT,
     (const char[]){
#include "dashboard/page/sandbox.js.inc"
         0}},
};

/* Should a sandbox's text ever become markup, it could still run nothing and reach no other host. */
static void add_guards(struct exchange *x) {
    exchange_add_header(
        x, "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'");
    exchange_add_header(x, "X-Content-Type-Options", "nosniff");
    exchange_add_header(x, "Referrer-Policy", "no-referrer");
    exchange_add_header(x, "Cache-Control", "no-store");
}

int dashboard_reply(struct exchange *x, struct buffer *take_json) {
    add_guards(x);
    x->has_answered = true;
    if (x->http) http_reply(x->http, 200, HTTP_JSON, take_json);
    buffer_fini(take_json);
    return 0;
}

static int serve_file(struct exchange *x, dsec_error *err) {
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(files[i].name, x->parameters[0]) != 0) continue;
        add_guards(x);
        return exchange_reply_text(x, 200, files[i].type, files[i].text);
    }
    return error_set(err, -ENOENT, "the dashboard has no such page");
}

/* Relative, so that it works beneath a proxy's prefix too. */
static int serve_redirection(struct exchange *x, dsec_error *err) {
    (void)err;
    exchange_add_header(x, "Location", "dashboard/");
    return exchange_reply(x, 302, NULL);
}

static int serve_wrong_method(struct exchange *x, dsec_error *err) {
    exchange_add_header(x, "Allow", "GET");
    return error_set(err, -ENOTSUP, "the dashboard only reads");
}

static int identify(struct exchange *x, dsec_error *err) {
    const char *token = http_bearer_token(exchange_header(x, "Authorization")),
               *project = exchange_argument(x, "project");
    if (!token) return error_set(err, -ENOKEY, "the request needs a token, as Authorization: Bearer");
    if (exchange_identify(x, token, err) < 0) return error_code(err);
    struct caller caller = x->session->caller;
    if (!*project) return 0;
    struct project_path path;
    if (project_resolve(&path, &caller, project, err) < 0) return error_code(err);
    caller.project = path.text;
    session_set_caller(x->session, &caller);
    return 0;
}

static void refuse(struct exchange *x, const dsec_error *failure) {
    static const struct status_row statuses[] = {{-EINVAL, 400}, {-ENOKEY, 401},  {-EPERM, 403}, {-ENOENT, 404},
                                                 {-ESRCH, 404},  {-ENOTSUP, 405}, {0, 503}};
    add_guards(x);
    if (failure->code == -ENOKEY) exchange_add_header(x, "WWW-Authenticate", "Bearer");
    exchange_reply(
        x, status_for_code(statuses, failure->code),
        json_pack("{s:s, s:o}", "error", error_name(failure->code), "detail", json_of_text(failure->message)));
}

static const struct dialect anyone = {NULL, refuse}, holder = {identify, refuse};

static const struct route routes[] = {
    {"GET", ROOT "api/nodes", dashboard_serve_nodes, &holder},
    {"GET", ROOT "api/jobs", dashboard_serve_jobs, &holder},
    {"GET", ROOT "api/sandboxes", dashboard_serve_sandboxes, &holder},
    {"GET", ROOT "api/sandboxes/*/journal", dashboard_serve_journal, &holder},
    {"GET", ROOT "api/sandboxes/*", dashboard_serve_sandbox, &holder},
    {"GET", "/", serve_redirection, &anyone},
    {"GET", "/dashboard", serve_redirection, &anyone},
    {"GET", ROOT, serve_file, &anyone},
    {"GET", ROOT "*", serve_file, &anyone},
    {0},
};

const struct route *dashboard_route(const char *method, const char *path) {
    static const struct route other = {NULL, "*", serve_wrong_method, &anyone};
    const struct route *found = route_find(routes, method, path);
    return found ? found : route_find(routes, NULL, path) ? &other : NULL;
}
