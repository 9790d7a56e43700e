/* The connections beneath a machine's link: after a pause or a restart of the daemon, and on demand for a machine that
 * may have no agent. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "node/machine_private.h"
#include "node/network.h"

#include <sys/param.h>

enum {
    /* Longer than a container gets, since an emulated guest is slow, and its agent shares a kernel with the workload.
     */
    SILENCE_PATIENCE_MS = 45000,
    STARVED_PATIENCE_MS = 600000,
    RELINK_PATIENCE_MS = 60000,
    /* A guest may be booting. It is tried in short spells, since a kill or a pause waits for the one under way. */
    SEARCH_PATIENCE_MS = 120000,
    SPELL_MIN_MS = 1000,
    SPELL_MAX_MS = 8000,
    /* Long enough for the agent to have read the last that was sent. */
    UNUSED_AFTER_MS = 1000,
};

static void on_event(void *machine, struct frame *frame) {
    sandbox_on_agent_event(((struct machine *)machine)->sandbox, frame);
}

static void before_outcome(void *machine) {
    images_exit_if_unreadable(((struct machine *)machine)->sandbox->node->options.host->images);
}

void machine_hang_up(struct machine *m) {
    link_detach(m->sandbox->link);
    channel_abandon(&m->greeting);
    fd_close(&m->sandbox->instance.link_fd);
}

static void lose_link(struct machine *m, enum machine_symptom symptom, const char *trouble, bool blames_platform) {
    machine_hang_up(m);
    if (m->ops->needs_no_agent || blames_platform) symptom = SYMPTOM_NEWS;
    machine_suspect(
        m, (struct suspicion){.symptom = symptom, .link_trouble = trouble, .blames_platform = blames_platform});
}

static void on_broken(void *machine, enum link_fault fault, const char *reason) {
    static const enum machine_symptom symptoms[] = {
        [LINK_HUNG_UP] = SYMPTOM_HUNG_UP, [LINK_SILENT] = SYMPTOM_SILENT, [LINK_GARBAGE] = SYMPTOM_GARBAGE};
    struct machine *m = machine;
    if (fault == LINK_SILENT && m->is_starved)
        lose_link(m, SYMPTOM_SILENT, "the node kept the machine waiting, so that its agent could not answer", true);
    else
        lose_link(m, symptoms[fault], reason, false);
}

static bool excuses_silence(void *machine, uint64_t silent_ms) {
    struct machine *m = machine;
    machine_sample(m);
    uint64_t now_ns = machine_now_ns(m), silent_ns = MIN(silent_ms * NS_PER_MS, now_ns);
    struct stall_mark stalls = stall_log_between(&m->past.stalls, now_ns - silent_ns, now_ns);
    m->is_starved = stalls.node_ns + stalls.store_ns > silent_ns / 2;
    return silent_ms < (m->is_starved ? STARVED_PATIENCE_MS : SILENCE_PATIENCE_MS);
}

static bool detains(void *machine, const struct frame *frame) {
    return network_detains(((struct machine *)machine)->sandbox, frame);
}

static bool list_variables(void *machine, struct buffer *tail) {
    return network_list_variables(((struct machine *)machine)->sandbox, tail);
}

void machine_make_link(struct machine *m) {
    static const struct link_events events = {on_event,        on_broken,       before_outcome, machine_vet,
                                              excuses_silence, machine_on_held, detains,        list_variables};
    m->sandbox->link = link_new_guest(m->sandbox->node->loop, &events, m);
}

bool machine_take_link(struct machine *m) {
    struct sandbox *s = m->sandbox;
    m->link_start = LINK_FRESH;
    m->was_unobserved = false;
    if (!link_attach(s->link, s->instance.link_fd)) return false;
    link_proceed(s->link);
    return true;
}

static int dial(struct lane_job *job, dsec_error *err) {
    struct machine *m = CONTAINER_OF(job, struct machine, dial);
    return m->ops->connect(&m->dialled_fd, m->backend, &m->sandbox->instance, m->link_start, m->dial_patience_ms, err);
}

static void start_dialling(struct machine *m, enum node_lane lane, struct lane_job job) {
    m->is_dialling = true;
    m->dial = job;
    machine_submit(m, lane, &m->dial);
}

/* Returns whether the machine goes on. */
static bool stop_dialling(struct machine *m, const dsec_error *failure) {
    m->is_dialling = false;
    if (!failure) m->sandbox->instance.link_fd = fd_move(&m->dialled_fd);
    machine_job_over(m);
    return machine_goes_on(m);
}

static void on_relinked(struct lane_job *job, const dsec_error *failure) {
    static const dsec_error forgotten = {-EIO, "the sandbox's agent lost track of the call when it was saved"};
    struct machine *m = CONTAINER_OF(job, struct machine, dial);
    if (!stop_dialling(m, failure)) return;
    if (failure && failure->code == -ESTALE && m->link_start == LINK_CONTINUED) {
        m->link_start = LINK_FRESH;
        link_fail_sent(m->sandbox->link, &forgotten);
        machine_relink(m);
        return;
    }
    bool is_linked = !failure && machine_take_link(m);
    /* An agent that answered before the machine was saved has been silenced by nothing but that. */
    if (!is_linked && m->was_unobserved && failure && failure->code == -ENOTCONN)
        lose_link(m, SYMPTOM_SILENT, "the sandbox's agent stopped answering", false);
    else if (!is_linked)
        lose_link(m, SYMPTOM_SILENT, "the daemon could not connect to the sandbox's agent again", true);
    machine_apply(m, is_linked ? WORK_DONE : WORK_FAILED);
}

void machine_relink(struct machine *m) {
    if (m->ops->needs_no_agent && m->link_start == LINK_FRESH) {
        machine_apply(m, WORK_DONE);
        return;
    }
    m->dial_patience_ms = RELINK_PATIENCE_MS;
    start_dialling(m, LANE_OF_LINKS, (struct lane_job){dial, on_relinked});
}

static void on_greeted(struct channel *greeting, struct frame *frame) {
    struct machine *m = CONTAINER_OF(greeting, struct machine, greeting);
    struct sandbox *s = m->sandbox;
    if (!frame_is_last(frame)) return;
    machine_nudge(m);
    if (frame->type != FRAME_DONE) {
        dsec_error failure;
        frame_failure(&failure, frame);
        error_prefix(&failure, "give the agent its defaults");
        machine_hang_up(m);
        link_fail_unsent(s->link, &failure, 0);
        return;
    }
    link_proceed(s->link);
    m->dial_patience_ms = 0;
    if (m->past.has_met_agent) return;
    m->past.has_met_agent = true;
    if (s->state == SANDBOX_RUNNING) sandbox_record(s, NULL, NULL);
}

/* A connection that fails at once must not make a busy loop. */
static int dial_for_a_spell(struct lane_job *job, dsec_error *err) {
    uint64_t until_ns = clock_monotonic_ns() + SPELL_MIN_MS / 4 * NS_PER_MS;
    int code = dial(job, err);
    uint64_t now_ns = clock_monotonic_ns();
    if (code < 0 && now_ns < until_ns) uv_sleep((unsigned)((until_ns - now_ns) / NS_PER_MS));
    return code;
}

static void on_spell_over(struct lane_job *job, const dsec_error *failure) {
    static const struct channel_events events = {.on_frame = on_greeted, .on_lost = channel_ignore_loss};
    struct machine *m = CONTAINER_OF(job, struct machine, dial);
    struct sandbox *s = m->sandbox;
    if (!stop_dialling(m, failure) || failure) return;
    struct wire_configure limits = wishes_for_agent(&s->instance);
    if (link_attach(s->link, s->instance.link_fd))
        channel_open_ahead(&m->greeting, s->link,
                           (struct frame){.type = FRAME_CONFIGURE, FRAME_FIXED(limits), FRAME_TAIL(&m->past.defaults)},
                           &events);
    else
        machine_hang_up(m);
}

void machine_seek_agent(struct machine *m) {
    struct sandbox *s = m->sandbox;
    if (!m->ops->needs_no_agent || m->phase != PHASE_AWAKE || m->is_dialling || link_is_attached(s->link)) return;
    dsec_error failure;
    error_describe(&failure, -ENOLINK,
                   "no agent has answered in sandbox %s: commands and files need a guest that has booted and runs "
                   "dsec-agent",
                   s->id);
    link_fail_unsent(s->link, &failure, SEARCH_PATIENCE_MS);
    if (!link_has_unsent(s->link)) {
        m->dial_patience_ms = 0;
        return;
    }
    m->link_start = LINK_FRESH;
    m->dial_patience_ms = MIN(MAX(2 * m->dial_patience_ms, SPELL_MIN_MS), SPELL_MAX_MS);
    start_dialling(m, LANE_OF_SEARCHES, (struct lane_job){dial_for_a_spell, on_spell_over});
}

/* Nothing shows that a guest has rebooted, so only a new connection proves that an agent is there. */
void machine_drop_unused_link(struct machine *m) {
    static const dsec_error dropped = {-ECONNABORTED, "the link to the sandbox's agent was closed while it was unused"};
    struct link *link = m->sandbox->link;
    if (!m->greeting.link && (link_has_callers(link) || link_quiet_ms(link) < UNUSED_AFTER_MS)) return;
    machine_hang_up(m);
    link_fail_sent(link, &dropped);
}
