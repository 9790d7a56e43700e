#include "jail/refusals.h"

#include "agent/answer.h"
#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#define GAP_NS (NS_PER_S / REFUSALS_PER_SECOND)
/* Long enough that a flood wakes its server only a few times in a second. */
#define REST_NS (100 * NS_PER_MS)

static void note_call(const struct refusals *refusals, const struct seccomp_data *call) {
    AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(call->arch, call->nr);
    char subject[64];
    if (!name)
        snprintf(subject, sizeof subject, "%d", call->nr);
    else if (strcmp(name, "ioctl") == 0)
        snprintf(subject, sizeof subject, "ioctl %#x", (unsigned)call->args[1]);
    else
        snprintf(subject, sizeof subject, "%s%s", name, strcmp(name, "socket") == 0 ? " vsock" : "");
    refusals->note(INCIDENT_SYSCALL_REFUSED, subject, 1);
}

static uint64_t pace_services(struct refusals *refusals) {
    uint64_t now_ns = clock_monotonic_ns();
    refusals->served_ns = MAX(refusals->served_ns, now_ns) + NS_PER_S / SERVICES_PER_SECOND;
    return refusals->served_ns > now_ns + REST_NS ? now_ns + REST_NS / 10 : 0;
}

uint64_t refusals_answer(struct refusals *refusals, int listener_fd) {
    struct seccomp_notif call = {0};
    /* Either fails if a signal has interrupted the caller, which will then usually call again. */
    if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0 ||
        (refusals->serve && refusals->serve(listener_fd, &call)))
        return pace_services(refusals);
    if (answer_with(listener_fd, call.id, -EPERM)) note_call(refusals, &call.data);
    uint64_t now_ns = clock_monotonic_ns();
    refusals->repaid_ns = MAX(refusals->repaid_ns, now_ns) + GAP_NS;
    if (refusals->repaid_ns <= now_ns + REFUSALS_AT_ONCE * GAP_NS) return 0;
    refusals->note(INCIDENT_FLOOD, "syscalls", 1);
    return now_ns + REST_NS;
}
