/* Preloaded into dsecd, this fails a system call or kills the daemon just before one. Each time that it is armed, it
 * strikes the first step that it has not struck before. A step is a call of the C library by dsecd or by SQLite,
 * known by its stack. harness/saboteur.py drives it through a shared file, which outlasts the daemon. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DISARMED, FAIL, KILL };
enum { STACK_DEPTH = 7, STEPS_MAX = 8192 };

static struct orders {
    _Atomic uint32_t mode;
    uint32_t stride, phase; /* only steps whose hash leaves this remainder are struck */
    _Atomic uint32_t strikes;
    char last[112];
    _Atomic uint64_t steps[STEPS_MAX];
} * orders;

__attribute__((constructor)) static void take_orders(void) {
    const char *path = getenv("SABOTEUR_ORDERS");
    int fd = path && strcmp(program_invocation_short_name, "dsecd") == 0 ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0) return;
    backtrace((void *[1]){0}, 1); /* the first loads a library */
    orders = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    unsetenv("LD_PRELOAD");
}

/* 0 if some other library is the caller. */
static uint64_t hash_step(const void *caller, uintptr_t *offset) {
    Dl_info where;
    if (!dladdr(caller, &where) || (!strstr(where.dli_fname, "dsecd") && !strstr(where.dli_fname, "sqlite"))) return 0;
    *offset = (uintptr_t)caller - (uintptr_t)where.dli_fbase;
    void *stack[STACK_DEPTH];
    uint64_t hash = 1;
    for (int i = 0, depth = backtrace(stack, STACK_DEPTH); i < depth; i++)
        if (dladdr(stack[i], &where))
            hash = (hash ^ ((uintptr_t)stack[i] - (uintptr_t)where.dli_fbase)) * UINT64_C(0x9e3779b97f4a7c15);
    return hash >> 16;
}

static bool strikes(const char *name, const void *caller, int error) {
    uint32_t mode = orders ? orders->mode : DISARMED;
    uintptr_t offset;
    uint64_t step = mode == KILL || (mode == FAIL && error) ? hash_step(caller, &offset) : 0;
    if (!step || step % orders->stride != orders->phase) return false;
    for (uint32_t i = 0; i < orders->strikes; i++)
        if (orders->steps[i] == step) return false;
    if (atomic_exchange(&orders->mode, DISARMED) != mode) return false;
    snprintf(orders->last, sizeof orders->last, "%s, called at %#lx", name, (unsigned long)offset);
    orders->steps[orders->strikes % STEPS_MAX] = step;
    orders->strikes++;
    if (mode == KILL) raise(SIGKILL);
    errno = error;
    return true;
}

/* Writes to sockets, pipes and the log are steps too, but no disk can fail them. */
static int if_file(int fd, int error) {
    struct stat status;
    return orders && orders->mode && fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? error
                                                                                                              : 0;
}

/* On the processors that dsec runs on, each of these arguments and results travels as a long does. */
typedef long call(long, long, long, long, long, long);

#define STEP(name, error)                                                                        \
    __attribute__((visibility("default"))) call sabotaged_##name __asm__(#name);                 \
    long sabotaged_##name(long a, long b, long c, long d, long e, long f) {                      \
        static call *_Atomic real;                                                               \
        if (!real) real = (call *)dlsym(RTLD_NEXT, #name);                                       \
        return strikes(#name, __builtin_return_address(0), error) ? -1 : real(a, b, c, d, e, f); \
    }

STEP(open, EMFILE)
STEP(open64, EMFILE)
STEP(openat, EMFILE)
STEP(socket, EMFILE)
STEP(socketpair, EMFILE)
STEP(memfd_create, EMFILE)
STEP(open_tree, EMFILE)
STEP(fsopen, EMFILE)
STEP(mkdir, ENOSPC)
STEP(mkdirat, ENOSPC)
STEP(mknodat, ENOSPC)
STEP(linkat, ENOSPC)
STEP(symlinkat, ENOSPC)
STEP(renameat, ENOSPC)
STEP(renameat2, ENOSPC)
STEP(bind, ENOSPC)
STEP(write, if_file((int)a, ENOSPC))
STEP(pwrite, ENOSPC)
STEP(pwrite64, ENOSPC)
STEP(copy_file_range, ENOSPC)
STEP(ftruncate, ENOSPC)
STEP(pread, EIO)
STEP(fsync, EIO)
STEP(fdatasync, EIO)
STEP(fchownat, EIO)
STEP(mount, ENOMEM)
STEP(fsconfig, ENOMEM)
STEP(fsmount, ENOMEM)
STEP(move_mount, ENOMEM)
STEP(mount_setattr, ENOMEM)
STEP(connect, ENOMEM)
STEP(send, 0)
STEP(sendmsg, 0)
STEP(unlinkat, 0)
