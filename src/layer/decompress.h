/* The bytes of a stream that is plain, or compressed with gzip, bzip2, xz or zstd. No other program is run. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct decompressor;

/* Borrows `fd`, a blocking descriptor, and reads its first bytes. Refuses an empty stream. */
int decompressor_new(struct decompressor **out, int fd, dsec_error *err);
/* The next block, which lasts until the next call. 0 once the stream has ended and its checksum has held. */
ssize_t decompressor_read(const void **block, struct decompressor *d, dsec_error *err);
void decompressor_free(struct decompressor *d);
