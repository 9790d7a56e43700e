/* Unpacks an untrusted tar archive of a root filesystem. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdint.h>

struct unpack_limits {
    uint64_t bytes;   /* of the decompressed archive, and of its files with their holes filled */
    uint64_t entries; /* with the directories that are only implied */
};

/* Reads `tar_fd` to its end and fills `root_fd`, an empty directory. Leaves room on the disk for a second copy of the
 * files. Stops with -ECANCELED once *abandoned is set. After a failure the caller removes what was written. */
int unpack_archive(int root_fd, int tar_fd, const struct unpack_limits *limits, const atomic_bool *abandoned,
                   dsec_error *err);
