/* A request that is answered later. It is forgotten if the daemon drops it or goes away, since another call may then
 * come under the same channel number. */
#pragma once

#include "agent/channel.h"

struct pending {
    struct channel channel;
    bool waits;
};

/* `pending` is zeroed, or no longer waits. */
void pending_open(struct pending *pending, uint32_t channel);
/* Sends DONE, if anyone still waits for it. */
void pending_answer(struct pending *pending);
