#include "backends/vm/slot.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

/* Translated code, the monitor's own heap, and enough page cache for the drives. */
#define MONITOR_ROOM_BYTES (UINT64_C(512) << 20)
enum { MONITOR_THREADS_MAX = 512 };

#define READINGS_FILE "stalls-1"

struct readings {
    struct slot_counters counted;
    struct machine_stalls stalls;
};

struct statistics {
    char text[512];
};

static const char *read_statistics(struct statistics *out, int dir_fd, const char *file) {
    return file_read(out->text, sizeof out->text, dir_fd, file, NULL) < 0 ? "" : out->text;
}

static uint64_t figure(int dir_fd, const char *file, const char *label) {
    struct statistics statistics;
    return text_statistic(read_statistics(&statistics, dir_fd, file), label);
}

static uint64_t pressure_ns(int dir_fd, const char *file, const char *kind) {
    struct statistics statistics;
    const char *line = strstr(read_statistics(&statistics, dir_fd, file), kind);
    const char *total = line ? strstr(line, "total=") : NULL;
    return total ? text_statistic(total, "total=") * NS_PER_US : 0;
}

static bool read_counters(struct slot_counters *out, const struct vm_slot *slot) {
    AUTO_SLOT_FDS struct slot_fds dirs = {0};
    if (!slot->number || cgroup_slot_open_directories(&dirs, slot->slots, slot->number, NULL) < 0) return false;
    int unified_fd = dirs.fds[HIERARCHY_UNIFIED], memory_fd = dirs.fds[HIERARCHY_MEMORY];
    int cpu_fd = dirs.fds[HIERARCHY_CPU];
    uint64_t now_ns = clock_monotonic_ns();
    *out = (struct slot_counters){.cpu_ns = pressure_ns(unified_fd, "cpu.pressure", "full "),
                                  .memory_ns = pressure_ns(unified_fd, "memory.pressure", "full "),
                                  .io_ns = pressure_ns(unified_fd, "io.pressure", "some "),
                                  .fetching_ns = stall_clock_ns(&slot->clocks->fetching, now_ns),
                                  .failing_ns = stall_clock_ns(&slot->clocks->failing, now_ns)};
    if (slot->is_v1) {
        out->throttled_ns = figure(cpu_fd, "cpu.stat", "throttled_time ");
        out->limit_hits = figure(memory_fd, "memory.failcnt", "") + figure(memory_fd, "memory.memsw.failcnt", "");
        out->oom_kills = figure(memory_fd, "memory.oom_control", "oom_kill ");
    } else {
        out->throttled_ns = figure(cpu_fd, "cpu.stat", "throttled_usec ") * NS_PER_US;
        out->limit_hits = figure(memory_fd, "memory.events", "max ");
        out->oom_kills = figure(memory_fd, "memory.events", "oom_kill ");
    }
    return true;
}

static uint64_t advance(uint64_t before, uint64_t after) {
    return after > before ? after - before : 0;
}

void stalls_add(struct machine_stalls *stalls, const struct slot_counters *before, const struct slot_counters *after,
                bool uses_kvm) {
    stalls->cpu_ns +=
        advance(advance(before->throttled_ns, after->throttled_ns), advance(before->cpu_ns, after->cpu_ns));
    /* Only the guest's own reads and writes can fill the cgroup, with page cache. */
    if (after->limit_hits == before->limit_hits) stalls->memory_ns += advance(before->memory_ns, after->memory_ns);
    /* The kernel knows that the monitor waited for I/O, and the pager that someone waited for the store. KVM has a
     * kernel thread wait for a page of pmem, outside the cgroup, so with it any outage may have been this machine's. */
    uint64_t io_ns = advance(before->io_ns, after->io_ns), failing_ns = advance(before->failing_ns, after->failing_ns);
    uint64_t outage_ns = uses_kvm ? failing_ns : MIN(io_ns, failing_ns);
    uint64_t store_ns = MIN(io_ns, advance(before->fetching_ns, after->fetching_ns));
    stalls->outage_ns += outage_ns;
    stalls->store_ns += MAX(store_ns, outage_ns);
}

/* Under the lock. */
static void catch_up(struct vm_slot *slot) {
    struct slot_counters now;
    if (!read_counters(&now, slot)) return;
    stalls_add(&slot->stalls, &slot->counted, &now, slot->uses_kvm);
    slot->oom_kills += advance(slot->counted.oom_kills, now.oom_kills);
    slot->counted = now;
}

static void change_number(struct vm_slot *slot, uint32_t number) {
    pthread_mutex_lock(&slot->lock);
    catch_up(slot);
    slot->number = number;
    read_counters(&slot->counted, slot);
    pthread_mutex_unlock(&slot->lock);
}

/* The guest's own cgroup is the workload's limit, and this one must never come first. The guest's memory counts twice,
 * as a monitor that saves it holds it in the page cache too. */
static struct limits limits_for(const struct machine_shape *shape) {
    return (struct limits){.memory_bytes = 2 * shape->memory_bytes + MONITOR_ROOM_BYTES,
                           .max_processes = MONITOR_THREADS_MAX + shape->cpus};
}

int vm_slot_acquire(struct vm_slot *slot, const struct machine_shape *shape, dsec_error *err) {
    uint32_t number;
    slot->limits = limits_for(shape);
    slot->limits.is_latency = slot->is_latency;
    if (cgroup_slot_acquire(&number, slot->slots, &slot->limits, err) < 0) return error_code(err);
    change_number(slot, number);
    return 0;
}

void vm_slot_adopt(struct vm_slot *slot, uint32_t number, const struct machine_shape *shape) {
    slot->limits = limits_for(shape);
    slot->limits.millicpus = LIMITS_UNKNOWN.millicpus;
    change_number(slot, number);
}

int vm_slot_set_ceiling(struct vm_slot *slot, uint32_t millicpus, dsec_error *err) {
    struct limits to = slot->limits;
    to.millicpus = millicpus;
    if (cgroup_slot_change(slot->slots, slot->number, &slot->limits, &to, err) < 0) return error_code(err);
    slot->limits = to;
    return 0;
}

int vm_slot_release(struct vm_slot *slot, dsec_error *err) {
    uint32_t number = slot->number;
    if (!number) return 0;
    if (cgroup_slot_empty(slot->slots, number, err) < 0) return error_code(err);
    change_number(slot, 0);
    return cgroup_slot_release(slot->slots, number, &slot->limits, err);
}

void vm_slot_leave_readings(struct vm_slot *slot, int dir_fd) {
    pthread_mutex_lock(&slot->lock);
    catch_up(slot);
    struct readings readings = {slot->counted, slot->stalls};
    pthread_mutex_unlock(&slot->lock);
    AUTO_FD int fd = openat(dir_fd, READINGS_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0) fd_write_all(fd, &readings, sizeof readings);
}

void vm_slot_take_readings(struct vm_slot *slot, int dir_fd) {
    struct readings readings;
    AUTO_FD int fd = openat(dir_fd, READINGS_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, &readings, sizeof readings) != sizeof readings) return;
    slot->counted = readings.counted;
    slot->stalls = readings.stalls;
}

struct machine_stalls vm_slot_stalls(struct vm_slot *slot) {
    pthread_mutex_lock(&slot->lock);
    catch_up(slot);
    struct machine_stalls stalls = slot->stalls;
    pthread_mutex_unlock(&slot->lock);
    return stalls;
}

bool vm_slot_saw_oom_kill(struct vm_slot *slot) {
    pthread_mutex_lock(&slot->lock);
    catch_up(slot);
    bool saw = slot->oom_kills > 0;
    pthread_mutex_unlock(&slot->lock);
    return saw;
}
