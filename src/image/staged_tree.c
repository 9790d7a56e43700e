#include "image/staged_tree.h"

#include "base/fd.h"
#include "base/ids.h"
#include "base/remove.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"
#define LOST_FOUND "lost+found"

enum { RESOLVE_TRIES = 64 };

/* An entry's name without "." or empty parts. The root is the name "." in the parent "". */
struct place {
    char parent[STAGED_PATH_MAX + 1], name[NAME_MAX + 1];
};

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int place_parse(struct place *out, const char *path, dsec_error *err) {
    size_t used = 0, depth = 0;
    out->parent[0] = '\0';
    text_copy(out->name, sizeof out->name, ".");
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 1 && path[0] == '.') continue;
        if (length == 2 && starts_with(path, ".."))
            return error_set(err, -EINVAL, "\"..\" could lead out of the image");
        if (length > NAME_MAX) return error_set(err, -E2BIG, "a name is longer than %d bytes", NAME_MAX);
        if (++depth > STAGED_DEPTH_MAX)
            return error_set(err, -E2BIG, "it is more than %d names deep", STAGED_DEPTH_MAX);
        if (depth > 1)
            used += (size_t)snprintf(out->parent + used, sizeof out->parent - used, "%s%s", used ? "/" : "", out->name);
        if (used + 1 + length > STAGED_PATH_MAX)
            return error_set(err, -E2BIG, "its path is longer than %d bytes", STAGED_PATH_MAX);
        text_copy(out->name, length + 1, path);
    }
    return 0;
}

/* The one way in which a path from the archive is resolved. Fails with EXDEV if a symlink leads outside. */
static int open_beneath(const struct staged_tree *t, const char *path) {
    struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV};
    for (int tries = 1;; tries++) {
        int fd = (int)syscall(SYS_openat2, t->root_fd, *path ? path : ".", &how, sizeof how);
        if (fd >= 0 || errno != EAGAIN || tries == RESOLVE_TRIES) return fd;
    }
}

static int resolve_failure(const char *path, dsec_error *err) {
    if (errno == EXDEV) return error_set(err, -EINVAL, "a symlink in \"%.100s\" leads out of the image", path);
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return error_set(err, -EINVAL, "\"%.100s\" is not a directory in the archive", path);
    return error_errno(err, "open %.100s", path);
}

static int leave_parent(struct staged_tree *t, dsec_error *err) {
    AUTO_FD int fd = fd_move(&t->parent_fd);
    if (fd >= 0 && futimens(fd, t->parent_times) < 0) return error_errno(err, "set the time of %.100s", t->parent);
    return 0;
}

static int enter(struct staged_tree *t, int take_fd, const char *path, dsec_error *err) {
    AUTO_FD int fd = take_fd;
    struct stat st;
    int code = leave_parent(t, err);
    if (code < 0) return code;
    if (fstat(fd, &st) < 0) return error_errno(err, "examine %.100s", path);
    t->parent_fd = fd_move(&fd);
    t->parent_times[0] = t->parent_times[1] = st.st_mtim;
    text_copy(t->parent, sizeof t->parent, path);
    return 0;
}

/* A fixed time, so that the same archive always gives the same layer. */
static int make_plain(int directory_fd) {
    static const struct timespec epoch[2];
    fremovexattr(directory_fd, ACCESS_ACL);
    fremovexattr(directory_fd, DEFAULT_ACL);
    if (fchown(directory_fd, 0, 0) < 0 || fchmod(directory_fd, 0755) < 0) return -1;
    return futimens(directory_fd, epoch);
}

static int enter_making_parents(struct staged_tree *t, const char *path, dsec_error *err) {
    char prefix[STAGED_PATH_MAX + 1] = "";
    const char *name = prefix;
    for (size_t end = 0;;) {
        AUTO_FD int fd = open_beneath(t, prefix);
        if (fd < 0 && errno == ENOENT) {
            if (mkdirat(t->parent_fd, name, 0700) < 0 && errno != EEXIST)
                return error_errno(err, "make %.100s", prefix);
            t->made++;
            fd = open_beneath(t, prefix);
            if (fd >= 0 && make_plain(fd) < 0) return error_errno(err, "make %.100s", prefix);
        }
        if (fd < 0) return resolve_failure(prefix, err);
        int code = enter(t, fd_move(&fd), prefix, err);
        if (code < 0 || path[end] == '\0') return code;
        size_t start = end ? end + 1 : 0;
        end = start + strcspn(path + start, "/");
        text_copy(prefix, end + 1, path);
        name = prefix + start;
    }
}

static int enter_parent(struct staged_tree *t, const char *path, dsec_error *err) {
    if (t->parent_fd >= 0 && strcmp(t->parent, path) == 0) return 0;
    int fd = open_beneath(t, path);
    if (fd >= 0) return enter(t, fd, path, err);
    return errno == ENOENT ? enter_making_parents(t, path, err) : resolve_failure(path, err);
}

/* overlayfs would obey its own attributes, a SELinux label belongs to the host that made the archive, and Linux has no
 * place for other systems' namespaces, such as com.apple. */
static bool xattr_is_kept(const char *name, mode_t type) {
    if (starts_with(name, "trusted.overlay.") || strcmp(name, "security.selinux") == 0) return false;
    if (starts_with(name, "user.")) return S_ISREG(type) || S_ISDIR(type);
    return starts_with(name, "security.") || starts_with(name, "trusted.") || strcmp(name, ACCESS_ACL) == 0 ||
           strcmp(name, DEFAULT_ACL) == 0;
}

static int set_xattrs(struct staged_tree *t, const char *name, struct archive_entry *entry, dsec_error *err) {
    char path[NAME_MAX + 32];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", t->parent_fd, name);
    if (t->has_default_acl) {
        lremovexattr(path, ACCESS_ACL);
        lremovexattr(path, DEFAULT_ACL);
    }
    const char *key;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK) {
        if (!xattr_is_kept(key, archive_entry_filetype(entry))) continue;
        if (lsetxattr(path, key, value, size, 0) < 0)
            return error_set(err, -EINVAL,
                             "the state directory's filesystem refuses its attribute %.100s (%zu bytes): %s", key, size,
                             strerrordesc_np(errno));
        if (strcmp(key, DEFAULT_ACL) == 0) t->has_default_acl = true;
    }
    return 0;
}

/* The owner goes first: changing it clears the setuid bit and file capabilities. */
static int set_attributes(struct staged_tree *t, const char *name, struct archive_entry *entry, dsec_error *err) {
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}, times[2] = {time, time};
    uid_t uid = (uid_t)archive_entry_uid(entry);
    if (fchownat(t->parent_fd, name, uid, (gid_t)archive_entry_gid(entry), AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "set its owner");
    int code = set_xattrs(t, name, entry, err);
    if (code < 0) return code;
    if (archive_entry_filetype(entry) != AE_IFLNK &&
        fchmodat(t->parent_fd, name, archive_entry_perm(entry) & ALLPERMS, 0) < 0)
        return error_errno(err, "set its mode");
    if (utimensat(t->parent_fd, name, times, AT_SYMLINK_NOFOLLOW) < 0) return error_errno(err, "set its time");
    if (strcmp(name, ".") == 0) t->parent_times[0] = t->parent_times[1] = time;
    return 0;
}

static int make_hardlink(struct staged_tree *t, const char *name, const char *target, dsec_error *err) {
    struct place from;
    if (place_parse(&from, target, err) < 0) return error_wrap(err, "its link to \"%.100s\"", target);
    AUTO_FD int from_fd = open_beneath(t, from.parent);
    if (from_fd < 0) return resolve_failure(from.parent, err);
    struct stat source, present;
    if (fstatat(from_fd, from.name, &source, AT_SYMLINK_NOFOLLOW) < 0 || S_ISDIR(source.st_mode))
        return error_set(err, -EINVAL, "it is a hard link to \"%.100s\", which is no earlier file", target);
    /* GNU tar records a file that it was given twice as a link to itself. */
    if (fstatat(t->parent_fd, name, &present, AT_SYMLINK_NOFOLLOW) == 0 && present.st_ino == source.st_ino) return 0;
    int code = remove_tree(t->parent_fd, name, err);
    if (code < 0) return code;
    return linkat(from_fd, from.name, t->parent_fd, name, 0) < 0 ? error_errno(err, "link to %.100s", target) : 0;
}

static int make_node(int *file_fd, int parent_fd, const char *name, struct archive_entry *entry) {
    mode_t type = archive_entry_filetype(entry);
    if (S_ISDIR(type)) return mkdirat(parent_fd, name, 0700);
    if (S_ISLNK(type)) return symlinkat(archive_entry_symlink(entry), parent_fd, name);
    if (!S_ISREG(type)) return mknodat(parent_fd, name, type | 0600, archive_entry_rdev(entry));
    *file_fd = openat(parent_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return *file_fd;
}

static int replace_node(int *file_fd, int parent_fd, const char *name, struct archive_entry *entry, dsec_error *err) {
    if (make_node(file_fd, parent_fd, name, entry) >= 0) return 0;
    struct stat st;
    if (errno != EEXIST || fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0) return error_errno(err, "create it");
    if (S_ISDIR(st.st_mode) && archive_entry_filetype(entry) == AE_IFDIR) return 0;
    int code = remove_tree(parent_fd, name, err);
    if (code < 0) return code;
    return make_node(file_fd, parent_fd, name, entry) < 0 ? error_errno(err, "create it") : 0;
}

static int check_entry(const struct place *place, struct archive_entry *entry, dsec_error *err) {
    mode_t type = archive_entry_hardlink(entry) ? AE_IFREG : archive_entry_filetype(entry);
    la_int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
    if (uid < 0 || uid >= IDS_COUNT || gid < 0 || gid >= IDS_COUNT)
        return error_set(err, -EINVAL, "its owner %lld:%lld is outside the ids 0 to %d", (long long)uid, (long long)gid,
                         IDS_COUNT - 1);
    if (strcmp(place->name, ".") == 0 && !S_ISDIR(type)) return error_set(err, -EINVAL, "the root must be a directory");
    if (S_ISLNK(type) && (!archive_entry_symlink(entry) || !*archive_entry_symlink(entry)))
        return error_set(err, -EINVAL, "it is a symlink without a target");
    if (S_ISCHR(type) && archive_entry_rdev(entry) == 0)
        return error_set(err, -EINVAL, "it is character device 0:0, which overlayfs would take for a deletion");
    /* mkfs.erofs 1.5 skips these without a word. Only the empty directory that mke2fs leaves can be spared. */
    if (starts_with(place->parent, LOST_FOUND) || strstr(place->parent, "/" LOST_FOUND) ||
        (starts_with(place->name, LOST_FOUND) && (!S_ISDIR(type) || strcmp(place->name, LOST_FOUND) != 0)))
        return error_set(err, -EINVAL, "mkfs.erofs 1.5 cannot store names that start with " LOST_FOUND "; rename it");
    return 0;
}

int staged_tree_init(struct staged_tree *t, int root_fd, dsec_error *err) {
    *t = (struct staged_tree){.root_fd = root_fd, .parent_fd = -1};
    return make_plain(root_fd) < 0 ? error_errno(err, "prepare the staging directory") : 0;
}

int staged_tree_add(int *file_fd, struct staged_tree *t, struct archive_entry *entry, dsec_error *err) {
    struct place place;
    int code = place_parse(&place, archive_entry_pathname(entry), err);
    if (code == 0) code = check_entry(&place, entry, err);
    if (code == 0) code = enter_parent(t, place.parent, err);
    if (code < 0) return code;
    t->made++;
    if (archive_entry_hardlink(entry)) return make_hardlink(t, place.name, archive_entry_hardlink(entry), err);
    code = replace_node(file_fd, t->parent_fd, place.name, entry, err);
    if (code < 0 || archive_entry_filetype(entry) == AE_IFREG) return code;
    return set_attributes(t, place.name, entry, err);
}

int staged_tree_finish_file(struct staged_tree *t, struct archive_entry *entry, dsec_error *err) {
    struct place place;
    int code = place_parse(&place, archive_entry_pathname(entry), err);
    return code < 0 ? code : set_attributes(t, place.name, entry, err);
}

int staged_tree_fini(struct staged_tree *t, dsec_error *err) {
    return leave_parent(t, err);
}
