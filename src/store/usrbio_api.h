/* The part of USRBIO, the C interface of 3FS's client library, that the 3fs driver calls. The layouts are that
 * library's, which is loaded at run time, so none of its files is needed to build. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define USRBIO_LIBRARY "libhf3fs_api_shared.so"

enum { USRBIO_MOUNT_MAX = 256 };

/* Memory shared with the FUSE daemon: an "iov". */
struct usrbio_memory {
    uint8_t *base;
    void *handle;
    char id[16];
    char mount[USRBIO_MOUNT_MAX];
    size_t size, block_size;
    int numa_node;
};

/* An "ior". */
struct usrbio_ring {
    struct usrbio_memory memory;
    void *handle;
    char mount[USRBIO_MOUNT_MAX];
    bool for_read;
    int batch, priority, timeout_ms;
    uint64_t flags;
};

struct usrbio_completion {
    int32_t slot, reserved;
    int64_t result; /* bytes, or -errno */
    const void *tag;
};

_Static_assert(sizeof(struct usrbio_memory) == 312 && sizeof(struct usrbio_ring) == 600 &&
                   sizeof(struct usrbio_completion) == 24,
               "USRBIO exists only for 64-bit machines");

/* Each is the type of the library's function whose name is hf3fs_ and the same. Failure is -errno unless stated. */
typedef bool usrbio_is_hf3fs(int fd);
typedef int usrbio_iovcreate(struct usrbio_memory *memory, const char *mount, size_t size, size_t block_size,
                             int numa_node);
typedef void usrbio_iovunlink(struct usrbio_memory *memory);
typedef void usrbio_iovdestroy(struct usrbio_memory *memory);
typedef int usrbio_iorcreate4(struct usrbio_ring *ring, const char *mount, int entries, bool for_read, int batch,
                              int timeout_ms, int numa_node, uint64_t flags);
typedef void usrbio_iordestroy(struct usrbio_ring *ring);
/* Failure is a positive errno. Success is minus a duplicate of the descriptor, which the library owns. */
typedef int usrbio_reg_fd(int fd, uint64_t flags);
typedef void usrbio_dereg_fd(int fd);
typedef int usrbio_prep_io(const struct usrbio_ring *ring, const struct usrbio_memory *memory, bool is_read, void *at,
                           int fd, size_t offset, uint64_t size, const void *tag);
typedef int usrbio_submit_ios(const struct usrbio_ring *ring);
/* The deadline is on CLOCK_REALTIME, and passing it gives a short count. */
typedef int usrbio_wait_for_ios(const struct usrbio_ring *ring, struct usrbio_completion *out, int capacity,
                                int at_least, const struct timespec *deadline);
