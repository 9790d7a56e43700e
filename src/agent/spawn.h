/* The agent's children. Everything that reads the image happens in the child, and the loop waits
 * for none that might have to fetch it. */
#pragma once

#include "agent/leaf.h"
#include "agent/loop.h"
#include "agent/settings.h"

enum { SPAWN_FDS_MAX = 10, PROGRAM_KEY_SIZE = 384 };

/* Why a command never ran. */
struct spawn_failure {
    int exit_code;
    uint32_t blame;
    dsec_error error;
};

struct child {
    pid_t pid; /* 0 once reaped */
    int status;
    /* Exactly one of these is called first; on_exit follows on_start. The owner may free the child in the last. */
    void (*on_start)(struct child *child);
    void (*on_failure)(struct child *child, const struct spawn_failure *failure);
    void (*on_exit)(struct child *child);
    char program_key[PROGRAM_KEY_SIZE];
    /* Its terminal, or -1. Were it to close the last descriptor, we would close our side, and that is a SIGHUP. */
    int terminal_fd;
    struct watch report;
    struct child *prev, *next;
};

struct spawn_plan {
    struct leaf *leaf;
    const struct settings *settings;
    const int *fds; /* become 0, 1, 2...; every other descriptor is closed */
    size_t fd_count;
    int terminal_index; /* of the descriptor that becomes the controlling terminal, or -1 */
    /* May be NULL. Runs in the child while that has the agent's privileges, and is given that of agent/pristine.h. */
    int (*prepare)(char *const *env, int take_image_fd, uint64_t filter_key, dsec_error *err);
    /* Runs in the child, as the user and in the directory. It execs, or returns having filled in the failure. */
    void (*run)(struct spawn_failure *failure, char *const *env, const void *argument);
    const void *argument;
    const char *program; /* what `run` will exec, if it allocates nothing; otherwise NULL */
};

/* Call once, with the seccomp filter's key. */
void spawn_prepare(uint64_t key);

/* The callbacks are set by the caller. If it fails at once, none is called. */
int spawn_command(struct child *child, const struct spawn_plan *plan, struct spawn_failure *failure);
/* Forks a part of the agent into the leaf, as the sandbox's root with `fd` as its descriptor 0. Its only other is
 * for spawn_helper_take_image. Returns 0 in the child. Its exit is reaped and ignored. */
pid_t spawn_helper(struct leaf *leaf, int fd, dsec_error *err);
/* The descriptor of agent/pristine.h, which a helper must close before it follows any path. */
int spawn_helper_take_image(void);

/* For `run`. Searches PATH as execvp does, and returns only on failure. */
void spawn_exec(struct spawn_failure *failure, char *const *argv, char *const *env);
/* Describes errno after an execve. */
void spawn_failure_of_exec(struct spawn_failure *failure, const char *program);
/* Describes a failure to set a command up: the workload's if it has used up a limit of its own or killed the work
 * (-EUSERS, -EINTR), else ours. */
void spawn_failure_of_setup(struct spawn_failure *failure);

/* For a child that a wait finds stopped: it has asked its parent to trace it, and would wait for that for ever. */
void spawn_stop_tracing(pid_t pid, int status);
/* Reaps what has ended. Returns whether any child is left. */
bool spawn_reap(void);
/* Sends SIGKILL to each command and shell that has not been reaped. */
void spawn_kill_all(void);
/* Gives up on a child that was sent SIGKILL and has not gone. Its status says so, and no callback follows. */
void spawn_abandon(struct child *child);

/* Leaves these in the bounding set of later commands, so that root has them after its exec. */
void spawn_grant(uint64_t capabilities);
