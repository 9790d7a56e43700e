#include "agent/channel.h"

#include "agent/link.h"

#include <string.h>
#include <utlist.h>

static struct channel *channels;

void channel_open(struct channel *channel, uint32_t id, const struct channel_ops *ops) {
    *channel = (struct channel){.id = id, .credit = FRAME_WINDOW, .ops = ops};
    DL_APPEND(channels, channel);
}

void channel_send(struct channel *channel, struct frame frame) {
    frame.channel = channel->id;
    if (frame_uses_credit(&frame)) channel->credit -= frame_cost(&frame);
    if (frame_is_last(&frame)) DL_DELETE(channels, channel);
    link_send(&frame);
}

void channel_fail(struct channel *channel, const dsec_error *failure) {
    DL_DELETE(channels, channel);
    channel_reply_failure(channel->id, failure);
}

void channel_return_credit(struct channel *channel) {
    if (channel->owed < FRAME_WINDOW / 4) return;
    struct wire_credit credit = {(uint32_t)channel->owed};
    channel->owed = 0;
    channel_send(channel, (struct frame){.type = FRAME_CREDIT, FRAME_FIXED(credit)});
}

void channel_reply_done(uint32_t id) {
    link_send(&(struct frame){.channel = id, .type = FRAME_DONE});
}

void channel_reply_failure(uint32_t id, const dsec_error *failure) {
    struct wire_failed failed = {failure->code};
    link_send(&(struct frame){.channel = id,
                              .type = FRAME_FAILED,
                              FRAME_FIXED(failed),
                              .tail = failure->message,
                              .tail_size = strlen(failure->message) + 1});
}

static void drop(struct channel *channel, bool cancel_exec) {
    DL_DELETE(channels, channel);
    channel->ops->on_close(channel, cancel_exec);
}

bool channels_deliver(struct frame *frame) {
    struct channel *channel;
    DL_SEARCH_SCALAR(channels, channel, id, frame->channel);
    if (!channel) return false;
    if (frame->type == FRAME_CLOSE) {
        struct wire_close close;
        frame_fixed(&close, sizeof close, frame);
        drop(channel, close.cancel_exec);
        return true;
    }
    if (frame->type == FRAME_CREDIT) {
        struct wire_credit credit;
        frame_fixed(&credit, sizeof credit, frame);
        channel->credit += credit.amount;
    }
    if (frame_uses_credit(frame)) channel->owed += frame_cost(frame);
    channel->ops->on_frame(channel, frame);
    return true;
}

void channels_drop_all(void) {
    while (channels) drop(channels, false);
}

bool channels_any_open(void) {
    return channels != NULL;
}
