/* Reading the image can fail for what the workload has done to its files, or for a fault of the node. */
#pragma once

#include <errno.h>
#include <stdbool.h>

static inline bool image_read_is_our_fault(int code) {
    return code == -EIO || code == -ENFILE || code == -EUCLEAN;
}
