/* Sandboxes that this node makes for a call: Sandboxes.Create outside a cluster, and Machines.Fork. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/front.h"
#include "node/creation.h"

struct local_create {
    struct rpc_call *call;
    struct creation *creation;
};

static void on_outcome(void *owner, uint32_t index, const struct sandbox *sandbox, const dsec_error *failure,
                       bool last) {
    struct local_create *create = owner;
    Dsec__V1__CreateResponse response = DSEC__V1__CREATE_RESPONSE__INIT;
    Dsec__V1__Sandbox view;
    struct error_answer error;
    response.index = index;
    if (sandbox) {
        sandbox_describe(&view, sandbox);
        response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX;
        response.sandbox = &view;
    } else {
        response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR;
        response.error = error_answer_fill(&error, failure);
    }
    if (!last) {
        rpc_send(create->call, &response);
        return;
    }
    rpc_reply(create->call, &response);
    free(create);
}

static void on_cancel(void *owner) {
    AUTO_FREE struct local_create *create = owner;
    creation_abandon(create->creation);
    rpc_finish(create->call, NULL);
}

void front_answer_creation(struct rpc_call *call, struct creation *creation) {
    static const struct rpc_events events = {.on_cancel = on_cancel};
    struct local_create *create = must_new(struct local_create);
    *create = (struct local_create){call, creation};
    rpc_watch(call, &events, create);
    creation_report(creation, on_outcome, create);
}

void front_create_locally(struct rpc_call *call, const void *request, const struct front *front) {
    struct creation *creation;
    dsec_error err;
    if (creation_new(&creation, front->node, rpc_caller(call), request, &err) < 0)
        rpc_finish(call, &err);
    else
        front_answer_creation(call, creation);
}
