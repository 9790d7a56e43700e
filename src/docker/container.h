/* What a Docker container is here, for dsec-docker and the Engine API alike. It does no I/O.
 *
 * It is a sandbox without a main command, whose labels say the rest. Its command is exec 1, so it can be made before it
 * is started, and its files and output outlast that command. */
#pragma once

#include "base/error.h"
#include "workflow/pool.h"

#include <jansson.h>
#include <stdint.h>

#define CONTAINER_MARK "docker.container=1"
#define CONTAINER_NAME_KEY "docker.name"
enum { CONTAINER_EXEC_ID = 1, CONTAINER_ID_LENGTH = 32, CONTAINER_STOP_DEFAULT_S = 10 };

/* Docker sets no limits, and a task that meets one fails. So these are generous. */
#define CONTAINER_MEMORY_DEFAULT (UINT64_C(16) << 30)
#define CONTAINER_DISK_BYTES (UINT64_C(100) << 30)
#define CONTAINER_OUTPUT_BYTES (UINT64_C(16) << 20)
enum {
    CONTAINER_PROCESSES_DEFAULT = 16384,
    CONTAINER_TTL_MS = 24 * 3600 * 1000,
    CONTAINER_REMOVAL_MS = 10000, /* of idleness, which ends one that is to remove itself */
};

enum container_state { CONTAINER_CREATED, CONTAINER_RUNNING, CONTAINER_PAUSED, CONTAINER_EXITED };

struct container_port {
    uint32_t port, node_port;
    const char *node_address;
    bool udp;
};

struct container {
    /* These are kept in the labels. The command follows the image's entrypoint, unless that is ignored. */
    const char *name;
    struct strings command, labels;
    bool removes_itself, has_terminal, has_whole_command;

    const char *id, *image, *user, *cwd, *address;
    struct strings env;
    struct container_port *ports;
    size_t port_count;
    uint64_t memory_bytes, millicpus;
    int64_t created_unix_ms;
    bool has_network;

    enum container_state state;
    int exit_code;
    uint32_t pid;
    bool ran_out_of_memory, was_ended_by_platform;
};

/* Without a name, it gets a random one. A command that is too long for labels is cut, unless it must be whole. */
int container_write_labels(struct strings *out, struct pool *pool, struct container *c, dsec_error *err);
/* False if they are not a container's. */
bool container_read_labels(struct container *c, struct pool *pool, struct strings labels);
/* One that was to remove itself has gone, even while its sandbox lingers. */
static inline bool container_is_gone(const struct container *c) {
    return c->removes_itself && c->state == CONTAINER_EXITED;
}
/* Of two that took one name at the same moment, the later gives way. */
bool container_precedes(int64_t created_unix_ms, const char *id, const struct container *other);
int container_name_conflict(dsec_error *err, const char *name, const char *holder_id);
bool container_looks_like_id(const char *text);
/* As a filter has it: any part of the name, which ^ and $ may anchor. */
bool container_name_matches(const char *name, const char *pattern);
/* Each fails in Docker's words. */
int container_check_running(const struct container *c, dsec_error *err);
int container_check_start(const struct container *c, dsec_error *err);
int container_check_removal(const struct container *c, bool is_forced, dsec_error *err);
/* Accepts NULL. */
int container_check_platform(const char *platform, dsec_error *err);

/* Gives those of the capabilities that are not among Docker's defaults, as a spec names them. */
int container_capabilities(struct strings *out, struct pool *pool, struct strings added, dsec_error *err);
/* Whether a network's name stands for the open one. -ENOTSUP if it is neither that nor "none". */
int container_network(bool *is_open, const char *name, dsec_error *err);
/* By name, with or without SIG, or by number. */
int container_signal(int *out, const char *text, dsec_error *err);

/* inspection.c */
const char *container_state_name(enum container_state state);
/* As `docker ps` has it. */
char *container_status(struct pool *pool, const struct container *c);
json_t *container_inspect(struct pool *pool, const struct container *c);

struct image_facts {
    const char *name, *digest, *source, *cwd, *user;
    struct strings env, entrypoint, cmd, labels;
    uint64_t size_bytes;
    int64_t created_unix_ms;
};

/* With ":latest", if it has no tag. */
char *image_full_name(struct pool *pool, const char *name);
json_t *image_inspect(struct pool *pool, const struct image_facts *image);
/* An object of KEY=VALUE texts. */
json_t *json_of_assignments(struct pool *pool, struct strings assignments);
