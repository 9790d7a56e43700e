/* The agent's event loop. It uses poll rather than epoll: there are few descriptors, they change with every command,
 * and a forked child's copies must not keep a registration alive. */
#pragma once

#include <poll.h>
#include <stdint.h>

/* Wakes its owner when `fd` has `events`, or with no events once `deadline_ns` has come. The owner changes these
 * fields as it likes; zero events or a zero deadline wait for nothing. A deadline is cleared when it fires. */
struct watch {
    int fd;
    short events;
    uint64_t deadline_ns;
    void (*wake)(struct watch *watch, short events);
    struct watch *prev, *next;
    struct watch **slot;
};

/* Takes `fd`, which may be -1. */
void watch_start(struct watch *watch, int take_fd, short events, void (*wake)(struct watch *, short));
/* Closes the descriptor. Safe inside any callback, and on a zeroed or stopped watch. */
void watch_stop(struct watch *watch);

static inline int watch_is_active(const struct watch *watch) {
    return watch->wake != 0;
}

/* Waits, then serves descriptors before deadlines, so that a command that ended in time never times out. */
void loop_turn(void);
