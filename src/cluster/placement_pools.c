/* Which hosts suit a demand, and which of those can take it now. Both are kept until they may have changed. */
#include "cluster/placement_private.h"

#include "base/memory.h"
#include "cluster/rendezvous.h"
#include "cluster/summary.h"

enum { POOL_WAYS = 4 };

/* The workers that have a backend and some devices, meet some constraints and lie within some spreads, whatever their
 * state. */
struct pool {
    uint64_t hash;
    char *backend, **constraints;
    struct buffer devices; /* in words */
    struct spread *spreads;
    size_t constraint_count, spread_count;

    uint64_t roster_version;
    struct host **hosts;
    uint32_t count;
    bool has_cloud;

    struct candidates candidates;
    bool candidates_stand; /* they are those of a demand without refusers, at `tier_version` */
    uint64_t tier_version;
};

static void pool_free(struct pool *pool) {
    if (!pool) return;
    for (size_t i = 0; i < pool->constraint_count; i++) free(pool->constraints[i]);
    free(pool->constraints);
    free(pool->backend);
    buffer_fini(&pool->devices);
    free(pool->spreads);
    free(pool->hosts);
    free(pool->candidates.hosts);
    free(pool->candidates.salts);
    free(pool);
}

void pools_free(struct placer *placer) {
    for (size_t i = 0; i < POOL_SLOTS; i++) pool_free(placer->pools[i]);
}

struct ranked {
    struct host *host;
    uint64_t weight;
};

/* Cloud nodes come last, or a narrow project could be kept to them while the others stand empty. */
static int compare_ranks(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    if (a->host->is_cloud != b->host->is_cloud) return a->host->is_cloud ? 1 : -1;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

static bool has_backend(const char *list, const char *backend) {
    for (const char *name = list;; name++) {
        size_t length = strcspn(name, ",");
        if (length == strlen(backend) && memcmp(name, backend, length) == 0) return true;
        name += length;
        if (!*name) return false;
    }
}

static bool suits(const struct member_profile *profile, const struct demand *demand) {
    return has_backend(profile->backends, demand->backend) &&
           labels_satisfy(profile->labels, demand->constraints, demand->constraint_count) &&
           device_wants_may_fit(demand->devices, profile->devices);
}

void placer_explain_unsuited(const struct placer *placer, const struct demand *demand, dsec_error *err) {
    for (const struct host *host = placer->hosts; host; host = host->hh.next) {
        const struct member *member = host->member;
        if (member->state != MEMBER_FENCED || member->profile->front_only || !suits(member->profile, demand)) continue;
        error_describe(err, -EHOSTUNREACH, "only a node that has been fenced suits it: %s",
                       node_id_format(host->id).text);
        return;
    }
    AUTO_BUFFER struct buffer devices = {0};
    buffer_append_text(&devices, demand->devices.count ? " and offers " : "");
    device_wants_describe(&devices, demand->devices);
    error_describe(err, -ENODEV, "no node%s has the backend \"%.100s\"%.150s%s%.150s%s",
                   demand->spread_count ? " of the project's" : "", demand->backend,
                   (const char *)buffer_data(&devices), demand->constraint_count ? " and meets the constraint " : "",
                   demand->constraint_count ? demand->constraints[0] : "",
                   demand->constraint_count > 1 ? " with the others" : "");
}

/* Spreads come first, so that a project cannot reach further nodes by varying its constraints. */
static void pool_fill(struct pool *pool, const struct placer *placer, const struct demand *demand) {
    size_t room = placer->worker_count, count = 0;
    AUTO_FREE struct ranked *ranks = must_calloc(room, sizeof *ranks);
    for (struct host *host = placer->hosts; host; host = host->hh.next)
        if (host->is_worker) ranks[count++].host = host;
    for (size_t s = 0; s < demand->spread_count; s++) {
        const struct spread *spread = &demand->spreads[s];
        if (spread->max_nodes == 0 || spread->max_nodes >= count) continue;
        for (size_t i = 0; i < count; i++) ranks[i].weight = rendezvous_weight(spread->project, ranks[i].host->id);
        qsort(ranks, count, sizeof *ranks, compare_ranks);
        count = spread->max_nodes;
    }

    pool->hosts = must_realloc(pool->hosts, count * sizeof *pool->hosts);
    pool->candidates.hosts = must_realloc(pool->candidates.hosts, count * sizeof *pool->candidates.hosts);
    pool->candidates.salts = must_realloc(pool->candidates.salts, count * sizeof *pool->candidates.salts);
    pool->count = 0;
    pool->has_cloud = pool->candidates_stand = false;
    pool->roster_version = placer->roster_version;
    for (size_t i = 0; i < count; i++) {
        if (!suits(ranks[i].host->member->profile, demand)) continue;
        pool->hosts[pool->count++] = ranks[i].host;
        pool->has_cloud |= ranks[i].host->is_cloud;
    }
}

uint64_t demand_hash_needs(const struct demand *demand) {
    uint64_t hash = summary_hash(demand->backend);
    for (size_t i = 0; i < demand->constraint_count; i++) hash = rng_mix(hash) + summary_hash(demand->constraints[i]);
    for (size_t i = 0; i < demand->devices.count; i++)
        hash =
            rng_mix(hash ^ summary_hash(demand->devices.items[i]->kind)) + device_want_count(demand->devices.items[i]);
    return hash;
}

static uint64_t demand_hash(const struct demand *demand) {
    uint64_t hash = demand_hash_needs(demand);
    for (size_t i = 0; i < demand->spread_count; i++)
        hash = rng_mix(hash ^ demand->spreads[i].project) + demand->spreads[i].max_nodes;
    return hash;
}

static bool pool_is_for(const struct pool *pool, const struct demand *demand) {
    if (pool->constraint_count != demand->constraint_count || pool->spread_count != demand->spread_count ||
        strcmp(pool->backend, demand->backend) != 0)
        return false;
    for (size_t i = 0; i < demand->constraint_count; i++)
        if (strcmp(pool->constraints[i], demand->constraints[i]) != 0) return false;
    for (size_t i = 0; i < demand->spread_count; i++)
        if (pool->spreads[i].project != demand->spreads[i].project ||
            pool->spreads[i].max_nodes != demand->spreads[i].max_nodes)
            return false;
    if (demand->devices.count == 0) return buffer_size(&pool->devices) == 1;
    AUTO_BUFFER struct buffer devices = {0};
    device_wants_describe(&devices, demand->devices);
    return strcmp((const char *)buffer_data(&devices), (const char *)buffer_data(&pool->devices)) == 0;
}

static struct pool *pool_new(const struct demand *demand, uint64_t hash) {
    struct pool *pool = must_new(struct pool);
    pool->hash = hash;
    pool->backend = must_strdup(demand->backend);
    pool->constraint_count = demand->constraint_count;
    pool->constraints = must_calloc(demand->constraint_count + 1, sizeof *pool->constraints);
    for (size_t i = 0; i < demand->constraint_count; i++) pool->constraints[i] = must_strdup(demand->constraints[i]);
    device_wants_describe(&pool->devices, demand->devices);
    pool->spread_count = demand->spread_count;
    pool->spreads = must_calloc(demand->spread_count + 1, sizeof *pool->spreads);
    for (size_t i = 0; i < demand->spread_count; i++) pool->spreads[i] = demand->spreads[i];
    return pool;
}

/* Each set of slots keeps its pools in the order of their last use, and drops the last to make room. */
static struct pool *pool_find(struct placer *placer, const struct demand *demand) {
    uint64_t hash = demand_hash(demand);
    struct pool **set = &placer->pools[hash % (POOL_SLOTS / POOL_WAYS) * POOL_WAYS], *pool = NULL;
    size_t way = 0;
    for (; way < POOL_WAYS && !pool; way++)
        if (set[way] && set[way]->hash == hash && pool_is_for(set[way], demand)) pool = set[way];
    if (!pool) {
        pool_free(set[POOL_WAYS - 1]);
        pool = pool_new(demand, hash);
    }
    while (--way > 0) set[way] = set[way - 1];
    set[0] = pool;
    if (pool->roster_version != placer->roster_version) pool_fill(pool, placer, demand);
    return pool;
}

/* What one cloud node refuses, the rest most likely will: they share a store. */
static bool cloud_has_refused(const struct placer *placer, const struct demand *demand) {
    for (size_t i = 0; i < demand->refuser_count; i++) {
        const struct host *host = placer_find(placer, demand->refusers[i]);
        if (host && host->is_cloud) return true;
    }
    return false;
}

/* Returns whether any host has yet to refuse. */
static bool gather_candidates(struct pool *pool, const struct placer *placer, const struct demand *demand) {
    bool may_overflow = pool->has_cloud && !cloud_has_refused(placer, demand), has_hope = false;
    struct candidates *candidates = &pool->candidates;
    enum tier best = TIER_CLOSED;
    candidates->count = 0;
    candidates->home = NULL;
    for (uint32_t i = 0; i < pool->count; i++) {
        struct host *host = pool->hosts[i];
        if (demand_was_refused_by(demand, host->id)) continue;
        has_hope = true;
        enum tier tier = host->tier == TIER_CROWDED && !may_overflow ? TIER_ROOMY : host->tier;
        if (tier == TIER_CLOSED || tier > best) continue;
        if (tier < best) candidates->count = 0;
        best = tier;
        candidates->hosts[candidates->count] = host;
        candidates->salts[candidates->count++] = rng_mix(host->id);
    }
    pool->candidates_stand = demand->refuser_count == 0;
    pool->tier_version = placer->tier_version;
    return has_hope;
}

enum placement pools_filter(struct candidates **out, struct placer *placer, const struct demand *demand) {
    if (placer->worker_count == 0) return PLACEMENT_FULL;
    struct pool *pool = pool_find(placer, demand);
    if (pool->count == 0) return PLACEMENT_UNSUITED;
    bool stand = pool->candidates_stand && pool->tier_version == placer->tier_version && demand->refuser_count == 0;
    if (!stand && !gather_candidates(pool, placer, demand)) return PLACEMENT_REFUSED;
    *out = &pool->candidates;
    return pool->candidates.count ? PLACED : PLACEMENT_FULL;
}
