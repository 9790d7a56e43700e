/* A machine's life on the node, and its queue of requests. */
#include "base/memory.h"
#include "node/machine_private.h"

#include <assert.h>
#include <utlist.h>

bool machine_goes_on(const struct machine *m) {
    return m->sandbox->state < SANDBOX_STOPPING && !m->sandbox->node->quiescent;
}

void machine_submit(struct machine *m, enum node_lane lane, struct lane_job *job) {
    m->job_count++;
    lane_submit(m->sandbox->node->lanes, lane, job);
}

void machine_job_over(struct machine *m) {
    m->job_count--;
    machine_nudge(m);
}

int machine_check_request(const struct sandbox *s, bool is_able, dsec_error *err) {
    if (sandbox_check_request(s, is_able, err) < 0) return error_code(err);
    return sandbox_check_queue(s, s->machine->request_count, err);
}

void machine_enqueue(struct machine *m, struct machine_request *request) {
    request->sandbox = m->sandbox;
    sandbox_ref(m->sandbox);
    DL_APPEND(m->requests, request);
    m->request_count++;
    machine_nudge(m);
}

static void finish(struct machine *m, struct machine_request *request, const dsec_error *failure) {
    DL_DELETE(m->requests, request);
    m->request_count--;
    if (request->is_activity) link_note_activity(m->sandbox->link);
    request->finish(request, failure);
    sandbox_unref(m->sandbox);
}

void machine_finish_oldest(struct machine *m, const dsec_error *failure) {
    m->is_serving = false;
    finish(m, m->requests, failure);
    machine_nudge(m);
}

static void on_served(struct lane_job *job, const dsec_error *failure) {
    struct machine *m = CONTAINER_OF(job, struct machine_request, job)->sandbox->machine;
    machine_job_over(m);
    machine_finish_oldest(m, failure);
}

/* Returns once the oldest request has to wait for something. */
static void serve(struct machine *m) {
    static const dsec_error unwanted = {-ECANCELED, "the request was cancelled"};
    for (struct machine_request *request; (request = m->requests) && !m->is_serving && machine_goes_on(m);) {
        if (request->is_wanted && !request->is_wanted(request)) {
            finish(m, request, &unwanted);
        } else if (request->job.run &&
                   (request->need == NEED_NOTHING || (request->need == NEED_AWAKE && m->phase == PHASE_AWAKE))) {
            m->is_serving = true;
            request->job.done = on_served;
            machine_submit(m, request->need == NEED_NOTHING ? LANE_OF_NETWORKS : LANE_OF_SCREENS, &request->job);
        } else if ((request->need == NEED_AWAKE && m->phase == PHASE_AWAKE) ||
                   (request->need == NEED_PAUSED && m->phase == PHASE_PAUSED)) {
            finish(m, request, NULL);
        } else {
            return;
        }
    }
}

/* The agent's last results are worth waiting for only if someone is there to read them. */
static bool should_stop_agent(const struct machine *m) {
    const struct sandbox *s = m->sandbox;
    return s->kind == KIND_SANDBOX && !m->ops->needs_no_agent && s->became_ready && m->phase == PHASE_AWAKE &&
           link_is_attached(s->link) && link_has_sent(s->link);
}

static void wind_down(struct machine *m) {
    struct sandbox *s = m->sandbox;
    dsec_error why = node_stopping_error;
    if (s->ending.cause) sandbox_ended_error(s, &why);
    machine_unwatch(m);
    lane_withdraw(&m->phase_job);
    lane_withdraw(&m->dial);
    if (m->is_serving) lane_withdraw(&m->requests->job);
    struct machine_request *request, *next;
    DL_FOREACH_SAFE (m->requests, request, next)
        if (request != m->requests || !m->is_serving) finish(m, request, &why);
    streams_lose(m, &why);
    if (!s->ending_recorded || m->job_count > 0) return;
    if (!m->is_stopping_agent && should_stop_agent(m)) {
        m->is_stopping_agent = true;
        stop_agent(s);
    } else if (!m->is_stopping_agent || !link_is_attached(s->link)) {
        stop_tear_down(s);
    }
}

static void on_turn(uv_timer_t *timer) {
    struct machine *m = timer->data;
    if (!machine_goes_on(m)) {
        wind_down(m);
        return;
    }
    if (machine_examine_if_due(m) || m->is_detained) return;
    serve(m);
    if (!machine_goes_on(m)) return;
    if (m->job_count == 0) machine_apply(m, m->requests ? m->requests->need : NEED_NOTHING);
    if (m->phase == PHASE_AWAKE || m->phase == PHASE_HOLDING) machine_watch(m);
    machine_seek_agent(m);
}

void machine_nudge(struct machine *m) {
    uv_timer_start(&m->turn_timer, on_turn, 0, 0);
}

static struct machine *make(struct sandbox *s, enum pause_phase phase) {
    struct machine *m = s->machine = must_new(struct machine);
    m->sandbox = s;
    m->ops = s->backend->ops->machine;
    m->backend = s->backend->state;
    m->phase = phase;
    m->dialled_fd = -1;
    uv_timer_t *timers[] = {&m->turn_timer, &m->hold_timer, &m->watch_timer, &m->sample_timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(s->node->loop, timers[i]);
        timers[i]->data = m;
        m->open_handles++;
        /* A stopping daemon takes the turns that are due. */
        if (timers[i] != &m->turn_timer) uv_unref((uv_handle_t *)timers[i]);
    }
    machine_make_link(m);
    machine_nudge(m);
    return m;
}

bool machine_begin(struct sandbox *s, const struct buffer *defaults) {
    struct machine *m = make(s, PHASE_AWAKE);
    if (s->origin) {
        origin_give_past(s->origin, m);
    } else if (m->ops->needs_no_agent) {
        buffer_append(&m->past.defaults, buffer_data(defaults), buffer_size(defaults));
    }
    machine_start_clock(m);
    if (s->origin || spec_has_main_command(s->spec)) machine_note_exec(m, true);
    link_note_activity(s->link);
    return m->ops->needs_no_agent || machine_take_link(m);
}

void machine_adopt(struct sandbox *s, const Dsec__Internal__MachineRecord *record) {
    struct machine *m = make(s, s->instance.is_paused ? PHASE_PAUSED : PHASE_HELD);
    machine_restore_past(m, record);
    /* An agent keeps count of its own idle time, but nothing knows of the last screenshot. */
    if (m->ops->needs_no_agent) link_note_activity(s->link);
    m->was_unobserved = !s->instance.is_paused;
    if (m->was_unobserved) machine_suspect(m, (struct suspicion){.symptom = SYMPTOM_NEWS});
}

static void on_closed(uv_handle_t *timer) {
    struct machine *m = timer->data;
    if (--m->open_handles > 0) return;
    buffer_fini(&m->past.defaults);
    free(m);
}

void machine_close(struct sandbox *s) {
    struct machine *m = s->machine;
    if (!m) return;
    assert(!m->job_count && !m->requests && !m->streams);
    s->machine = NULL;
    machine_unwatch(m);
    uv_timer_t *timers[] = {&m->turn_timer, &m->hold_timer, &m->watch_timer, &m->sample_timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++) uv_close((uv_handle_t *)timers[i], on_closed);
}

void machine_reconsider(struct sandbox *s) {
    if (s->machine) machine_nudge(s->machine);
}

static bool wake_is_wanted(const struct machine_request *request) {
    return link_has_unsent(request->sandbox->link);
}

/* Channels of a sandbox that is ending are lost with its link, and so learn of its ending. */
static void on_woken(struct machine_request *request, const dsec_error *failure) {
    struct sandbox *s = request->sandbox;
    free(request);
    if (failure && !s->ending.cause) link_fail_unsent(s->link, failure, 0);
}

void machine_open_channel(struct sandbox *s, struct channel *channel, struct frame request,
                          const struct channel_events *events) {
    struct machine *m = s->machine;
    bool shares_link = m->greeting.link || (channel->is_passive && link_has_sent(s->link));
    if (m->ops->needs_no_agent && m->phase == PHASE_AWAKE && !shares_link) machine_drop_unused_link(m);
    channel_open(channel, s->link, request, events);
    if (request.type == FRAME_EXEC) machine_note_exec(m, !channel->ends_with_result);
    if (!channel->is_unsent) return;
    machine_nudge(m);
    if (m->requests ? m->requests->prev->finish == on_woken : m->phase == PHASE_AWAKE) return;
    struct machine_request *wake = must_new(struct machine_request);
    *wake = (struct machine_request){NEED_AWAKE, .is_wanted = wake_is_wanted, .finish = on_woken};
    machine_enqueue(m, wake);
}

bool machine_shows_paused(const struct sandbox *s) {
    return s->machine && pausing_shows_paused(s->machine->phase);
}

uint64_t machine_quiet_ms(const struct sandbox *s) {
    const struct machine *m = s->machine;
    const struct machine_request *request;
    DL_FOREACH (m->requests, request)
        if (request->is_activity) return 0;
    return m->streams || m->snapshot_count ? 0 : link_quiet_ms(s->link);
}

bool machine_may_run_commands(const struct sandbox *s) {
    return !s->machine->ops->needs_no_agent || s->machine->past.has_met_agent;
}
