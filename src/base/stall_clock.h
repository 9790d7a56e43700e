/* How long reads of images have been waiting for the store, on the whole node. The pager keeps this in the file
 * STATE/images/stalls, which is only ever written in place, and agents map it to read. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define STALL_CLOCKS_FILE "images/stalls"

/* One word, so that a reader needs no lock and a writer can die at any moment. If bit 0 is clear the clock stands, and
 * the rest is its reading. If it is set the clock runs, and the rest is CLOCK_MONOTONIC minus its reading. */
typedef _Atomic uint64_t stall_clock;

struct stall_clocks {
    stall_clock fetching; /* runs while any read waits for the store */
    stall_clock failing;  /* runs while any read waits for a fetch that has failed, or has taken over two seconds */
};

static inline uint64_t stall_clock_ns(const stall_clock *clock, uint64_t now_ns) {
    uint64_t word = *clock, rest = word >> 1;
    return !(word & 1) ? rest : now_ns > rest ? now_ns - rest : 0;
}

/* For the one writer. */
static inline void stall_clock_run(stall_clock *clock, _Bool running, uint64_t now_ns) {
    uint64_t reading = stall_clock_ns(clock, now_ns);
    *clock = running ? (now_ns - reading) << 1 | 1 : reading << 1;
}
