#include "resource/cgroup_tree.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum { DYING_PATIENCE_MS = 60000 };

static bool is_populated(int events_fd) {
    char text[128] = "";
    return pread(events_fd, text, sizeof text - 1, 0) > 0 && text_statistic(text, "populated ") != 0;
}

int cgroup_open_file(int dir_fd, const char *name, const char *file, int flags) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", name, file);
    return openat(dir_fd, path, flags | O_CLOEXEC);
}

bool cgroup_is_populated(int dir_fd, const char *name) {
    AUTO_FD int events_fd = cgroup_open_file(dir_fd, name, "cgroup.events", O_RDONLY);
    return is_populated(events_fd);
}

static void append_file(struct buffer *out, int dir_fd, const char *name, const char *file) {
    AUTO_FD int fd = cgroup_open_file(dir_fd, name, file, O_RDONLY);
    for (ssize_t size; fd >= 0 && (size = read(fd, buffer_reserve(out, 4 * KIB), 4 * KIB)) > 0;)
        buffer_commit(out, (size_t)size);
}

void cgroup_list_members(struct buffer *out, int dir_fd, const char *name, const char *file) {
    append_file(out, dir_fd, name, file);
    AUTO_DIR DIR *listing = directory_list(dir_fd, name);
    for (struct dirent *entry; listing && (entry = directory_next(listing));)
        if (entry->d_type == DT_DIR) append_file(out, dirfd(listing), entry->d_name, file);
    buffer_append(out, "", 1);
}

int cgroup_empty(int dir_fd, const char *name, dsec_error *err) {
    AUTO_FD int events_fd = cgroup_open_file(dir_fd, name, "cgroup.events", O_RDONLY);
    if (events_fd < 0) return errno == ENOENT ? 0 : error_errno(err, "open cgroup %s", name);
    if (!is_populated(events_fd)) return 0;
    AUTO_FD int kill_fd = cgroup_open_file(dir_fd, name, "cgroup.kill", O_WRONLY);
    if (kill_fd < 0 || fd_write_all(kill_fd, "1", 1) < 0)
        return is_populated(events_fd) ? error_errno(err, "kill cgroup %s", name) : 0;
    while (is_populated(events_fd))
        if (fd_await(events_fd, POLLPRI, DYING_PATIENCE_MS) < 0) return error_errno(err, "empty cgroup %s", name);
    return 0;
}

int cgroup_remove_children(int dir_fd, const char *name, dsec_error *err) {
    AUTO_DIR DIR *listing = directory_list(dir_fd, name);
    if (!listing) return errno == ENOENT ? 0 : error_errno(err, "open cgroup %s", name);
    for (struct dirent *entry; (entry = directory_next(listing));)
        if (entry->d_type == DT_DIR && cgroup_remove(dirfd(listing), entry->d_name, err) < 0) return error_code(err);
    return 0;
}

int cgroup_remove(int dir_fd, const char *name, dsec_error *err) {
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT) return 0;
    if (cgroup_remove_children(dir_fd, name, err) < 0) return error_code(err);
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT) return error_errno(err, "remove cgroup %s", name);
    return 0;
}
