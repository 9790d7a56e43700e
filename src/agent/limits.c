#include "agent/limits.h"

#include "agent/affinity.h"
#include "agent/agent.h"
#include "agent/allocations.h"
#include "agent/cpu_times.h"
#include "agent/exec.h"
#include "agent/incidents.h"
#include "agent/meminfo.h"
#include "agent/place.h"
#include "agent/stdio_plan.h"
#include "base/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#define LOOK_GAP_NS (250 * NS_PER_MS)
/* The gap doubles while the sandbox uses no processor, and after this one there are no more looks. */
#define LOOK_GAP_MAX_NS (2 * NS_PER_S)
/* A write that does not fit leaves some room unused. */
#define DISK_CRUMBS_MIN (2 * MIB)
#define DISK_CRUMBS_MAX (64 * MIB)
enum { OPEN_FILES_DEFAULT = 1 << 20, INODE_CRUMBS = 4 };

static struct wire_configure limits = {.max_stored_output_bytes = UINT64_MAX};
static rlim_t open_files; /* 0 to leave what a child inherits */
static int pids_fd = -1, refusals_fd = -1;
static uint64_t refusals;
/* Whether statfs describes the sandbox's limit, which it does under a quota and in a guest. */
static bool has_own_disk;
static bool is_configured, lacks_bytes, lacks_inodes, lacks_terminals;
static struct watch timer;
static uint64_t gap_ns, cpu_us;

static void note(const char *subject, uint64_t count) {
    if (is_configured) incidents_add(INCIDENT_LIMIT_REACHED, subject, count);
}

/* For what stays used up: each time that it runs out counts once. */
static void note_onset(bool *was_lacking, bool lacks, const char *subject) {
    if (lacks && !*was_lacking) note(subject, 1);
    *was_lacking = lacks;
}

/* The count includes forks that the node's own limit refused, which the peak tells apart. */
static void look_at_processes(void) {
    uint64_t before = refusals;
    refusals = usage_statistic(refusals_fd, "max ");
    if (refusals <= before || !is_configured) return;
    uint64_t peak = usage_figure(pids_fd, "pids.peak", "");
    if (peak == 0 || peak >= usage_figure(pids_fd, "pids.max", "")) note("processes", refusals - before);
}

static void look_at_disk(void) {
    struct statfs disk;
    if (!has_own_disk || statfs("/", &disk) < 0) return;
    uint64_t block_size = (uint64_t)disk.f_bsize;
    uint64_t crumbs = MIN(MAX(disk.f_blocks * block_size / 64, DISK_CRUMBS_MIN), DISK_CRUMBS_MAX);
    bool has_no_bytes = disk.f_bavail * block_size < crumbs,
         has_no_inodes = disk.f_files && disk.f_ffree < INODE_CRUMBS;
    if ((has_no_bytes || has_no_inodes) && usage_node_disk_is_full()) return;
    note_onset(&lacks_bytes, has_no_bytes, "disk");
    note_onset(&lacks_inodes, has_no_inodes, "inodes");
}

void limits_look(void) {
    note("memory", usage_take_own_kills());
    look_at_processes();
    look_at_disk();
    if (limits.max_terminals && agent_place != PLACE_SERVICE)
        note_onset(&lacks_terminals, stdio_terminals_reach(limits.max_terminals), "terminals");
}

static void on_timer(struct watch *watch, short ready) {
    (void)ready;
    uint64_t before_us = cpu_us;
    cpu_us = usage_sandbox_cpu_us();
    gap_ns = cpu_us == before_us ? 2 * gap_ns : LOOK_GAP_NS;
    limits_look();
    meminfo_refresh();
    cpu_times_refresh();
    if (gap_ns > LOOK_GAP_MAX_NS || !execs_any_running())
        watch_stop(watch);
    else
        watch->deadline_ns = clock_monotonic_ns() + gap_ns;
}

void limits_begin_looking(void) {
    meminfo_refresh();
    cpu_times_refresh();
    gap_ns = LOOK_GAP_NS;
    if (watch_is_active(&timer)) return;
    watch_start(&timer, -1, 0, on_timer);
    timer.deadline_ns = clock_monotonic_ns() + gap_ns;
}

void limits_after_turn(void) {
    note("output", rings_trim(limits.max_stored_output_bytes));
    if (!execs_any_running()) watch_stop(&timer);
}

void limits_after_command(struct ring rings[2], bool is_collected) {
    limits_look();
    note("output", rings_trim(limits.max_stored_output_bytes));
    for (int i = 0; i < 2; i++) {
        note("output", is_collected && rings[i].end > rings[i].limit && !rings[i].was_cut);
        ring_close(&rings[i]);
    }
}

int limits_name_failure(int code) {
    struct statfs own;
    if (code != -ENOSPC || !has_own_disk || place_is_guest() || statfs("/", &own) < 0) return code;
    return usage_node_disk_has_more(&own) ? -EDQUOT : code;
}

static int choose_open_files(uint64_t wanted, dsec_error *err) {
    struct rlimit ours;
    getrlimit(RLIMIT_NOFILE, &ours);
    if (wanted > ours.rlim_max && !place_is_guest())
        return error_set(err, -EINVAL, "a limit of %" PRIu64 " open files is more than the %" PRIu64 " of its node",
                         wanted, (uint64_t)ours.rlim_max);
    open_files = wanted ? wanted : ours.rlim_max > OPEN_FILES_DEFAULT && !place_is_guest() ? OPEN_FILES_DEFAULT : 0;
    return 0;
}

static void open_pids(void) {
    pids_fd = usage_is_cgroup_v1() ? open("/sys/fs/cgroup/pids", O_PATH | O_CLOEXEC) : AGENT_FD_WORK;
    refusals_fd = openat(pids_fd, "pids.events", O_RDONLY | O_CLOEXEC);
}

int limits_configure(const struct wire_configure *given, dsec_error *err) {
    if (is_configured || !given->memory_bytes) return 0;
    if (choose_open_files(given->max_open_files, err) < 0) return error_code(err);
    limits = *given;
    struct statfs disk;
    has_own_disk =
        place_is_guest() || (statfs("/", &disk) == 0 && disk.f_blocks * (uint64_t)disk.f_bsize <= limits.disk_bytes);
    if (agent_place == PLACE_MICROVM) meminfo_claim(MEMINFO_SOURCE);
    meminfo_set_limit(limits.memory_bytes);
    if (affinity_listen && !place_is_guest() && affinity_set_ceiling((uint32_t)limits.millicpus)) {
        if (affinity_listen(err) < 0) return error_code(err);
        cpu_times_claim("/dev/" CPU_TIMES_SOURCE, (uint32_t)limits.millicpus);
    }
    if (!has_own_disk) allocations_pace(limits.disk_bytes, limits.memory_bytes);
    open_pids();
    /* A cgroup is reused, with its counts, and a full VM's disk may be full from the start. */
    limits_look();
    is_configured = true;
    return 0;
}

int limits_impose(void) {
    if (!open_files) return 0;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files, open_files}) < 0) return -1;
    /* A container's root never has it. */
    return place_is_guest() ? prctl(PR_CAPBSET_DROP, CAP_SYS_RESOURCE) : 0;
}
