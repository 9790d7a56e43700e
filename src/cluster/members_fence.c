/* Giving up on silent members, which only one side of a partition may do. */
#include "cluster/members_state.h"

#include <sys/param.h>

/* Long enough for every rumour of it as alive to have died out. */
#define FORGOTTEN_KEPT_NS (3600 * NS_PER_S)

/* Ages travel in whole seconds, so fences that are closer than this have no order. */
#define SIMULTANEOUS_NS ((int64_t)(2 * NS_PER_S))

static struct fence fence_of(const struct members *m, const struct report *r) {
    uint64_t age_s = r->fence_age_s < FENCE_KEPT_S ? r->fence_age_s : FENCE_KEPT_S;
    return (struct fence){.is_set = true,
                          .has_author = r->has_author,
                          .epoch = r->epoch,
                          .author_epoch = r->author_epoch,
                          .author = r->author,
                          .made_ns = (int64_t)m->now_ns - (int64_t)(age_s * NS_PER_S)};
}

static const struct fence *earlier_fence_of_author(const struct members *m, const struct fence *f) {
    const struct entry *author = f->has_author ? table_find(m, f->author) : NULL;
    if (!author || !author->fence.is_set || author->fence.epoch < f->author_epoch) return NULL;
    return author->fence.made_ns + SIMULTANEOUS_NS < f->made_ns ? &author->fence : NULL;
}

bool fence_is_void(const struct members *m, const struct report *r) {
    if (r->standing != STANDING_FENCED) return false;
    struct fence told = fence_of(m, r);
    /* The author's own fence may be void in its turn. */
    bool is_void = false;
    for (const struct fence *f = &told; (f = earlier_fence_of_author(m, f));) is_void = !is_void;
    return is_void;
}

/* Whoever holds a fence holds it for good, so the way past one that should not count is a new epoch. */
static void step_past_fence(struct members *m) {
    if (m->self->standing != STANDING_FENCED && !m->rejoin_revision) m->rejoin_revision = ++m->revision;
}

/* Its fence has expired there, but a node that has been down meanwhile still has it, and cannot tell its age. */
void fence_note_forgotten(struct members *m) {
    for (uint32_t i = 0; i < m->count; i++) m->slots[i].entry->is_remembered = m->slots[i].entry->is_long_lost = false;
    if (!m->self->member.profile->front_only) step_past_fence(m);
}

void fence_take_own(struct members *m, const struct report *r) {
    if (!fence_is_void(m, r) || r->epoch > m->self->member.epoch)
        fence_apply(m, m->self, r);
    else
        step_past_fence(m);
}

void fence_apply(struct members *m, struct entry *e, const struct report *r) {
    bool was_fenced = e->standing == STANDING_FENCED;
    if (was_fenced && r->epoch == e->member.epoch) return;
    e->member.epoch = r->epoch;
    e->fence = fence_of(m, r);
    e->since_ns = e->fence.made_ns;
    m->revision++;
    entry_set_standing(m, e, STANDING_FENCED);
    if (e != m->self) {
        rumour_start(m, e);
        return;
    }
    m->joining.knows_epoch = true;
    if (!was_fenced) m->rejoin_revision = 0;                  /* its sandboxes must end first */
    if (m->rejoin_revision) m->rejoin_revision = m->revision; /* the epoch being saved is no longer high enough */
    if (!was_fenced && m->is_running && m->effects->on_fenced) m->effects->on_fenced(m->context);
}

static void give_up(struct members *m, struct entry *e) {
    if (!e->member.profile->front_only) {
        const struct member *self = &m->self->member;
        struct report fence = {
            .epoch = e->member.epoch, .has_author = true, .author = self->id, .author_epoch = self->epoch};
        fence_apply(m, e, &fence);
        return;
    }
    e->since_ns = (int64_t)m->now_ns;
    entry_set_standing(m, e, STANDING_DROPPED);
    rumour_start(m, e);
}

static bool is_silent(const struct entry *e) {
    return e->member.state == MEMBER_SILENT && !e->is_forgotten;
}

void fence_note_sign_of_life(struct members *m, struct entry *e) {
    if (e->voters_until_ns < m->last_voter_ns) m->revision++; /* it has gained a voter */
    /* It is not yet missed while its next load, or the one after, may be on the way. */
    e->voters_until_ns = (int64_t)(m->now_ns + 2 * loads_period_ns(m));
}

/* By their beats, and not by their standing: a node that is cut off takes long to suspect every one of many. Members
 * that came after the candidate fell silent are unknown on its side, which counts its own majority without them. */
static bool has_heard_majority(const struct members *m, const struct entry *candidate, uint64_t since_ns) {
    /* The list of a node that has met nobody may be of any age. */
    if (m->phase != PHASE_SHOWN || candidate->voters_until_ns == NEVER_NS) return false;
    uint32_t voters = 0, heard = 0;
    bool has_lowest = false;
    for (uint32_t i = 0; i < m->count; i++) {
        const struct entry *e = m->slots[i].entry;
        if (!entry_votes(e) || (e != candidate && e->voter_since_ns > candidate->voters_until_ns)) continue;
        bool is_heard = e == m->self || (standing_answers(e->standing) && e->heard_ns > since_ns);
        if (voters++ == 0) has_lowest = is_heard;
        heard += is_heard;
    }
    return 2 * heard > voters || (2 * heard == voters && has_lowest);
}

void fence_review(struct members *m) {
    uint32_t silent_count = 0, silent_workers = 0;
    for (uint32_t i = 0; i < m->count && answering_count(m) + m->standing_counts[STANDING_FENCED] < m->count; i++) {
        if (standing_answers(m->slots[i].standing) || !is_silent(m->slots[i].entry)) continue;
        silent_count++;
        silent_workers += !m->slots[i].entry->member.profile->front_only;
    }
    uint64_t patience_ns = loads_patience_ns(m);
    /* A majority that is lost goes unnoticed for up to the patience, so no grace period may be shorter. */
    uint64_t grace_ns = MAX(m->fence_after_ns, patience_ns);
    for (uint32_t i = 0; i < m->count && silent_count; i++) {
        struct entry *e = m->slots[i].entry;
        if (standing_answers(m->slots[i].standing) || !is_silent(e)) continue;
        uint64_t silent_ns = MAX((uint64_t)e->since_ns, e->heard_ns);
        if (!has_heard_majority(m, e, MAX(m->now_ns, patience_ns) - patience_ns))
            e->majority_since_ns = 0;
        else if (e->majority_since_ns == 0)
            e->majority_since_ns = m->now_ns;
        uint64_t due_ns = MAX(silent_ns, e->majority_since_ns) + grace_ns;
        bool has_majority = e->majority_since_ns && m->now_ns >= due_ns && has_heard_majority(m, e, due_ns);
        /* Forgetting front-ends could turn a minority into a majority, which matters only with someone to fence. */
        if (has_majority || (silent_workers == 0 && m->now_ns >= silent_ns + grace_ns)) give_up(m, e);
    }
}

void fence_expire(struct members *m) {
    for (uint32_t i = m->count; i-- > 0;) {
        struct entry *e = m->slots[i].entry;
        if (standing_answers(m->slots[i].standing) || e == m->self) continue;
        uint64_t age_ns = entry_age_ns(e, m->now_ns);
        if (age_ns > FENCE_KEPT_S / 2 * NS_PER_S) e->is_long_lost = true;
        if (e->is_forgotten ? age_ns > FORGOTTEN_KEPT_NS
                            : e->standing == STANDING_FENCED && age_ns > FENCE_KEPT_S * NS_PER_S)
            table_remove(m, e);
    }
    /* Ages are saved, rather than dates, so that a wrong clock cannot lift a fence. */
    if (m->standing_counts[STANDING_FENCED]) m->revision++;
}

int members_fence(struct members *m, node_id node, uint64_t now_ns, dsec_error *err) {
    m->now_ns = now_ns;
    struct entry *e = table_find(m, node);
    if (!e || e->is_forgotten) return error_set(err, -ESRCH, "there is no node %s", node_id_format(node).text);
    if (e == m->self || !is_silent(e))
        return error_set(err, -EBUSY, "node %s is not silent", node_id_format(node).text);
    give_up(m, e);
    if (m->phase == PHASE_SHOWN) rumours_spread(m);
    return 0;
}

void members_rejoin(struct members *m) {
    if (m->self->standing == STANDING_FENCED && !m->rejoin_revision) m->rejoin_revision = ++m->revision;
}

void members_saved(struct members *m, uint64_t revision, uint64_t now_ns) {
    if (!m->rejoin_revision || revision < m->rejoin_revision) return;
    m->now_ns = now_ns;
    m->rejoin_revision = 0;
    m->self->member.epoch++;
    entry_set_standing(m, m->self, m->phase == PHASE_SEEKING ? STANDING_UNHEARD : STANDING_ALIVE);
    restart_timers(m);
    assert_self(m);
}
