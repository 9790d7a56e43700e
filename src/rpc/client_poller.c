/* gRPC 1.51 makes one epoll set, with an eventfd to wake it, and keeps both even when it is shut down. A child that
 * shared them would steal its parent's events, so it gets new ones under the same numbers. gRPC offers no way to ask
 * for them; they are the set and member whose event data points into gRPC's own image. */
#include "rpc/client_private.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static bool searched;
static int epoll_fd = -1, wakeup_fd = -1; /* -1 if this gRPC keeps none */
static struct epoll_event wakeup_event;

static bool is_of_kind(int fd, const char *kind) {
    char path[64], target[64] = {0};
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return readlink(path, target, sizeof target - 1) > 0 && strcmp(target, kind) == 0;
}

static bool is_inside_grpc(const void *address) {
    Dl_info theirs, grpc;
    return dladdr(address, &theirs) && dladdr(grpc_version_string(), &grpc) && theirs.dli_fbase == grpc.dli_fbase;
}

/* Each member has a line "tfd: FD events: HEX data: HEX ...", as proc(5) describes. */
static bool search_set(int fd) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", fd);
    FILE *members = fopen(path, "re");
    if (!members) return errno == ENOENT;
    while (epoll_fd < 0 && fgets(line, sizeof line, members)) {
        const char *events = strstr(line, "events:"), *data = strstr(line, "data:");
        if (strncmp(line, "tfd:", strlen("tfd:")) != 0 || !events || !data) continue;
        struct epoll_event event = {(uint32_t)strtoul(events + strlen("events:"), NULL, 16),
                                    {.u64 = strtoull(data + strlen("data:"), NULL, 16)}};
        if (!is_inside_grpc(event.data.ptr)) continue;
        epoll_fd = fd;
        wakeup_fd = (int)strtol(line + strlen("tfd:"), NULL, 10);
        wakeup_event = event;
    }
    fclose(members);
    return true;
}

bool poller_find(void) {
    AUTO_DIR DIR *descriptors = searched ? NULL : directory_list(AT_FDCWD, "/proc/thread-self/fd");
    if (!searched && !descriptors) return false;
    for (struct dirent *entry; !searched && epoll_fd < 0 && (entry = directory_next(descriptors));) {
        uint64_t fd;
        if (text_to_number(&fd, entry->d_name, INT_MAX) && is_of_kind((int)fd, "anon_inode:[eventpoll]") &&
            !search_set((int)fd))
            return false;
    }
    searched = true;
    return epoll_fd < 0 || is_of_kind(wakeup_fd, "anon_inode:[eventfd]");
}

bool poller_renew(void) {
    if (epoll_fd < 0) return true;
    AUTO_FD int set = epoll_create1(EPOLL_CLOEXEC);
    AUTO_FD int wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return set >= 0 && wakeup >= 0 && dup3(set, epoll_fd, O_CLOEXEC) >= 0 && dup3(wakeup, wakeup_fd, O_CLOEXEC) >= 0 &&
           epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wakeup_fd, &wakeup_event) == 0;
}
