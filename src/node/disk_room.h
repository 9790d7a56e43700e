/* Whether the state directory's disk has room for new sandboxes. Those that run, and the daemon's own records, get
 * what is left after that. */
#pragma once

#include <stdint.h>

#define DISK_RESERVE_DERIVED UINT64_MAX

/* Zeroed at first. */
struct disk_room {
    uint64_t size_bytes, free_bytes, reserve_bytes;
    char objection[160]; /* "" while there is room */
    uint64_t read_ns;
};

/* Reads the disk again, unless it has just done so. A reserve of 0 never objects. */
void disk_room_refresh(struct disk_room *room, int state_fd, uint64_t reserve_bytes);
