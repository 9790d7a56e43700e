#include "workflow/call.h"

#include "base/memory.h"

#include <dsec/v1/changes.pb-c.h>
#include <dsec/v1/exec.pb-c.h>
#include <dsec/v1/files.pb-c.h>
#include <dsec/v1/jobs.pb-c.h>
#include <dsec/v1/journals.pb-c.h>
#include <dsec/v1/machines.pb-c.h>
#include <dsec/v1/nodes.pb-c.h>
#include <stdio.h>

void message_release(void *pointer_to_message) {
    ProtobufCMessage **message = pointer_to_message;
    if (*message) protobuf_c_message_free_unpacked(*message, NULL);
    *message = NULL;
}

static const ProtobufCMessageDescriptor *response_type_of(const char *method) {
    static const ProtobufCServiceDescriptor *const services[] = {
        &dsec__v1__execs__descriptor,   &dsec__v1__sandboxes__descriptor, &dsec__v1__files__descriptor,
        &dsec__v1__images__descriptor,  &dsec__v1__machines__descriptor,  &dsec__v1__networks__descriptor,
        &dsec__v1__changes__descriptor, &dsec__v1__ports__descriptor,     &dsec__v1__nodes__descriptor,
        &dsec__v1__jobs__descriptor,    &dsec__v1__journals__descriptor};
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        size_t length = strlen(services[i]->short_name);
        if (strncmp(method, services[i]->short_name, length) == 0 && method[length] == '/')
            return protobuf_c_service_descriptor_get_method_by_name(services[i], method + length + 1)->output;
    }
    abort();
}

void call_open(struct call *call, struct session *s, const char *method, const void *request) {
    char path[64];
    snprintf(path, sizeof path, "/dsec.v1.%s", method);
    *call = (struct call){s, rpc_local_open(s->workflows->server, &s->caller, path, request, session_wake, s),
                          response_type_of(method)};
}

int call_send(struct call *call, const void *request, dsec_error *err) {
    while (!rpc_local_can_send(call->local))
        if (session_wait(call->session, SESSION_FOREVER, err) < 0) return error_code(err);
    if (rpc_local_has_failed(call->local)) return call_finish(call, err);
    rpc_local_send(call->local, request);
    return 0;
}

int call_await(struct call *call, uint64_t deadline_ms, dsec_error *err) {
    while (!rpc_local_can_receive(call->local)) {
        if (session_now_ms(call->session) >= deadline_ms) return 0;
        if (session_wait(call->session, deadline_ms, err) < 0) return error_code(err);
    }
    return 1;
}

int call_receive(void *out, struct call *call, dsec_error *err) {
    ProtobufCMessage *response = NULL;
    int code = call_await(call, SESSION_FOREVER, err);
    if (code > 0) code = rpc_local_receive(&response, call->local, call->response_type, err);
    if (code <= 0) return code;
    message_release(&call->response);
    *(ProtobufCMessage **)out = call->response = response;
    return 1;
}

int call_finish(struct call *call, dsec_error *err) {
    int code;
    for (void *response; (code = call_receive(&response, call, err)) > 0;) continue;
    return code;
}

void call_close(struct call *call) {
    if (call->local) rpc_local_close(call->local);
    message_release(&call->response);
    *call = (struct call){0};
}

int call_once(void *out, struct session *s, const char *method, const void *request, dsec_error *err) {
    AUTO_CALL struct call call = {0};
    call_open(&call, s, method, request);
    if (call_finish(&call, err) < 0) return error_code(err);
    if (!call.response) return error_set(err, -EIO, "%s ended without an answer", method);
    if (!out) return 0;
    *(ProtobufCMessage **)out = call.response;
    call.response = NULL;
    return 0;
}

ProtobufCBinaryData call_bytes(const char *text) {
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

ProtobufCBinaryData *call_bytes_list(struct pool *pool, struct strings texts) {
    ProtobufCBinaryData *list = pool_array(pool, texts.count, sizeof *list);
    for (size_t i = 0; i < texts.count; i++) list[i] = call_bytes(texts.items[i]);
    return list;
}
