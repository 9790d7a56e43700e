/* The programs that dsec is compared with. Each gets the same image, unpacked in rootfs and shared read-only,
 * which spares it the overlay that dsec makes. crun and runc use the configuration of their own `spec` command. */
#pragma once

#include <sys/types.h>

/* These return a pid for baseline_wait. `output_fd` may be -1. */
pid_t baseline_start(const char *const *argv, int output_fd);
/* Runs /bin/true in a new container of "crun" or "runc". */
pid_t baseline_start_container(const char *runtime);
/* Dies unless it succeeded. A pid of -1 waits for any. */
void baseline_wait(pid_t pid);
void baseline_run(const char *const *argv);

/* Containers that sleep until they are deleted. */
void baseline_start_sleeper(const char *runtime, int number);
void baseline_exec_true(const char *runtime, int number);
void baseline_delete_sleeper(const char *runtime, int number);
