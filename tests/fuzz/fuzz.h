/* What each of libFuzzer's targets defines, and what they share. A broken promise is an assert. */
#pragma once

#include "base/error.h"
#include "base/fd.h"
#include "base/memory.h"

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Without a byte to spare, so that reading one too many is seen. */
static inline void *exact_copy(const void *data, size_t size) {
    return memcpy(must_realloc(NULL, size ? size : 1), data, size);
}

static inline int file_holding(const void *data, size_t size) {
    int fd = memfd_create("input", MFD_CLOEXEC);
    ssize_t written = pwrite(fd, data, size, 0);
    assert(written == (ssize_t)size);
    return fd;
}

/* A refusal must say why. */
static inline bool accepted(int code, const dsec_error *err) {
    assert(code >= 0 || (err->code < 0 && *err->message));
    return code >= 0;
}
