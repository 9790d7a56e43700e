#include "backends/microvm/sizing.h"

#include "base/memory.h"

#include <sys/param.h>

/* Linux keeps 64 bytes for each page of pmem, for a whole section at a time. */
#define SECTION_BYTES (128 * MIB)
enum { PMEM_COST_DIVISOR = 64 };
/* The cost of 4 GiB. It is paid by each guest whether or not it reads, while virtio-blk costs only what is read. */
#define PMEM_BUDGET_BYTES (64 * MIB)

/* The kernel's image, its reserves and the agent; and, growing with the size, its tables of pages. */
#define KERNEL_BYTES (96 * MIB)
enum { KERNEL_SHARE_DIVISOR = 16 };
#define SMALLEST_CLASS_BYTES (256 * MIB)
enum { CLASSES_PER_DOUBLING = 4 };

static uint64_t pmem_cost(const struct volume *volume) {
    return roundup(volume->bytes, SECTION_BYTES) / PMEM_COST_DIVISOR;
}

/* Returns the count if there is none. */
static size_t smallest_on_block(const enum drive_bus *buses, const struct volume_set *set) {
    size_t best = set->count;
    for (size_t i = 0; i < set->count; i++)
        if (buses[i] == DRIVE_BLOCK && (best == set->count || set->volumes[i].bytes < set->volumes[best].bytes))
            best = i;
    return best;
}

uint64_t sizing_choose_buses(enum drive_bus *out, const struct volume_set *set, enum vm_layers choice) {
    uint64_t budget = choice == VM_LAYERS_PMEM ? UINT64_MAX : choice == VM_LAYERS_BLOCK ? 0 : PMEM_BUDGET_BYTES;
    uint64_t cost = 0;
    for (size_t i = 0; i < set->count; i++) out[i] = DRIVE_BLOCK;
    for (size_t i; (i = smallest_on_block(out, set)) < set->count && cost + pmem_cost(&set->volumes[i]) <= budget;) {
        out[i] = DRIVE_PMEM;
        cost += pmem_cost(&set->volumes[i]);
    }
    return cost;
}

uint64_t sizing_memory(uint64_t limit_bytes, uint64_t pmem_cost_bytes) {
    uint64_t need = limit_bytes + limit_bytes / KERNEL_SHARE_DIVISOR + KERNEL_BYTES + pmem_cost_bytes;
    if (need <= SMALLEST_CLASS_BYTES) return SMALLEST_CLASS_BYTES;
    uint64_t step = SECTION_BYTES;
    while (step * 2 * CLASSES_PER_DOUBLING <= need) step *= 2;
    return roundup(need, step);
}

uint32_t sizing_cpus(uint32_t millicpus, uint32_t node_cpus) {
    uint32_t cpus = (uint32_t)howmany((uint64_t)millicpus, 1000);
    if (cpus > node_cpus) cpus = node_cpus;
    return cpus < 1 ? 1 : cpus > MICROVM_CPUS_MAX ? MICROVM_CPUS_MAX : cpus;
}
