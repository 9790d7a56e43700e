/* Waiting for a store's asynchronous reads. Nothing here asserts, so any thread may use it. */
#pragma once

#include "store/store.h"

#include <semaphore.h>

struct awaited_read {
    struct store_read read;
    sem_t ended;
};

void read_begin(struct awaited_read *out, struct store *store, const char *key, uint64_t offset, size_t size,
                void *into);
/* Returns the read's code, and copies its failure to `err`. */
int read_end(struct awaited_read *awaited, dsec_error *err);
int read_range(void *into, struct store *store, const char *key, uint64_t offset, size_t size, dsec_error *err);

/* Makes a system call fail with EPERM in the calling thread and those that it starts, as a container's filter would. */
int forbid_system_call(int number);

/* Makes a directory that the double of USRBIO takes for a 3FS mount. */
int make_3fs_mount(const char *path);
/* How many reads the double has completed there. */
size_t count_usrbio_reads(const char *mount);
