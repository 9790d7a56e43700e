/* Samples a few of the hosts that can take a sandbox, and takes the one that costs least. */
#include "cluster/placement_private.h"

#include "cluster/summary.h"

/* As a power of two of nanoseconds: about half a second. */
enum { STARTING_HALF_LIFE_LOG = 29 };

/* The unit of cost is one fetch of a cold image. A home is expected to fetch its images anyway, for the sandboxes that
 * other front-ends send it. A summary can be wrong, and must not draw a sandbox away from its home by itself. */
#define COST_AT_HOME 0.1F
#define COST_BY_HEARSAY 0.3F
#define COST_OF_ANOTHER_IMAGE 0.1F
/* To save a fetch, a node is sent this many more than the others, and this fraction more. Since each front-end bounds
 * its own excess, their sum is bounded too, however stale their reports are. */
#define SLACK_COUNT 4.0F
#define SLACK_FRACTION 0.2F
/* Each of these costs as much as a fetch. Queued starts include other front-ends', so they vary more. */
#define STARTS_PER_FETCH 128.0F
#define CPU_PRESSURE_PER_FETCH 100.0F
#define MEMORY_PRESSURE_PER_FETCH 25.0F
/* Keeps a handful of sandboxes from looking like a great imbalance between nodes that are nearly empty. */
#define FEW_SANDBOXES 8.0F

static float starts_queued(const struct host *host, uint64_t now_ns) {
    uint64_t age_ns = now_ns > host->load_heard_ns ? now_ns - host->load_heard_ns : 0;
    return (float)halve(host->load.starting, age_ns >> STARTING_HALF_LIFE_LOG) + (float)host->in_flight;
}

static float sandboxes_of(const struct host *host) {
    return (float)host->load.sandboxes + (float)host->in_flight;
}

/* The whole stack is hashed. Its rarest image may lie at any height, and a popular one would name one node for all. */
static struct host *home_of(struct candidates *candidates, const struct demand *demand) {
    uint64_t stack = 0;
    for (size_t i = 0; i < demand->image_count; i++) stack += demand->images[i];
    return candidates_home(candidates, stack);
}

/* An image that is asked for more often than there are nodes will soon be on all of them, wherever it goes now. A stack
 * of such images has no home, which every front-end would otherwise favour. */
static void sample_draw(struct sample *sample, struct placer *placer, struct candidates *candidates,
                        const struct demand *demand, uint64_t now_ns, struct rng *rng) {
    uint32_t common = candidates->count + (uint32_t)SLACK_COUNT, rarest = UINT32_MAX;
    for (size_t i = 0; i < demand->image_count; i++) {
        struct sending *sending = placer_recall(placer, demand->images[i]);
        uint32_t times = sending ? *fade(&sending->times, now_ns) : 0;
        if (times < rarest) rarest = times;
        if (sending && times <= common && sample->count < RECALLED_IMAGES)
            sample_add(sample, candidates_find(candidates, placer, sending->node));
    }
    sample->fetch_weight = rarest <= common ? 1 : (float)common / (float)rarest;
    sample->home = rarest <= common ? home_of(candidates, demand) : NULL;
    sample_add(sample, sample->home ? sample->home : candidates->hosts[rng_below(rng, candidates->count)]);
    sample_add_random(sample, candidates, rng);
}

static float fetch_cost(struct placer *placer, const struct host *host, bool is_home, const struct demand *demand) {
    size_t missing = 0, sent = 0;
    for (size_t i = 0; i < demand->image_count; i++) {
        if (summary_has(host->member->summary, demand->images[i])) continue;
        const struct sending *sending = placer_recall(placer, demand->images[i]);
        if (sending && sending->node == host->id)
            sent++;
        else
            missing++;
    }
    if (missing) return is_home ? COST_AT_HOME : 1 + COST_OF_ANOTHER_IMAGE * (float)(missing - 1);
    return is_home || sent ? 0 : COST_BY_HEARSAY;
}

/* Counts are scaled to a node of the sample's mean size. How full a node is counts as a few more sandboxes sent: that
 * decides a trickle, while a burst, which is quickest when every node starts a like part, leans only a little. */
static struct host *cheapest(const struct sample *sample, struct placer *placer, const struct demand *demand,
                             uint64_t now_ns) {
    float size = 0, sandboxes = 0, sent = 0, count = (float)sample->count;
    for (uint32_t i = 0; i < sample->count; i++) {
        size += (float)sample->hosts[i]->max_sandboxes;
        sandboxes += sandboxes_of(sample->hosts[i]);
        sent += (float)*fade(&sample->hosts[i]->sent, now_ns);
    }
    float usual_sandboxes = sandboxes / count + FEW_SANDBOXES, slack = SLACK_COUNT + SLACK_FRACTION * sent / count;
    /* Fullness needs its whole weight only to outbid a cache. */
    float lean = 1 + (SLACK_COUNT - 1) * sample->fetch_weight;

    struct host *best = sample->hosts[0];
    float least = 0;
    for (uint32_t i = 0; i < sample->count; i++) {
        struct host *host = sample->hosts[i];
        float scale = size / count / (float)host->max_sandboxes;
        float fullness = scale * sandboxes_of(host) / usual_sandboxes + (float)host->load.memory_used / 100;
        float cost = sample->fetch_weight * fetch_cost(placer, host, host == sample->home, demand) +
                     (scale * (float)host->sent.count + lean * fullness) / slack +
                     scale * starts_queued(host, now_ns) / STARTS_PER_FETCH +
                     (float)host->load.cpu_pressure / CPU_PRESSURE_PER_FETCH +
                     (float)host->load.memory_pressure / MEMORY_PRESSURE_PER_FETCH;
        if (i == 0 || cost < least) {
            best = host;
            least = cost;
        }
    }
    return best;
}

static enum placement take_only(struct host **out, const struct placer *placer, const struct demand *demand) {
    struct host *host = *out = placer_find(placer, *demand->only);
    if (!host || !host->is_worker) return PLACEMENT_UNSUITED;
    if (demand_was_refused_by(demand, host->id)) return PLACEMENT_REFUSED;
    return host->tier == TIER_CLOSED ? PLACEMENT_FULL : PLACED;
}

static enum placement take_best(struct host **out, struct placer *placer, const struct demand *demand, uint64_t now_ns,
                                struct rng *rng) {
    struct candidates *candidates;
    enum placement placement = pools_filter(&candidates, placer, demand);
    if (placement != PLACED) return placement;
    struct sample sample = {0};
    sample_draw(&sample, placer, candidates, demand, now_ns, rng);
    *out = cheapest(&sample, placer, demand, now_ns);
    return PLACED;
}

enum placement placer_choose(node_id *out, struct placer *placer, const struct demand *demand, uint64_t now_ns,
                             struct rng *rng) {
    struct host *host = NULL;
    enum placement placement =
        demand->only ? take_only(&host, placer, demand) : take_best(&host, placer, demand, now_ns, rng);
    if (placement != PLACED) return placement;
    ++*fade(&host->sent, now_ns);
    host->in_flight++;
    placer_grade(placer, host);
    for (size_t i = 0; i < demand->image_count; i++) placer_remember(placer, demand->images[i], host->id, now_ns);
    *out = host->id;
    return PLACED;
}
