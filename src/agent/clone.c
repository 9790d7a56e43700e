#include "agent/clone.h"

#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

pid_t clone_copying(int cgroup_fd, uint64_t filter_key) {
    struct clone_args args = {.flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)cgroup_fd};
    return (pid_t)syscall(SYS_clone3, &args, sizeof args, 0, 0, 0, filter_key);
}

#ifdef __x86_64__

/* libc has no wrapper for clone3, and a child on a new stack cannot return from syscall(). */
pid_t clone_borrowing(int cgroup_fd, uint64_t filter_key, void (*run)(void *argument), void *argument) {
    static _Alignas(16) char stack[128 << 10];
    struct clone_args args = {.flags = CLONE_INTO_CGROUP | CLONE_VM | CLONE_VFORK,
                              .exit_signal = SIGCHLD,
                              .stack = (uintptr_t)stack,
                              .stack_size = sizeof stack,
                              .cgroup = (uint64_t)cgroup_fd};
    register uint64_t sixth __asm__("r9") = filter_key;
    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%rbx, %%rdi\n"
                     "call *%%rdx\n"
                     "ud2\n"
                     "1:"
                     : "+a"(result)
                     : "D"(&args), "S"(sizeof args), "r"(sixth), "d"(run), "b"(argument)
                     : "rcx", "r11", "cc", "memory");
    if (result >= 0) return (pid_t)result;
    errno = (int)-result;
    return -1;
}

#else

pid_t clone_borrowing(int cgroup_fd, uint64_t filter_key, void (*run)(void *argument), void *argument) {
    pid_t pid = clone_copying(cgroup_fd, filter_key);
    if (pid == 0) run(argument);
    return pid;
}

#endif
