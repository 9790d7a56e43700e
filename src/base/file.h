/* Small files and directories, named relative to a directory descriptor. All block. */
#pragma once

#include "base/error.h"

#include <dirent.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Reads a file of fewer than `size` bytes and adds a NUL. Returns its length; -EFBIG if it does not fit. */
ssize_t file_read(char *text, size_t size, int dir_fd, const char *path, dsec_error *err);

/* The number in a kernel file such as /proc/sys/kernel/pid_max, or `otherwise` if it cannot be read. */
uint64_t file_read_number(const char *path, uint64_t otherwise);

/* One write to a file that exists, as the kernel's control files want it. */
int file_set(int dir_fd, const char *path, const char *text, dsec_error *err);

/* Replaces `name` in a directory atomically and durably. `dir_fd` is open for reading. */
int file_replace(int dir_fd, const char *name, const void *data, size_t size, mode_t mode, dsec_error *err);

/* Makes the directory unless it exists, and opens it for reading. */
int directory_ensure(int *out, int dir_fd, const char *path, mode_t mode, dsec_error *err);

/* Like mkdir -p. What it makes belongs to `uid` and `gid`, or to the caller where they are -1. */
int directory_make_all(const char *path, mode_t mode, uid_t uid, gid_t gid, dsec_error *err);

/* Opens a listing of its own, without following a symlink. NULL with errno set on failure. */
DIR *directory_list(int dir_fd, const char *path);
/* The next entry other than "." and "..". At the end, NULL with errno 0. */
struct dirent *directory_next(DIR *listing);
void directory_close(DIR **listing);
#define AUTO_DIR __attribute__((cleanup(directory_close)))
