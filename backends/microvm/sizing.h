/* From a sandbox's limits and layers to a machine. Pure. */
#pragma once

#include "backends/vm/monitor.h"
#include "backends/vm/settings.h"
#include "image/volumes.h"

enum { MICROVM_CPUS_MAX = 64 };

/* Gives each volume its bus, and returns the guest memory that those on pmem will take. */
uint64_t sizing_choose_buses(enum drive_bus *out, const struct volume_set *set, enum vm_layers choice);
/* The size class that holds the workload at its limit, the kernel, and that cost of pmem. */
uint64_t sizing_memory(uint64_t limit_bytes, uint64_t pmem_cost_bytes);
uint32_t sizing_cpus(uint32_t millicpus, uint32_t node_cpus);
