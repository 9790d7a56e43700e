/* The Moves service: its table, and Store and Restore. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/move_handlers.h"
#include "front/restoration.h"
#include "front/routing.h"

static void answer(struct rpc_call *call, const struct stored *stored, const dsec_error *failure) {
    if (failure) {
        rpc_finish(call, failure);
        return;
    }
    Dsec__V1__StoredSandbox view;
    stored_describe(&view, stored);
    rpc_reply(call, &view);
}

struct store_call {
    struct store_waiter waiter;
    struct rpc_call *call;
};

static void on_stored(struct store_waiter *waiter, const struct stored *stored, const dsec_error *failure) {
    AUTO_FREE struct store_call *store = CONTAINER_OF(waiter, struct store_call, waiter);
    answer(store->call, stored, failure);
}

static void on_store_cancelled(void *waiter) {
    store_waiter_leave(waiter);
    on_stored(waiter, NULL, &front_cancelled);
}

static const char *departing(const void *request) {
    return ((const Dsec__V1__StoreRequest *)request)->id;
}

static void handle_store(struct rpc_call *call, const void *message, void *front) {
    static const struct rpc_events events = {.on_cancel = on_store_cancelled};
    const Dsec__V1__StoreRequest *request = message;
    struct sandbox *sandbox = routing_require(call, front, request->id);
    if (!sandbox) return;
    if (sandbox_has_been_stored(sandbox)) {
        moves_describe(call, request->id, front);
        return;
    }
    struct store_call *store = must_new(struct store_call);
    *store = (struct store_call){{on_stored}, call};
    dsec_error err;
    if (sandbox_store(&store->waiter, sandbox, (struct store_wishes){request->keep_ms}, &err) < 0)
        on_stored(&store->waiter, NULL, &err);
    else
        rpc_watch(call, &events, &store->waiter);
}

struct restore_call {
    struct rpc_call *call;
    struct restoration *restoration;
};

static void on_restored(void *owner, const struct stored *stored, const dsec_error *failure) {
    AUTO_FREE struct restore_call *restore = owner;
    answer(restore->call, stored, failure);
}

static void on_restore_cancelled(void *owner) {
    restoration_cancel(((struct restore_call *)owner)->restoration);
}

static void handle_restore(struct rpc_call *call, const void *message, void *front) {
    static const struct rpc_events events = {.on_cancel = on_restore_cancelled};
    const Dsec__V1__RestoreRequest *request = message;
    dsec_error err;
    if (restoration_check_wait(request->queue_ms, &err) < 0) {
        rpc_finish(call, &err);
    } else if (routing_reach_store(call, request, front)) {
        struct restore_call *restore = must_new(struct restore_call);
        *restore = (struct restore_call){call};
        restore->restoration =
            restoration_begin(front, rpc_caller(call), request->id, request->queue_ms, on_restored, restore);
        rpc_watch(call, &events, restore);
    }
}

const struct rpc_method front_move_methods[] = {
    {"/dsec.v1.Moves/Store", &dsec__v1__store_request__descriptor, handle_store, .rights = RIGHT_CREATE, departing},
    {"/dsec.v1.Moves/Restore", &dsec__v1__restore_request__descriptor, handle_restore, .rights = RIGHT_CREATE},
    {"/dsec.v1.Moves/Inspect", &dsec__v1__inspect_stored_request__descriptor, moves_handle_inspect,
     .rights = RIGHT_READ},
    {"/dsec.v1.Moves/List", &dsec__v1__list_stored_request__descriptor, moves_handle_list, .rights = RIGHT_READ},
    {"/dsec.v1.Moves/Remove", &dsec__v1__remove_stored_request__descriptor, moves_handle_remove,
     .rights = RIGHT_CREATE},
    {"/dsec.v1.Moves/Evacuate", &dsec__v1__evacuate_request__descriptor, moves_handle_evacuate,
     .rights = RIGHT_OPERATE},
    {0},
};
