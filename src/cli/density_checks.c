#include "cli/density_checks.h"

#include "base/quantity.h"

#include <sys/prctl.h>
#include <sys/sysinfo.h>

static uint64_t swap_bytes(void) {
    struct sysinfo machine;
    return sysinfo(&machine) == 0 ? (uint64_t)machine.totalswap * machine.mem_unit : 0;
}

struct finding check_pressure(void) {
    if (file_has_word("/proc/pressure/cpu", "some")) return finding_new(VERDICT_OK, NULL, "the kernel reports stalls");
    return finding_new(VERDICT_WARNING, "boot with psi=1",
                       "the kernel reports no stalls, so a timeout on an overloaded node is blamed on the workload");
}

struct finding check_swap(void) {
    if (swap_bytes() > 0)
        return finding_new(VERDICT_OK, NULL, "%s, for idle and paused sandboxes", format_size(swap_bytes()).text);
    return finding_new(VERDICT_INFO, "add swap on a fast disk, or zram",
                       "none, so idle and paused containers keep all but their page cache");
}

struct finding check_zswap(void) {
    if (file_has_word("/sys/module/zswap/parameters/enabled", "Y"))
        return finding_new(VERDICT_OK, NULL, "what goes to swap is compressed in memory first");
    return finding_new(VERDICT_INFO, "with swap on a disk, write 1 to /sys/module/zswap/parameters/enabled",
                       "off, so what goes to swap is not compressed in memory first");
}

struct finding check_ksm(void) {
    if (file_has_word("/sys/kernel/mm/ksm/run", "1"))
        return finding_new(VERDICT_INFO, "if projects must not learn of each other, write 2 to /sys/kernel/mm/ksm/run",
                           "containers' equal pages are merged, and a workload can tell by timing which were");
    return finding_new(VERDICT_INFO,
                       "if projects trust each other, write 1 to /sys/kernel/mm/ksm/run and restart dsecd",
                       "off, so containers' equal pages are not merged");
}

struct finding check_core_scheduling(void) {
    uint64_t cookie;
    if (!file_has_word("/sys/devices/system/cpu/smt/active", "1"))
        return finding_new(VERDICT_OK, NULL, "not needed, with one thread to a core");
    if (prctl(PR_SCHED_CORE, PR_SCHED_CORE_GET, 0, PR_SCHED_CORE_SCOPE_THREAD, &cookie) == 0)
        return finding_new(VERDICT_OK, NULL, "the latency class shares no core with other work");
    return finding_new(VERDICT_INFO, "boot a kernel with CONFIG_SCHED_CORE",
                       "absent, so whole cores are set apart for the latency class instead");
}
