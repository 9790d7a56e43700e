/* What must outlive any one process for blobs to stay readable: the FUSE connection, and the requests that have been
 * read from it and not answered. The daemon's holder, the keeper and the pager each hold all of it. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "base/stall_clock.h"
#include "pager/pager.h"

#include <assert.h>
#include <linux/fuse.h>
#include <stdalign.h>

/* Covers this file: the descriptors, the shared memory and the orders. A daemon takes over only its own format. */
enum { SESSION_FORMAT = 1 };

enum session_fd {
    SESSION_DEVICE,
    SESSION_MOUNT, /* attached nowhere */
    SESSION_MEMORY,
    SESSION_LISTENER,
    SESSION_DAEMON_END, /* of a socket pair: orders go to the pager, and nudges come back */
    SESSION_PAGER_END,
    SESSION_FD_COUNT
};

enum { SLOT_COUNT = 65536, REASON_COUNT = 256, REQUEST_DATA_MAX = MIB };

/* A read that has waited this long is looked after by the clock. */
#define STALLED_NS (200 * NS_PER_MS)

/* A read that has not been answered. */
struct slot {
    _Atomic uint64_t arrived_ns;       /* written last; 0 if the slot is free */
    _Atomic uint64_t patience_from_ns; /* later than that, if it has waited for its turn while the store delivered */
    struct fuse_in_header header;
    struct fuse_read_in body;
    _Atomic bool damaged; /* it waits for something that trying again will not mend */
    bool from_user;       /* its issuer has been seen, and is no kernel thread */
};

/* The last failure that a read of a layer met. It is read without a lock, so it is only ever shown. */
struct reason {
    uint64_t inode;
    char text[248];
};

struct shared {
    _Atomic uint64_t down_since_ns; /* 0 while a pager serves */
    _Atomic uint64_t fetched_bytes, touched_bytes, cache_written_bytes, cache_bytes;
    _Atomic uint32_t slots_used; /* no slot beyond these has ever been */
    _Atomic uint32_t init_size;
    alignas(8) uint8_t init[256]; /* the kernel's first request, which each pager's libfuse must see */
    struct reason reasons[REASON_COUNT];
    struct slot slots[SLOT_COUNT];
    _Atomic uint64_t cache_hits, cache_misses; /* in what is otherwise padding */
    /* The kernel delivers here, so no request is ever in a pager's own memory alone. It insists on room for the largest
     * write, though none can come. The length in the header is 0 while this is empty. */
    alignas(4096) uint8_t landing[REQUEST_DATA_MAX + FUSE_MIN_READ_BUFFER];
};

static_assert(offsetof(struct shared, landing) == 6885376, "a daemon shares this with an older pager");

enum order_kind {
    ORDER_PREFETCH,
    ORDER_PUBLISH,
    ORDER_DROP,  /* the stack's only layer, or a volume of that name, may have lost its link */
    ORDER_FINISH /* write out what is pending, and exit with 0 */
};

/* Sent without the layers that are not used. */
struct order {
    enum order_kind kind;
    struct pager_stack stack;
};

struct session {
    int fds[SESSION_FD_COUNT];
    struct shared *shared;
    int images_fd; /* STATE/images */
    struct stall_clocks *clocks;
};

/* Leaves it without a connection. session_fini follows even after a failure. */
int session_init(struct session *session, const char *state_dir, dsec_error *err);
void session_fini(struct session *session);

/* Each of these three gives it a connection. */
int session_create(struct session *session, dsec_error *err);
/* From a process that still holds one. -ESRCH if there is none. */
int session_take_over(struct session *session, dsec_error *err);
/* From session_send. -ECONNRESET if the sender went first. */
int session_receive(struct session *session, int socket, dsec_error *err);

int session_send(const struct session *session, int socket);
/* Answers whoever is waiting at the listener. */
void session_hand_out(const struct session *session);
/* Removes the listener's name and stops the clocks. No helper may be left. */
void session_end(struct session *session);

enum session_role { ROLE_KEEPER, ROLE_READER };

/* Waits until no other process has the role, and keeps it for life. */
int session_claim(const struct session *session, enum session_role role, dsec_error *err);
/* If there is no reader, notes since when, and runs the stall clocks, as reads may be waiting. Not for the reader. */
void session_note_absence(const struct session *session);
void session_run_clocks(const struct session *session, bool fetching, bool failing);
/* No order is needed for reads to be right, so one that finds the queue full is dropped. */
void session_order(const struct session *session, enum order_kind kind, const struct pager_stack *stack);
/* Makes the daemon, if there is one, look at the shared memory. */
void session_nudge(const struct session *session);
bool session_is_aborted(const struct session *session);
