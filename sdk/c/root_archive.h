/* A directory as a tar stream, for import. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* Takes at most the `block_size` that was asked for. A failure stops the archive. */
typedef int (*archive_sink)(void *context, const void *data, size_t size, dsec_error *err);

/* Keeps owners, modes, times, links, extended attributes, devices and names of any bytes. Leaves out sockets and the
 * contents of mount points. Of an OCI layout it takes the top and the blobs, following symlinks. `err` is not NULL.
 * Blocks. */
int root_archive_write(const char *directory, size_t block_size, archive_sink sink, void *context, dsec_error *err);
