#include "cluster/placement_private.h"

#include "base/clock.h"
#include "base/memory.h"

enum { MEMORY_EXHAUSTED_PERCENT = 95 };

/* After this long any new report is believed, so that one from before a node's clock was reset cannot stand for good.
 */
#define LOAD_STANDS_NS (10 * NS_PER_S)

struct placer *placer_new(uint32_t cloud_above_percent) {
    struct placer *placer = must_new(struct placer);
    placer->cloud_above_percent = cloud_above_percent;
    return placer;
}

void placer_free(struct placer *placer) {
    if (!placer) return;
    pools_free(placer);
    struct host *host = placer->hosts;
    HASH_CLEAR(hh, placer->hosts);
    for (struct host *next; host; host = next) {
        next = host->hh.next;
        free(host);
    }
    free(placer);
}

struct host *placer_find(const struct placer *placer, node_id node) {
    struct host *host;
    HASH_FIND_BYHASHVALUE(hh, placer->hosts, &node, sizeof node, (unsigned)rng_mix(node), host);
    return host;
}

/* Tasks queue on a node that is busy, so a cloud node that is busy too must stop being preferred. */
static enum tier tier_for_tasks(const struct placer *placer, const struct host *host) {
    uint64_t processors = processors_of(placer, host);
    if (host->is_cloud) return host->in_flight < processors ? TIER_CLOUD : TIER_CROWDED;
    bool is_crowded = (uint64_t)host->in_flight * 100 >= processors * placer->cloud_above_percent ||
                      host->load.memory_used >= placer->cloud_above_percent;
    return is_crowded ? TIER_CROWDED : TIER_ROOMY;
}

static enum tier tier_of(const struct placer *placer, const struct host *host) {
    uint64_t with_another = (uint64_t)host->load.sandboxes + host->in_flight + 1;
    if (!host->is_worker || !host->is_callable || host->load.admission != ADMISSION_OPEN ||
        (!placer->is_for_tasks && with_another > host->max_sandboxes) ||
        host->load.memory_used >= MEMORY_EXHAUSTED_PERCENT)
        return TIER_CLOSED;
    if (host->is_suspect) return host->is_cloud ? TIER_SUSPECT_CLOUD : TIER_SUSPECT;
    if (placer->is_for_tasks) return tier_for_tasks(placer, host);
    if (host->is_cloud) return TIER_CLOUD;
    bool is_crowded = with_another * 100 > (uint64_t)host->max_sandboxes * placer->cloud_above_percent ||
                      host->load.memory_used >= placer->cloud_above_percent;
    return is_crowded ? TIER_CROWDED : TIER_ROOMY;
}

void placer_grade(struct placer *placer, struct host *host) {
    enum tier tier = tier_of(placer, host);
    if (tier == host->tier) return;
    if (host->tier == TIER_CLOSED) placer->open_count++;
    if (tier == TIER_CLOSED) placer->open_count--;
    host->tier = tier;
    placer->tier_version++;
}

static void set_worker(struct placer *placer, struct host *host, bool is_worker) {
    placer->worker_count = placer->worker_count - host->is_worker + is_worker;
    host->is_worker = is_worker;
    placer->roster_version++;
}

static bool load_is_later(const struct host *host, const struct member_load *load, uint64_t now_ns) {
    return load->stamp_ms > host->load.stamp_ms || now_ns > host->load_heard_ns + LOAD_STANDS_NS;
}

static void take_load(struct host *host, const struct member_load *load, bool is_from_answer, uint64_t now_ns) {
    host->load = *load;
    host->load_heard_ns = now_ns;
    host->load_is_from_answer = is_from_answer;
}

void placer_update(struct placer *placer, const struct member *member, bool is_linked, uint64_t now_ns) {
    struct host *host = placer_find(placer, member->id);
    bool is_new_run = !host || host->run != member->run;
    if (!host) {
        host = must_new(struct host);
        host->id = member->id;
        host->tier = TIER_CLOSED;
        HASH_ADD_BYHASHVALUE(hh, placer->hosts, id, sizeof host->id, (unsigned)rng_mix(host->id), host);
    }
    const struct member_profile *profile = member->profile;
    bool is_worker = !profile->front_only && member->state != MEMBER_FENCED;
    if (is_new_run || host->profile != profile || host->is_worker != is_worker) set_worker(placer, host, is_worker);
    host->member = member;
    host->run = member->run;
    host->profile = profile;
    host->max_sandboxes = profile->max_sandboxes;
    host->is_cloud = profile->cloud;
    host->is_callable = is_linked && member_answers(member);
    host->is_suspect = member->state == MEMBER_SUSPECT;

    bool is_new_report = member->load.stamp_ms != host->gossip_stamp_ms;
    host->gossip_stamp_ms = member->load.stamp_ms;
    if (is_new_run || (is_new_report && load_is_later(host, &member->load, now_ns)))
        take_load(host, &member->load, false, now_ns);
    else if (!host->load_is_from_answer && member->load.stamp_ms == host->load.stamp_ms)
        host->load = member->load;
    placer_grade(placer, host);
}

void placer_forget(struct placer *placer, node_id node) {
    struct host *host = placer_find(placer, node);
    if (!host) return;
    set_worker(placer, host, false);
    placer_grade(placer, host);
    HASH_DEL(placer->hosts, host);
    free(host);
}

void placer_release(struct placer *placer, node_id node, uint32_t count, const struct member_load *load,
                    uint64_t now_ns) {
    struct host *host = placer_find(placer, node);
    if (!host) return;
    /* It may have been forgotten and have come back since they were placed. */
    host->in_flight -= count < host->in_flight ? count : host->in_flight;
    /* Answers come in order, and several may fall within a millisecond. */
    if (load && (load->stamp_ms == host->load.stamp_ms || load_is_later(host, load, now_ns)))
        take_load(host, load, true, now_ns);
    placer_grade(placer, host);
}

bool placer_has_room(const struct placer *placer) {
    return placer->open_count > 0;
}
