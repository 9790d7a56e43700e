/* The two ways in which the agent starts a process in a cgroup. Both return -1 and set errno on failure. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* As fork. `filter_key` is what the seccomp filter asks for. */
pid_t clone_copying(int cgroup_fd, uint64_t filter_key);
/* As vfork, which saves copying and tearing down an address space: `run` borrows the caller's memory, and the caller
 * waits until it has called execve or _exit. It must not return. On some processors this copies after all. */
pid_t clone_borrowing(int cgroup_fd, uint64_t filter_key, void (*run)(void *argument), void *argument);
