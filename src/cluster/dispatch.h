/* Takes orders for sandboxes to the nodes: queues them fairly between projects, places them, has a key's homes record
 * the ids, gathers what is due into one request for each node, and places again what a node refuses.
 *
 * Only dispatch_step has effects. An effect must not call back into the dispatcher. */
#pragma once

#include "cluster/placement.h"

enum { ORDER_COUNT_MAX = 100000, KEY_DIGEST_SIZE = 32, SANDBOX_ID_SIZE = 16 };

struct sandbox_id {
    node_id node;
    uint8_t secret[12];
};

/* One sandbox of an order. For a key's homes, the highest generation stands, and of equals the first to be confirmed.
 */
struct place {
    uint32_t index, generation;
    struct sandbox_id id;
    int64_t claimed_unix_ms; /* set by the homes */
    bool is_new;             /* this front-end made the id, so no node has forgotten it */
};

struct order;

/* Borrowed until the order's on_done. */
struct order_terms {
    const char *project;
    struct demand demand; /* without refusers */
    uint32_t count;
    const uint8_t *key;      /* a digest of the project and the key; NULL without one */
    size_t spec_bytes;       /* what it adds to a request */
    uint64_t queue_until_ns; /* what has found no room by then fails with -EAGAIN */
    void *owner;
    /* Its one place is a group's, under the group's key. It is placed anew if its node has been given up. */
    bool is_group;
};

/* One request. It belongs to the dispatcher, and lasts until dispatch_end_batch. */
struct batch {
    node_id node;
    bool is_claim;    /* to a key's first home, instead of a start */
    bool has_witness; /* for a claim: the second home */
    node_id witness;
    struct batch_part {
        struct order *order;
        void *owner; /* of the order; good during `send`, and when dispatch_on_verdict says to tell it */
        struct place *places;
        uint32_t count;
        bool wants_all; /* a claim also asks for every other place that the key has */
    } * parts;
    uint32_t part_count;
};

struct dispatch_effects {
    void (*fill_secret)(void *context, struct sandbox_id *id);
    void (*send)(void *context, struct batch *batch);
    /* Nobody will be told of this sandbox, which may exist. It is to be killed, whenever its node can be reached. */
    void (*discard)(void *context, const struct sandbox_id *id);
    /* `retry_after_ms` is 0 unless the cluster is full. */
    void (*on_failed)(void *owner, uint32_t index, const dsec_error *failure, uint64_t retry_after_ms);
    /* The key has this sandbox on a node that was fenced. */
    void (*on_lost)(void *owner, uint32_t index, const struct sandbox_id *id);
    /* Last. `failure` is NULL if each index has had its answer; otherwise it stands for all that have not. */
    void (*on_done)(void *owner, const dsec_error *failure);
};

struct dispatcher;

struct dispatcher *dispatch_new(const struct dispatch_effects *effects, void *context, uint32_t cloud_above_percent,
                                uint64_t seed);
/* Every order must be done. */
void dispatch_free(struct dispatcher *d);

/* As for the placer. */
void dispatch_update_member(struct dispatcher *d, const struct member *member, bool is_linked, uint64_t now_ns);
void dispatch_forget_member(struct dispatcher *d, node_id node);

/* -EAGAIN if too many sandboxes are waiting already. */
int dispatch_submit(struct order **out, struct dispatcher *d, const struct order_terms *terms, dsec_error *err);
/* The caller has gone. Nothing more is placed; without a key, what was not reported is discarded. Only on_done follows.
 */
void dispatch_abandon(struct order *order);

/* Does all that is due. Calling it once for each turn of the loop is what gathers orders without delaying any. */
void dispatch_step(struct dispatcher *d, uint64_t now_ns);
/* When the next step is due if nothing else happens: 0 for at once, UINT64_MAX for never. */
uint64_t dispatch_deadline_ns(const struct dispatcher *d);

/* As dsec.internal.Verdict. */
enum verdict {
    VERDICT_READY,
    VERDICT_FULL,    /* not now */
    VERDICT_REFUSED, /* not on this node */
    VERDICT_FAULT,   /* the node failed to start it, and nothing is left of it */
    VERDICT_FAILED,  /* it would fail anywhere */
};

/* With each answer to a start, before its verdicts. */
void dispatch_on_load(struct batch *batch, const struct member_load *load, uint64_t now_ns);
/* For `parts[part].places[place]`; `why` is NULL only if it is ready. Returns whether the owner is to be told that it
 * is ready, which is left to the caller. A verdict that is out of range or repeated is ignored. */
bool dispatch_on_verdict(struct batch *batch, uint32_t part, uint32_t place, enum verdict verdict,
                         const dsec_error *why);
/* The places that stand for a part of a claim; or with `refusal`, why its key cannot be used. */
void dispatch_on_claimed(struct batch *batch, uint32_t part, const struct place *places, uint32_t count,
                         const dsec_error *refusal);

enum batch_end {
    BATCH_ANSWERED,
    BATCH_UNSENT,       /* the node cannot have seen it */
    BATCH_CUT,          /* the node may have acted on it */
    BATCH_WITNESS_DOWN, /* the first home could not reach the second */
};

void dispatch_end_batch(struct batch *batch, enum batch_end end, uint64_t now_ns);
