/* Calls whose responses are progress, and then one result. */
#pragma once

#include "op.h"

#include <dsec/v1/images.pb-c.h>

/* Both are NULL for a response that a later version added. */
struct long_response {
    const Dsec__V1__Progress *progress;
    const void *result;
};

struct long_method {
    struct rpc_remote_method remote;
    struct long_response (*split)(const void *response);
    /* Fills in the last event, pointing into the result, which its arena keeps. */
    void (*convert)(struct event *done, const void *result);
};

struct long_call {
    dsec_op op;
    const struct long_method *method;
    bool answered;
};

/* Hooks for a kind of op that is a long_call. */
int long_call_on_response(dsec_op *op, const void *response, dsec_error *err);
int long_call_on_end(dsec_op *op, int code, dsec_error *err);

/* For a call with one request. */
int long_call_start(dsec_op **out, dsec_queue *queue, void *context, const struct long_method *method,
                    const void *request, struct progress_listener listener, dsec_error *err);
