/* A sandbox's incidents: where they come from, and when they go on record. */
#include "base/clock.h"
#include "node/node_private.h"

#include <utlist.h>

/* A workload decides when it has news, and each record holds a whole spec. */
enum { STORE_PERIOD_MS = 1000, STORES_PER_PERIOD = 256 };

void incidents_on_recorded(struct sandbox *s) {
    if (s->unstored_prev) DL_DELETE2(s->node->unstored, s, unstored_prev, unstored_next);
    s->unstored_prev = NULL;
}

static void on_store_due(uv_timer_t *timer);

static void join_queue(struct sandbox *s) {
    struct node *node = s->node;
    if (!s->unstored_prev) DL_APPEND2(node->unstored, s, unstored_prev, unstored_next);
    if (!uv_is_active((uv_handle_t *)&node->store_timer))
        uv_timer_start(&node->store_timer, on_store_due, STORE_PERIOD_MS, 0);
}

/* One that is starting gets its first record only when it is ready, and stays in the queue meanwhile. */
void incidents_store(struct sandbox *s) {
    if (s->unstored_prev && s->state >= SANDBOX_RUNNING && !s->start_failure) sandbox_record(s, NULL, NULL);
}

static void store_oldest(struct node *node, size_t most) {
    struct sandbox *s, *next;
    DL_FOREACH_SAFE2 (node->unstored, s, next, unstored_next) {
        if (most-- == 0) return;
        incidents_store(s);
    }
}

static void on_store_due(uv_timer_t *timer) {
    struct node *node = timer->data;
    store_oldest(node, STORES_PER_PERIOD);
    if (node->unstored) join_queue(node->unstored);
}

void incidents_store_all(struct node *node) {
    store_oldest(node, SIZE_MAX);
}

void sandbox_store_soon(struct sandbox *s) {
    join_queue(s);
    if (s->node->quiescent) incidents_store(s);
}

static bool is_kept(const struct sandbox *s) {
    struct sandbox *found = NULL;
    return node_find(&found, s->node, s->id, NULL) == 0 && found == s;
}

void sandbox_note_incident(struct sandbox *s, enum incident_kind kind, const char *subject, uint64_t count) {
    if (count == 0 || !is_kept(s)) return;
    incident_table_add(&s->incidents, kind, subject, count, clock_unix_ms());
    node_weigh(s);
    sandbox_store_soon(s);
}

/* The other kinds are seen from outside, and a guest must not use up their subjects. */
static bool agent_can_know(uint64_t kind) {
    return kind == INCIDENT_SYSCALL_REFUSED || kind == INCIDENT_FLOOD || kind == INCIDENT_LIMIT_REACHED;
}

void incidents_on_frame(struct sandbox *s, struct frame *frame) {
    struct wire_incident wire;
    frame_fixed(&wire, sizeof wire, frame);
    const char *subject = frame_next_string(frame);
    if (!subject || !agent_can_know(wire.kind) || s->kind != KIND_SANDBOX) return;
    enum incident_kind kind = (enum incident_kind)wire.kind;
    sandbox_note_incident(s, kind, subject, incident_table_raise(&s->agent_totals, kind, subject, wire.total));
}

void sandbox_describe_fully(Dsec__V1__Sandbox *out, const struct sandbox *s) {
    sandbox_describe(out, s);
    out->incidents = s->incidents.items;
    out->n_incidents = s->incidents.count;
    if (s->start_times.instance_us) out->start_times = (Dsec__V1__StartTimes *)&s->start_times;
}
