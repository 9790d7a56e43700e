/* Pausing a sandbox, and resuming it. */
#include "convert.h"
#include "unary.h"

#include <dsec/v1/machines.pb-c.h>

static void give_sandbox(struct event *done, const Dsec__V1__Sandbox *sandbox) {
    static const Dsec__V1__Sandbox unknown = DSEC__V1__SANDBOX__INIT;
    done->result = done->public.sandbox = convert_sandbox(done->arena, sandbox ? sandbox : &unknown);
}

static void give_paused(struct event *done, const void *response) {
    give_sandbox(done, ((const Dsec__V1__PauseResponse *)response)->sandbox);
}

int dsec_sandbox_pause_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Machines/Pause", &dsec__v1__pause_response__descriptor, .idempotent = true},
        give_paused,
        .waits_for_sandbox = true};
    Dsec__V1__PauseRequest request = DSEC__V1__PAUSE_REQUEST__INIT;
    request.id = (char *)id;
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_pause(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_pause_async(NULL, queue, NULL, id, err));
}

static void give_resumed(struct event *done, const void *response) {
    give_sandbox(done, ((const Dsec__V1__ResumeResponse *)response)->sandbox);
}

int dsec_sandbox_resume_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Machines/Resume", &dsec__v1__resume_response__descriptor, .idempotent = true},
        give_resumed,
        .waits_for_sandbox = true};
    Dsec__V1__ResumeRequest request = DSEC__V1__RESUME_REQUEST__INIT;
    request.id = (char *)id;
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_resume(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_resume_async(NULL, queue, NULL, id, err));
}
