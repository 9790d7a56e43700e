#include "backends/container/rootfs.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* fsconfig takes values of under 256 bytes, and a descriptor's number and a colon take up to 7. */
enum { OPTION_SIZE = 256, LAYERS_MAX = 35 };

static int add_platform_entry(int root_fd, const char *path, char type, const char *contents) {
    if (type == 'd' && mkdirat(root_fd, path, 0755) < 0) return -1;
    if (type == 'l' && symlinkat(contents, root_fd, path) < 0) return -1;
    if (type == 'f') {
        AUTO_FD int fd = openat(root_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (fd < 0 || fd_write_all(fd, contents, strlen(contents)) < 0) return -1;
    }
    return fchownat(root_fd, path, IDS_HOST_BASE, IDS_HOST_BASE, AT_SYMLINK_NOFOLLOW);
}

int rootfs_mount_platform_layer(int *out, const char *state_dir, dsec_error *err) {
    static const struct {
        const char *path;
        char type;
        const char *contents;
    } entries[] = {
        {"proc", 'd'},
        {"sys", 'd'},
        {"dev", 'd'},
        {"etc", 'd'},
        {"etc/hostname", 'f', SANDBOX_HOSTNAME "\n"},
        {"etc/hosts", 'f',
         "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t" SANDBOX_HOSTNAME "\n"},
        {"etc/resolv.conf", 'f', ""},
        {"etc/mtab", 'l', "/proc/mounts"},
    };
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/platform", state_dir);
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || mount("tmpfs", path, "tmpfs", MS_NODEV, "mode=700") < 0)
        return error_errno(err, "mount %s", path);
    AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (add_platform_entry(fd, entries[i].path, entries[i].type, entries[i].contents) < 0)
            return error_errno(err, "make %s/%s", path, entries[i].path);
    *out = fd_move(&fd);
    return 0;
}

/* Layers are named to the kernel by descriptor number, from this thread's working directory. That keeps the options
 * short, and the host's paths out of the sandbox's /proc/mounts. */
static int enter_descriptor_directory(dsec_error *err) {
    static _Thread_local bool entered;
    if (!entered && (unshare(CLONE_FS) < 0 || chdir("/proc/self/fd") < 0))
        return error_errno(err, "enter /proc/self/fd");
    entered = true;
    return 0;
}

struct stack {
    size_t count;
    const char *paths[LAYERS_MAX];
    int fds[LAYERS_MAX];
};

static void stack_fini(struct stack *stack) {
    while (stack->count > 0) fd_close(&stack->fds[--stack->count]);
}

/* A layer that two images share counts once, at its lowest place. */
static int stack_add(struct stack *stack, const char *path, dsec_error *err) {
    for (size_t i = 0; i < stack->count; i++)
        if (strcmp(stack->paths[i], path) == 0) return 0;
    if (stack->count == LAYERS_MAX) return error_set(err, -E2BIG, "the images have more than %d layers", LAYERS_MAX);
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open layer %s", path);
    stack->paths[stack->count] = path;
    stack->fds[stack->count++] = fd;
    return 0;
}

static int mount_overlay(const char *lower, int dir_fd) {
    char upper[32], work[32];
    snprintf(upper, sizeof upper, "%d/upper", dir_fd);
    snprintf(work, sizeof work, "%d/work", dir_fd);
    /* redirect_dir lets a directory of the image be renamed. xino gives all files one device, as find -xdev expects. */
    const char *const options[][2] = {{"source", "overlay"}, {"lowerdir", lower},    {"upperdir", upper},
                                      {"workdir", work},     {"redirect_dir", "on"}, {"xino", "on"},
                                      {"index", "off"},      {"metacopy", "off"}};
    AUTO_FD int context = fsopen("overlay", FSOPEN_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, options[i][0], options[i][1], 0) < 0) return -1;
    /* Nothing here outlives a crash of the host, and without this each unmount would sync the whole disk. */
    if (fsconfig(context, FSCONFIG_SET_FLAG, "volatile", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NODEV);
}

/* When it cannot make its work directories, overlayfs only logs why, and mounts read-only. */
static int check_writable(int root_fd, int dir_fd, dsec_error *err) {
    struct statvfs root;
    if (fstatvfs(root_fd, &root) == 0 && !(root.f_flag & ST_RDONLY)) return 0;
    if (mkdirat(dir_fd, "probe", 0700) == 0) errno = ENOSPC; /* it has passed, and is the likeliest */
    return error_errno(err, "make the sandbox's root writable");
}

int rootfs_make_writable_layer(int dir_fd, dsec_error *err) {
    if (mkdirat(dir_fd, "upper", 0755) < 0 || fchownat(dir_fd, "upper", IDS_HOST_BASE, IDS_HOST_BASE, 0) < 0 ||
        mkdirat(dir_fd, "work", 0700) < 0)
        return error_errno(err, "make the sandbox's writable layer");
    return 0;
}

int rootfs_mount(int *out, int dir_fd, int platform_fd, const struct image *const *images, size_t image_count,
                 dsec_error *err) {
    __attribute__((cleanup(stack_fini))) struct stack stack = {0};
    for (size_t i = 0; i < image_count; i++)
        for (size_t j = 0; j < images[i]->layer_count; j++)
            if (stack_add(&stack, images[i]->layer_paths[j], err) < 0) return error_code(err);
    char lower[OPTION_SIZE];
    size_t used = (size_t)snprintf(lower, sizeof lower, "%d", platform_fd);
    for (size_t i = stack.count; i-- > 0 && used < sizeof lower;)
        used += (size_t)snprintf(lower + used, sizeof lower - used, ":%d", stack.fds[i]);
    if (used >= sizeof lower) return error_set(err, -E2BIG, "the images have too many layers");

    if (enter_descriptor_directory(err) < 0) return error_code(err);
    AUTO_FD int fd = mount_overlay(lower, dir_fd);
    if (fd < 0 && errno == EINVAL)
        return error_set(err, -ENOTSUP, "overlayfs refuses the state directory's filesystem; `dsec doctor` says more");
    if (fd < 0) return error_errno(err, "mount the sandbox's root");
    if (check_writable(fd, dir_fd, err) < 0) return error_code(err);
    *out = fd_move(&fd);
    return 0;
}
