/* Writes the entries of an archive beneath a directory, and nowhere else. Nothing else may be changing that directory.
 * libarchive's own writer will not do: it changes the whole process's umask and working directory. */
#pragma once

#include "base/error.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* mkfs.erofs names files by absolute paths, which have to stay under PATH_MAX. */
enum { STAGED_PATH_MAX = 3072, STAGED_DEPTH_MAX = 256 };

struct staged_tree {
    int root_fd;
    uint64_t made;        /* names so far, with the directories that were only implied */
    bool has_default_acl; /* so new entries may inherit an ACL that the archive did not give them */
    /* The directory being filled, and the times that it gets back afterwards. */
    int parent_fd;
    char parent[STAGED_PATH_MAX + 1];
    struct timespec parent_times[2];
};

/* Borrows `root_fd`, an empty directory open for reading, and gives it the attributes of an implied directory. */
int staged_tree_init(struct staged_tree *t, int root_fd, dsec_error *err);
/* Makes the entry, in place of whatever had its name. For a regular file, *file_fd is set: the caller writes the data,
 * then calls staged_tree_finish_file, and closes it. Messages do not repeat the entry's name. */
int staged_tree_add(int *file_fd, struct staged_tree *t, struct archive_entry *entry, dsec_error *err);
int staged_tree_finish_file(struct staged_tree *t, struct archive_entry *entry, dsec_error *err);
/* Restores the last directory's times and closes it. Also for after a failure. */
int staged_tree_fini(struct staged_tree *t, dsec_error *err);
