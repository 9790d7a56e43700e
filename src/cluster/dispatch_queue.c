/* The sandboxes that wait for a node: whose turn it is, where each goes, and when to give up. */
#include "base/clock.h"
#include "base/memory.h"
#include "cluster/dispatch_private.h"

#include <stdio.h>

#define WINDOW_NS (10 * NS_PER_S)
#define GRUDGE_NS (2 * NS_PER_S)
enum { RETRY_MIN_MS = 1000, RETRY_MAX_MS = 60000 };

/* Orders of one project share a lane if the same nodes suit them, so one try speaks for them all. */
static uint64_t lane_of(const struct order *order) {
    const struct demand *demand = &order->terms.demand;
    uint64_t lane = demand_hash_needs(demand);
    for (size_t i = 0; i < demand->spread_count; i++) lane = rng_mix(lane) + demand->spreads[i].max_nodes;
    for (size_t i = 0; i < order->refuser_count; i++) lane += rng_mix(order->refusers[i] + UINT64_C(1));
    return demand->only ? rng_mix(lane + 1) + *demand->only : lane;
}

void queue_add_refuser(struct order *order, node_id node, bool is_faulty, const dsec_error *why) {
    for (size_t i = 0; i < order->refuser_count; i++)
        if (order->refusers[i] == node) return;
    size_t last = order->refuser_count++, at = is_faulty ? last : last - order->faulty_count;
    order->refusers = must_realloc(order->refusers, order->refuser_count * sizeof node);
    if (at < last) order->refusers[last] = order->refusers[at];
    order->refusers[at] = node;
    if (is_faulty && order->faulty_count++ == 0) order->forgive_at_ns = order->d->now_ns + GRUDGE_NS;
    free(order->last_refusal);
    order->last_refusal = must_copy(why, sizeof *why);
    fair_queue_remove(order->d->queue, &order->turn); /* its lane has changed */
}

/* One sandbox's bad luck must not close a node to the rest of its order. A node that keeps failing cordons itself. */
static void forgive(struct order *order) {
    order->refuser_count -= order->faulty_count;
    order->faulty_count = 0;
    fair_queue_remove(order->d->queue, &order->turn);
}

void queue_join(struct order *order) {
    if (order->faulty_count > 0 && order->forgive_at_ns <= order->d->now_ns) forgive(order);
    if (order->faulty_count > 0) dispatch_set_alarm(order->d, order->forgive_at_ns);
    if (order->turn.lane || !order->in_state[SLOT_WAITING]) return;
    fair_queue_add(order->d->queue, &order->turn, order->terms.project, lane_of(order));
    order->d->has_newcomers = true;
}

static void slide_window(struct dispatcher *d) {
    uint64_t age_ns = d->now_ns - d->window_start_ns;
    if (age_ns < WINDOW_NS) return;
    d->placed_before = age_ns < 2 * WINDOW_NS ? d->placed_in_window : 0;
    d->placed_in_window = 0;
    d->window_start_ns = d->now_ns;
}

/* How long the queue would take at the rate that room has lately come free, varied so that callers do not return as
 * one. */
static uint32_t retry_after_ms(struct dispatcher *d) {
    slide_window(d);
    uint64_t span_ms = (d->now_ns - d->window_start_ns + WINDOW_NS) / NS_PER_MS;
    uint64_t wait_ms = d->waiting_count * span_ms / (d->placed_before + d->placed_in_window + 1);
    wait_ms = wait_ms < 2 * RETRY_MIN_MS ? 2 * RETRY_MIN_MS : wait_ms > RETRY_MAX_MS ? RETRY_MAX_MS : wait_ms;
    return (uint32_t)wait_ms - rng_below(&d->rng, (uint32_t)wait_ms / 2);
}

/* Not while a key's homes may yet say that the sandboxes exist. The order comes back when they have answered. */
static void fail_waiting(struct order *order, const dsec_error *failure, uint32_t retry_ms) {
    fair_queue_remove(order->d->queue, &order->turn);
    if (order->terms.key && !order->knows_key) return;
    for (struct slot *slot; (slot = order->in_state[SLOT_WAITING]);) {
        slot_fail(order, slot, failure);
        slot->retry_after_ms = retry_ms;
    }
}

void queue_expire(struct order *order) {
    struct dispatcher *d = order->d;
    if (!order->in_state[SLOT_WAITING]) return;
    if (d->now_ns < order->terms.queue_until_ns) {
        dispatch_set_alarm(d, order->terms.queue_until_ns);
        return;
    }
    uint32_t retry_ms = retry_after_ms(d);
    dsec_error failure;
    char subject[64] = "no node that suits it had";
    const node_id *only = order->terms.demand.only;
    if (only)
        snprintf(subject, sizeof subject, "its group is on node %s, which did not have", node_id_format(*only).text);
    error_describe(&failure, -EAGAIN, "%s room%s in time; try again in %" PRIu32 " seconds", subject,
                   order->terms.demand.devices.count ? " and free devices" : "", (retry_ms + 999) / 1000);
    fail_waiting(order, &failure, retry_ms);
}

static void fail_unsuited(struct order *order) {
    dsec_error failure;
    const struct demand *demand = &order->terms.demand;
    if (demand->only)
        error_describe(&failure, -EHOSTUNREACH, "its group was on node %s, which has been given up; try again",
                       node_id_format(*demand->only).text);
    else
        placer_explain_unsuited(order->d->placer, demand, &failure);
    fail_waiting(order, &failure, 0);
}

static void on_all_refused(struct order *order) {
    if (order->faulty_count == 0) {
        fail_waiting(order, order->last_refusal, 0);
        return;
    }
    forgive(order);
    order_rest(order);
}

static void assign(struct order *order, node_id node) {
    struct dispatcher *d = order->d;
    struct slot *slot = order->in_state[SLOT_WAITING];
    slot->place.id.node = node;
    slot->place.is_new = slot->is_own = slot->is_counted = true;
    slot->resends = 0;
    d->effects->fill_secret(d->context, &slot->place.id);
    d->placed_in_window++;
    fair_queue_served(&order->turn);
    slot_move(order, slot, order->terms.key ? SLOT_PROPOSED : SLOT_DUE);
}

void queue_serve(struct dispatcher *d) {
    bool is_worthwhile = d->has_newcomers || (d->has_news_of_room && placer_has_room(d->placer));
    d->has_newcomers = d->has_news_of_room = false;
    if (!is_worthwhile) return;
    slide_window(d);
    for (struct fair_entry *turn; (turn = fair_queue_first(d->queue));) {
        struct order *order = CONTAINER_OF(turn, struct order, turn);
        struct demand demand = order->terms.demand;
        demand.refusers = order->refusers;
        demand.refuser_count = order->refuser_count;
        node_id node;
        enum placement placement = placer_choose(&node, d->placer, &demand, d->now_ns, &d->rng);
        if (placement == PLACED)
            assign(order, node);
        else if (placement == PLACEMENT_FULL)
            fair_queue_set_aside(turn);
        else if (placement == PLACEMENT_REFUSED && order->last_refusal)
            on_all_refused(order);
        else
            fail_unsuited(order);
    }
    fair_queue_restore(d->queue);
}
