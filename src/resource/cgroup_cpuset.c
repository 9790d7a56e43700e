#include "resource/cgroup_cpuset.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define CPUS_V2 BEST_EFFORT_CGROUP "/cpuset.cpus"

void cpu_layout_read(struct cpu_layout *out, const struct cgroup_root *root) {
    *out = (struct cpu_layout){0};
    bool is_known = sched_getaffinity(0, sizeof out->allowed, &out->allowed) == 0;
    for (unsigned cpu = 0; is_known && cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &out->allowed)) continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", cpu);
        uint64_t first = file_read_number(path, cpu);
        bool has_sibling = first < cpu && CPU_ISSET(first, &out->allowed);
        out->core_of[cpu] = has_sibling ? out->core_of[first] : (uint16_t)out->core_count++;
        out->cpu_count++;
    }
    if (!is_known) out->cpu_count = out->core_count = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    out->can_be_divided =
        is_known && (root->v1 ? root->cpuset_fd >= 0 : faccessat(root->fds[HIERARCHY_UNIFIED], CPUS_V2, F_OK, 0) == 0);
}

int cpuset_set_apart(const struct cgroup_root *root, const struct cpu_layout *layout, uint32_t cores, dsec_error *err) {
    AUTO_BUFFER struct buffer list = {0};
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &layout->allowed) || layout->core_of[cpu] >= layout->core_count - cores) continue;
        buffer_printf(&list, "%s%u", buffer_size(&list) ? "," : "", cpu);
    }
    buffer_append(&list, "", 1);
    const char *text = (const char *)buffer_data(&list);
    return root->v1 ? file_set(root->cpuset_fd, "cpuset.cpus", text, err)
                    : file_set(root->fds[HIERARCHY_UNIFIED], CPUS_V2, text, err);
}

static bool inherit(int dir_fd, const char *parents, const char *own) {
    char text[4 * KIB];
    return file_read(text, sizeof text, dir_fd, parents, NULL) > 0 && file_set(dir_fd, own, text, NULL) == 0;
}

int cpuset_make_v1(const char *path) {
    AUTO_FD int fd = -1;
    if (!*path || directory_ensure(&fd, AT_FDCWD, path, 0755, NULL) < 0) return -1;
    return inherit(fd, "../cpuset.mems", "cpuset.mems") && inherit(fd, "../cpuset.cpus", "cpuset.cpus") ? fd_move(&fd)
                                                                                                        : -1;
}

int cpuset_place(const struct cgroup_root *root, pid_t pid, bool is_latency, dsec_error *err) {
    char text[16];
    snprintf(text, sizeof text, "%d", pid);
    return root->cpuset_fd < 0 ? 0
                               : file_set(root->cpuset_fd, is_latency ? "../cgroup.procs" : "cgroup.procs", text, err);
}
