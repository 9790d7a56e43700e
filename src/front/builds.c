/* The Builds service. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/front.h"
#include "workflow/build.h"

#define BACKLOG_MAX (256 * KIB)

struct served_build {
    struct build_listener listener;
    struct rpc_call *call;
    struct session *session;
    Dsec__V1__BuildRequest *request;
};

static int send_output(struct build_listener *listener, const void *data, size_t size, dsec_error *err) {
    const struct served_build *b = (struct served_build *)listener;
    while (rpc_backlog(b->call) > BACKLOG_MAX)
        if (session_wait(b->session, SESSION_FOREVER, err) < 0) return error_code(err);
    rpc_send(b->call, MESSAGE(BuildResponse, build_response, .output = {size, (uint8_t *)data}));
    return 0;
}

static void run(struct session *s, void *context) {
    AUTO_FREE struct served_build *b = context;
    AUTO_MESSAGE Dsec__V1__BuildRequest *request = b->request;
    AUTO_MESSAGE Dsec__V1__Image *image = NULL;
    struct dockerfile file;
    dsec_error err;
    int code = dockerfile_parse(&file, &s->pool, (char *)request->dockerfile.data, request->dockerfile.len, &err);
    if (code == 0) code = build_image(&image, s, &file, request, &b->listener, &err);
    session_shield(s);
    if (request->remove_context) call_remove_image(s, request->context, &(dsec_error){0});
    if (code < 0)
        rpc_finish(b->call, &err);
    else
        rpc_reply(b->call, MESSAGE(BuildResponse, build_response, .image = image));
}

static void on_cancel(void *session) {
    session_cancel(session, &front_cancelled);
}

static void handle_build(struct rpc_call *call, const void *request, void *context) {
    static const struct rpc_events events = {.on_sent = session_wake, .on_cancel = on_cancel};
    struct served_build *b = must_new(struct served_build);
    dsec_error err;
    if (session_new(&b->session, ((struct front *)context)->workflows, run, b, &err) < 0) {
        rpc_finish(call, &err);
        free(b);
        return;
    }
    *b = (struct served_build){{send_output}, call, b->session, rpc_copy_message(request)};
    session_set_caller(b->session, rpc_caller(call));
    rpc_watch(call, &events, b->session);
    session_wake(b->session);
}

const struct rpc_method front_build_methods[] = {
    {"/dsec.v1.Builds/Build", &dsec__v1__build_request__descriptor, handle_build,
     .rights = RIGHT_READ | RIGHT_CREATE | RIGHT_EXEC | RIGHT_FILES | RIGHT_IMAGES},
    {0},
};
