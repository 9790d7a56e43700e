/* What the node needs from a way of running sandboxes: a connection to a fresh agent, and later the end of it all.
 * Everything else is the agent's work. `start` and `destroy` run on worker threads, several at once, and may block. */
#pragma once

#include "image/images.h"
#include "resource/cgroup_slots.h"

struct backend;

/* Borrowed for as long as the backend is open. */
struct backend_host {
    const char *state_dir, *program_dir, *node_id;
    int state_fd;
    struct images *images;
};

struct instance {
    const char *id;
    struct limits limits;
    int link_fd;     /* to the agent, non-blocking; -1 if there is none */
    uint64_t handle; /* the backend's own; stored with the sandbox, so that `adopt` gets it back */
};

struct backend_ops {
    const char *name;
    int (*open)(struct backend **out, const struct backend_host *host, dsec_error *err);
    /* Sandboxes go on running. */
    void (*close)(struct backend *b);
    /* Ends and removes every sandbox of a daemon that is not running. */
    int (*purge)(const struct backend_host *host, dsec_error *err);

    /* After `open`: `adopt` for each sandbox on record, which sets link_fd or fails with -ESRCH if it has died; then
     * `recover`, once, which clears away everything else and makes the backend ready to start more. */
    int (*adopt)(struct backend *b, struct instance *instance, dsec_error *err);
    int (*recover)(struct backend *b, struct instance *const *adopted, size_t count, dsec_error *err);

    /* Stacks the images, lowest first, and sets link_fd and handle. A failure leaves nothing behind. */
    int (*start)(struct backend *b, struct instance *instance, const struct image *const *images, size_t image_count,
                 dsec_error *err);
    /* Returns when no process of the sandbox is left, and closes link_fd. */
    int (*destroy)(struct backend *b, struct instance *instance, dsec_error *err);

    /* Both or neither. A spare is the part of a start that needs no image, done ahead; `start` uses one up if it can.
     * `add_spare` runs on a worker thread, and `spare_count` on the loop. */
    int (*add_spare)(struct backend *b, dsec_error *err);
    uint32_t (*spare_count)(struct backend *b);
};
