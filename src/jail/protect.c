/* A protected file or tree is mounted read-only over itself. Its other hard links lead to a lower layer, so a write
 * through one changes only the overlay's copy under that name.
 *
 * The directories and links on the way to it are pinned. The kernel refuses to rename, replace or remove what is a
 * mount point anywhere in the caller's namespace, even by way of another mount of the same filesystem. So they become
 * mount points in a hidden copy of the root, and the workload meets no boundary at which a rename would fail with
 * EXDEV. */
#include "jail/protect.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mount.h>

enum { PINS_MAX = 1024 };
enum { OF_THE_KERNEL = 1, TOO_MANY_PINS };

static bool is_within(const char *path, const char *tree) {
    size_t length = strlen(tree);
    return strncmp(path, tree, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

static bool is_of_the_kernel(const char *path) {
    return is_within(path, "/proc") || is_within(path, "/sys") || is_within(path, "/dev");
}

int protect_check(const char *path, dsec_error *err) {
    const char *fault = *path != '/'               ? "is not absolute"
                        : strlen(path) >= PATH_MAX ? "is longer than 4,095 bytes"
                        : !path[strspn(path, "/")] ? "is the root itself"
                        : is_of_the_kernel(path)   ? "is in /proc, /sys or /dev"
                                                   : NULL;
    return fault ? error_set(err, -EINVAL, "protected path \"%.200s\" %s", path, fault) : 0;
}

/* Returns the new mount, which is private so that nothing mounted in it shows anywhere else. */
static int mount_copy(int source_fd, int target_fd, unsigned recursive, uint64_t attributes) {
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    AUTO_FD int fd = open_tree(source_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | recursive);
    if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH | recursive, &change, sizeof change) < 0 ||
        move_mount(fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return -1;
    return fd_move(&fd);
}

static int pin(void *context, const struct path_step *step) {
    size_t *pin_count = context;
    struct statx status;
    if (is_of_the_kernel(step->path)) return OF_THE_KERNEL;
    if (statx(step->fd, "", AT_EMPTY_PATH, 0, &status) < 0) return -errno;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) return 0;
    if (++*pin_count > PINS_MAX) return TOO_MANY_PINS;
    AUTO_FD int fd = mount_copy(step->fd, step->fd, 0, 0);
    return fd < 0 ? -errno : 0;
}

static int pin_the_way(char resolved[PATH_MAX], int hidden_fd, const char *path, size_t *pin_count, dsec_error *err) {
    int code = path_walk(resolved, hidden_fd, path, pin, pin_count);
    if (code == 0 && strcmp(resolved, "/") != 0) return 0;
    const char *fault = code == 0                             ? "leads to the root itself"
                        : code == OF_THE_KERNEL               ? "leads into /proc, /sys or /dev"
                        : code == TOO_MANY_PINS               ? "takes the names on the way to them all beyond 1,024"
                        : code == -ENOENT || code == -ENOTDIR ? "does not exist"
                        : code == -ELOOP                      ? "leads through more than 40 symbolic links"
                        : code == -ENAMETOOLONG               ? "has or leads to a name that is too long"
                                                              : NULL;
    if (fault) return error_set(err, -ENOEXEC, "protected path \"%.200s\" %s", path, fault);
    errno = -code;
    return error_errno(err, "protect %.200s", path);
}

/* Sealing a tree copies the mounts in it, so their number would double with each level that was sealed again. */
static bool is_covered(char (*resolved)[PATH_MAX], size_t count, size_t index) {
    for (size_t i = 0; i < count; i++)
        if (is_within(resolved[index], resolved[i]) && (i < index || strcmp(resolved[index], resolved[i]) != 0))
            return true;
    return false;
}

static int seal(int root_fd, const char *path, dsec_error *err) {
    AUTO_FD int fd = path_open(root_fd, path, O_PATH);
    AUTO_FD int mount_fd = fd < 0 ? -1 : mount_copy(fd, fd, AT_RECURSIVE, MOUNT_ATTR_RDONLY);
    return mount_fd < 0 ? error_errno(err, "protect %.200s", path) : 0;
}

int protect_paths(int root_fd, int hideout_fd, char *const *paths, size_t count, dsec_error *err) {
    if (count == 0) return 0;
    AUTO_FD int hidden_fd = mount_copy(root_fd, hideout_fd, 0, 0);
    if (hidden_fd < 0) return error_errno(err, "copy the root, to protect paths");
    AUTO_FREE char(*resolved)[PATH_MAX] = must_calloc(count, PATH_MAX);
    size_t pin_count = 0;
    for (size_t i = 0; i < count; i++)
        if (pin_the_way(resolved[i], hidden_fd, paths[i], &pin_count, err) < 0) return error_code(err);
    for (size_t i = 0; i < count; i++)
        if (!is_covered(resolved, count, i) && seal(root_fd, resolved[i], err) < 0) return error_code(err);
    return 0;
}
