/* What the services share in answering a call. */
#pragma once

#include "rpc/server.h"

#include <dsec/v1/sandboxes.pb-c.h>

extern const dsec_error front_cancelled, front_shutting_down;

/* Finishes the call with the failure, or with the response if there is none. */
static inline void answer_call(struct rpc_call *call, const void *response, const dsec_error *failure) {
    if (failure)
        rpc_finish(call, failure);
    else
        rpc_reply(call, response);
}

/* A failure that is told within a response. */
struct error_answer {
    Dsec__V1__Error error;
    dsec_error text;
};

/* The result points into `out`. */
Dsec__V1__Error *error_answer_fill(struct error_answer *out, const dsec_error *failure);

/* For what rpc_copy_message gave. Accepts NULL. */
void message_free(void *message);
