#include "resource/disk_orphans.h"

#include "base/fd.h"
#include "base/file.h"
#include "resource/cgroup_tree.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

void disk_orphans_init(struct disk_orphans *orphans, int cgroups_fd, const char *name, bool is_on_xfs) {
    *orphans = (struct disk_orphans){.count.is_on_xfs = is_on_xfs};
    cgroup_list_members(&orphans->threads, cgroups_fd, name, "cgroup.threads");
}

/* Most threads share both tables with the one before, but any can have descriptors of its own. */
static void list_table(struct disk_orphans *orphans, int kind, const char *directory) {
    if (orphans->previous && syscall(SYS_kcmp, orphans->previous, orphans->thread, kind, 0, 0) == 0) return;
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", orphans->thread, directory);
    orphans->listing = directory_list(AT_FDCWD, path);
}

static bool list_next(struct disk_orphans *orphans) {
    if (orphans->has_mappings_left) {
        orphans->has_mappings_left = false;
        list_table(orphans, KCMP_VM, "map_files");
        return true;
    }
    char *text = (char *)buffer_data(&orphans->threads), *end;
    orphans->previous = orphans->thread;
    orphans->thread = (pid_t)strtol(text, &end, 10);
    if (end == text) return false;
    buffer_consume(&orphans->threads, (size_t)(end - text));
    orphans->has_mappings_left = true;
    list_table(orphans, KCMP_FILES, "fd");
    return true;
}

/* Memory files and those of /dev/shm have no name either, and are charged as memory. */
static void add_if_orphan(struct disk_orphans *orphans, const char *name) {
    int dir_fd = dirfd(orphans->listing);
    struct stat file;
    if (fstatat(dir_fd, name, &file, 0) < 0 || file.st_nlink > 0) return;
    AUTO_FD int fd = openat(dir_fd, name, O_PATH | O_CLOEXEC);
    struct statfs filesystem;
    if (fd >= 0 && fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC)
        disk_count_add(&orphans->count, &file, dir_fd, name);
}

bool disk_orphans_step(struct disk_orphans *orphans) {
    if (!orphans->listing) return list_next(orphans);
    const struct dirent *entry = directory_next(orphans->listing);
    if (entry) {
        add_if_orphan(orphans, entry->d_name);
    } else {
        directory_close(&orphans->listing);
        orphans->listing = NULL;
    }
    return true;
}

void disk_orphans_fini(struct disk_orphans *orphans) {
    directory_close(&orphans->listing);
    buffer_fini(&orphans->threads);
    disk_count_fini(&orphans->count);
}
