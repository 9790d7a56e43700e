/* Everything that reads an image for a sandbox runs in its slot or a leaf of that: commands and shells, but also the
 * children in which the agent copies files and looks up users. */
#include "backends/stuck.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/cgroup_tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { WATCH_NS = 500 * 1000 * 1000 };

struct sleeper {
    struct suspect *suspect;
    uint64_t thread, switches;
};

/* The status lists a thread's groups before its switches, so it can be long. */
static const char *read_about(struct buffer *text, uint64_t thread, const char *file) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)thread, file);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t size; fd >= 0 && (size = read(fd, buffer_reserve(text, 4 * KIB), 4 * KIB)) > 0;)
        buffer_commit(text, (size_t)size);
    buffer_append(text, "", 1);
    return (const char *)buffer_data(text);
}

/* Whether it is in state D, and if so how often it has left a processor. */
static bool is_blocked(uint64_t *switches, uint64_t thread) {
    AUTO_BUFFER struct buffer text = {0};
    const char *status = read_about(&text, thread, "status");
    *switches =
        text_statistic(status, "voluntary_ctxt_switches:\t") + text_statistic(status, "nonvoluntary_ctxt_switches:\t");
    return strstr(status, "\nState:\tD");
}

/* Such a parent is in state D for as long as its child likes. A child that is stuck is found by itself. */
static bool waits_in_vfork(uint64_t thread) {
    AUTO_BUFFER struct buffer text = {0};
    long call = strtol(read_about(&text, thread, "syscall"), NULL, 10);
#ifdef SYS_vfork
    if (call == SYS_vfork) return true;
#endif
    return call == SYS_clone || call == SYS_clone3;
}

static void note_slot(struct buffer *sleepers, struct suspect *suspect, const struct cgroup_slots *slots) {
    AUTO_DIR DIR *listing = cgroup_slot_list(slots, (uint32_t)suspect->handle);
    if (!listing) return;
    AUTO_BUFFER struct buffer text = {0};
    cgroup_list_members(&text, dirfd(listing), ".", "cgroup.threads");
    struct sleeper sleeper = {.suspect = suspect};
    for (char *rest = (char *)buffer_data(&text), *line; (line = strsep(&rest, "\n"));)
        if (text_to_number(&sleeper.thread, line, INT_MAX) && is_blocked(&sleeper.switches, sleeper.thread))
            buffer_append(sleepers, &sleeper, sizeof sleeper);
}

void stuck_find(struct suspect *suspects, size_t count, const struct cgroup_slots *slots) {
    AUTO_BUFFER struct buffer sleepers = {0};
    for (size_t i = 0; i < count; i++) note_slot(&sleepers, &suspects[i], slots);
    if (buffer_size(&sleepers) == 0) return;
    struct timespec left = {.tv_nsec = WATCH_NS};
    TEMP_FAILURE_RETRY(nanosleep(&left, &left));
    for (size_t at = 0; at < buffer_size(&sleepers); at += sizeof(struct sleeper)) {
        struct sleeper sleeper;
        memcpy(&sleeper, buffer_data(&sleepers) + at, sizeof sleeper);
        uint64_t switches;
        /* In this order, the count also shows that the call was the one that it has been in all along. */
        if (!sleeper.suspect->stuck && !waits_in_vfork(sleeper.thread) && is_blocked(&switches, sleeper.thread))
            sleeper.suspect->stuck = switches == sleeper.switches;
    }
}
