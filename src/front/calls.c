/* What all the function calls of a front-end share: their memory, and what it knows of the nodes. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "front/answers.h"
#include "front/calls_private.h"
#include "iam/share.h"

#include <assert.h>
#include <uthash.h>

#define HELD_BYTES_MAX GIB

/* A top-level project, or the root, that has a reservation. */
struct holder {
    size_t bytes;
    UT_hash_handle hh;
    char path[];
};

struct calls *calls_new(const struct front *front, const struct calls_parts *parts) {
    struct calls *calls = must_new(struct calls);
    *calls = (struct calls){front, *parts, placer_new_for_tasks(parts->cloud_above_percent, front->self)};
    random_bytes(&calls->rng, sizeof calls->rng);
    return calls;
}

void calls_quiesce(struct calls *calls) {
    calls->is_quiescent = true;
    while (calls->batches) batch_fail(calls->batches, &front_shutting_down);
}

void calls_free(struct calls *calls) {
    assert(calls->held_bytes == 0);
    placer_free(calls->placer);
    free(calls);
}

void calls_update_member(struct calls *calls, const struct member *member, bool is_linked) {
    placer_update(calls->placer, member, is_linked, clock_monotonic_ns());
}

void calls_forget_member(struct calls *calls, node_id node) {
    placer_forget(calls->placer, node);
}

int calls_reserve(struct reservation *out, struct calls *calls, const char *project, size_t bytes, dsec_error *err) {
    if (calls->is_quiescent) return error_set(err, front_shutting_down.code, "%s", front_shutting_down.message);
    if (bytes > HELD_BYTES_MAX - calls->held_bytes)
        return error_set(err, -EAGAIN, "the daemon holds %zu MiB of unfinished calls, and its limit is %zu MiB",
                         calls->held_bytes / MIB, HELD_BYTES_MAX / MIB);
    *out = (struct reservation){0};
    if (bytes == 0) return 0;
    size_t length = share_top_length(project);
    struct holder *holder;
    HASH_FIND(hh, calls->holders, project, length, holder);
    size_t own_bytes = holder ? holder->bytes : 0;
    if (!share_allows(project, (unsigned)own_bytes, (unsigned)(calls->held_bytes + bytes - 1), HELD_BYTES_MAX))
        return error_set(err, -EAGAIN,
                         "project %.*s has no more room: %zu of the daemon's %zu MiB of unfinished calls are its own",
                         (int)length, project, own_bytes / MIB, calls->held_bytes / MIB);
    if (!holder) {
        holder = must_calloc(1, sizeof *holder + length);
        memcpy(holder->path, project, length);
        HASH_ADD_KEYPTR(hh, calls->holders, holder->path, length, holder);
    }
    holder->bytes += bytes;
    calls->held_bytes += bytes;
    *out = (struct reservation){holder, bytes};
    return 0;
}

void calls_release(struct calls *calls, struct reservation *reservation) {
    struct holder *holder = reservation->holder;
    if (!holder) return;
    calls->held_bytes -= reservation->bytes;
    holder->bytes -= reservation->bytes;
    *reservation = (struct reservation){0};
    if (holder->bytes > 0) return;
    HASH_DEL(calls->holders, holder);
    free(holder);
}

uint32_t calls_read_steps(uint32_t *processors, const struct calls *calls) {
    struct pools_load load = pools_read_load(calls->parts.pools);
    *processors = load.processors;
    return load.running + load.waiting;
}

struct pools_load calls_read_load(const struct calls *calls) {
    return pools_read_load(calls->parts.pools);
}
