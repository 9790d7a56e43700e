#include "image/erofs_mount.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Anyone on the machine may take a free loop device between our finding it and our configuring it. */
enum { LOOP_TRIES = 256, LOOP_BLOCK_BYTES = 4096 };

struct source {
    char path[32]; /* "" for none */
};

static int mount_sources(int *out, const struct source *file, const struct source *blob, bool direct, int userns_fd,
                         dsec_error *err) {
    AUTO_FD int context = fsopen("erofs", FSOPEN_CLOEXEC);
    if (context < 0 && errno == ENODEV) return error_set(err, -ENOTSUP, "the kernel has no EROFS; see `dsec doctor`");
    /* This keeps a blob's data from being cached twice. Linux 6.12 lacks the option. */
    if (direct) fsconfig(context, FSCONFIG_SET_FLAG, "directio", NULL, 0);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", file->path, 0) < 0 ||
        (*blob->path && fsconfig(context, FSCONFIG_SET_STRING, "device", blob->path, 0) < 0) ||
        fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return error_errno(err, "open it as EROFS");
    AUTO_FD int mount_fd = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV);
    if (mount_fd < 0) return error_errno(err, "mount it");
    struct mount_attr idmap = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)userns_fd};
    if (mount_setattr(mount_fd, "", AT_EMPTY_PATH, &idmap, sizeof idmap) < 0) return error_errno(err, "map its ids");
    *out = fd_move(&mount_fd);
    return 0;
}

/* The real path may be longer than the 255 bytes that fsconfig takes. */
static struct source source_of(int fd) {
    struct source source = {""};
    if (fd >= 0) snprintf(source.path, sizeof source.path, "/proc/self/fd/%d", fd);
    return source;
}

int erofs_mount_file(int *out, int file_fd, int blob_fd, int userns_fd, dsec_error *err) {
    struct source file = source_of(file_fd), blob = source_of(blob_fd);
    return mount_sources(out, &file, &blob, blob_fd >= 0, userns_fd, err);
}

static int loop_attach(int *out, int file_fd, dsec_error *err) {
    AUTO_FD int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0) return error_errno(err, "it needs a loop device (modprobe loop): open /dev/loop-control");
    /* Direct I/O keeps the data from being cached twice. The kernel drops the flag where it cannot be had. */
    struct loop_config config = {.fd = (uint32_t)file_fd,
                                 .block_size = LOOP_BLOCK_BYTES,
                                 .info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    for (int tries = 0; tries < LOOP_TRIES; tries++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0) return error_errno(err, "find a free loop device");
        char path[32];
        snprintf(path, sizeof path, "/dev/loop%d", number);
        AUTO_FD int device = open(path, O_RDONLY | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0) {
            *out = fd_move(&device);
            return 0;
        }
        if (errno != EBUSY && errno != ENXIO) return error_errno(err, "set up %s", path);
    }
    return error_set(err, -EAGAIN, "every free loop device was taken by another program first");
}

int erofs_mount_loop(int *out, int file_fd, int blob_fd, int userns_fd, dsec_error *err) {
    AUTO_FD int file_device = -1, blob_device = -1;
    int code = loop_attach(&file_device, file_fd, err);
    if (code == 0 && blob_fd >= 0) code = loop_attach(&blob_device, blob_fd, err);
    struct source file = source_of(file_device), blob = source_of(blob_device);
    return code < 0 ? code : mount_sources(out, &file, &blob, false, userns_fd, err);
}

static int map_and_open(int *userns_fd, pid_t pid, dsec_error *err) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    AUTO_FD int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process < 0) return error_errno(err, "open %s", path);
    int code = file_set(process, "uid_map", IDS_MAP_TEXT, err);
    if (code == 0) code = file_set(process, "gid_map", IDS_MAP_TEXT, err);
    if (code < 0) return code;
    *userns_fd = openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
    return *userns_fd < 0 ? error_errno(err, "open the user namespace") : 0;
}

int erofs_idmap_new(int *userns_fd, dsec_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "make a pipe");
    /* A namespace can be made only with a process in it. This one lasts until the pipe closes. */
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    if (pid == 0) {
        char byte;
        syscall(SYS_close, ends[1]);
        syscall(SYS_read, ends[0], &byte, 1);
        syscall(SYS_exit_group, 0);
    }
    int code = pid < 0 ? error_errno(err, "make a user namespace") : map_and_open(userns_fd, pid, err);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
    if (pid > 0) TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return code;
}
