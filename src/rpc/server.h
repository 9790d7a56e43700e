/* A gRPC server whose calls arrive on a libuv loop. Everything here is used on the loop's thread, and no function
 * calls back before it returns. */
#pragma once

#include "base/caller.h"
#include "base/error.h"
#include "base/job_name.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <uv.h>

struct rpc_server;
struct rpc_call;

struct rpc_method {
    const char *path; /* "/dsec.v1.Sandboxes/Create" */
    const ProtobufCMessageDescriptor *request;
    /* Gets the first request, already authorised and decoded, which lasts until it returns. The handler owns the call
     * until it passes it to rpc_finish, which it must do exactly once, even after a cancellation. */
    void (*handle)(struct rpc_call *call, const void *request, void *context);
    bool open_to_all; /* needs no token, and passes by the gate */
    bool peers_only;  /* not served to clients */
    /* These are for the gate. */
    uint32_t rights;                                /* all that a caller needs; with 0, every right there is */
    const char *(*sandbox_of)(const void *request); /* the id of the one sandbox that it acts on; may be NULL */
    /* It is also served for one that its node has forgotten, and then checks the caller itself. */
    bool outlasts_sandbox;
};

enum { RPC_TOKEN_MAX = 512, RPC_JOB_MAX = JOB_NAME_MAX + 21 };

/* Printable ASCII, of at most RPC_TOKEN_MAX, PROJECT_PATH_MAX and RPC_JOB_MAX bytes. Borrowed until `identify` returns.
 */
struct rpc_credentials {
    const char *token;   /* from "authorization: Bearer"; "" if there is none, and NULL on the Unix socket */
    const char *project; /* from "dsec-project"; "" if there is none */
    const char *job;     /* from "dsec-job"; likewise. NULL over HTTP. */
    bool is_adopted;     /* it came on a connection that was given to rpc_server_adopt */
};

/* What every call passes through. Both get the server's context. */
struct rpc_gate {
    /* For a client's call, before its request is decoded. It leads to rpc_admit or rpc_finish, now or later. */
    void (*identify)(struct rpc_call *call, const struct rpc_credentials *credentials, void *context);
    /* Once the caller is known, for another node's call too. It owns the call as a handler would. */
    void (*route)(struct rpc_call *call, const struct rpc_method *method, const void *request, void *context);
};

struct rpc_listener {
    const char *address;       /* "unix:PATH" or "HOST:PORT" */
    const char *tls_chain_pem; /* with tls_key_pem; NULL for plain text */
    const char *tls_key_pem;
};

/* `methods` is a list of tables, each ended by an entry without a path; the list is ended by NULL and is borrowed. */
int rpc_server_new(struct rpc_server **out, uv_loop_t *loop, const struct rpc_method *const *methods,
                   const struct rpc_gate *gate, void *context, dsec_error *err);
/* At most twice. Returns the TCP port that was bound, or 0. */
int rpc_server_listen(struct rpc_server *s, const struct rpc_listener *listener, dsec_error *err);
/* Serves a client that is connected already, without TLS. Whoever gave it must cut it if it is to end. */
void rpc_server_adopt(struct rpc_server *s, int take_fd);
/* Cancels every call, and frees the server from the loop once their handlers have finished them. A client that does not
 * read is cut off. */
void rpc_server_close(struct rpc_server *s);

/* Copies the caller, and goes on to `route` before it returns. A call that was cancelled meanwhile ends here. */
void rpc_admit(struct rpc_call *call, const struct caller *caller);
/* Lasts as long as the call. */
const struct caller *rpc_caller(const struct rpc_call *call);
/* Such a call is about this node alone, and is never passed on. */
bool rpc_is_from_peer(const struct rpc_call *call);
/* By clock_monotonic_ns; UINT64_MAX without one. */
uint64_t rpc_deadline_ns(const struct rpc_call *call);

/* Within `handle`: the request becomes the handler's, to free as it would a copy. Only for a method that the gate hands
 * on at once, which it does unless the call is about a sandbox. */
void rpc_keep_request(struct rpc_call *call);
/* For keeping a message beyond its callback. Free the copy with protobuf_c_message_free_unpacked(copy, NULL). */
void *rpc_copy_message(const void *message);

/* Any may be NULL. None is called after rpc_finish. */
struct rpc_events {
    /* The request that rpc_read asked for, lasting until this returns; NULL if the client will send no more. That
     * also happens just before a cancellation, so it never means that what came so far is complete. */
    void (*on_request)(void *owner, const void *request);
    /* A response has left the queue, which now holds rpc_backlog bytes. */
    void (*on_sent)(void *owner);
    /* The client is gone, its deadline has passed, it sent a request that cannot be decoded, or the server is
     * closing. The owner must still call rpc_finish, now or later. */
    void (*on_cancel)(void *owner);
};

/* A new owner hears of an earlier cancellation too. */
void rpc_watch(struct rpc_call *call, const struct rpc_events *events, void *owner);
/* Asks for one more request. Not asking is how a handler holds back a fast client. Repeats are ignored. */
void rpc_read(struct rpc_call *call);
/* Encodes and queues a response. The queue has no bound of its own: streaming handlers watch rpc_backlog. */
void rpc_send(struct rpc_call *call, const void *response);
/* Adds its fields to the last response instead, if that is still queued. They must be fields that it lacks. */
void rpc_send_merged(struct rpc_call *call, const void *response);
size_t rpc_backlog(const struct rpc_call *call);
/* Ends the call after the queued responses, with OK if `failure` is NULL. The call is not to be used again. */
void rpc_finish(struct rpc_call *call, const dsec_error *failure);
/* A last response and OK, sent together. */
void rpc_reply(struct rpc_call *call, const void *response);
/* rpc_finish with a failure described here. */
void rpc_fail(struct rpc_call *call, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Whether a cancellation came from the platform rather than from the client: from rpc_server_close, or because the node
 * that passed the call on is closing or cannot be reached. */
bool rpc_was_cut_by_platform(const struct rpc_call *call);
