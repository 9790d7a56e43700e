/* Looks names up as overlayfs does, after Documentation/filesystems/overlayfs.rst and fs/overlayfs/namei.c. */
#include "layer/change.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "layer/xattrs.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

enum { READ_BYTES = 64 << 10, STAT_BLOCK_SIZE = 512 };

struct scan {
    struct change_sink *sink;
    int inherited_fd;
    void *linked; /* of struct linked_file */
    uint64_t link_count;
    struct buffer xattrs;
    char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX + 1], target[PATH_MAX];
    uint8_t data[READ_BYTES];
};

struct linked_file {
    uint64_t inode, number;
};

/* What shows through a directory of the writable layer. */
struct beneath {
    int fd;       /* a directory of the inherited layer, or -1 */
    char *origin; /* a path in the image, with "" for its root; or NULL */
};

static void beneath_fini(struct beneath *b) {
    fd_close(&b->fd);
    free(b->origin);
}
#define AUTO_BENEATH __attribute__((cleanup(beneath_fini)))

bool change_next_xattr(struct change_xattr *out, struct change *change) {
    size_t left = change->xattrs_size, name_size = left ? strnlen((const char *)change->xattrs, left) + 1 : 1;
    if (name_size + sizeof out->size > left) return false;
    memcpy(&out->size, change->xattrs + name_size, sizeof out->size);
    size_t value_at = name_size + sizeof out->size;
    if (out->size > left - value_at) return false;
    out->name = (const char *)change->xattrs;
    out->value = change->xattrs + value_at;
    change->xattrs += value_at + out->size;
    change->xattrs_size -= value_at + out->size;
    return true;
}

static char *join(const char *origin, const char *name) {
    char *path = NULL;
    if (origin && asprintf(&path, "%s/%s", origin, name) < 0) abort();
    return path;
}

/* Leaves a redirect in `value`, or "". */
static int read_marks(bool *is_opaque, struct scan *s, int fd, dsec_error *err) {
    ssize_t size = fgetxattr(fd, XATTR_OPAQUE, s->value, XATTR_SIZE_MAX);
    if (size < 0 && errno != ENODATA) return error_errno(err, "read a directory's marks");
    *is_opaque = size == 1 && *s->value == 'y';
    size = fgetxattr(fd, XATTR_REDIRECT, s->value, XATTR_SIZE_MAX);
    if (size < 0 && errno != ENODATA) return error_errno(err, "read a directory's marks");
    s->value[MAX(size, 0)] = '\0';
    return 0;
}

/* `out` has nothing yet. The inherited layer's redirects are all absolute. */
static int step(struct beneath *out, struct scan *s, const struct beneath *parent, const char *name, dsec_error *err) {
    if (strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0) return 0;
    out->fd = parent->fd < 0 ? -1 : openat(parent->fd, name, DIRECTORY_FLAGS);
    if (out->fd < 0 && parent->fd >= 0 && errno != ENOENT)
        return errno == ENOTDIR || errno == ELOOP ? 0 : error_errno(err, "open an inherited directory");
    bool is_opaque = false;
    *s->value = '\0';
    if (out->fd >= 0 && read_marks(&is_opaque, s, out->fd, err) < 0) return error_code(err);
    if (!is_opaque) out->origin = *s->value ? must_strdup(s->value) : join(parent->origin, name);
    return 0;
}

static int step_from_root(struct beneath *out, struct scan *s, char *path, dsec_error *err) {
    struct beneath root = {s->inherited_fd, ""};
    const struct beneath *parent = &root;
    for (char *rest, *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest), parent = out) {
        struct beneath next = {-1};
        int code = step(&next, s, parent, name, err);
        beneath_fini(out);
        *out = next;
        if (code < 0) return code;
    }
    return 0;
}

static int find_beneath(struct beneath *out, struct scan *s, int upper_fd, const struct beneath *parent,
                        const char *name, dsec_error *err) {
    bool is_opaque;
    if (read_marks(&is_opaque, s, upper_fd, err) < 0) return error_code(err);
    if (is_opaque) return 0;
    AUTO_FREE char *redirect = must_strdup(*s->value ? s->value : name);
    return *redirect == '/' ? step_from_root(out, s, redirect, err) : step(out, s, parent, redirect, err);
}

/* Without a descriptor, of its name in the working directory. */
static ssize_t list_attributes(struct scan *s, const struct change *change, int fd, size_t room) {
    return fd < 0 ? llistxattr(change->name, s->names, room) : flistxattr(fd, s->names, room);
}

static int put(struct scan *s, struct change *change, int fd, dsec_error *err) {
    buffer_consume(&s->xattrs, buffer_size(&s->xattrs));
    /* The kernel allocates as much as it is offered, and most files have none. */
    ssize_t size = list_attributes(s, change, fd, 0);
    if (size > 0) size = list_attributes(s, change, fd, sizeof s->names);
    if (size < 0) return error_errno(err, "list the attributes of %.100s", change->name);
    for (const char *name = s->names; name < s->names + size; name += strlen(name) + 1) {
        if (text_starts_with(name, XATTR_OVERLAY_PREFIX)) continue;
        ssize_t length = fd < 0 ? lgetxattr(change->name, name, s->value, XATTR_SIZE_MAX)
                                : fgetxattr(fd, name, s->value, XATTR_SIZE_MAX);
        if (length < 0) return error_errno(err, "read the attribute %.100s of %.100s", name, change->name);
        buffer_append(&s->xattrs, name, strlen(name) + 1);
        buffer_append(&s->xattrs, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
        buffer_append(&s->xattrs, s->value, (size_t)length);
        if (buffer_size(&s->xattrs) > MIB)
            return error_set(err, -E2BIG, "the attributes of %.100s are longer than 1 MiB", change->name);
    }
    change->xattrs = buffer_data(&s->xattrs);
    change->xattrs_size = buffer_size(&s->xattrs);
    return s->sink->put(s->sink, change, err);
}

static struct change change_of(enum change_kind kind, uint32_t depth, const char *name, const struct stat *st) {
    return (struct change){{kind, depth, st->st_mode, st->st_uid, st->st_gid, (uint32_t)st->st_mtim.tv_nsec,
                            st->st_mtim.tv_sec, S_ISREG(st->st_mode) ? (uint64_t)st->st_size : 0, st->st_rdev},
                           name,
                           ""};
}

static int send_extent(struct scan *s, int fd, uint64_t at, uint64_t end, dsec_error *err) {
    if (s->sink->copy) at += s->sink->copy(s->sink, fd, at, end - at);
    while (at < end) {
        ssize_t size = TEMP_FAILURE_RETRY(pread(fd, s->data, MIN(end - at, sizeof s->data), (off_t)at));
        if (size <= 0) return size < 0 ? error_errno(err, "read it") : error_set(err, -EIO, "it shrank meanwhile");
        if (s->sink->write(s->sink, at, s->data, (size_t)size, err) < 0) return error_code(err);
        at += (uint64_t)size;
    }
    return 0;
}

static int send_data(struct scan *s, int fd, const struct stat *st, dsec_error *err) {
    if (st->st_size <= READ_BYTES && st->st_blocks * STAT_BLOCK_SIZE >= st->st_size)
        return send_extent(s, fd, 0, (uint64_t)st->st_size, err);
    for (off_t at, end = 0; end < st->st_size;) {
        if ((at = lseek(fd, end, SEEK_DATA)) < 0 || (end = lseek(fd, at, SEEK_HOLE)) < 0)
            return errno == ENXIO ? 0 : error_errno(err, "find its holes");
        if (at < st->st_size && send_extent(s, fd, (uint64_t)at, (uint64_t)MIN(end, st->st_size), err) < 0)
            return error_code(err);
    }
    return 0;
}

static int scan_regular(struct scan *s, struct change *change, int dir_fd, const struct stat *st, dsec_error *err) {
    AUTO_FD int fd = openat(dir_fd, change->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOATIME | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open %.100s", change->name);
    int code = put(s, change, fd, err);
    if (code <= 0 || st->st_size == 0) return MIN(code, 0);
    return send_data(s, fd, st, err) < 0 ? error_wrap(err, "%.100s", change->name) : 0;
}

static int compare_inodes(const void *left, const void *right) {
    uint64_t a = ((const struct linked_file *)left)->inode, b = ((const struct linked_file *)right)->inode;
    return (a > b) - (a < b);
}

static void number_link(struct scan *s, struct change_head *head, const struct stat *st) {
    struct linked_file *file = must_copy(&(struct linked_file){st->st_ino, s->link_count + 1}, sizeof *file);
    struct linked_file **found = tsearch(file, &s->linked, compare_inodes);
    if (!found) abort();
    head->link = (*found)->number;
    if (*found == file) {
        s->link_count++;
        return;
    }
    head->kind = CHANGE_LINK;
    free(file);
}

static int scan_file(struct scan *s, int dir_fd, const char *name, const struct stat *st, uint32_t depth,
                     dsec_error *err) {
    struct change change = change_of(CHANGE_FILE, depth, name, st);
    if (st->st_nlink > 1) number_link(s, &change.head, st);
    if (change.head.kind == CHANGE_LINK) return s->sink->put(s->sink, &change, err);
    if (S_ISREG(st->st_mode)) return scan_regular(s, &change, dir_fd, st, err);
    ssize_t length = S_ISLNK(st->st_mode) ? readlinkat(dir_fd, name, s->target, sizeof s->target - 1) : 0;
    if (length < 0 || fchdir(dir_fd) < 0) return error_errno(err, "read %.100s", name);
    s->target[length] = '\0';
    change.text = s->target;
    return put(s, &change, -1, err);
}

static int scan_children(struct scan *s, int upper_fd, const struct beneath *beneath, uint32_t depth, dsec_error *err);

/* `upper_dir_fd` is -1 if only the inherited layer has it. */
static int scan_directory(struct scan *s, int upper_dir_fd, const struct beneath *parent, struct change change,
                          dsec_error *err) {
    if (change.head.depth == CHANGE_DEPTH_MAX) {
        change.head.kind = CHANGE_TOO_DEEP;
        return s->sink->put(s->sink, &change, err);
    }
    AUTO_BENEATH struct beneath beneath = {-1};
    AUTO_FD int fd = upper_dir_fd < 0 ? -1 : openat(upper_dir_fd, change.name, DIRECTORY_FLAGS);
    if (upper_dir_fd >= 0 && fd < 0) return error_errno(err, "open %.100s", change.name);
    if ((fd < 0 ? step(&beneath, s, parent, change.name, err)
                : find_beneath(&beneath, s, fd, parent, change.name, err)) < 0)
        return error_code(err);
    AUTO_FREE char *in_place = join(parent->origin, change.name);
    if (!beneath.origin && in_place) change.head.kind = CHANGE_OPAQUE_DIRECTORY;
    if (beneath.origin && (!in_place || strcmp(in_place, beneath.origin) != 0)) {
        change.head.kind = CHANGE_MOVED_DIRECTORY;
        change.text = beneath.origin;
    }
    if (put(s, &change, fd < 0 ? beneath.fd : fd, err) < 0) return error_code(err);
    return scan_children(s, fd, &beneath, change.head.depth + 1, err);
}

static int scan_entry(struct scan *s, int dir_fd, const struct beneath *parent, const char *name, uint32_t depth,
                      dsec_error *err) {
    struct stat st;
    if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0) return error_errno(err, "examine %.100s", name);
    if (S_ISDIR(st.st_mode))
        return scan_directory(s, dir_fd == parent->fd ? -1 : dir_fd, parent,
                              change_of(CHANGE_DIRECTORY, depth, name, &st), err);
    if (!S_ISCHR(st.st_mode) || st.st_rdev != 0) return scan_file(s, dir_fd, name, &st, depth, err);
    struct change deletion = {{CHANGE_DELETION, depth}, name, ""};
    return parent->origin ? s->sink->put(s->sink, &deletion, err) : 0;
}

/* Passes over the names that `above_fd`, unless it is -1, has too. */
static int scan_listing(struct scan *s, int dir_fd, int above_fd, const struct beneath *beneath, uint32_t depth,
                        dsec_error *err) {
    if (dir_fd < 0) return 0;
    AUTO_DIR DIR *listing = directory_list(dir_fd, ".");
    for (struct dirent *entry; listing && (entry = directory_next(listing));) {
        struct stat st;
        if (above_fd >= 0 && fstatat(above_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0) continue;
        if (above_fd >= 0 && errno != ENOENT) return error_errno(err, "examine %.100s", entry->d_name);
        if (scan_entry(s, dir_fd, beneath, entry->d_name, depth, err) < 0) return error_code(err);
    }
    return errno == 0 ? 0 : error_errno(err, "list a directory");
}

static int scan_children(struct scan *s, int upper_fd, const struct beneath *beneath, uint32_t depth, dsec_error *err) {
    if (scan_listing(s, upper_fd, -1, beneath, depth, err) < 0) return error_code(err);
    return scan_listing(s, beneath->fd, upper_fd, beneath, depth, err);
}

static int scan_root(struct scan *s, int upper_fd, dsec_error *err) {
    struct stat st;
    if (fstat(upper_fd, &st) < 0) return error_errno(err, "examine the writable layer");
    struct change root = change_of(CHANGE_DIRECTORY, 0, "", &st);
    if (put(s, &root, upper_fd, err) < 0) return error_code(err);
    return scan_children(s, upper_fd, &(struct beneath){s->inherited_fd, ""}, 1, err);
}

int changes_scan(struct change_sink *sink, int upper_fd, int inherited_fd, dsec_error *err) {
    AUTO_FREE struct scan *s = must_new(struct scan);
    s->sink = sink;
    s->inherited_fd = inherited_fd;
    int code = scan_root(s, upper_fd, err);
    tdestroy(s->linked, free);
    buffer_fini(&s->xattrs);
    return code;
}
