/* A TEST DOUBLE of 3FS's client library. It is not 3FS, and shows only that a caller keeps the documented rules: it
 * aborts on a breach, and completes reads one at a time, the newest first.
 *
 * A "mount" is any directory with 3fs-virt/iovs in it. Each completed read adds a byte to 3fs-virt/reads. */
#pragma once

#include "store/usrbio_api.h"

#pragma GCC visibility push(default)

usrbio_is_hf3fs hf3fs_is_hf3fs;
usrbio_iovcreate hf3fs_iovcreate;
usrbio_iovunlink hf3fs_iovunlink;
usrbio_iovdestroy hf3fs_iovdestroy;
usrbio_iorcreate4 hf3fs_iorcreate4;
usrbio_iordestroy hf3fs_iordestroy;
usrbio_reg_fd hf3fs_reg_fd;
usrbio_dereg_fd hf3fs_dereg_fd;
usrbio_prep_io hf3fs_prep_io;
usrbio_submit_ios hf3fs_submit_ios;
usrbio_wait_for_ios hf3fs_wait_for_ios;

enum double_fault {
    FAULT_NONE,
    FAULT_NO_MEMORY,       /* iovcreate fails */
    FAULT_NO_RING,         /* iorcreate4 fails */
    FAULT_NO_REGISTRATION, /* reg_fd fails */
    FAULT_RING_FULL,       /* prep_io fails while another read is in the ring */
    FAULT_REMOTE_ERROR,    /* a read completes with -EREMOTEIO */
    FAULT_MISSING_CHUNK,   /* a read is short */
    FAULT_SLOW,            /* a wait times out */
    FAULT_RESTART_WAITING, /* the daemon restarts during a wait */
    FAULT_RESTART_NOW,
};

/* The fault happens once, at its next chance. Returns the earlier one if that has not happened yet. */
enum double_fault double_inject(enum double_fault fault);

#pragma GCC visibility pop
