#include "node/link.h"

#include "base/memory.h"
#include "base/text.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define READ_SIZE (FRAME_WINDOW / 2 + KIB)

enum {
    ERRNO_MAX = 4095,
    OVERDUE_SLACK_MS = 2000,
    PROBE_INTERVAL_MS = 30000,
    /* Counted in ticks, so that a stall of the daemon or of the whole machine is not taken for the agent's. */
    PROBE_TICK_MS = 1000,
    PROBE_PATIENCE_TICKS = 15,
    PROBE_LATE_TICKS = 3,
    PROBE_OVERLOAD_TICKS = 600,
};

/* An agent that answers late shows that the machine is overloaded, so that those still silent may only be waiting their
 * turn. Until this time, by the loop's clock, they get the longer patience. */
static uint64_t overloaded_until_ms;

struct link {
    uv_poll_t poll;
    uv_timer_t watchdog; /* runs only while a channel is open */
    struct channel probe;
    unsigned silent_ticks;
    int fd;
    const struct link_events *events;
    void *owner;
    int open_handles;
    bool closed, awaiting_room;
    uint32_t last_id;
    size_t channel_count;
    struct channel *channels;
    /* Both are usually empty and without memory: only what could not be dealt with at once is kept. */
    struct buffer incoming, outgoing;
};

static void on_poll(uv_poll_t *poll, int status, int ready);

static void await_room(struct link *link, bool wanted) {
    if (link->awaiting_room != wanted) uv_poll_start(&link->poll, UV_READABLE | (wanted ? UV_WRITABLE : 0), on_poll);
    link->awaiting_room = wanted;
}

/* A failure to write needs no handling here: reading will find the same broken connection. */
static void write_frame(struct link *link, const struct frame *frame) {
    if (link->closed) return;
    size_t sent = 0;
    if (buffer_size(&link->outgoing) == 0) {
        struct frame_header header = frame_header_of(frame);
        struct iovec parts[] = {{&header, sizeof header},
                                {(void *)frame->fixed, frame->fixed_size},
                                {(void *)frame->tail, frame->tail_size}};
        ssize_t size =
            sendmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, MSG_NOSIGNAL);
        if (size > 0) sent = (size_t)size;
        if (sent == sizeof header + frame->fixed_size + frame->tail_size) return;
    }
    frame_append(&link->outgoing, frame);
    buffer_consume(&link->outgoing, sent);
    await_room(link, true);
}

static void flush(struct link *link) {
    ssize_t size = send(link->fd, buffer_data(&link->outgoing), buffer_size(&link->outgoing), MSG_NOSIGNAL);
    if (size > 0) buffer_consume(&link->outgoing, (size_t)size);
    /* An agent that has shut only its reading side would stay writable for ever. Reading now finds the end. */
    if (size < 0 && errno == EPIPE) shutdown(link->fd, SHUT_RD);
    if (buffer_size(&link->outgoing) > 0) return;
    buffer_fini(&link->outgoing);
    await_room(link, false);
}

static void forget(struct channel *channel) {
    DL_DELETE(channel->link->channels, channel);
    if (--channel->link->channel_count == 0) uv_timer_stop(&channel->link->watchdog);
    channel->link = NULL;
}

static void take_credit(struct channel *channel, const struct frame *frame) {
    struct wire_credit credit;
    frame_fixed(&credit, sizeof credit, frame);
    bool was_blocked = channel->credit <= 0;
    channel->credit += credit.amount;
    /* More than the window would let an agent that never reads fill our memory. */
    if (channel->credit > FRAME_WINDOW) channel->credit = FRAME_WINDOW;
    if (was_blocked && channel->credit > 0 && channel->events->on_credit) channel->events->on_credit(channel);
}

static bool dispatch(struct link *link, struct frame *frame) {
    if ((frame->channel == 0 || frame_is_last(frame)) && link->events->before_outcome)
        link->events->before_outcome(link->owner);
    if (frame->channel == 0) {
        link->events->on_event(link->owner, frame);
        return true;
    }
    struct channel *channel;
    DL_SEARCH_SCALAR(link->channels, channel, id, frame->channel);
    if (!channel) return true;
    if (frame->type == FRAME_CREDIT) {
        take_credit(channel, frame);
        return true;
    }
    if (frame_uses_credit(frame)) {
        if (channel->agent_credit <= 0 || frame->tail_size > FRAME_DATA_MAX) return false;
        channel->agent_credit -= frame_cost(frame);
        channel->owed += frame_cost(frame);
    }
    if (frame_is_last(frame)) forget(channel);
    channel->events->on_frame(channel, frame);
    return true;
}

/* Returns how many bytes were whole frames, or -1. */
static ssize_t dispatch_all(struct link *link, const uint8_t *bytes, size_t size) {
    size_t used = 0;
    struct frame frame;
    for (ssize_t length; !link->closed && (length = frame_parse(&frame, bytes + used, size - used)) != 0;) {
        if (length < 0 || !dispatch(link, &frame)) return -1;
        used += (size_t)length;
    }
    return (ssize_t)used;
}

static const char *receive(struct link *link) {
    static uint8_t shared[READ_SIZE];
    struct buffer *partial = &link->incoming;
    bool resuming = buffer_size(partial) > 0;
    ssize_t size = read(link->fd, resuming ? buffer_reserve(partial, READ_SIZE) : shared, READ_SIZE);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return NULL;
    if (size <= 0) return "the sandbox's agent has died";
    if (resuming) buffer_commit(partial, (size_t)size);
    ssize_t used = resuming ? dispatch_all(link, buffer_data(partial), buffer_size(partial))
                            : dispatch_all(link, shared, (size_t)size);
    if (used < 0) return "the sandbox's agent broke the protocol";
    if (resuming)
        buffer_consume(partial, (size_t)used);
    else
        buffer_append(partial, shared + used, (size_t)(size - used));
    if (buffer_size(partial) == 0) buffer_fini(partial);
    return NULL;
}

static void on_poll(uv_poll_t *poll, int status, int ready) {
    struct link *link = CONTAINER_OF(poll, struct link, poll);
    if (ready & UV_WRITABLE) flush(link);
    const char *reason = status < 0 || ready & UV_READABLE ? receive(link) : NULL;
    if (status < 0 && !reason) reason = "the sandbox's agent has died";
    if (reason && !link->closed) link->events->on_broken(link->owner, reason);
}

struct link *link_new(uv_loop_t *loop, int fd, const struct link_events *events, void *owner) {
    struct link *link = must_new(struct link);
    *link = (struct link){.fd = fd, .events = events, .owner = owner};
    if (uv_poll_init(loop, &link->poll, fd) < 0) {
        free(link);
        return NULL;
    }
    uv_poll_start(&link->poll, UV_READABLE, on_poll);
    uv_unref((uv_handle_t *)&link->poll);
    uv_timer_init(loop, &link->watchdog);
    uv_unref((uv_handle_t *)&link->watchdog);
    link->poll.data = link->watchdog.data = link;
    link->open_handles = 2;
    return link;
}

static void on_closed(uv_handle_t *handle) {
    struct link *link = handle->data;
    if (--link->open_handles > 0) return;
    buffer_fini(&link->incoming);
    buffer_fini(&link->outgoing);
    free(link);
}

void link_close(struct link *link) {
    if (!link) return;
    link->closed = true;
    uv_close((uv_handle_t *)&link->poll, on_closed);
    uv_close((uv_handle_t *)&link->watchdog, on_closed);
    for (struct channel *channel; (channel = link->channels);) {
        forget(channel);
        channel->events->on_lost(channel);
    }
}

size_t link_channel_count(const struct link *link) {
    return link->channel_count - (link->probe.link != NULL);
}

bool link_is_latest(const struct link *link, const struct channel *channel) {
    return link->last_id == channel->id;
}

void channel_open(struct channel *channel, struct link *link, struct frame request,
                  const struct channel_events *events) {
    assert(!channel->link && !link->closed);
    struct channel *taken;
    do {
        link->last_id++;
        DL_SEARCH_SCALAR(link->channels, taken, id, link->last_id);
    } while (taken || link->last_id == 0);
    *channel = (struct channel){link, events, link->last_id, FRAME_WINDOW, FRAME_WINDOW};
    DL_APPEND(link->channels, channel);
    link->channel_count++;
    channel_send(channel, request);
}

static void on_watchdog(uv_timer_t *timer);

static void probe_within(struct link *link, uint64_t wait_ms) {
    if (link->probe.link) return;
    if (!uv_is_active((uv_handle_t *)&link->watchdog) || wait_ms < uv_timer_get_due_in(&link->watchdog))
        uv_timer_start(&link->watchdog, on_watchdog, wait_ms, 0);
}

static void on_probe_answered(struct channel *probe, struct frame *frame) {
    struct link *link = CONTAINER_OF(probe, struct link, probe);
    if (!frame_is_last(frame)) return;
    uint64_t now_ms = uv_now(link->watchdog.loop), next_ms = now_ms + PROBE_INTERVAL_MS;
    if (link->silent_ticks >= PROBE_LATE_TICKS) overloaded_until_ms = now_ms + PROBE_INTERVAL_MS;
    if (!link->channels) return;
    const struct channel *channel;
    DL_FOREACH (link->channels, channel)
        if (channel->overdue_ms > now_ms && channel->overdue_ms < next_ms) next_ms = channel->overdue_ms;
    uv_timer_start(&link->watchdog, on_watchdog, next_ms - now_ms, 0);
}

void channel_ignore_loss(struct channel *channel) {
    (void)channel;
}

static void on_watchdog(uv_timer_t *timer) {
    static const struct channel_events events = {.on_frame = on_probe_answered, .on_lost = channel_ignore_loss};
    struct link *link = timer->data;
    unsigned patience = uv_now(timer->loop) < overloaded_until_ms ? PROBE_OVERLOAD_TICKS : PROBE_PATIENCE_TICKS;
    if (!link->probe.link) {
        link->silent_ticks = 0;
        channel_open(&link->probe, link, (struct frame){.type = FRAME_STATUS}, &events);
    } else if (++link->silent_ticks >= patience) {
        link->events->on_broken(link->owner, "the sandbox's agent stopped answering");
        return;
    }
    uv_timer_start(timer, on_watchdog, PROBE_TICK_MS, 0);
}

void channel_supervise(struct channel *channel, uint64_t timeout_ms) {
    uint64_t wait_ms = timeout_ms + OVERDUE_SLACK_MS;
    if (timeout_ms) channel->overdue_ms = uv_now(channel->link->watchdog.loop) + wait_ms;
    probe_within(channel->link, timeout_ms && wait_ms < PROBE_INTERVAL_MS ? wait_ms : PROBE_INTERVAL_MS);
}

void channel_send(struct channel *channel, struct frame frame) {
    if (!channel->link) return;
    frame.channel = channel->id;
    for (size_t rest = frame.tail_size;; frame.tail = (const uint8_t *)frame.tail + frame.tail_size) {
        frame.tail_size = frame.type == FRAME_DATA && rest > FRAME_DATA_MAX ? FRAME_DATA_MAX : rest;
        if (frame_uses_credit(&frame)) channel->credit -= frame_cost(&frame);
        write_frame(channel->link, &frame);
        rest -= frame.tail_size;
        if (rest == 0) return;
    }
}

void channel_acknowledge(struct channel *channel) {
    if (channel->owed < FRAME_WINDOW / 4) return;
    struct wire_credit credit = {(uint32_t)channel->owed};
    channel->agent_credit += channel->owed;
    channel->owed = 0;
    channel_send(channel, (struct frame){.type = FRAME_CREDIT, FRAME_FIXED(credit)});
}

void channel_close(struct channel *channel, bool cancel_exec) {
    if (!channel->link) return;
    struct wire_close close = {cancel_exec};
    channel_send(channel, (struct frame){.type = FRAME_CLOSE, FRAME_FIXED(close)});
    forget(channel);
}

void frame_next_text(char *out, size_t size, struct frame *frame) {
    const char *text = frame_next_string(frame);
    text_copy(out, size, text ? text : "");
    text_scrub(out);
}

void frame_failure(dsec_error *out, struct frame *frame) {
    struct wire_failed failed;
    frame_fixed(&failed, sizeof failed, frame);
    out->code = failed.code < -ERRNO_MAX ? -EIO : error_negative(failed.code);
    frame_next_text(out->message, sizeof out->message, frame);
}
