#include "pager/issuer.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { KTHREADD_PID = 2, STATUS_BYTES_MAX = 16384 };

static const char *field(const char *status, const char *label) {
    const char *found = strstr(status, label);
    return found ? found + strlen(label) : NULL;
}

enum issuer_state issuer_state_from(const char *status) {
    /* The kernel escapes line breaks in a thread's name, so the name cannot pose as a field. */
    const char *state = field(status, "\nState:\t"), *pending = field(status, "\nSigPnd:\t");
    if (!state || !pending) return ISSUER_UNKNOWN;
    if (!field(status, "\nVmSize:") && text_statistic(status, "PPid:") == KTHREADD_PID) return ISSUER_UNKNOWN;
    /* Any signal that will end the process shows as SIGKILL in each of its threads. */
    bool killed = strtoull(pending, NULL, 16) >> (SIGKILL - 1) & 1;
    return killed || *state == 'Z' || *state == 'X' ? ISSUER_GONE : ISSUER_LIVES;
}

enum issuer_state issuer_state(pid_t pid) {
    if (pid <= 0) return ISSUER_UNKNOWN; /* it is outside our PID namespace */
    if (kill(pid, 0) < 0 && errno == ESRCH) return ISSUER_GONE;
    char path[32], status[STATUS_BYTES_MAX];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    dsec_error ignored;
    return file_read(status, sizeof status, AT_FDCWD, path, &ignored) < 0 ? ISSUER_UNKNOWN : issuer_state_from(status);
}

uint64_t issuer_sandbox(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/ns/pid", pid);
    struct stat theirs, ours;
    if (stat(path, &theirs) < 0 || stat("/proc/self/ns/pid", &ours) < 0) return 0;
    return theirs.st_ino == ours.st_ino ? 0 : theirs.st_ino;
}
