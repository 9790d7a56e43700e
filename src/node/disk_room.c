#include "node/disk_room.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#define FRESH_NS (10 * NS_PER_MS)
/* Twice the share that imports, caches and journals leave free, so that creates stop before any of those do. */
#define RESERVE_DIVISOR 10
#define RESERVE_DERIVED_MAX (2 * GIB)
#define INODES_RESERVE_MAX UINT64_C(65536)

void disk_room_refresh(struct disk_room *room, int state_fd, uint64_t reserve_bytes) {
    uint64_t now_ns = clock_monotonic_ns();
    struct statvfs disk;
    if ((room->read_ns && now_ns - room->read_ns < FRESH_NS) || fstatvfs(state_fd, &disk) < 0) return;
    bool was_low = *room->objection;
    *room = (struct disk_room){(uint64_t)disk.f_blocks * disk.f_frsize, (uint64_t)disk.f_bavail * disk.f_frsize,
                               reserve_bytes, .read_ns = now_ns};
    if (reserve_bytes == DISK_RESERVE_DERIVED)
        room->reserve_bytes = MIN(room->size_bytes / RESERVE_DIVISOR, RESERVE_DERIVED_MAX);
    uint64_t inodes_reserve = reserve_bytes ? MIN(disk.f_files / RESERVE_DIVISOR, INODES_RESERVE_MAX) : 0;
    if (room->size_bytes && room->free_bytes < room->reserve_bytes)
        snprintf(room->objection, sizeof room->objection,
                 "its disk is nearly full: %" PRIu64 " MiB are free, and --disk-reserve is %" PRIu64 " MiB",
                 room->free_bytes / MIB, room->reserve_bytes / MIB);
    else if (disk.f_favail < inodes_reserve)
        snprintf(room->objection, sizeof room->objection,
                 "its disk is nearly full: %" PRIu64 " inodes are free, and %" PRIu64 " are kept in reserve",
                 (uint64_t)disk.f_favail, inodes_reserve);
    if (*room->objection && !was_low) log_warning("the node takes no new sandboxes, as %s", room->objection);
    if (!*room->objection && was_low) log_info("the disk has room again");
}
