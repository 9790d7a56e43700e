/* The life of a sandbox. Included by <dsec/dsec.h>, which states the rules; <dsec/queue.h> explains _async calls. */
#ifndef DSEC_SANDBOX_H
#define DSEC_SANDBOX_H

#include <dsec/client.h>
#include <dsec/incidents.h>
#include <dsec/networks.h>

/* Whose doing an ending was. Only DSEC_BLAME_WORKLOAD may become a reward. */
typedef enum dsec_blame {
    DSEC_BLAME_NONE = 0, /* it has not ended */
    DSEC_BLAME_WORKLOAD = 1,
    DSEC_BLAME_PLATFORM = 2,
    DSEC_BLAME_CALLER = 3, /* a kill, a lifetime, or a request for something impossible */
} dsec_blame;

/* Whose doing an error code is. DSEC_BLAME_CALLER: the request is wrong, or does not fit what is in the sandbox.
 * DSEC_BLAME_PLATFORM: the same request may succeed later or elsewhere. -ESHUTDOWN gives DSEC_BLAME_NONE, because the
 * sandbox's own `blame` has the answer. */
DSEC_API dsec_blame dsec_error_blame(int code);

typedef enum dsec_sandbox_state {
    DSEC_STATE_QUEUED = 1,
    DSEC_STATE_STARTING = 2,
    DSEC_STATE_RUNNING = 3,
    DSEC_STATE_STOPPING = 4,
    DSEC_STATE_ENDED = 5,
    /* Its node does not answer, so only its id and node are known. It comes back, or ends as DSEC_SANDBOX_NODE_LOST. */
    DSEC_STATE_UNREACHABLE = 6,
    DSEC_STATE_PAUSED = 7, /* see <dsec/machines.h> */
} dsec_sandbox_state;

typedef enum dsec_sandbox_cause {
    DSEC_SANDBOX_NOT_ENDED = 0,
    DSEC_SANDBOX_KILLED = 1,
    DSEC_SANDBOX_EXITED = 2, /* its main command ended, or its guest powered off */
    DSEC_SANDBOX_EXPIRED = 3,
    DSEC_SANDBOX_IDLE = 4,
    DSEC_SANDBOX_LEASE_LOST = 5,
    DSEC_SANDBOX_DISK_FULL = 6,
    DSEC_SANDBOX_BROKEN_BY_WORKLOAD = 7,
    DSEC_SANDBOX_EVICTED = 8,
    DSEC_SANDBOX_PLATFORM_FAULT = 9,
    DSEC_SANDBOX_NODE_LOST = 10,
    DSEC_SANDBOX_STORED = 11, /* see <dsec/moves.h> */
} dsec_sandbox_cause;

typedef enum dsec_pause_cause {
    DSEC_NOT_PAUSED = 0,
    DSEC_PAUSE_ASKED = 1,
    DSEC_PAUSE_IDLE = 2,
    DSEC_PAUSE_JOB = 3,      /* its job was paused on purpose */
    DSEC_PAUSE_LEASE = 4,    /* its job's lease has lapsed */
    DSEC_PAUSE_PRESSURE = 5, /* a virtual machine, until its node has memory for it again */
    DSEC_PAUSE_EXPIRY = 6,   /* in place of its end, as it was made to */
} dsec_pause_cause;

/* A best-effort sandbox runs whenever none of the other class wants the processor, and may be frozen while its node is
 * short of memory. */
typedef enum dsec_qos { DSEC_QOS_BEST_EFFORT = 0, DSEC_QOS_LATENCY = 1 } dsec_qos;

/* At most about a second old. For a virtual machine, as the node sees its monitor. */
typedef struct dsec_usage {
    uint64_t cpu_ns;
    uint32_t millicpus;    /* in the last second */
    bool held;             /* the node is keeping it still for lack of memory */
    uint64_t held_ms;      /* in all */
    uint64_t memory_bytes; /* what only swap could free */
    uint64_t cache_bytes, swapped_bytes;
} dsec_usage;

/* Where a create spent its time on its node, in order. docs/monitoring.md describes the phases. */
typedef struct dsec_start_times {
    uint64_t admission_us, images_us, queue_us, instance_us, agent_us, record_us;
} dsec_start_times;

/* What starts a full VM. The default is BIOS, unless the disk has an EFI system partition and no BIOS boot code. */
typedef enum dsec_firmware { DSEC_FIRMWARE_DEFAULT = 0, DSEC_FIRMWARE_BIOS = 1, DSEC_FIRMWARE_UEFI = 2 } dsec_firmware;

/* Static lower-case names: "workload", "running", "platform_fault". Zero is "none". A newer daemon may send values that
 * this library does not know, and those are "unknown". */
DSEC_API const char *dsec_blame_name(dsec_blame blame);
DSEC_API const char *dsec_sandbox_state_name(dsec_sandbox_state state);
DSEC_API const char *dsec_sandbox_cause_name(dsec_sandbox_cause cause);
DSEC_API const char *dsec_pause_cause_name(dsec_pause_cause cause);
DSEC_API const char *dsec_qos_name(dsec_qos qos); /* zero is "best-effort" */
DSEC_API const char *dsec_firmware_name(dsec_firmware firmware);

struct dsec_exec; /* see <dsec/exec.h> */

/* A sandbox as it was when the daemon answered. Calls name a sandbox by its id, which any process may use. */
typedef struct dsec_sandbox {
    const char *id;
    const char *node;
    dsec_sandbox_state state;
    int64_t created_unix_ms, expires_unix_ms;

    /* As created, with the defaults for backend, memory, processes and lifetime filled in. */
    const char *image, *backend;
    const char *const *layers;
    uint64_t memory_bytes;
    uint32_t millicpus, max_processes;
    uint64_t ttl_ms, idle_ms;
    const char *const *labels;
    const char *const *env;
    const char *cwd, *user;
    const char *const *argv;

    /* Set once the state is DSEC_STATE_ENDED. */
    dsec_sandbox_cause cause;
    dsec_blame blame;
    const char *detail;
    int64_t ended_unix_ms;
    int exit_code;          /* the main command's status if that ended it, and otherwise -1 */
    dsec_bytes main_output; /* the last 2 KiB that it wrote */
    /* How it ended, without its output or pid. NULL unless it ended the sandbox. */
    const struct dsec_exec *main_result;

    const char *project; /* where its create acted */
    const char *const *constraints;
    const char *const *devices;       /* as they were asked for */
    const char *const *devices_given; /* each is KIND@NAME */
    uint64_t disk_bytes, data_disk_bytes;
    dsec_firmware firmware;

    const char *const *allow, *const *deny; /* the network rules now in force */
    const char *group;
    const char *const *names;
    const char *address;              /* its IPv4 address, once it has a network */
    const dsec_published_port *ports; /* those that are published now */
    size_t port_count;
    const char *const *protected_paths;
    uint64_t max_inodes, max_stored_output_bytes; /* these four as they were asked for */
    uint32_t max_open_files, max_terminals;
    /* Only from an inspect or a wait, which include all that happened before the call. By kind, then oldest first. */
    dsec_incidents incidents;
    uint64_t incident_total; /* the sum of their counts, also in a list */

    const char *job;
    uint64_t pause_after_idle_ms, max_pause_ms; /* as they were asked for */
    dsec_pause_cause pause_cause;
    bool is_worker;
    const char *restored_from; /* the id that it had before it was stored, or "" */
    uint32_t create_flags;     /* that it was made with, but for DSEC_CREATE_WORKER */
    dsec_qos qos;
    const dsec_usage *usage;             /* from an inspect, or a list with DSEC_LIST_USAGE; otherwise NULL */
    const dsec_start_times *start_times; /* from an inspect or a wait, once it has run; otherwise NULL */
} dsec_sandbox;

typedef struct dsec_sandboxes {
    size_t count;
    const dsec_sandbox *const *items;
    dsec_strings unreachable_nodes; /* with DSEC_LIST_PARTIAL: the nodes whose sandboxes are missing */
} dsec_sandboxes;

enum {
    DSEC_CREATE_START = 1 << 0,         /* without `argv`, the image's entrypoint and cmd are the main command */
    DSEC_CREATE_NO_ENTRYPOINT = 1 << 1, /* act as if the image had no entrypoint */
    /* A container whose commands can make and use the other sandboxes of its job, through the DSEC_HOST, DSEC_TOKEN and
     * DSEC_JOB that they get. It holds the job's lease while it runs. */
    DSEC_CREATE_WORKER = 1 << 2,
    /* A container's root gets the capability, within its user namespace. The filter of system calls stays. */
    DSEC_CREATE_SYS_ADMIN = 1 << 3,
    DSEC_CREATE_SYS_PTRACE = 1 << 4,
};

typedef struct dsec_create_opts {
    uint32_t size, flags;
    const char *backend;       /* "container", the default; "microvm"; or "fullvm" */
    const char *const *layers; /* images stacked above the image, lowest first */
    uint64_t memory_bytes;     /* default 2 GiB */
    uint32_t millicpus;        /* thousandths of a core. Default: no ceiling */
    uint32_t max_processes;    /* default 1024 */
    uint64_t ttl_ms;           /* lifetime once ready. Default one hour */
    uint64_t idle_ms;          /* ends it after this long with no command, transfer or port stream. Default: never */
    const char *const *labels;
    const char *const *env;  /* over the image's */
    const char *cwd;         /* absolute; made if missing. Default: the image's */
    const char *user;        /* USER[:GROUP], by name or number. Default: the image's */
    const char *const *argv; /* a main command, after the entrypoint: it is exec 1, and the sandbox ends with it */
    const char *key;         /* a repeat with this key returns the same sandboxes, so it is safe after any error */
    const char *const *constraints; /* on the labels of its node: KEY=VALUE, KEY!=VALUE, KEY or !KEY. At most 16 */
    uint64_t queue_ms;              /* how long to wait for room in a full cluster. Default a minute; at most an hour */
    /* Each is KIND[=COUNT][:shared]. A KIND is one that nodes offer, such as "nvidia.com/gpu", or only its class,
     * "gpu". COUNT is 1 by default. Nobody else has a device meanwhile, unless both ask for it as shared.
     * KIND@NAME in place of KIND asks for one particular device. */
    const char *const *devices;
    /* How much a container or a microVM may write; default 10 GiB. For a full VM, the size of its disk, which is at
     * least the image's. */
    uint64_t disk_bytes;
    uint64_t data_disk_bytes;               /* for a microVM: a second disk, at /var/lib/docker. Default: none */
    uint64_t firmware;                      /* for a full VM: a dsec_firmware */
    const char *const *allow, *const *deny; /* as in dsec_network_rules. Default: loopback only */
    const char *group; /* a DNS label. Sandboxes of one project and group run on one node, and reach each other */
    const char *const *names;           /* DNS labels by which its group finds it, beside its id. At most 8 */
    const dsec_published_port *publish; /* at most 64 */
    size_t publish_count;
    /* Files and trees of the image that nothing inside can change, replace or shadow. Absolute; at most 64. */
    const char *const *protected_paths;
    uint64_t max_inodes;     /* files, directories and links that it may add or change. Default: one for each 16 KiB */
    uint32_t max_open_files; /* for each process. Default: as many as the node allows, up to 1,048,576 */
    uint32_t max_terminals;  /* default 256 */
    uint64_t max_stored_output_bytes; /* of all its commands together. Default 256 MiB */
    const char *job;                  /* see <dsec/jobs.h>. Default: the client's; "" for none */
    uint64_t pause_after_idle_ms;     /* as `idle_ms`, and instead of it, but pauses the sandbox */
    uint64_t max_pause_ms;            /* it expires once one pause has lasted this long. Default and maximum 7 days */
    uint64_t qos;                     /* a dsec_qos */
} dsec_create_opts;

#define DSEC_CREATE_OPTS_INIT                                                                                         \
    {                                                                                                                 \
        sizeof(dsec_create_opts), 0, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, \
            0, 0, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, 0, 0, 0                                    \
    }

/* Returns once the sandbox is ready, however long that takes. An image or layer that the store lacks is pulled first,
 * if its name has a registry's host, a tag or a digest. */
DSEC_API int dsec_sandbox_create(dsec_sandbox **out, dsec_client *client, const char *image,
                                 const dsec_create_opts *opts, dsec_error *err);
/* A batch of `count`, at least 1. Gives a DSEC_EVENT_CREATED for each as it becomes ready or fails. DSEC_EVENT_DONE has
 * an error only if some got no such event, or if it names a surplus sandbox that could not be killed. Cancelling
 * abandons those not yet made, unless there is a key. With a key and several addresses, the failures come last. */
DSEC_API int dsec_sandbox_create_async(dsec_op **out, dsec_queue *queue, void *context, const char *image,
                                       uint32_t count, const dsec_create_opts *opts, dsec_error *err);

enum {
    DSEC_LIST_ENDED = 1 << 0,   /* include ended sandboxes that can still be inspected */
    DSEC_LIST_PARTIAL = 1 << 1, /* if a node does not answer, name it in the result instead of failing */
    DSEC_LIST_USAGE = 1 << 2,
};

typedef struct dsec_list_opts {
    uint32_t size, flags;
    const char *const *labels; /* all must match */
    const char *job;           /* only those of this job */
} dsec_list_opts;

#define DSEC_LIST_OPTS_INIT \
    { sizeof(dsec_list_opts), 0, NULL, NULL }

/* Every match, oldest first; in a cluster, node by node. -EHOSTUNREACH if a node does not answer. */
DSEC_API int dsec_sandbox_list(dsec_sandboxes **out, dsec_client *client, const dsec_list_opts *opts, dsec_error *err);

/* The _async forms of inspect, wait and extend put their result in the `sandbox` of DSEC_EVENT_DONE. */
DSEC_API int dsec_sandbox_inspect(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err);
DSEC_API int dsec_sandbox_inspect_async(dsec_op **out, dsec_queue *queue, void *context, const char *id,
                                        dsec_error *err);

/* Returns once the sandbox has ended. */
DSEC_API int dsec_sandbox_wait(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err);
DSEC_API int dsec_sandbox_wait_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err);

/* Sets the lifetime to `ttl_ms` from now, which may be less than was left. */
DSEC_API int dsec_sandbox_extend(dsec_sandbox **out, dsec_client *client, const char *id, uint64_t ttl_ms,
                                 dsec_error *err);
DSEC_API int dsec_sandbox_extend_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, uint64_t ttl_ms,
                                       dsec_error *err);

/* Works in any state, even ended, and returns when no process of the workload is left. An unknown id is -ESRCH, and
 * one whose node does not answer is -EHOSTUNREACH. */
DSEC_API int dsec_sandbox_kill(dsec_client *client, const char *id, dsec_error *err);
DSEC_API int dsec_sandbox_kill_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err);

enum { DSEC_KILL_PARTIAL = 1 << 0 }; /* if a node does not answer, name it in the result instead of failing */

/* Exactly one field must be given: an empty selection is an error, and never means everything. */
typedef struct dsec_selection {
    uint32_t size, flags;
    const char *const *ids;
    const char *const *labels; /* all must match */
} dsec_selection;

#define DSEC_SELECTION_INIT \
    { sizeof(dsec_selection), 0, NULL, NULL }

typedef struct dsec_killed {
    dsec_strings ids;         /* every known id given; by label, those that had not already ended */
    dsec_strings unknown_ids; /* the rest of those given, which are no error and spare no other */
    /* With DSEC_KILL_PARTIAL: nodes that did not answer, and the given ids that are theirs and may still be running. */
    dsec_strings unreachable_nodes, unreachable_ids;
} dsec_killed;

/* -EHOSTUNREACH if a node does not answer, once the sandboxes on the others have been killed.
 * The _async form puts its result in the `killed` of DSEC_EVENT_DONE, as dsec_sandbox_kill_async does. */
DSEC_API int dsec_sandbox_kill_many(dsec_killed **out, dsec_client *client, const dsec_selection *which,
                                    dsec_error *err);
DSEC_API int dsec_sandbox_kill_many_async(dsec_op **out, dsec_queue *queue, void *context, const dsec_selection *which,
                                          dsec_error *err);

#endif
