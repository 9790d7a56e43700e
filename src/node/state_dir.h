/* The state directory: its lock, its format version and the node's identity. */
#pragma once

#include "base/error.h"

#include <limits.h>

enum { NODE_ID_DIGITS = 8 };

struct state_dir {
    char path[PATH_MAX]; /* absolute */
    int fd, lock_fd;
    char node_id[NODE_ID_DIGITS + 1];
};

/* Makes it if need be. Fails with -EBUSY if a daemon is using it, and refuses one written in a later format. */
int state_dir_open(struct state_dir *out, const char *path, dsec_error *err);
void state_dir_close(struct state_dir *state);
