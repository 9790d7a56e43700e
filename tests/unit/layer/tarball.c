#include "unit/layer/tarball.h"

#include "base/fd.h"
#include "unit/base/support.h"

#include <sched.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

static int rewound(int fd) {
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    return fd;
}

static void write_member(struct archive *tar, const struct member *m) {
    struct archive_entry *entry = archive_entry_new();
    mode_t mode = m->mode & S_IFMT ? m->mode : S_IFREG | (m->mode ? m->mode : 0644);
    size_t size = S_ISREG(mode) && m->text ? strlen(m->text) : 0;
    archive_entry_set_pathname(entry, m->path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_uid(entry, m->uid);
    archive_entry_set_gid(entry, m->gid);
    archive_entry_set_mtime(entry, m->mtime, 0);
    archive_entry_set_rdev(entry, m->device);
    archive_entry_set_size(entry, (la_int64_t)size);
    if (S_ISLNK(mode)) archive_entry_set_symlink(entry, m->text);
    if (m->hardlink) archive_entry_set_hardlink(entry, m->hardlink);
    if (m->xattr) archive_entry_xattr_add_entry(entry, m->xattr, m->xattr_value, m->xattr_size);
    assert_true(archive_write_header(tar, entry) >= ARCHIVE_WARN);
    if (size > 0) assert_int_equal(archive_write_data(tar, m->text, size), size);
    archive_entry_free(entry);
}

int tarball_filtered(const struct member *members, int filter) {
    int fd = memfd_create("tarball", MFD_CLOEXEC);
    struct archive *tar = archive_write_new();
    assert_int_equal(archive_write_set_format_pax_restricted(tar), ARCHIVE_OK);
    assert_int_equal(archive_write_add_filter(tar, filter), ARCHIVE_OK);
    assert_int_equal(archive_write_open_fd(tar, fd), ARCHIVE_OK);
    for (; members->path; members++) write_member(tar, members);
    assert_int_equal(archive_write_free(tar), ARCHIVE_OK);
    return rewound(fd);
}

int tarball_of_bytes(const void *data, size_t size) {
    int fd = memfd_create("tarball", MFD_CLOEXEC);
    assert_int_equal(fd_write_all(fd, data, size), 0);
    return rewound(fd);
}

int tarball_by_gnu_tar(const char *directory, const char *option) {
    const char *argv[] = {"tar", "--format=pax", option, "-C", directory, "-cf", "-", ".", NULL};
    int fd = memfd_create("tarball", MFD_CLOEXEC), status;
    pid_t pid;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
    assert_int_equal(posix_spawnp(&pid, argv[0], &actions, NULL, (char **)argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
    return rewound(fd);
}

bool isolate_mounts(void) {
    if (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0) return true;
    print_error("these tests mount filesystems and set owners, so they need root: %s\n", strerror(errno));
    return false;
}
