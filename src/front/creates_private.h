/* What the files of Create in a cluster share. */
#pragma once

#include "cluster/dispatch.h"
#include "front/creates.h"
#include "node/spec.h"

#include <dsec/internal/cluster.pb-c.h>

struct creates {
    const struct front *front;
    struct dispatcher *dispatcher;
    struct discards *discards;
    uint64_t keep_ended_ms;
    bool is_quiescent;
    uv_prepare_t before_sleep;
    uv_timer_t alarm;
    uint8_t randomness[340 * sizeof(((struct sandbox_id *)0)->secret)];
    size_t randomness_left;
    struct create_call *calls;
    struct create_call *found; /* during a step: those whose second order is due */
};

/* A client's call, which owns an order. */
struct create_call {
    struct creates *creates;
    struct rpc_call *call;
    struct order *order;
    /* With a group, one order finds the group's node, and a second then takes the sandboxes there. */
    enum { GROUP_NONE, GROUP_SOUGHT, GROUP_FOUND, GROUP_KNOWN } group_state;
    struct place group;
    uint8_t group_digest[KEY_DIGEST_SIZE];
    struct create_call *next_found;
    uint64_t queue_until_ns;
    bool by_operator;
    Dsec__V1__SandboxSpec *spec;
    char *project;
    uint32_t count, unanswered;
    bool is_keyed;
    uint8_t key_digest[KEY_DIGEST_SIZE], spec_digest[SPEC_DIGEST_SIZE];
    uint64_t images[1 + SPEC_LAYERS_MAX];
    struct spread *spreads;
    struct create_call *prev, *next;
};

/* creates.c. `sandbox` lacks what the call has. */
void create_call_report(struct create_call *create, uint32_t index, const Dsec__V1__Sandbox *sandbox);

static inline bool create_call_seeks_group(const struct create_call *create) {
    return create->group_state == GROUP_SOUGHT;
}

/* creates_batches.c. The context is the struct creates. */
void creates_send(void *context, struct batch *batch);

struct sandbox_id_text {
    char text[2 * SANDBOX_ID_SIZE + 1];
};

struct sandbox_id_text sandbox_id_format(const struct sandbox_id *id);

/* creates_discards.c */
struct discards *discards_new(const struct front *front);
void discards_add(struct discards *discards, const struct sandbox_id *id);
void discards_quiesce(struct discards *discards);
/* Once the loop has run dry. */
void discards_free(struct discards *discards);
