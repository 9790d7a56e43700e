/* Which blobs are open. Each has a symlink to its layer, named by its inode number, in a folder under STATE/images. So
 * any pager can tell, from an inode number alone, a layer that nobody has any more from one that cannot be read. */
#pragma once

#include "base/digest.h"

#define BLOB_LINKS_FOLDER "blobs"

/* The digest's first bits. */
uint64_t blob_inode(const struct digest *layer);

int blob_link_make(int images_fd, const struct digest *layer, dsec_error *err);
void blob_link_remove(int images_fd, const struct digest *layer);
/* -ENOENT if the blob is not open, and for no other reason. */
int blob_link_read(struct digest *out, int images_fd, uint64_t inode, dsec_error *err);
