/* A sandbox's link: what any agent says unasked, a container's connection, and callers' channels. */
#include "base/clock.h"
#include "node/network.h"
#include "node/result.h"

enum { CHANNELS_MAX = 1024 };

/* With no daemon there to stop it, a main command can overrun its lifetime. That must not earn it a result. */
static bool main_ended_late(const struct sandbox *s, uint64_t wall_ns) {
    return s->state == SANDBOX_RUNNING && clock_unix_ms() >= s->expires_unix_ms &&
           s->started_unix_ms + (int64_t)(wall_ns / NS_PER_MS) > s->expires_unix_ms;
}

void sandbox_on_agent_event(struct sandbox *s, struct frame *frame) {
    if (frame->type == FRAME_INCIDENT) incidents_on_frame(s, frame);
    if (frame->type != FRAME_MAIN_ENDED) return;
    struct wire_result wire;
    frame_fixed(&wire, sizeof wire, frame);
    if (main_ended_late(s, wire.wall_ns)) {
        lifetime_expire(s);
        return;
    }
    char detail[sizeof(dsec_error)];
    frame_next_text(detail, sizeof detail, frame);
    Dsec__V1__ExecResult result;
    result_describe(&result, wire, detail);
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.cause = DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_EXITED;
    ending.blame = result.blame;
    ending.detail = !*detail && wire.cause == EXEC_OUT_OF_MEMORY ? "the main command ran out of memory" : detail;
    ending.main_result = &result;
    ending.main_output.data = (uint8_t *)frame->tail;
    ending.main_output.len = frame->tail_size < MAIN_OUTPUT_MAX ? frame->tail_size : MAIN_OUTPUT_MAX;
    if (result.stdout_bytes < ending.main_output.len) result.stdout_bytes = ending.main_output.len;
    sandbox_set_ending(s, &ending);
    /* One that is still starting first reports that it has started. */
    if (s->state == SANDBOX_RUNNING) sandbox_stop(s, ending.cause, ending.blame, "");
}

static void on_agent_event(void *owner, struct frame *frame) {
    sandbox_on_agent_event(owner, frame);
}

static void on_link_broken(void *owner, enum link_fault fault, const char *reason) {
    (void)fault;
    stop_on_link_broken(owner, reason);
}

static void before_outcome(void *owner) {
    const struct sandbox *s = owner;
    images_exit_if_unreadable(s->node->options.host->images);
}

static bool vet(void *owner, const struct channel *channel, struct frame *frame, struct buffer *scratch) {
    network_vet_result(owner, channel, frame, scratch);
    return true;
}

static bool detains(void *owner, const struct frame *frame) {
    return network_detains(owner, frame);
}

static bool list_variables(void *owner, struct buffer *tail) {
    bool has_services = network_list_variables(owner, tail);
    return job_route_list_variables(owner, tail) || has_services;
}

void sandbox_connect(struct sandbox *s) {
    static const struct link_events events = {
        on_agent_event, on_link_broken, before_outcome, vet, .detains = detains, .list_variables = list_variables};
    s->link = link_new(s->node->loop, s->instance.link_fd, &events, s);
    if (!s->link) stop_on_link_broken(s, "the daemon cannot watch another connection");
}

int sandbox_open_channel(struct sandbox *s, struct channel *channel, struct frame request,
                         const struct channel_events *events, dsec_error *err) {
    if (sandbox_require_running(s, err) < 0) return error_code(err);
    if (link_channel_count(s->link) >= CHANNELS_MAX)
        return error_set(err, -EAGAIN, "sandbox %s already has %d calls open, which is the limit", s->id, CHANNELS_MAX);
    if (link_is_full(s->link))
        return error_set(err, -EAGAIN, "sandbox %s has over 32 MiB of requests and data still to read", s->id);
    if (s->machine)
        machine_open_channel(s, channel, request, events);
    else
        channel_open(channel, s->link, request, events);
    if (!channel->is_passive) freezer_wake(s);
    governing_touch(s);
    struct wire_exec exec = {0};
    if (request.type == FRAME_EXEC) frame_fixed(&exec, sizeof exec, &request);
    channel_supervise(channel, exec.timeout_ms);
    return 0;
}
