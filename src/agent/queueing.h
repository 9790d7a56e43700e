/* A floor under the time for which a whole sandbox waited for the node's processors. The kernel's pressure figures
 * undercount a process that keeps changing processor, and a thread's own count does not. */
#pragma once

#include "agent/leaf.h"

/* The longest that a thread of the leaf has been queued, less all that the rest of the sandbox has run meanwhile.
 * Threads older than `age_ns` do not count. `cpu_before_us` is what usage_sandbox_cpu_us gave that long ago. */
uint64_t queueing_floor_us(const struct leaf *leaf, uint64_t age_ns, uint64_t cpu_before_us);
