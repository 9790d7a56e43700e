/* The Machines service: its table, and the calls that the node answers in one step. It cannot take such a step back,
 * so a call that is cancelled waits for it all the same. */
#include "node/machines.h"

#include "base/memory.h"
#include "front/answers.h"
#include "front/input.h"
#include "front/machine_handlers.h"
#include "front/routing.h"

#include <sys/param.h>

#define PNG_PART_BYTES MIB

struct machine_call {
    struct rpc_call *call;
    struct sandbox *sandbox; /* which the node holds until it has called back */
};

/* Fails the call if there is no such sandbox. */
static struct machine_call *machine_call_new(struct rpc_call *call, const struct front *front, const char *id) {
    struct sandbox *sandbox = routing_require(call, front, id);
    return sandbox ? must_copy(&(struct machine_call){call, sandbox}, sizeof(struct machine_call)) : NULL;
}

static void conclude(struct machine_call *take_call, const void *response, const dsec_error *failure) {
    answer_call(take_call->call, response, failure);
    free(take_call);
}

static const char *paused(const void *request) {
    return ((const Dsec__V1__PauseRequest *)request)->id;
}

static void on_paused(void *context, const dsec_error *failure) {
    struct machine_call *owner = context;
    Dsec__V1__Sandbox view;
    sandbox_describe(&view, owner->sandbox);
    Dsec__V1__PauseResponse response = DSEC__V1__PAUSE_RESPONSE__INIT;
    response.sandbox = &view;
    conclude(owner, &response, failure);
}

static void handle_pause(struct rpc_call *call, const void *request, void *front) {
    struct machine_call *owner = machine_call_new(call, front, paused(request));
    dsec_error err;
    if (owner && sandbox_pause(owner->sandbox, on_paused, owner, &err) < 0) conclude(owner, NULL, &err);
}

static const char *resumed(const void *request) {
    return ((const Dsec__V1__ResumeRequest *)request)->id;
}

static void on_resumed(void *context, const dsec_error *failure) {
    struct machine_call *owner = context;
    Dsec__V1__Sandbox view;
    sandbox_describe(&view, owner->sandbox);
    Dsec__V1__ResumeResponse response = DSEC__V1__RESUME_RESPONSE__INIT;
    response.sandbox = &view;
    conclude(owner, &response, failure);
}

static void handle_resume(struct rpc_call *call, const void *request, void *front) {
    struct machine_call *owner = machine_call_new(call, front, resumed(request));
    dsec_error err;
    if (owner && sandbox_resume(owner->sandbox, on_resumed, owner, &err) < 0) conclude(owner, NULL, &err);
}

static const char *forked(const void *request) {
    return ((const Dsec__V1__ForkRequest *)request)->id;
}

static void handle_fork(struct rpc_call *call, const void *request, void *front) {
    struct sandbox *sandbox = routing_require(call, front, forked(request));
    if (!sandbox) return;
    struct creation *creation;
    dsec_error err;
    if (sandbox_fork(&creation, sandbox, request, &err) < 0)
        rpc_finish(call, &err);
    else
        front_answer_creation(call, creation);
}

static const char *pictured(const void *request) {
    return ((const Dsec__V1__ScreenshotRequest *)request)->id;
}

static void on_screenshot(void *context, struct buffer *png, const dsec_error *failure) {
    AUTO_FREE struct machine_call *owner = context;
    Dsec__V1__ScreenshotResponse response = DSEC__V1__SCREENSHOT_RESPONSE__INIT;
    for (size_t at = 0; !failure && at < buffer_size(png); at += response.png.len) {
        response.png = (ProtobufCBinaryData){MIN(buffer_size(png) - at, PNG_PART_BYTES), buffer_data(png) + at};
        rpc_send(owner->call, &response);
    }
    rpc_finish(owner->call, failure);
}

static void handle_screenshot(struct rpc_call *call, const void *request, void *front) {
    struct machine_call *owner = machine_call_new(call, front, pictured(request));
    dsec_error err;
    if (owner && sandbox_screenshot(owner->sandbox, on_screenshot, owner, &err) < 0) conclude(owner, NULL, &err);
}

static const char *operated(const void *request) {
    return ((const Dsec__V1__InputRequest *)request)->id;
}

static void on_input_sent(void *owner, const dsec_error *failure) {
    conclude(owner, &(Dsec__V1__InputResponse)DSEC__V1__INPUT_RESPONSE__INIT, failure);
}

static void handle_input(struct rpc_call *call, const void *request, void *front) {
    struct machine_call *owner = machine_call_new(call, front, operated(request));
    if (!owner) return;
    AUTO_BUFFER struct buffer events = {0};
    dsec_error err;
    if (input_translate(&events, request, &err) < 0 ||
        sandbox_send_input(owner->sandbox, (const struct input_event *)buffer_data(&events),
                           buffer_size(&events) / sizeof(struct input_event), on_input_sent, owner, &err) < 0)
        conclude(owner, NULL, &err);
}

static const char *stored(const void *request) {
    return ((const Dsec__V1__SnapshotRequest *)request)->id;
}

static const char *console_owner(const void *message) {
    const Dsec__V1__ConsoleRequest *request = message;
    return request->request_case == DSEC__V1__CONSOLE_REQUEST__REQUEST_START ? request->start->sandbox_id : NULL;
}

const struct rpc_method front_machine_methods[] = {
    {"/dsec.v1.Machines/Pause", &dsec__v1__pause_request__descriptor, handle_pause, .rights = RIGHT_CREATE, paused},
    {"/dsec.v1.Machines/Resume", &dsec__v1__resume_request__descriptor, handle_resume, .rights = RIGHT_CREATE, resumed},
    {"/dsec.v1.Machines/Fork", &dsec__v1__fork_request__descriptor, handle_fork, .rights = RIGHT_CREATE, forked},
    {"/dsec.v1.Machines/Snapshot", &dsec__v1__snapshot_request__descriptor, machine_handle_snapshot,
     .rights = RIGHT_IMAGES, stored},
    {"/dsec.v1.Machines/Screenshot", &dsec__v1__screenshot_request__descriptor, handle_screenshot, .rights = RIGHT_EXEC,
     pictured},
    {"/dsec.v1.Machines/Input", &dsec__v1__input_request__descriptor, handle_input, .rights = RIGHT_EXEC, operated},
    {"/dsec.v1.Machines/Console", &dsec__v1__console_request__descriptor, machine_handle_console, .rights = RIGHT_EXEC,
     console_owner},
    {0},
};
