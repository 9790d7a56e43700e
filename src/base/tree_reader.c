#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct level {
    DIR *listing;
    size_t path_length;
};

/* The first path under which a file with several names was met. */
struct first_name {
    dev_t device;
    ino_t inode;
    char path[];
};

struct tree_reader {
    char root[PATH_MAX], path[PATH_MAX], target[PATH_MAX];
    bool follow, started;
    int file_fd;
    size_t depth;
    struct level levels[TREE_DEPTH_MAX + 1];
    void *first_names;
};

static int fail(const struct tree_reader *r, const char *doing, dsec_error *err) {
    return error_errno(err, "%s %s%s%s", doing, r->root, *r->path ? "/" : "", r->path);
}

static int compare_files(const void *left, const void *right) {
    const struct first_name *a = left, *b = right;
    if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
    return a->device < b->device ? -1 : a->device > b->device;
}

/* Returns 1 and fills r->target if the file has been met before. */
static int find_first_name(struct tree_reader *r, const struct stat *st) {
    size_t size = strlen(r->path) + 1;
    struct first_name *name = malloc(sizeof *name + size);
    if (!name) return -1;
    name->device = st->st_dev;
    name->inode = st->st_ino;
    memcpy(name->path, r->path, size);
    struct first_name **found = tsearch(name, &r->first_names, compare_files);
    if (found && *found == name) return 0;
    free(name);
    if (!found) return -1;
    text_copy(r->target, sizeof r->target, (*found)->path);
    return 1;
}

static int open_file(struct tree_entry *entry, struct tree_reader *r, int dir_fd, const char *name, int flags,
                     struct stat *st) {
    int met = st->st_nlink > 1 ? find_first_name(r, st) : 0;
    entry->type = met ? TREE_HARDLINK : TREE_REGULAR;
    if (met) return met;
    /* The name may have become a FIFO since it was examined; opening must not wait for a writer. */
    r->file_fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    if (r->file_fd < 0 || fstat(r->file_fd, st) < 0) return -1;
    entry->size = (uint64_t)st->st_size;
    errno = ESTALE;
    return S_ISREG(st->st_mode) ? 0 : -1;
}

static int open_directory(struct tree_reader *r, int dir_fd, const char *name, int flags) {
    AUTO_FD int fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);
    DIR *listing = fd < 0 ? NULL : directory_list(fd, ".");
    if (!listing) return -1;
    r->levels[r->depth++] = (struct level){listing, strlen(r->path)};
    return 0;
}

static int visit(struct tree_entry *out, struct tree_reader *r, int dir_fd, const char *name, bool follow,
                 dsec_error *err) {
    struct stat st;
    if (fstatat(dir_fd, name, &st, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0) return fail(r, "read", err);
    struct tree_entry entry = {.path = r->path, .target = r->target};
    int flags = follow ? 0 : O_NOFOLLOW;
    r->target[0] = '\0';
    if (S_ISREG(st.st_mode)) {
        if (open_file(&entry, r, dir_fd, name, flags, &st) < 0) return fail(r, "open", err);
    } else if (S_ISDIR(st.st_mode)) {
        entry.type = TREE_DIRECTORY;
        if (open_directory(r, dir_fd, name, flags) < 0) return fail(r, "open", err);
    } else if (S_ISLNK(st.st_mode)) {
        entry.type = TREE_SYMLINK;
        ssize_t length = readlinkat(dir_fd, name, r->target, sizeof r->target - 1);
        if (length < 0) return fail(r, "read link", err);
        r->target[length] = '\0';
    } else {
        entry.type = S_ISFIFO(st.st_mode) ? TREE_FIFO : TREE_SPECIAL;
    }
    entry.mode = st.st_mode & ALLPERMS;
    entry.uid = st.st_uid;
    entry.gid = st.st_gid;
    if (__builtin_mul_overflow(st.st_mtim.tv_sec, (int64_t)NS_PER_S, &entry.mtime_ns) ||
        __builtin_add_overflow(entry.mtime_ns, st.st_mtim.tv_nsec, &entry.mtime_ns))
        entry.mtime_ns = st.st_mtim.tv_sec < 0 ? INT64_MIN : INT64_MAX;
    if (entry.mtime_ns == 0) entry.mtime_ns = 1; /* zero would mean "now" to the writer */
    *out = entry;
    return 1;
}

int tree_reader_new(struct tree_reader **out, const char *path, bool follow, dsec_error *err) {
    if (strlen(path) >= PATH_MAX) return error_set(err, -ENAMETOOLONG, "a path is longer than %d bytes", PATH_MAX - 1);
    struct tree_reader *r = calloc(1, sizeof *r);
    if (!r) return error_errno(err, "read %s", path);
    text_copy(r->root, sizeof r->root, path);
    r->follow = follow;
    r->file_fd = -1;
    *out = r;
    return 0;
}

int tree_reader_next(struct tree_entry *out, struct tree_reader *r, dsec_error *err) {
    fd_close(&r->file_fd);
    if (!r->started) {
        r->started = true;
        return visit(out, r, AT_FDCWD, r->root, r->follow, err);
    }
    while (r->depth > 0) {
        struct level *level = &r->levels[r->depth - 1];
        size_t length = level->path_length;
        r->path[length] = '\0';
        struct dirent *child = directory_next(level->listing);
        if (!child) {
            if (errno) return fail(r, "list", err);
            directory_close(&level->listing);
            r->depth--;
            continue;
        }
        if (r->depth > TREE_DEPTH_MAX)
            return error_set(err, -ELOOP, "%.200s is more than %d directories deep", r->root, TREE_DEPTH_MAX);
        if (length > 0) r->path[length++] = '/';
        errno = ENAMETOOLONG;
        if (!text_copy(r->path + length, sizeof r->path - length, child->d_name)) return fail(r, "read", err);
        int code = visit(out, r, dirfd(level->listing), child->d_name, false, err);
        if (code != -ENOENT) return code; /* one that was deleted since the listing is not part of the tree */
    }
    return 0;
}

ssize_t tree_reader_read(void *data, size_t size, struct tree_reader *r, dsec_error *err) {
    ssize_t n = r->file_fd < 0 ? 0 : fd_read_all(r->file_fd, data, size);
    return n < 0 ? fail(r, "read", err) : n;
}

void tree_reader_free(struct tree_reader *r) {
    if (!r) return;
    fd_close(&r->file_fd);
    while (r->depth > 0) directory_close(&r->levels[--r->depth].listing);
    tdestroy(r->first_names, free);
    free(r);
}
