/* The daemon's side of what it says to dsec-agent in a guest, apart from the link. Everything blocks for a bounded
 * time, and what the guest says is not trusted. A wait ends early if the monitor has stopped or died. */
#pragma once

#include "backends/vm/monitor.h"
#include "guest/control.h"
#include "resource/cgroup_limits.h"

struct guest {
    const struct monitor_ops *ops;
    struct monitor *monitor;
};

struct guest_setup {
    struct guest_identity identity;
    struct limits limits;        /* of the workload, inside the guest */
    const struct buffer *layout; /* of a volume_set */
    bool has_data_disk;
    bool reclaims; /* idle page cache, with DAMON */
    uint32_t max_terminals;
    char *const *protected_paths; /* with any, the workload is confined */
    size_t protected_count;
};

/* For a microVM that was just booted: returns when it is quiet, and knows nothing yet of any sandbox. */
int guest_await_boot(struct guest guest, dsec_error *err);
/* Once, for a microVM that has been given its drives: mounts its root and starts its agent. -ENOEXEC if a path
 * cannot be protected. `own_ns`, unless NULL, gets the time in dsec-agent's own code, by the guest's clocks. */
int guest_set_up(uint64_t *own_ns, struct guest guest, const struct guest_setup *setup, dsec_error *err);
/* After a restore. A copy gets an identity, and a machine that was only paused NULL. In a full machine this sets only
 * the entropy and the clock. -ENOTCONN if nothing has answered in time. */
int guest_refresh(struct guest guest, const struct guest_identity *identity, uint32_t patience_ms, dsec_error *err);
/* As machine_ops.connect. Whatever an earlier link left half sent in either direction is gone.
 * LINK_CONTINUED fails with -ESTALE, and changes nothing, unless the agent's answer to HOLD was the last that it sent.
 */
int guest_connect(int *out, struct guest guest, enum link_start how, uint32_t patience_ms, dsec_error *err);
/* What a microVM said of its own end, as in "the agent was killed". Returns false if it said nothing.
 * The words are on its console, where its workload can write too, so the fate is never MACHINE_FAILED. */
bool guest_last_words(struct machine_verdict *out, struct guest guest);
