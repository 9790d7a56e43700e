/* Makes archives for tests, in memory files that the caller closes. */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>

struct member {
    const char *path;
    mode_t mode;      /* without a type, a regular file */
    const char *text; /* a file's data or a symlink's target */
    const char *hardlink;
    int64_t uid, gid, mtime;
    dev_t device;
    const char *xattr;
    const void *xattr_value;
    size_t xattr_size;
};

/* `members` ends with one that has no path; `filter` is an ARCHIVE_FILTER_ code. */
int tarball_filtered(const struct member *members, int filter);
#define TARBALL(...) tarball_filtered((const struct member[]){__VA_ARGS__, {0}}, ARCHIVE_FILTER_NONE)

int tarball_of_bytes(const void *data, size_t size);
/* What the tar program writes for a directory, with one more option. */
int tarball_by_gnu_tar(const char *directory, const char *option);

/* Gives the process a mount namespace of its own. Says why and returns false if it is not root. */
bool isolate_mounts(void);
