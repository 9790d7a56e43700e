/* What the dispatcher's own files share. */
#pragma once

#include "base/buffer.h"
#include "cluster/dispatch.h"
#include "cluster/fair_queue.h"
#include "cluster/homes.h"

#include <uthash.h>

enum slot_state {
    SLOT_WAITING,  /* for a node */
    SLOT_PROPOSED, /* it has an id, which its key's homes have yet to record */
    SLOT_DUE,      /* to be sent to its node */
    SLOT_SENT,
    SLOT_FAILED, /* its owner has yet to hear of that */
    SLOT_LOST,
    SLOT_DONE,
    SLOT_STATE_COUNT
};

/* One sandbox of an order. */
struct slot {
    struct place place;
    uint8_t state, faults, resends;
    uint32_t setbacks;
    bool is_counted; /* as in flight, by the placer */
    bool is_own;     /* this order made its id */
    bool is_cut;     /* it has no key, and its node may have made it without being able to say so */
    int code;        /* for SLOT_FAILED, with these two */
    uint32_t retry_after_ms;
    char *message;
    struct slot *prev, *next;
};

struct order {
    struct dispatcher *d;
    struct order_terms terms;
    unsigned references; /* one until on_done, and one for each batch */
    bool is_abandoned, is_done;
    dsec_error *failure; /* of the whole order */

    struct fair_entry turn;
    uint64_t rest_until_ns; /* after a setback that would otherwise repeat at once */
    node_id *refusers;      /* the last `faulty_count` only failed to start a sandbox, and are soon forgiven */
    size_t refuser_count, faulty_count;
    uint64_t forgive_at_ns;
    dsec_error *last_refusal;

    uint32_t failed_claims;
    bool is_claiming; /* one claim at a time */
    bool knows_key;   /* its homes have said which places it had already */

    struct slot *in_state[SLOT_STATE_COUNT];
    uint32_t done_count;
    bool is_touched;
    struct order *touched_prev, *touched_next, *prev, *next;
    struct slot slots[];
};

/* A member, as this front-end can reach it. */
struct contact {
    node_id id;
    const struct member *member;
    bool is_linked, keeps_keys, is_usable_home;
    uint64_t young_until_ns;   /* as a home: keys may still be on their way to it */
    uint64_t shunned_until_ns; /* as a home */
    UT_hash_handle hh;
};

struct node_list {
    node_id *nodes;
    size_t count;
};

struct dispatcher {
    const struct dispatch_effects *effects;
    void *context;
    struct rng rng;
    struct placer *placer;
    struct fair_queue *queue;
    uint64_t now_ns;

    struct contact *contacts;
    struct node_list homes, usable_homes, seasoned_homes;
    uint64_t homes_until_ns; /* when those lists must be made anew */

    struct order *orders;
    struct order *touched; /* those that the next step looks at */
    bool has_newcomers, has_news_of_room;
    uint64_t alarm_ns;
    size_t slot_count, spec_bytes;

    /* For telling a caller when to try again. */
    size_t waiting_count;
    uint64_t window_start_ns, placed_in_window, placed_before;

    struct buffer strays;      /* of struct sandbox_id: to be discarded at the next step */
    struct request *gathering; /* during a step */
};

/* dispatch.c */
void order_touch(struct order *order);
void order_unref(struct order *order);
/* The order is looked at again after a pause. */
void order_rest(struct order *order);
/* Ends it, at the next step, without a word on each sandbox. */
void order_fail(struct order *order, const dsec_error *failure);
void slot_move(struct order *order, struct slot *slot, enum slot_state state);
void slot_fail(struct order *order, struct slot *slot, const dsec_error *failure);
/* For one that its node will never see. */
void slot_uncount(struct order *order, struct slot *slot);
void dispatch_set_alarm(struct dispatcher *d, uint64_t at_ns);

/* dispatch_contacts.c. Returns NULL for a node that is not known. */
struct contact *contact_find(const struct dispatcher *d, node_id node);
bool contact_is_usable(const struct contact *contact);
void contact_shun(struct dispatcher *d, node_id node);
/* The nodes to ask about a key now. None if that could miss what its own two homes have recorded. */
struct homes contacts_for_key(struct dispatcher *d, const uint8_t *key);
void contacts_free(struct dispatcher *d);

/* dispatch_queue.c */
void queue_join(struct order *order);
void queue_add_refuser(struct order *order, node_id node, bool is_faulty, const dsec_error *why);
/* Places all that there is room for. */
void queue_serve(struct dispatcher *d);
/* Fails what is still waiting, if its time is up. */
void queue_expire(struct order *order);

/* dispatch_batches.c */
void batches_gather(struct order *order);
void batches_send(struct dispatcher *d);
