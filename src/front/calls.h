/* Function calls as a front-end sees them: each task is placed on a node, and placed again if that node fails. The gRPC
 * service and the HTTP gateway both come through here. No function calls back before it returns. */
#pragma once

#include "front/front.h"

#include <dsec/v1/calls.pb-c.h>

struct batch;

/* Lasts until it returns. After the one that is `last_of_all`, the batch is gone. */
typedef void (*batch_callback)(void *owner, const Dsec__V1__CallResponse *response, bool last_of_all);

/* Refuses the whole request (-EPERM without the rights, -EINVAL, -E2BIG, or -EAGAIN if this front-end holds too much
 * already), or answers every task. The caller is copied. The request, of any size, is borrowed until the batch is gone.
 * The deadline is by clock_monotonic_ns, or UINT64_MAX; it only sets the default wait. */
int batch_start(struct batch **out, struct front *front, const struct caller *caller,
                const Dsec__V1__CallRequest *request, uint64_t deadline_ns, batch_callback callback, void *owner,
                dsec_error *err);
/* While held, for a slow reader, no more of it is started. */
void batch_hold(struct batch *batch, bool is_held);
/* No callback follows. Safe within one, unless that is the last of all. */
void batch_cancel(struct batch *batch);

/* For the daemon. `tasks` and `pools` are NULL if it runs no sandboxes. All are borrowed until calls_quiesce. */
struct calls_parts {
    const struct languages *languages;
    struct tasks *tasks;
    struct pools *pools;
    uint32_t cloud_above_percent;
};

struct member;

struct calls *calls_new(const struct front *front, const struct calls_parts *parts);
/* Before the peers close. Unlike the rest, it calls back: every unfinished task fails with -ENOTCONN, as does any later
 * request. */
void calls_quiesce(struct calls *calls);
/* Once the loop has run dry. */
void calls_free(struct calls *calls);

/* Only for a daemon that runs sandboxes. */
struct pools_load calls_read_load(const struct calls *calls);

/* After any change of a member or of its link. */
void calls_update_member(struct calls *calls, const struct member *member, bool is_linked);
void calls_forget_member(struct calls *calls, node_id node);
