/* The agent's end of the channels that stay open: a reader of an exec, or a tunnel. */
#pragma once

#include "base/protocol.h"

struct channel;

struct channel_ops {
    /* Any frame but CLOSE. After CREDIT, `credit` has already grown. */
    void (*on_frame)(struct channel *channel, struct frame *frame);
    /* The daemon dropped the channel, or went away. It is already closed. */
    void (*on_close)(struct channel *channel, bool cancel_exec);
};

struct channel {
    uint32_t id;
    int64_t credit; /* for what we send */
    int64_t owed;   /* for what we have received */
    const struct channel_ops *ops;
    struct channel *prev, *next;
};

void channel_open(struct channel *channel, uint32_t id, const struct channel_ops *ops);
/* A last frame also closes the channel, after which its owner frees it. */
void channel_send(struct channel *channel, struct frame frame);
void channel_fail(struct channel *channel, const dsec_error *failure);
/* Tells the daemon that what it has sent has been dealt with. */
void channel_return_credit(struct channel *channel);

/* Answers to a request that needs no open channel. */
void channel_reply_done(uint32_t id);
void channel_reply_failure(uint32_t id, const dsec_error *failure);

/* Returns false if the frame's channel is not open. */
bool channels_deliver(struct frame *frame);
void channels_drop_all(void);
bool channels_any_open(void);
