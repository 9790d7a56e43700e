/* Shared by the placer's files: placement.c keeps the books, placement_pools.c filters, and the others choose. */
#pragma once

#include "cluster/placement.h"

#include <uthash.h>

/* A sandbox goes to a node of the first tier that has one for it. */
enum tier { TIER_ROOMY, TIER_CLOUD, TIER_CROWDED, TIER_SUSPECT, TIER_SUSPECT_CLOUD, TIER_CLOSED };

/* Halves every two seconds or so. */
struct fading_count {
    uint32_t count, period;
};

/* A member, as this placer sees it. */
struct host {
    node_id id;
    enum tier tier;
    uint32_t max_sandboxes, in_flight;
    struct fading_count sent;
    struct member_load load; /* the latest, from gossip or from an answer */
    uint64_t load_heard_ns;
    const struct member *member;
    /* For tasks: 0 until it has said; and the steps that it had then beyond those in flight from here. */
    uint32_t processors;
    struct fading_count other_steps;

    uint64_t run, gossip_stamp_ms;
    const struct member_profile *profile; /* only to notice a change */
    bool is_worker;                       /* neither front-only nor fenced */
    bool is_cloud, is_callable, is_suspect, load_is_from_answer;
    UT_hash_handle hh;
};

/* Hosts that a sandbox may go to now, all equally preferred. */
struct candidates {
    struct host **hosts;
    uint64_t *salts; /* for each, a hash of its id */
    uint32_t count;
    struct host *home; /* the one that ranks highest for `home_of`; NULL if that is not known */
    uint64_t home_of;
};

struct sending {
    uint32_t image; /* the half of its hash that did not choose the slot */
    node_id node;
    struct fading_count times;
};

enum { SENDINGS = 1 << 15, POOL_SLOTS = 256 };

struct placer {
    uint32_t cloud_above_percent;
    bool is_for_tasks;
    node_id self;             /* for tasks */
    uint32_t most_processors; /* of any host; one that has not said is taken to have as many */
    struct host *hosts;
    uint32_t worker_count, open_count;
    uint64_t roster_version; /* grows when any pool may have other hosts */
    uint64_t tier_version;   /* grows when any host changes its tier */
    struct pool *pools[POOL_SLOTS];
    struct sending sendings[SENDINGS]; /* where each image last went, and how often it has lately */
};

static inline uint32_t processors_of(const struct placer *placer, const struct host *host) {
    return host->processors ? host->processors : placer->most_processors;
}

static inline bool demand_was_refused_by(const struct demand *demand, node_id node) {
    for (size_t i = 0; i < demand->refuser_count; i++)
        if (demand->refusers[i] == node) return true;
    return false;
}

struct host *placer_find(const struct placer *placer, node_id node);
/* After a change of its state, load or placements in flight. */
void placer_grade(struct placer *placer, struct host *host);

/* With PLACED, `out` has at least one host, and lasts until the next call. */
enum placement pools_filter(struct candidates **out, struct placer *placer, const struct demand *demand);
void pools_free(struct placer *placer);

/* placement_sample.c */
enum { RANDOM_SAMPLES = 3, RECALLED_IMAGES = 4, SAMPLES_MAX = 1 + RECALLED_IMAGES + RANDOM_SAMPLES };

struct sample {
    struct host *hosts[SAMPLES_MAX], *home;
    uint32_t count;
    float fetch_weight;
};

/* Accepts NULL, and a host that it has already. */
void sample_add(struct sample *sample, struct host *host);
void sample_add_random(struct sample *sample, const struct candidates *candidates, struct rng *rng);
struct host *candidates_find(const struct candidates *candidates, const struct placer *placer, node_id node);
/* The one that ranks highest for a hash. */
struct host *candidates_home(struct candidates *candidates, uint64_t hash);
/* NULL unless it is remembered. */
struct sending *placer_recall(struct placer *placer, uint64_t hash);
void placer_remember(struct placer *placer, uint64_t hash, node_id node, uint64_t now_ns);

/* As a power of two of nanoseconds. */
enum { FADING_HALF_LIFE_LOG = 31 };

static inline uint32_t halve(uint32_t value, uint64_t times) {
    return times < 32 ? value >> times : 0;
}

static inline uint32_t *fade(struct fading_count *f, uint64_t now_ns) {
    uint32_t period = (uint32_t)(now_ns >> FADING_HALF_LIFE_LOG);
    if (period > f->period) *f = (struct fading_count){halve(f->count, period - f->period), period};
    return &f->count;
}
