#include "pager/turns.h"

#include "base/clock.h"
#include "base/memory.h"

#include <assert.h>
#include <sys/param.h>
#include <uthash.h>
#include <utlist.h>

#define PERIOD_NS (500 * NS_PER_MS)
#define HUNG_NS (2 * NS_PER_S)

struct lane {
    uint64_t key;
    struct turn *waiting;
    uint32_t taken;
    struct lane **list; /* `idle`, `busy`, or NULL */
    struct lane *prev, *next;
    UT_hash_handle hh;
};

/* Moves it to the end of the list that it belongs in, unless it is in that one, or frees it. */
static void file_lane(struct turns *turns, struct lane *lane) {
    struct lane **list = !lane->waiting ? NULL : lane->taken > 0 ? &turns->busy : &turns->idle;
    if (lane->list && lane->list != list) DL_DELETE(*lane->list, lane);
    if (list && lane->list != list) DL_APPEND(*list, lane);
    lane->list = list;
    if (lane->waiting || lane->taken > 0) return;
    assert(turns->by_key);
    HASH_DEL(turns->by_key, lane);
    free(lane);
}

static uint64_t delivered_in(const struct turns *turns, uint64_t period) {
    return turns->period - period < COUNT_OF(turns->period_bytes) ? turns->period_bytes[turns->period - period] : 0;
}

uint64_t turns_window_bytes(const struct turns *turns, uint64_t now_ns) {
    uint64_t period = now_ns / PERIOD_NS, lately = delivered_in(turns, period) + delivered_in(turns, period - 1);
    return MIN(MAX(lately, WINDOW_BYTES_MIN), WINDOW_BYTES_MAX);
}

static bool has_room(const struct turns *turns, uint64_t windows, uint64_t now_ns) {
    return turns->bytes < windows * turns_window_bytes(turns, now_ns) && turns->count < windows * WINDOW_FETCHES;
}

bool turns_are_free(const struct turns *turns, uint64_t now_ns) {
    return !turns->idle && !turns->busy && has_room(turns, 1, now_ns);
}

void turns_wait(struct turns *turns, struct turn *turn, uint64_t lane_key, bool at_front) {
    struct lane *lane;
    HASH_FIND(hh, turns->by_key, &lane_key, sizeof lane_key, lane);
    if (!lane) {
        lane = must_new(struct lane);
        lane->key = lane_key;
        HASH_ADD(hh, turns->by_key, key, sizeof lane_key, lane);
    }
    if (at_front)
        DL_PREPEND(lane->waiting, turn);
    else
        DL_APPEND(lane->waiting, turn);
    file_lane(turns, lane);
}

static void stop_counting(struct turns *turns, struct turn *turn) {
    if (turn->counts) {
        DL_DELETE(turns->in_flight, turn);
        turns->bytes -= turn->size;
        turns->count--;
        turn->counts = false;
    }
    if (!turn->lane) return;
    turn->lane->taken--;
    file_lane(turns, turn->lane);
    turn->lane = NULL;
}

/* One that is merely behind others on a slow link does not hang. */
static bool hangs(const struct turns *turns, const struct turn *turn, uint64_t now_ns) {
    return now_ns - turn->sent_ns > HUNG_NS &&
           (turns->newest_delivered_sent_ns > turn->sent_ns || now_ns - turns->delivered_ns > HUNG_NS);
}

struct turn *turns_next(struct turns *turns, uint64_t now_ns) {
    while (turns->in_flight && hangs(turns, turns->in_flight, now_ns)) stop_counting(turns, turns->in_flight);
    /* A second window is kept for lanes that have nothing in flight. */
    struct lane *lane = turns->idle ? turns->idle : turns->busy;
    if (!lane || !has_room(turns, turns->idle ? 2 : 1, now_ns)) return NULL;
    struct turn *turn = lane->waiting;
    DL_DELETE(lane->waiting, turn);
    DL_DELETE(*lane->list, lane);
    lane->list = NULL;
    lane->taken++;
    turn->lane = lane;
    file_lane(turns, lane);
    return turn;
}

void turns_start(struct turns *turns, struct turn *turn, uint64_t now_ns) {
    turn->sent_ns = now_ns;
    turn->counts = true;
    DL_APPEND(turns->in_flight, turn);
    turns->bytes += turn->size;
    turns->count++;
}

void turns_end(struct turns *turns, struct turn *turn, bool delivered, uint64_t now_ns) {
    stop_counting(turns, turn);
    if (!delivered) return;
    uint64_t period = now_ns / PERIOD_NS, current = delivered_in(turns, period);
    turns->period_bytes[1] = delivered_in(turns, period - 1);
    turns->period_bytes[0] = current + turn->size;
    turns->period = period;
    turns->delivered_ns = now_ns;
    turns->newest_delivered_sent_ns = MAX(turns->newest_delivered_sent_ns, turn->sent_ns);
}
