#include "dsecd/host.h"

#include "base/fd.h"
#include "dsecd/options.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    SANDBOXES_DEFAULT = 16384,
    FDS_MAX = 1 << 17, /* also what workloads inherit; some programs loop over every possible descriptor */
    SPARE_BYTES = 512 << 10,
    SPARES_DERIVED_MAX = 2048,
    WORKERS_MAX = 64,
};
#define CACHE_DERIVED_MAX (UINT64_C(256) << 30)

static int check_kernel(dsec_error *err) {
    struct utsname host;
    uname(&host);
    char *rest;
    long major = strtol(host.release, &rest, 10), minor = strtol(rest + (*rest == '.'), NULL, 10);
    if (major > 6 || (major == 6 && minor >= 1)) return 0;
    return error_set(err, -ENOTSUP, "dsecd needs Linux 6.1 or later, and this is %s", host.release);
}

int host_enter(dsec_error *err) {
    /* Otherwise the first file opened would get the log. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) return error_errno(err, "open /dev/null");
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    /* Streams allocate and free buffers of some hundred KiB all the time; each return to the kernel costs page faults.
     */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
    mallopt(M_ARENA_MAX, 3); /* each keeps that much, and there would be eight for each processor */
    return 0;
}

int host_enter_as_root(dsec_error *err) {
    if (geteuid() != 0) return error_set(err, -EPERM, "dsecd must run as root; start it with sudo");
    if (check_kernel(err) < 0) return error_code(err);
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return error_errno(err, "make a mount namespace, which needs the machine's real root");
    return 0;
}

int host_raise_descriptors(uint64_t *out, dsec_error *err) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max < FDS_MAX ? limit.rlim_max : FDS_MAX;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){FDS_MAX, limit.rlim_max > FDS_MAX ? limit.rlim_max : FDS_MAX}) == 0)
        limit.rlim_cur = FDS_MAX;
    else if (setrlimit(RLIMIT_NOFILE, &limit) < 0)
        return error_errno(err, "raise the limit on open files");
    *out = limit.rlim_cur;
    return 0;
}

int host_fit_sandboxes(uint32_t *out, uint64_t wanted, dsec_error *err) {
    uint64_t limit;
    if (host_raise_descriptors(&limit, err) < 0) return error_code(err);
    /* A sandbox takes one descriptor. The rest are for clients, and for sandboxes on their way in or out. */
    uint64_t room = limit - limit / 5;
    if (wanted > room)
        return error_set(err, -EMFILE,
                         "--max-sandboxes %" PRIu64 " needs a higher limit on open files; %" PRIu64 " allows %" PRIu64,
                         wanted, limit, room);
    *out = (uint32_t)(wanted ? wanted : room < SANDBOXES_DEFAULT ? room : SANDBOXES_DEFAULT);
    /* Once there are threads, each growth of the descriptor table waits for an RCU grace period. */
    int highest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)*out);
    fd_close(&highest);
    return 0;
}

int host_fit_spares(uint32_t *out, uint64_t wanted, dsec_error *err) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    /* Each takes a descriptor, out of the fifth that sandboxes leave. */
    uint64_t room = limit.rlim_cur / 16;
    if (wanted != SPARES_DERIVED && wanted > room)
        return error_set(err, -EMFILE,
                         "--spares %" PRIu64 " needs a higher limit on open files; %" PRIu64 " allows %" PRIu64, wanted,
                         (uint64_t)limit.rlim_cur, room);
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *out =
        (uint32_t)(wanted != SPARES_DERIVED ? wanted : MIN(MIN(memory / 100 / SPARE_BYTES, SPARES_DERIVED_MAX), room));
    return 0;
}

uint32_t host_processors(void) {
    cpu_set_t cpus;
    return (uint32_t)(sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : sysconf(_SC_NPROCESSORS_ONLN));
}

uint32_t host_size_workers(void) {
    /* Each spends most of its time waiting for the launcher's child, the agent or RCU. */
    int workers = MIN(4 * (int)host_processors(), WORKERS_MAX);
    char threads[16];
    /* Starts, teardowns and spares; then records, the search for stuck sandboxes, images, and the network's news. */
    snprintf(threads, sizeof threads, "%d", 2 * workers + workers / 4 + 5);
    setenv("UV_THREADPOOL_SIZE", threads, 1);
    return (uint32_t)workers;
}

int host_fit_cache(uint64_t *out, uint64_t wanted, int state_fd, dsec_error *err) {
    struct statvfs disk;
    if (fstatvfs(state_fd, &disk) < 0) return error_errno(err, "find the size of the state directory's disk");
    uint64_t quarter = (uint64_t)disk.f_blocks * disk.f_frsize / 4;
    *out = wanted ? wanted : MAX(MIN(quarter, CACHE_DERIVED_MAX), CACHE_BYTES_MIN);
    return 0;
}

int host_program_dir(char out[PATH_MAX], dsec_error *err) {
    if (!realpath("/proc/self/exe", out)) return error_errno(err, "find dsecd's own directory");
    *strrchr(out, '/') = '\0';
    return 0;
}
