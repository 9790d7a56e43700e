/* A client's call that is answered in steps, between which it waits for other nodes or for news from gossip. An errand
 * that is cancelled while it waits finishes its call and frees itself. */
#pragma once

#include "front/front.h"

struct errand;

struct errand_kind {
    size_t size; /* of the struct that begins with the errand */
    /* Must lead to errand_await, errand_pause or the errand's end. */
    void (*step)(struct errand *errand);
    void (*fini)(struct errand *errand); /* may be NULL */
    /* For errand_ask: a method with one answer. */
    const char *path;
    const ProtobufCMessageDescriptor *response;
    uint64_t timeout_ms; /* 0 for none */
};

struct reply {
    node_id node;
    void *message; /* NULL if none came. Whoever takes it over frees it with message_free. */
    dsec_error *failure;
    struct errand *errand;
    struct peer_call *call;
    struct reply *prev, *next;
};

struct errand {
    const struct errand_kind *kind;
    struct front *front;
    struct rpc_call *call;
    void *request; /* a copy */
    size_t request_size;
    uint64_t started_ms;
    struct reply *replies; /* in the order of asking */
    size_t awaited;
    bool is_paused;
    struct errand *prev, *next;
};

/* Zeroed beyond the errand. */
void *errand_new(const struct errand_kind *kind, struct rpc_call *call, const void *request, struct front *front);
/* Adds a reply. It fails at once if gossip says that the node does not answer. */
void errand_ask(struct errand *errand, node_id node, const void *request);
void errand_clear_replies(struct errand *errand);
uint64_t errand_age_ms(const struct errand *errand);

/* With each of the rest, the errand may be gone on return. */

/* Takes the next step once every reply has its message or its failure. */
void errand_await(struct errand *errand);
/* Takes the next step in a moment, when gossip may know more. Fails the call if too many wait. */
void errand_pause(struct errand *errand);
void errand_reply(struct errand *errand, const void *response);
void errand_fail(struct errand *errand, const dsec_error *failure);
/* Once its call has been finished or handed on. */
void errand_free(struct errand *errand);
