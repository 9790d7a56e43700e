#include "resource/cgroup_scope.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/random.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SYSTEMD_PATIENCE_MS = 90000 };

bool scope_is_needed(void) {
    return access("/run/systemd/system", F_OK) == 0;
}

int anchor_start(struct anchor *out, const char *name, dsec_error *err) {
    char unit[128], suffix[9], echo;
    random_hex(suffix, 8); /* systemd may not yet have forgotten the last one */
    snprintf(unit, sizeof unit, "--unit=%s-%s", name ? name : "", suffix);
    /* At a shutdown the daemon must stop first, or it would report the deaths of commands as their results. Agents
     * ignore SIGTERM, and systemd can miss that the scope is empty, so it would wait a minute and a half. */
    char *const in_scope[] = {"systemd-run",
                              "--scope",
                              "--quiet",
                              "--collect",
                              unit,
                              "--description=dsec sandboxes",
                              "--property=Delegate=yes",
                              "--property=TasksMax=infinity",
                              "--property=Before=dsecd.service",
                              "--property=KillSignal=SIGKILL",
                              "--property=TimeoutStopSec=5s",
                              "cat",
                              NULL};
    char *const in_place[] = {"cat", NULL};
    AUTO_FD int fd = -1;
    pid_t pid = process_start(&fd, name ? in_scope : in_place, SOCK_STREAM, err);
    if (pid < 0) return pid;
    struct anchor anchor = {pid, fd_move(&fd)};
    /* The echo shows that systemd-run has become cat, which it does once the scope exists. */
    if (fd_send(anchor.fd, "", 1, NULL, 0) < 0 || fd_await(anchor.fd, POLLIN, SYSTEMD_PATIENCE_MS) < 0 ||
        read(anchor.fd, &echo, 1) != 1) {
        anchor_stop(&anchor);
        return error_set(err, -EIO, "systemd-run could not make a delegated scope for the sandboxes");
    }
    *out = anchor;
    return 0;
}

void anchor_stop(struct anchor *anchor) {
    if (!anchor->pid) return;
    fd_close(&anchor->fd);
    process_stop(anchor->pid);
    anchor->pid = 0;
}

/* systemd usually removes an empty scope by itself, but not every time. */
void scope_remove(const char *path) {
    AUTO_FREE char *directory = must_strdup(path);
    char *name = strrchr(directory, '/');
    *name++ = '\0';
    char *unit = strrchr(directory, '/');
    if (!unit++ || !scope_is_needed() || strncmp(unit, name, strlen(name)) != 0 || !strstr(unit, ".scope") ||
        access(directory, F_OK) < 0)
        return;
    char *const stop[] = {"systemctl", "stop", "--quiet", unit, NULL};
    AUTO_FD int fd = -1;
    pid_t pid = process_start(&fd, stop, SOCK_STREAM, NULL);
    if (pid > 0) {
        fd_await(fd, POLLRDHUP, SYSTEMD_PATIENCE_MS);
        process_stop(pid);
    }
    rmdir(directory);
}
