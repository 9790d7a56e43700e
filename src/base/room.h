/* Imports and caches stop short of filling the disk, which running sandboxes write to as well. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* -ENOSPC unless the filesystem of `fd` can take `bytes` more and still keep its reserve: a twentieth of its size, and
 * at most 256 MiB. */
int room_check(int fd, uint64_t bytes, dsec_error *err);
