#include "agent/pending.h"

#include "base/memory.h"

static void on_frame(struct channel *channel, struct frame *frame) {
    (void)channel;
    (void)frame;
}

static void on_close(struct channel *channel, bool cancel_exec) {
    (void)cancel_exec;
    CONTAINER_OF(channel, struct pending, channel)->waits = false;
}

void pending_open(struct pending *pending, uint32_t channel) {
    static const struct channel_ops ops = {on_frame, on_close};
    channel_open(&pending->channel, channel, &ops);
    pending->waits = true;
}

void pending_answer(struct pending *pending) {
    if (pending->waits) channel_send(&pending->channel, (struct frame){.type = FRAME_DONE});
    pending->waits = false;
}
