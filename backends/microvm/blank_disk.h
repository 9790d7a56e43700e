/* Empty ext4 disks. One of each of the last 32 sizes is formatted and kept, and the rest are copies. Thread-safe;
 * everything blocks. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct blank_disk {
    const char *label;
    uint64_t bytes;
    uint64_t inodes; /* rounded up to 16 for each 128 MiB, and at most one for each 4 KiB */
};

/* Only looks for mke2fs, and is quick. */
int blank_disk_check(dsec_error *err);
/* Fills the empty file `fd`, and leaves it sparse. */
int blank_disk_write(int fd, int cache_fd, struct blank_disk disk, dsec_error *err);
