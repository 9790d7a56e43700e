/* What the files of the client share. */
#pragma once

#include "rpc/client.h"

#include <grpc/grpc.h>
#include <signal.h>
#include <sys/types.h>

/* A Unix socket that gRPC owns and may close at any moment, with a duplicate of our own to watch it through. */
struct unix_link {
    int grpc_fd, watch_fd;
};

int unix_link_connect(struct unix_link *out, const char *path, dsec_error *err);
bool unix_link_is_up(const struct unix_link *link);
/* Also fails a write that is stuck, which gRPC would wait for. */
void unix_link_hang_up(struct unix_link *link);
/* For a forked child, whose copies would otherwise hide the parent's death from the daemon. Async-signal-safe. */
void unix_link_disown(struct unix_link *link);

/* A gRPC channel, shared by the streams that began while it was its rpc_channel's current one. */
struct connection {
    struct connection *prev, *next;
    struct rpc_channel *current_of; /* NULL once it has been replaced */
    grpc_channel *grpc;
    struct unix_link link; /* both -1 on TCP */
    size_t streams;
    uint32_t streams_ever;
    uint64_t polled_ns;
};

int connection_acquire(struct connection **out, struct rpc_channel *channel, dsec_error *err);
void connection_release(struct connection *c, bool broken);
/* These two are for fork handlers, which hold the runtime's lock. The first needs every stream to have ended. */
void connections_close_all(void);
void connections_disown_all(void);

/* The value of the authorization header, or NULL. */
const grpc_slice *channel_authorization(const struct rpc_channel *channel);

/* For fork handlers, once gRPC has stopped: the parent finds its poller, and the child replaces it. False means that
 * the child must not use gRPC. */
bool poller_find(void);
bool poller_renew(void);

/* One lock guards the library's life, the channels and their connections. It is held across fork(). */
void runtime_lock(void);
void runtime_unlock(void);
/* With the lock held: stops gRPC unless a loop exists. The next loop starts it again. */
void runtime_stop_if_idle(void);
/* Lets gRPC handle I/O that is ready, without waiting. */
void runtime_poll(void);
/* gRPC's threads inherit the mask of whoever makes them, and must not take the program's signals. */
void runtime_block_signals(sigset_t *saved);

/* gRPC cannot take back a write that the socket has no room for, even from a cancelled call. So that a frozen daemon
 * holds up nobody, a stream may end for its owner and linger until its last send is over, and its loop with it. */
struct rpc_loop {
    struct rpc_loop *prev, *next; /* once it has been freed, and only lingers */
    grpc_completion_queue *completions;
    size_t streams; /* that have not ended */
    struct rpc_stream *lingering;
    bool closed;
};

/* Completes a step that does nothing, to wake whoever waits on the loop. */
void lingering_wake(struct rpc_stream *s);

struct rpc_step {
    struct rpc_stream *stream;
    void (*finish)(struct rpc_stream *s, bool succeeded);
    bool pending, succeeded;
};
