/* Requests to nodes: gathering what is due into them, and what their answers mean for each sandbox. */
#include "base/memory.h"
#include "cluster/dispatch_private.h"

#include <utlist.h>

enum {
    FAULTS_MAX = 3,    /* nodes that may fail to start one sandbox */
    RESENDS_MAX = 100, /* of one id, to a node that gossip still holds to be alive */
    SETBACKS_BEFORE_REST = 2,
    /* On the wire, at most. */
    PLACE_BYTES = 40,
    PART_BYTES = 128,
};
/* Half of a message. A single part can be larger, but never fills one. */
#define BATCH_BYTES (2 * MIB)

struct request {
    struct batch batch;
    struct dispatcher *d;
    struct destination {
        uint32_t node, is_claim, has_witness, witness;
    } destination;
    size_t bytes;
    uint32_t counted; /* of its sandboxes, those that the placer holds to be in flight */
    UT_hash_handle hh;
};

static struct request *request_of(struct batch *batch) {
    return CONTAINER_OF(batch, struct request, batch);
}

static void send_request(struct dispatcher *d, struct request *r) {
    HASH_DEL(d->gathering, r);
    d->effects->send(d->context, &r->batch);
}

void batches_send(struct dispatcher *d) {
    while (d->gathering) send_request(d, d->gathering);
}

static struct request *request_with_room(struct dispatcher *d, struct destination to, size_t bytes) {
    struct request *r;
    HASH_FIND(hh, d->gathering, &to, sizeof to, r);
    if (r && r->bytes + bytes <= BATCH_BYTES) return r;
    if (r) send_request(d, r);
    r = must_new(struct request);
    r->batch = (struct batch){to.node, to.is_claim, to.has_witness, to.witness};
    r->d = d;
    r->destination = to;
    HASH_ADD(hh, d->gathering, destination, sizeof to, r);
    return r;
}

/* For an array whose capacity is the power of two at or above its count. */
static void *with_room_for_one(void *items, uint32_t count, size_t size) {
    return count & (count - 1) ? items : must_realloc(items, (count ? 2 * (size_t)count : 1) * size);
}

static struct batch_part *part_for(struct request *r, struct order *order, size_t bytes) {
    struct batch *b = &r->batch;
    if (b->part_count > 0 && b->parts[b->part_count - 1].order == order) return &b->parts[b->part_count - 1];
    b->parts = with_room_for_one(b->parts, b->part_count, sizeof *b->parts);
    b->parts[b->part_count] = (struct batch_part){order, order->terms.owner};
    order->references++;
    r->bytes += bytes;
    return &b->parts[b->part_count++];
}

static void add_place(struct batch_part *part, const struct place *place) {
    part->places = with_room_for_one(part->places, part->count, sizeof *place);
    part->places[part->count++] = *place;
}

static void gather_claim(struct order *order) {
    struct dispatcher *d = order->d;
    struct slot *slot, *next;
    /* Once it is recorded, a sandbox is bound to its node. */
    DL_FOREACH_SAFE (order->in_state[SLOT_PROPOSED], slot, next) {
        if (contact_is_usable(contact_find(d, slot->place.id.node))) continue;
        slot_uncount(order, slot);
        slot_move(order, slot, SLOT_WAITING);
        dispatch_set_alarm(d, d->now_ns);
    }
    struct homes homes = contacts_for_key(d, order->terms.key);
    bool is_late = d->now_ns >= order->terms.queue_until_ns;
    if (homes.count == 0 || (is_late && order->failed_claims > SETBACKS_BEFORE_REST)) {
        order_rest(order);
        if (is_late)
            order_fail(order,
                       &(dsec_error){-EHOSTUNREACH, "the nodes that record this key cannot be reached; try again"});
        return;
    }
    uint32_t count = order->terms.count;
    if (order->knows_key) DL_COUNT(order->in_state[SLOT_PROPOSED], slot, count);
    size_t bytes = PART_BYTES + (size_t)count * PLACE_BYTES;
    struct destination to = {homes.nodes[0], true, homes.count > 1, homes.count > 1 ? homes.nodes[1] : 0};
    struct batch_part *part = part_for(request_with_room(d, to, bytes), order, bytes);
    part->wants_all = !order->knows_key;
    DL_FOREACH (order->in_state[SLOT_PROPOSED], slot) add_place(part, &slot->place);
    order->is_claiming = true;
}

static void fail_unreachable(struct order *order, struct slot *slot) {
    dsec_error failure;
    struct node_id_text node = node_id_format(slot->place.id.node);
    if (order->terms.is_group)
        error_describe(
            &failure, -EHOSTUNREACH,
            "its group is on node %s, which does not answer; it stays there until that node returns or is fenced",
            node.text);
    else
        error_describe(&failure, -EHOSTUNREACH, "node %s, where this sandbox was placed, does not answer%s", node.text,
                       order->terms.key ? "; the key holds it there until that node returns or is fenced" : "");
    slot_fail(order, slot, &failure);
}

static void gather_start(struct order *order, struct slot *slot) {
    const struct contact *contact = contact_find(order->d, slot->place.id.node);
    bool is_fenced = contact && contact->member->state == MEMBER_FENCED;
    /* A group is remembered for longer than a node that was fenced. */
    if (order->terms.is_group && (is_fenced || (!contact && slot->resends > RESENDS_MAX))) {
        slot_uncount(order, slot);
        slot->place.generation++;
        slot_move(order, slot, SLOT_WAITING);
        dispatch_set_alarm(order->d, order->d->now_ns);
    } else if (is_fenced) {
        slot_uncount(order, slot);
        slot_move(order, slot, SLOT_LOST);
    } else if ((contact && !member_answers(contact->member)) || slot->resends > RESENDS_MAX) {
        fail_unreachable(order, slot);
    } else {
        size_t bytes = PART_BYTES + order->terms.spec_bytes;
        struct request *r = request_with_room(order->d, (struct destination){slot->place.id.node}, bytes + PLACE_BYTES);
        add_place(part_for(r, order, bytes), &slot->place);
        r->bytes += PLACE_BYTES;
        r->counted += slot->is_counted;
        slot->is_counted = false;
        slot_move(order, slot, SLOT_SENT);
    }
}

void batches_gather(struct order *order) {
    if (order->terms.key && !order->is_claiming && (order->in_state[SLOT_PROPOSED] || !order->knows_key))
        gather_claim(order);
    while (!order->failure && order->in_state[SLOT_DUE]) gather_start(order, order->in_state[SLOT_DUE]);
}

static bool same_id(const struct sandbox_id *a, const struct sandbox_id *b) {
    return a->node == b->node && memcmp(a->secret, b->secret, sizeof a->secret) == 0;
}

void dispatch_on_claimed(struct batch *batch, uint32_t part, const struct place *places, uint32_t count,
                         const dsec_error *refusal) {
    if (part >= batch->part_count || batch->parts[part].order->is_done) return;
    struct order *order = batch->parts[part].order;
    order->knows_key = true;
    if (refusal) order_fail(order, refusal);
    for (const struct place *place = places; place < places + count && !order->failure; place++) {
        struct slot *slot = place->index < order->terms.count ? &order->slots[place->index] : NULL;
        if (!slot || slot->state > SLOT_PROPOSED || place->generation < slot->place.generation) continue;
        bool is_ours = slot->state == SLOT_PROPOSED && same_id(&slot->place.id, &place->id);
        if (!is_ours) slot_uncount(order, slot);
        slot->place = *place;
        slot->place.is_new = slot->is_own = is_ours;
        slot_move(order, slot, SLOT_DUE);
    }
}

static void release(struct request *r, const struct member_load *load, uint64_t now_ns) {
    r->d->now_ns = now_ns;
    if (load || r->counted) placer_release(r->d->placer, r->batch.node, r->counted, load, now_ns);
    r->counted = 0;
    r->d->has_news_of_room = true;
}

void dispatch_on_load(struct batch *batch, const struct member_load *load, uint64_t now_ns) {
    release(request_of(batch), load, now_ns);
}

/* NULL once it has had its verdict. */
static struct slot *slot_sent_as(const struct batch_part *part, uint32_t place) {
    struct slot *slot = &part->order->slots[part->places[place].index];
    return slot->state == SLOT_SENT && same_id(&slot->place.id, &part->places[place].id) ? slot : NULL;
}

bool dispatch_on_verdict(struct batch *batch, uint32_t part, uint32_t place, enum verdict verdict,
                         const dsec_error *why) {
    if (part >= batch->part_count || place >= batch->parts[part].count) return false;
    struct order *order = batch->parts[part].order;
    struct slot *slot = slot_sent_as(&batch->parts[part], place);
    /* The kill that was sent when its order failed may have come before the node made it. */
    if (!slot && order->failure && !order->terms.key && verdict == VERDICT_READY)
        buffer_append(&request_of(batch)->d->strays, &batch->parts[part].places[place].id, sizeof(struct sandbox_id));
    if (!slot || (order->failure && verdict == VERDICT_READY)) return false;
    if (verdict == VERDICT_READY) {
        slot_move(order, slot, SLOT_DONE);
        return true;
    }
    if (verdict >= VERDICT_FAILED && why->code == -ESRCH && slot->is_own) {
        /* The caller has not come back for an old sandbox, so it is not to blame. */
        slot_fail(order, slot, &(dsec_error){-EIO, "its node was away for too long to know whether it made it"});
        return false;
    }
    if (verdict >= VERDICT_FAILED || (verdict == VERDICT_FAULT && ++slot->faults == FAULTS_MAX)) {
        slot_fail(order, slot, why);
        return false;
    }
    /* A node's load does not show that its devices are held, so it is passed over until the others have been asked. */
    bool lacks_devices = verdict == VERDICT_FULL && order->terms.demand.devices.count > 0;
    /* A stale id was refused for what held when it was first sent. */
    if (lacks_devices || (verdict != VERDICT_FULL && why->code != -ESTALE))
        queue_add_refuser(order, batch->node, lacks_devices || verdict == VERDICT_FAULT, why);
    else if (++slot->setbacks > SETBACKS_BEFORE_REST)
        order_rest(order);
    slot->place.generation++;
    slot_move(order, slot, SLOT_WAITING);
    return false;
}

/* With a key, another front-end may have sent the same id, so only its own node can say that it was not made. */
static void leave_unanswered(struct order *order, struct slot *slot, enum batch_end end) {
    if (order->terms.key) {
        slot->resends++;
        slot->place.is_new &= end == BATCH_UNSENT;
        slot_move(order, slot, SLOT_DUE);
        order_rest(order);
    } else if (end == BATCH_UNSENT) {
        slot_move(order, slot, SLOT_WAITING);
        if (++slot->setbacks > SETBACKS_BEFORE_REST) order_rest(order);
    } else {
        slot->is_cut = true;
        fail_unreachable(order, slot);
    }
}

static void end_claim(struct order *order, enum batch_end end) {
    order->is_claiming = false;
    order_touch(order);
    order->failed_claims = end == BATCH_ANSWERED ? 0 : order->failed_claims + 1;
    if (!order->is_done && order->failed_claims > SETBACKS_BEFORE_REST) order_rest(order);
}

void dispatch_end_batch(struct batch *batch, enum batch_end end, uint64_t now_ns) {
    AUTO_FREE struct request *r = request_of(batch);
    release(r, NULL, now_ns);
    if (batch->is_claim && end != BATCH_ANSWERED)
        contact_shun(r->d, end == BATCH_WITNESS_DOWN ? batch->witness : batch->node);
    for (uint32_t i = 0; i < batch->part_count; i++) {
        struct batch_part *part = &batch->parts[i];
        if (batch->is_claim) end_claim(part->order, end);
        for (uint32_t place = 0; place < part->count && !batch->is_claim; place++) {
            struct slot *slot = slot_sent_as(part, place);
            if (slot) leave_unanswered(part->order, slot, end);
        }
        order_unref(part->order);
        free(part->places);
    }
    free(batch->parts);
}
