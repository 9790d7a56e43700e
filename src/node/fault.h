/* An error's name says whose doing it is, but a system call that fails on the node can give any name. */
#pragma once

#include "base/error.h"

/* Marks a failure as the node's own: a shortage keeps its code, and anything else becomes -EIO. Returns the code. */
static inline int fault_of_node(dsec_error *err) {
    if (err->code != -ENOSPC && err->code != -EAGAIN && err->code != -ENOMEM) err->code = -EIO;
    return err->code;
}
