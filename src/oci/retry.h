/* When to try a failed request again. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum setback_kind {
    SETBACK_FINAL,
    SETBACK_UNREACHABLE, /* no name, no connection or no handshake */
    SETBACK_PASSING,     /* a cut, a stall or a server's error */
    SETBACK_THROTTLED,
    SETBACK_WRONG_BYTES,
};

/* Why an attempt failed. Zeroed means that another would fail too. */
struct setback {
    enum setback_kind kind;
    bool has_delay;
    uint64_t delay_s; /* from Retry-After */
};

enum { RETRY_ATTEMPTS_MAX = 100, RETRY_DELAY_MAX_S = 120, RETRY_WAITING_MAX_S = 300 };

/* Of one download from one server. */
struct retry {
    bool has_fallback; /* so little patience is called for */
    bool was_reached;  /* so that a refused connection is a restart, not a wrong address */
    unsigned attempts, failures_in_a_row, wrong_copies;
    uint64_t furthest_bytes, waited_ms;
};

/* Counts a failure, and gives the pause before the next attempt, or -1 to give up. */
int64_t retry_delay_ms(struct retry *retry, const struct setback *setback, uint64_t done_bytes, uint32_t random);
/* Seconds, or an HTTP date. Leaves the setback alone for anything else. */
void setback_read_delay(struct setback *setback, const char *retry_after, int64_t now_unix_s);
