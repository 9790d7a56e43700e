#include "oci/retry.h"

#include "base/text.h"

#include <curl/curl.h>

enum { MS_PER_S = 1000, FAILURES_MAX = 6, HOPELESS_FAILURES_MAX = 3, MIRROR_FAILURES_MAX = 2, MIRROR_DELAY_MAX_S = 2 };
enum { FIRST_DELAY_MS = 200, FIRST_THROTTLED_DELAY_MS = 500 };

int64_t retry_delay_ms(struct retry *r, const struct setback *setback, uint64_t done_bytes, uint32_t random) {
    r->attempts++;
    if (done_bytes > r->furthest_bytes) {
        r->furthest_bytes = done_bytes;
        r->failures_in_a_row = 0;
    }
    unsigned earlier_failures = r->failures_in_a_row++;
    r->wrong_copies += setback->kind == SETBACK_WRONG_BYTES;
    unsigned most = r->has_fallback ? MIRROR_FAILURES_MAX : FAILURES_MAX;
    unsigned few = r->has_fallback ? 1 : HOPELESS_FAILURES_MAX;
    if (setback->kind == SETBACK_UNREACHABLE && !r->was_reached) most = few;
    if (setback->kind == SETBACK_FINAL || earlier_failures >= most - 1 || r->wrong_copies >= few ||
        r->attempts >= RETRY_ATTEMPTS_MAX)
        return -1;
    if (setback->has_delay && setback->delay_s > (r->has_fallback ? MIRROR_DELAY_MAX_S : RETRY_DELAY_MAX_S)) return -1;

    uint64_t first = setback->kind == SETBACK_THROTTLED ? FIRST_THROTTLED_DELAY_MS : FIRST_DELAY_MS;
    uint64_t delay = setback->has_delay ? setback->delay_s * MS_PER_S : first << earlier_failures;
    delay += random % (delay / 4 + 1); /* so that pulls which failed together do not return together */
    r->waited_ms += delay;
    return r->waited_ms > (uint64_t)RETRY_WAITING_MAX_S * MS_PER_S ? -1 : (int64_t)delay;
}

void setback_read_delay(struct setback *setback, const char *retry_after, int64_t now_unix_s) {
    if (!text_to_number(&setback->delay_s, retry_after, UINT64_MAX)) {
        int64_t date = curl_getdate(retry_after, NULL);
        if (date < 0) return;
        setback->delay_s = date > now_unix_s ? (uint64_t)(date - now_unix_s) : 0;
    }
    setback->has_delay = true;
}
