/* A gRPC client with no thread or event library of its own: calls move while their owner waits on their loop.
 * Nothing here prints or aborts, apart from gRPC's own allocator, and no function calls back before it returns. */
#pragma once

#include "base/error.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stdint.h>

/* -ECHILD in a child that was forked while a loop existed. Nothing else here may be called in such a process. */
int rpc_check_process(dsec_error *err);

/* One daemon's address and credentials, for any number of threads. A call connects if there is no live connection, so
 * there is no backoff to wait out after the daemon returns. */
struct rpc_channel;

struct rpc_target {
    const char *address; /* "unix:PATH" or "HOST:PORT" */
    const char *token;   /* for TCP; "" for none */
    const char *tls_ca;  /* for TCP: a PEM file, "system", or "" for plain text */
};

int rpc_channel_new(struct rpc_channel **out, const struct rpc_target *target, dsec_error *err);
/* Its streams must have ended. */
void rpc_channel_free(struct rpc_channel *channel);
const char *rpc_channel_address(const struct rpc_channel *channel);

/* Where the steps of streams complete. The owner serialises all use of a loop and its streams, except rpc_loop_wait. */
struct rpc_loop;
struct rpc_step;

#define RPC_FOREVER UINT64_MAX

int rpc_loop_new(struct rpc_loop **out, dsec_error *err);
/* Does the I/O on this thread until a step completes. NULL at the monotonic deadline, or if the loop is over. */
struct rpc_step *rpc_loop_wait(struct rpc_loop *loop, uint64_t deadline_ns);
/* Makes the callbacks for a step. */
void rpc_step_run(struct rpc_step *step);
/* Every stream must have been cancelled, and none may be opened afterwards. */
void rpc_loop_close(struct rpc_loop *loop);
/* Whether it is closed and every stream has ended. */
bool rpc_loop_is_over(const struct rpc_loop *loop);
/* Needs rpc_loop_is_over. */
void rpc_loop_free(struct rpc_loop *loop);

/* A call of any shape. */
struct rpc_stream;

struct rpc_remote_method {
    const char *path; /* static, such as "/dsec.v1.Sandboxes/Create" */
    const ProtobufCMessageDescriptor *response;
    bool streams_requests;
};

struct rpc_stream_events {
    /* The response that was asked for. Free it with protobuf_c_message_free_unpacked(response, NULL). */
    void (*on_response)(void *owner, ProtobufCMessage *take_response);
    /* A request has left, and another may be sent. */
    void (*on_sent)(void *owner);
    /* Called once and last, with NULL for OK, when the stream is already gone. A connection that could not be made or
     * was lost is -ENOTCONN. */
    void (*on_end)(void *owner, const dsec_error *failure);
};

struct rpc_stream_start {
    const struct rpc_remote_method *method;
    const void *request;
    uint64_t timeout_ms; /* 0 for none */
    const struct rpc_stream_events *events;
    void *owner;
    bool only_request; /* of a method that could take more; saying so saves both sides a write */
};

/* Sends the first request and asks for the first response. On failure there are no events. */
int rpc_stream_open(struct rpc_stream **out, struct rpc_loop *loop, struct rpc_channel *channel,
                    const struct rpc_stream_start *start, dsec_error *err);
/* Asks for one more response. Not asking holds back the server, and on_end too. Repeats are ignored. */
void rpc_stream_read(struct rpc_stream *s);
bool rpc_stream_can_send(const struct rpc_stream *s);
/* Needs rpc_stream_can_send, and a request far below the size limit. With `more_soon` it may wait for the next one. */
void rpc_stream_send(struct rpc_stream *s, const void *request, bool more_soon);
/* The only event to come is on_end, with this failure. The first cancellation wins. */
void rpc_stream_cancel(struct rpc_stream *s, const dsec_error *why);
