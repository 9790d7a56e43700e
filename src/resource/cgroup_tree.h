/* Any cgroup with those beneath it, given by a directory and a name there. Everything blocks. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

/* One of its files, as from openat with O_CLOEXEC. */
int cgroup_open_file(int dir_fd, const char *name, const char *file, int flags);
/* Whether any process is in it or beneath it, in the unified tree. */
bool cgroup_is_populated(int dir_fd, const char *name);
/* Appends its `file`, "cgroup.procs" or "cgroup.threads", then those of its children, and a NUL: an id on each line.
 * What cannot be read is left out. */
void cgroup_list_members(struct buffer *out, int dir_fd, const char *name, const char *file);

/* Kills whatever is still in a cgroup of the unified tree, and waits for it to go. A missing one is empty. */
int cgroup_empty(int dir_fd, const char *name, dsec_error *err);
/* For a cgroup without processes. A missing one is no error. */
int cgroup_remove_children(int dir_fd, const char *name, dsec_error *err);
int cgroup_remove(int dir_fd, const char *name, dsec_error *err);
