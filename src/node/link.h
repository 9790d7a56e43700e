/* The daemon's connection to one agent, and the channels on it. What an agent sends is not trusted. Everything runs on
 * the loop, and no function but link_close calls back before it returns. */
#pragma once

#include "base/protocol.h"

#include <uv.h>

struct link;
struct channel;

struct channel_events {
    /* Any frame but CREDIT. Before a last frame the channel is closed, so its owner may free it. */
    void (*on_frame)(struct channel *channel, struct frame *frame);
    /* channel_can_send has become true. May be NULL. */
    void (*on_credit)(struct channel *channel);
    /* The link has closed, and the channel with it. */
    void (*on_lost)(struct channel *channel);
};

/* Zeroed means closed. Its owner provides the memory. */
struct channel {
    struct link *link;
    const struct channel_events *events;
    uint32_t id;
    int64_t credit, agent_credit, owed;
    uint64_t overdue_ms; /* by the loop's clock; 0 for never */
    struct channel *prev, *next;
};

struct link_events {
    void (*on_event)(void *owner, struct frame *frame); /* on channel 0 */
    /* The agent has gone, stopped answering or broken the protocol. The owner must call link_close. */
    void (*on_broken)(void *owner, const char *reason);
    /* Before an event or a channel's last frame is passed on. May be NULL. */
    void (*before_outcome)(void *owner);
};

/* Borrows the descriptor until link_close. A link does not keep the loop alive. NULL if the kernel cannot poll it. */
struct link *link_new(uv_loop_t *loop, int fd, const struct link_events *events, void *owner);
/* Tells each open channel. Accepts NULL. */
void link_close(struct link *link);
size_t link_channel_count(const struct link *link);
/* Whether no channel has been opened after this one. */
bool link_is_latest(const struct link *link, const struct channel *channel);

/* Sends the request under a new channel number. */
void channel_open(struct channel *channel, struct link *link, struct frame request,
                  const struct channel_events *events);
/* From now until no channel is open, the agent is asked for its status now and then, and the link breaks if it does not
 * answer. With a `timeout_ms`, it is also asked soon after that has passed. */
void channel_supervise(struct channel *channel, uint64_t timeout_ms);
/* These do nothing on a closed channel. A DATA frame may be of any size, and is cut as needed. */
void channel_send(struct channel *channel, struct frame frame);
/* Says that all that has arrived has been passed on, so that the agent may send more. */
void channel_acknowledge(struct channel *channel);
void channel_close(struct channel *channel, bool cancel_exec);

/* An on_lost for a channel whose loss is dealt with where the link closes. */
void channel_ignore_loss(struct channel *channel);

static inline bool channel_can_send(const struct channel *channel) {
    return channel->link && channel->credit > 0;
}

/* The failure in a FAILED frame. */
void frame_failure(dsec_error *out, struct frame *frame);
/* The next string of an agent's frame, cut to fit and made valid UTF-8; "" if there is none. */
void frame_next_text(char *out, size_t size, struct frame *frame);
