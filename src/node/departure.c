/* From a running sandbox to a ticket in the store. node/departure.h gives the order of the steps, and its reason. */
#include "node/departure.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "image/repository.h"
#include "node/fault.h"

#include <utlist.h>

#define KEEP_DEFAULT_MS (UINT64_C(7) * 24 * 3600 * 1000)
#define CAUSE_STORED DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_STORED

static struct departure *departure_of(struct lane_job *job) {
    return CONTAINER_OF(job, struct departure, job);
}

static struct images *images_of(const struct departure *d) {
    return d->node->options.host->images;
}

static void submit(struct departure *d, enum node_lane lane, int (*run)(struct lane_job *, dsec_error *),
                   void (*done)(struct lane_job *, const dsec_error *)) {
    d->job = (struct lane_job){run, done};
    lane_submit(d->node->lanes, lane, &d->job);
}

void store_waiter_leave(struct store_waiter *waiter) {
    if (waiter->departure) DL_DELETE(waiter->departure->waiters, waiter);
    waiter->departure = NULL;
}

static void answer(struct departure *d, const dsec_error *failure) {
    for (struct store_waiter *waiter; (waiter = d->waiters);) {
        store_waiter_leave(waiter);
        waiter->done(waiter, failure ? NULL : &d->stored, failure);
    }
}

static void let_go(struct departure *d) {
    if (d->ops) d->ops->release(d);
    d->ops = NULL;
    sandbox_unwatch(&d->watcher);
    if (d->sandbox) d->sandbox->departure = NULL;
    sandbox_unref(d->sandbox);
    d->sandbox = NULL;
}

static void departure_free(struct departure *d) {
    let_go(d);
    DL_DELETE(d->node->departures, d);
    stored_fini(&d->stored);
    free(d);
}

static void on_tidied(struct lane_job *job, const dsec_error *failure) {
    (void)failure; /* what is left expires, or is tidied by the next daemon */
    departure_free(departure_of(job));
}

static int drop_images(struct lane_job *job, dsec_error *err) {
    const struct departure *d = departure_of(job);
    return shelf_drop_parts(images_of(d), &d->stored.entry.slot, err);
}

static int empty_outbox(struct lane_job *job, dsec_error *err) {
    (void)err;
    const struct departure *d = departure_of(job);
    outbox_remove(d->node, d->stored.entry.slot.id);
    return 0;
}

static int retract(struct lane_job *job, dsec_error *err) {
    empty_outbox(job, err);
    return drop_images(job, err);
}

/* For a failure, or a sandbox that has ended meanwhile. */
static void give_up(struct departure *d, const dsec_error *failure, int (*tidy)(struct lane_job *, dsec_error *)) {
    dsec_error why;
    if (d->sandbox->ending.cause) {
        sandbox_ended_error(d->sandbox, &why);
    } else {
        why = d->node->quiescent ? node_stopping_error : *failure;
        error_prefix(&why, "sandbox %s goes on, as it could not be stored", d->sandbox->id);
    }
    let_go(d);
    answer(d, &why);
    submit(d, LANE_OF_STORED, tidy, on_tidied);
}

/* Only once the sandbox has ended can the outbox be spared, since it is what keeps a later daemon from adopting it. */
static void conclude_if_over(struct departure *d) {
    if (!d->is_delivered || (d->sandbox && d->sandbox->state != SANDBOX_ENDED)) return;
    let_go(d);
    answer(d, NULL);
    submit(d, LANE_OF_STORED, empty_outbox, on_tidied);
}

static void on_sandbox_changed(struct sandbox_watcher *watcher) {
    struct departure *d = watcher->owner;
    d->progress.abandoned = true;
    conclude_if_over(d);
}

static int deliver(struct lane_job *job, dsec_error *err) {
    const struct departure *d = departure_of(job);
    return shelf_put_ticket(images_of(d), &d->stored.entry, err);
}

static int deliver_later(struct lane_job *job, dsec_error *err) {
    return images_await_settling(images_of(departure_of(job)), err) < 0 ? error_code(err) : deliver(job, err);
}

/* A put that has failed may have taken effect, so the sandbox ends either way. */
static void on_delivered(struct lane_job *job, const dsec_error *failure) {
    struct departure *d = departure_of(job);
    if (d->sandbox) sandbox_stop(d->sandbox, CAUSE_STORED, d->sandbox->ending.blame, "");
    if (!failure) {
        d->is_delivered = true;
        conclude_if_over(d);
    } else if (!d->node->quiescent) {
        if (job->run == deliver)
            log_warning("the store does not list sandbox %s yet, and is asked until it does: %s",
                        d->stored.entry.slot.id, failure->message);
        submit(d, LANE_OF_STORED, deliver_later, on_delivered);
    }
}

static void set_ending(struct sandbox *s, bool is_evacuation) {
    sandbox_set_cause(s, CAUSE_STORED, is_evacuation ? DSEC__V1__BLAME__BLAME_PLATFORM : DSEC__V1__BLAME__BLAME_CALLER,
                      is_evacuation ? "its node was emptied; restore it to find its new id" : "");
}

static int decide(struct lane_job *job, dsec_error *err) {
    const struct departure *d = departure_of(job);
    return outbox_put(d->node, &d->stored.entry, err) < 0 ? fault_of_node(err) : 0;
}

static void on_decided(struct lane_job *job, const dsec_error *failure) {
    struct departure *d = departure_of(job);
    if (failure || d->sandbox->ending.cause) {
        give_up(d, failure, failure ? drop_images : retract);
        return;
    }
    set_ending(d->sandbox, d->is_evacuation);
    submit(d, LANE_OF_STORED, deliver, on_delivered);
}

void departure_on_packed(struct departure *d, const struct origin *origin, const dsec_error *failure) {
    if (failure || d->sandbox->ending.cause) {
        give_up(d, failure, drop_images);
        return;
    }
    /* What was stored must not hold the traces of a failed read. */
    images_exit_if_unreadable(images_of(d));
    ticket_write(d, origin);
    submit(d, LANE_OF_STORED, decide, on_decided);
}

int store_wishes_check(struct store_wishes wishes, dsec_error *err) {
    return duration_check("the time to keep it", wishes.keep_ms, err);
}

static struct departure *departure_new(struct node *node) {
    struct departure *d = must_new(struct departure);
    d->node = node;
    DL_APPEND(node->departures, d);
    return d;
}

static void attach(struct departure *d, struct sandbox *s) {
    d->sandbox = s;
    s->departure = d;
    sandbox_ref(s);
}

static int begin(struct sandbox *s, struct store_wishes wishes, dsec_error *err) {
    if (sandbox_require_running(s, err) < 0) return error_code(err);
    if (s->node->options.cloud)
        return error_set(err, -ENOTSUP, "sandbox %s is on a cloud node, which does not share the cluster's store",
                         s->id);
    struct departure *d = departure_new(s->node);
    struct shelf_slot *slot = &d->stored.entry.slot;
    attach(d, s);
    d->is_evacuation = wishes.is_evacuation;
    text_copy(slot->id, sizeof slot->id, s->id);
    random_hex(slot->nonce, SHELF_TAG_DIGITS);
    stored_name_owner(slot->owner, s->node, s->project, s->spec->job);
    slot->created_unix_ms = s->created_unix_ms;
    slot->until_unix_ms = clock_unix_ms() + (int64_t)(wishes.keep_ms ? wishes.keep_ms : KEEP_DEFAULT_MS);
    const struct packing_ops *ops = s->machine ? &machine_packing : &container_packing;
    if (ops->begin(d, err) < 0) {
        departure_free(d);
        return error_code(err);
    }
    d->ops = ops;
    sandbox_watch(&d->watcher, s, on_sandbox_changed, d);
    return 0;
}

int sandbox_store(struct store_waiter *waiter, struct sandbox *s, struct store_wishes wishes, dsec_error *err) {
    if (node_check_not_stopping(s->node, err) < 0) return error_code(err);
    if (store_wishes_check(wishes, err) < 0 || (!s->departure && begin(s, wishes, err) < 0)) return error_code(err);
    waiter->departure = s->departure;
    DL_APPEND(s->departure->waiters, waiter);
    return 0;
}

bool sandbox_is_being_stored(const struct sandbox *s) {
    return s->departure != NULL;
}

bool sandbox_has_been_stored(const struct sandbox *s) {
    return s->ending.cause == CAUSE_STORED && !s->departure;
}

static void recall(struct node *node, struct stored take_stored) {
    departure_new(node)->stored = take_stored;
}

int departures_load(struct node *node, dsec_error *err) {
    return outbox_load(node, recall, err);
}

bool departure_is_decided(struct sandbox *s) {
    struct departure *d = s->node->departures;
    while (d && strcmp(d->stored.entry.slot.id, s->id) != 0) d = d->next;
    if (d) set_ending(s, d->stored.ticket->is_evacuated);
    return d != NULL;
}

void departures_go_on(struct node *node) {
    for (struct departure *d = node->departures; d; d = d->next) {
        struct sandbox *s = NULL;
        if (node_find(&s, node, d->stored.entry.slot.id, NULL) == 0 && s->ending.cause != CAUSE_STORED) {
            submit(d, LANE_OF_STORED, retract, on_tidied);
            continue;
        }
        if (s) attach(d, s);
        submit(d, LANE_OF_STORED, deliver, on_delivered);
    }
}

void departures_quiesce(struct node *node) {
    for (struct departure *d = node->departures; d; d = d->next) {
        d->progress.abandoned = true;
        answer(d, &node_stopping_error);
    }
}

void departures_close(struct node *node) {
    while (node->departures) departure_free(node->departures);
}
