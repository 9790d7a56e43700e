/* A spare is a container without a root: namespaces, cgroups, a directory in STATE/spares, and a process that waits to
 * become its agent. None of that depends on the image, so it can be made before it is asked for. Every container starts
 * as a spare, and no spare is used twice. Thread-safe; everything but spares_count blocks. */
#pragma once

#include "jail/jail.h"
#include "resource/cgroup_slots.h"

#include <sys/un.h>

#define SPARES_DIR "spares"

struct spare {
    uint32_t slot; /* of its cgroups, and the name of its directory */
    struct limits limits;
    uint64_t shm_bytes;
    int proc_fd;
    struct spare *next;
};

struct spares;

/* Clears away an earlier daemon's directories. Borrows the slots and the jail. */
int spares_open(struct spares **out, int state_fd, struct cgroup_slots *slots, struct jail *jail, dsec_error *err);
void spares_close(struct spares *spares);

/* Makes one for later, with the limits that were last asked for. */
int spares_add(struct spares *spares, dsec_error *err);
uint32_t spares_count(struct spares *spares);

/* One whose cgroups have these limits, made now if there is none. */
int spares_take(struct spare **out, struct spares *spares, const struct limits *limits, dsec_error *err);
/* Moves its directory. The cgroups and the directory are then the caller's. */
int spare_claim(struct spares *spares, const struct spare *spare, int dir_fd, const char *name, dsec_error *err);
/* For one that was claimed. */
void spare_free(struct spare *spare);
void spare_discard(struct spares *spares, struct spare *take_spare);

uint64_t shm_bytes_for(const struct limits *limits);
/* Of the socket in the directory `name`, by descriptor: the state directory's own path may be too long. */
struct sockaddr_un agent_address(int dir_fd, const char *name);
