/* What server.c and server_call.c share. */
#pragma once

#include "rpc/message.h"
#include "rpc/server.h"

/* A completion-queue tag. `done` runs on the loop. */
struct rpc_op {
    void (*done)(struct rpc_op *op, bool ok);
    bool ok;
    struct rpc_op *next;
};

/* Takes a new call and its first request, which may be NULL. With a `refusal`, or no method, it is turned away. */
void rpc_call_accept(struct rpc_server *server, grpc_call *take_call, const struct rpc_method *method,
                     grpc_byte_buffer *take_request, const dsec_error *refusal, void *context);

/* Runs the op before the loop next sleeps. */
void rpc_server_defer(struct rpc_server *server, struct rpc_op *op);

/* The server outlives its calls. */
void rpc_server_ref(struct rpc_server *server);
void rpc_server_unref(struct rpc_server *server);
bool rpc_server_closing(const struct rpc_server *server);
