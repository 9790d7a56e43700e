/* A nameless file that holds the data of an archive's files until they are cut into chunks, in another order. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spool {
    int fd;
    uint64_t size;
    uint64_t unchecked_bytes; /* written since the disk's free space was last looked at */
};

int spool_open(struct spool *out, int directory_fd, dsec_error *err);
void spool_close(struct spool *spool);
#define AUTO_SPOOL __attribute__((cleanup(spool_close)))

/* A file takes its place by adding to `size`. What is not written reads as zeros. */
int spool_write(struct spool *spool, uint64_t offset, const void *data, size_t size, dsec_error *err);
int spool_read(void *out, const struct spool *spool, uint64_t offset, size_t size, dsec_error *err);
/* How many of the next `size` bytes are in a hole, and so need not be read. Moves the descriptor's position. */
uint64_t spool_hole_bytes(const struct spool *spool, uint64_t offset, uint64_t size);
