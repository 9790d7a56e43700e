#include "base/file.h"

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ssize_t file_read(char *text, size_t size, int dir_fd, const char *path, dsec_error *err) {
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open %s", path);
    ssize_t length = fd_read_all(fd, text, size);
    if (length < 0) return error_errno(err, "read %s", path);
    if ((size_t)length == size) return error_set(err, -EFBIG, "%s is longer than %zu bytes", path, size - 1);
    text[length] = '\0';
    return length;
}

uint64_t file_read_number(const char *path, uint64_t otherwise) {
    char text[32];
    return file_read(text, sizeof text, AT_FDCWD, path, NULL) > 0 ? text_statistic(text, "") : otherwise;
}

int file_set(int dir_fd, const char *path, const char *text, dsec_error *err) {
    AUTO_FD int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open %s", path);
    if (fd_write_all(fd, text, strlen(text)) < 0) return error_errno(err, "write \"%s\" to %s", text, path);
    return 0;
}

int file_replace(int dir_fd, const char *name, const void *data, size_t size, mode_t mode, dsec_error *err) {
    char temporary[24] = ".new-";
    random_hex(temporary + strlen(temporary), 16);
    AUTO_FD int fd = openat(dir_fd, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0) return error_errno(err, "create %s", name);
    if (fchmod(fd, mode) < 0 || fd_write_all(fd, data, size) < 0 || fsync(fd) < 0 ||
        renameat(dir_fd, temporary, dir_fd, name) < 0) {
        int code = error_errno(err, "write %s", name);
        unlinkat(dir_fd, temporary, 0);
        return code;
    }
    if (fsync(dir_fd) < 0) return error_errno(err, "sync the directory of %s", name);
    return 0;
}

int directory_ensure(int *out, int dir_fd, const char *path, mode_t mode, dsec_error *err) {
    if (mkdirat(dir_fd, path, mode) < 0 && errno != EEXIST) return error_errno(err, "make directory %s", path);
    int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open directory %s", path);
    *out = fd;
    return 0;
}

int directory_make_all(const char *path, mode_t mode, uid_t uid, gid_t gid, dsec_error *err) {
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix) return error_set(err, -ENAMETOOLONG, "a path is longer than %d bytes", PATH_MAX - 1);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0') continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        if (mkdir(prefix, mode) < 0) {
            if (errno == EEXIST) continue;
            return error_errno(err, "make directory %s", prefix);
        }
        if (lchown(prefix, uid, gid) < 0) return error_errno(err, "set the owner of %s", prefix);
    }
    return 0;
}

DIR *directory_list(int dir_fd, const char *path) {
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing) fd_move(&fd);
    return listing;
}

struct dirent *directory_next(DIR *listing) {
    for (;;) {
        errno = 0;
        struct dirent *entry = readdir(listing);
        if (!entry || (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)) return entry;
    }
}

void directory_close(DIR **listing) {
    int saved = errno;
    if (*listing) closedir(*listing);
    *listing = NULL;
    errno = saved;
}
