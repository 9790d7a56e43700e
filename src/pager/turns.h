/* When each fetch may be sent. Only so much is in flight as the store delivers in about a second, so that a slow fetch
 * is the store's doing. The rest waits in lanes, which take turns. A pure core. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { WINDOW_BYTES_MIN = 4 << 20, WINDOW_BYTES_MAX = 16 << 20, WINDOW_FETCHES = 128 };

/* Zeroed, but for its size. Its owner provides the memory. */
struct turn {
    uint64_t size, sent_ns;
    bool counts;
    struct lane *lane;
    struct turn *prev, *next;
};

/* Zeroed. */
struct turns {
    struct lane *by_key;
    struct lane *idle, *busy; /* those in which turns wait, without and with one in flight */
    struct turn *in_flight;   /* those that count, the oldest first */
    uint64_t bytes, count;
    uint64_t delivered_ns, newest_delivered_sent_ns;
    uint64_t period, period_bytes[2]; /* delivered in this half second, and in the one before */
};

uint64_t turns_window_bytes(const struct turns *turns, uint64_t now_ns);
/* Whether a turn may start without waiting in a lane. */
bool turns_are_free(const struct turns *turns, uint64_t now_ns);
void turns_wait(struct turns *turns, struct turn *turn, uint64_t lane_key, bool at_front);
/* Takes the next that may start, or returns NULL. turns_start or turns_end follows. */
struct turn *turns_next(struct turns *turns, uint64_t now_ns);
void turns_start(struct turns *turns, struct turn *turn, uint64_t now_ns);
void turns_end(struct turns *turns, struct turn *turn, bool delivered, uint64_t now_ns);
