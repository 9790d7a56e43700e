/* What one entry of a tar archive does to a file tree. */
#pragma once

#include "base/error.h"
#include "layer/file_tree.h"

#include <archive_entry.h>

/* `top` stands for the archive's root. For a new regular file, sets *file, whose data the caller then places.
 * Messages do not repeat the entry's name. */
int tar_entry_apply(struct inode **file, struct file_tree *t, struct dentry *top, struct archive_entry *entry,
                    bool has_whiteouts, dsec_error *err);
