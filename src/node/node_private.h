/* What the node's own files share. */
#pragma once

#include "node/activity.h"
#include "node/cordon.h"
#include "node/disk_room.h"
#include "node/gauges.h"
#include "node/governing.h"
#include "node/image_command.h"
#include "node/incident_table.h"
#include "node/lanes.h"
#include "node/machines.h"
#include "node/node.h"
#include "node/records.h"
#include "node/refill.h"
#include "node/refusals.h"
#include "node/spec.h"
#include "quota/quotas.h"

#include <netinet/in.h>
#include <uthash.h>

enum { BACKENDS_MAX = 8, BOOT_ID_SIZE = 40, SANDBOX_ID_DIGITS = NODE_ID_DIGITS + 24 };

struct node_backend {
    const struct backend_ops *ops;
    struct backend *state;
    struct refill refill;
};

/* An idempotency key, and the sandboxes of the request that used it. It lasts as long as any of them is kept. */
struct key {
    char *scoped;     /* the project, a space, and the text */
    const char *text; /* within that */
    uint8_t digest[SPEC_DIGEST_SIZE];
    uint32_t count, kept;
    struct key_place {
        struct sandbox *sandbox;
        bool spent; /* it was made, has ended and is no longer kept */
    } * places;
    UT_hash_handle hh;
};

/* The others are those of worker.h and grader.h. */
enum sandbox_kind { KIND_SANDBOX, KIND_WORKER, KIND_LOOKUP, KIND_GRADER };

/* The values of dsec.v1.PauseCause. */
enum pause_cause { PAUSE_NONE, PAUSE_ASKED, PAUSE_IDLE, PAUSE_JOB, PAUSE_LEASE, PAUSE_PRESSURE, PAUSE_EXPIRY };

static inline bool pause_is_jobs_doing(enum pause_cause cause) {
    return cause == PAUSE_JOB || cause == PAUSE_LEASE;
}

struct sandbox {
    struct node *node;
    enum sandbox_kind kind;
    unsigned references;
    char id[SANDBOX_ID_DIGITS + 1];
    uint64_t serial;
    enum sandbox_state state;
    char *project;
    Dsec__V1__SandboxSpec *spec;
    Dsec__V1__SandboxSpec *changed_spec; /* or NULL; what callers see, as threads borrow from the other */
    int64_t created_unix_ms, started_unix_ms, expires_unix_ms;
    int64_t standing_unix_ms; /* since when its time has stood still, or 0; the last two are moved on afterwards */
    int64_t woke_unix_ms;     /* when it last went on after that */
    enum pause_cause pause_cause;
    Dsec__V1__StartTimes start_times;
    uint64_t phase_since_ns;
    uint32_t agent_protocol;
    int64_t age_ms;            /* of a copy's main command, when it starts */
    Dsec__V1__Ending ending;   /* its strings are ours once it has a cause */
    dsec_error *start_failure; /* with this, nobody was given its id, and it is not kept once it has ended */
    struct key *key;
    uint32_t key_index;
    bool is_claimed; /* a key's homes have its id, so a repeat may ask for it again */
    uint8_t claimed_id[REFUSAL_ID_SIZE];

    struct quota_charge charge; /* until it has ended */
    bool awaits_quota;
    struct device_grant *grant;        /* until none of its processes is left; a worker's steps hold their own */
    char *device_names, **device_list; /* NULL if it has none */
    size_t device_count;
    struct stack_job *stack_job; /* while it waits for its stack */
    bool joined_late;            /* that job had started before the sandbox was asked for */
    struct origin *origin;       /* of a copy, until it has started */
    bool awaits_capture;
    /* Until its instance is destroyed. A container that an older version started may have none once adopted. */
    const struct image_stack *stack;
    struct image_command image_command;
    struct buffer main_request; /* the tail of its EXEC, until that is sent */
    struct buffer forking;      /* what a worker's CONFIGURE has after an agent's, until that is sent */

    struct node_backend *backend;
    struct instance instance;
    struct disk_ward *disk_ward; /* while it runs, if it needs the watchdog */
    struct machine *machine;     /* if it is one, from its start until its teardown */
    struct freezer *freezer;     /* NULL while a container simply runs */
    struct governance governance;
    struct link *link;
    struct channel control; /* for the node's own requests, one at a time */
    uv_timer_t timer;
    bool admitted;        /* it counts against the starts under way */
    bool backend_busy;    /* a worker thread has the instance */
    bool may_linger;      /* destroying it failed */
    bool has_instance;    /* there is something to destroy */
    bool ending_recorded; /* so it may now be stopped */
    bool became_ready;

    struct job *job;         /* while it runs, if it has one */
    struct job_route *route; /* likewise, for a worker */
    char worker_secret[33];
    bool awaits_jobs_pause;
    struct sandbox *job_prev, *job_next;
    struct departure *departure;               /* while it is being stored */
    char restored_from[SANDBOX_ID_DIGITS + 1]; /* "" unless it was stored under that id */
    uint64_t ttl_left_ms;                      /* of such a one, in place of its spec's */
    enum pause_cause stored_pause_cause;       /* why it was paused then */
    const struct image_stack *saved_stack;     /* with such a machine's memory and disks, until it runs */

    struct network *network; /* NULL unless it has needed one, and after its teardown */
    struct group *group;     /* likewise */
    char address[INET_ADDRSTRLEN];
    struct incident_table incidents;
    struct incident_table agent_totals; /* as its agent last gave them */
    size_t kept_bytes;                  /* its part of the node's ended_bytes */

    struct sandbox_watcher *watchers;
    UT_hash_handle hh;                       /* by id, in order of creation */
    struct sandbox *queue_prev, *queue_next; /* waiting for its stack, to start, or to be destroyed */
    struct sandbox *ended_prev, *ended_next;
    struct sandbox *unstored_prev, *unstored_next;
};

struct admission_state {
    bool is_draining;
    struct cordon cordon, worker_cordon;
    dsec_error cordon_reason;             /* zeroed unless it is cordoned */
    void (*on_fence_done)(void *context); /* while it ends its sandboxes */
    void *fence_context;
    uv_timer_t news_timer, cordon_timer, fence_timer;
};

struct image_notes {
    struct used_image *used;
    bool has_news; /* for the summary */
    struct vetting *vettings;
};

struct node {
    uv_loop_t *loop;
    struct node_options options;
    char hostname[256], boot_id[BOOT_ID_SIZE];
    struct node_backend backends[BACKENDS_MAX];
    size_t backend_count;
    const char *offered_names[BACKENDS_MAX]; /* of those that lack nothing */
    size_t offered_count;
    struct lanes *lanes;
    struct records *records;
    struct stacking *stacking;
    struct overdue *overdue;
    struct disk_limits *disk_limits;
    bool quiescent;
    char **labels; /* the options' list, cut up */
    size_t label_count;
    struct admission_state admission;
    struct image_notes image_notes;
    struct gauges *gauges;
    struct disk_room *disk_room;
    struct activity *activity;
    struct governing *governing;
    struct refusals refusals;
    int64_t forgotten_unix_ms; /* a sandbox that ended by then may have left no trace */
    int64_t restarted_unix_ms; /* as boots_note gives it */

    /* Those of the other kinds that have not ended. They are in no other table, and in neither count of sandboxes. */
    struct sandbox *workers;
    unsigned graders_being_made;

    struct sandbox *sandboxes;
    struct key *keys;
    uint64_t last_serial;
    uint32_t live_count, unready_count; /* not yet ENDED; QUEUED or STARTING */

    struct sandbox *start_queue, *machine_queue, *destroy_queue;
    uint32_t starting_count, destroying_count, destroy_queue_count;

    struct sandbox *ended; /* oldest first */
    size_t ended_count, ended_bytes;
    uv_timer_t forget_timer;

    struct departure *departures;
    struct job_sweep *job_sweep;

    struct net *net;
    struct net_host net_host;
    struct net_news *net_news;
    struct group *groups;
    struct sandbox *unstored; /* those whose records lack some news, oldest first */
    uv_timer_t store_timer;
};

/* node.c */
extern const dsec_error node_stopping_error;
/* Fails with that once it has been told to quiesce. */
int node_check_not_stopping(const struct node *node, dsec_error *err);
struct node_backend *node_backend_named(struct node *node, const char *name);
/* Why it cannot start sandboxes on this node, or NULL. */
const char *node_backend_lack(const struct node_backend *backend);
/* Keeps an ended sandbox for inspection, until it is too old or there are too many. */
void node_keep_ended(struct sandbox *sandbox);
/* After it has grown. It does nothing unless it is being kept so. */
void node_weigh(struct sandbox *sandbox);
void node_forget(struct sandbox *sandbox);

/* sandbox.c. A new sandbox is QUEUED and in the table, which holds the one reference. */
struct sandbox *sandbox_new(struct node *node, const char *id, uint64_t serial, const char *project,
                            Dsec__V1__SandboxSpec *take_spec);
/* Before it starts, for its instance's edits. `names` is from device_grant_names. */
void sandbox_name_devices(struct sandbox *sandbox, const char *names);
void sandbox_release_devices(struct sandbox *sandbox);
/* Of another kind, and in the table of workers. */
struct sandbox *sandbox_new_hidden(struct node *node, enum sandbox_kind kind, const char *project,
                                   Dsec__V1__SandboxSpec *take_spec);
void sandbox_new_id(char out[SANDBOX_ID_DIGITS + 1], const struct node *node);
/* Returns whether the state changed. */
bool sandbox_apply(struct sandbox *sandbox, enum sandbox_event event);
void sandbox_notify(struct sandbox *sandbox);
void sandbox_record(struct sandbox *sandbox, records_done done, void *context);
/* The first cause stands. */
void sandbox_set_ending(struct sandbox *sandbox, const Dsec__V1__Ending *ending);
/* The same, for an ending that has nothing more. */
void sandbox_set_cause(struct sandbox *sandbox, Dsec__V1__SandboxCause cause, Dsec__V1__Blame blame,
                       const char *detail);
/* From its stack and its spec. */
void sandbox_take_image_command(struct sandbox *sandbox);
/* And a copy's origin. */
void sandbox_release_images(struct sandbox *sandbox);
/* -ESHUTDOWN or -EAGAIN. A paused one passes. */
int sandbox_require_running(const struct sandbox *sandbox, dsec_error *err);
/* For a request such as a pause. The same, but -ENOTSUP unless `is_able`, and -EAGAIN if the node is stopping. */
int sandbox_check_request(const struct sandbox *sandbox, bool is_able, dsec_error *err);
/* -EAGAIN if there is no room behind that many. */
int sandbox_check_queue(const struct sandbox *sandbox, size_t waiting, dsec_error *err);
/* NULL unless its backend runs virtual machines. */
const struct machine_ops *sandbox_machine_ops(const struct sandbox *sandbox);

/* sandbox_link.c. The first is for a container or a worker. */
void sandbox_connect(struct sandbox *sandbox);
void sandbox_on_agent_event(struct sandbox *sandbox, struct frame *frame);

/* lifetime.c */
void lifetime_arm(struct sandbox *sandbox);
/* For when nothing has happened that counts as activity, so the agent is asked again. */
void lifetime_rearm(struct sandbox *sandbox);
void lifetime_expire(struct sandbox *sandbox);
void lifetime_stand(struct sandbox *sandbox);
void lifetime_go_on(struct sandbox *sandbox);
/* If it were running from now on. */
int64_t lifetime_end_unix_ms(const struct sandbox *sandbox);

/* incidents.c */
/* Adds `count`, and escapes the subject. It may be called in any state. */
void sandbox_note_incident(struct sandbox *sandbox, enum incident_kind kind, const char *subject, uint64_t count);
void incidents_on_frame(struct sandbox *sandbox, struct frame *frame);
/* For news that a workload can cause at any rate. The next two write it now, if there is any. */
void sandbox_store_soon(struct sandbox *sandbox);
void incidents_store(struct sandbox *sandbox);
void incidents_store_all(struct node *node);
/* Also when it is forgotten. */
void incidents_on_recorded(struct sandbox *sandbox);

/* job_members.c */
void job_members_listen(struct node *node);
/* When it has become RUNNING, or been adopted; and at any time after it no longer is. */
void job_members_join(struct sandbox *sandbox);
void job_members_leave(struct sandbox *sandbox);

/* job_routes.c. All accept a sandbox that is no worker. */
enum { JOB_ROUTE_PORT = 7470 };
/* Before it is started or adopted. */
void job_route_prepare(struct sandbox *sandbox);
void job_route_open(struct sandbox *sandbox);
void job_route_close(struct sandbox *sandbox);
/* Returns whether it has any. */
bool job_route_list_variables(const struct sandbox *sandbox, struct buffer *tail);

/* pauses.c */
int sandbox_pause_for(struct sandbox *sandbox, enum pause_cause cause, machine_done done, void *context,
                      dsec_error *err);
/* For one that is paused already. */
void sandbox_note_pause(struct sandbox *sandbox, enum pause_cause cause);
bool sandbox_is_paused(const struct sandbox *sandbox);

/* freezer.c. The first is as sandbox_pause_for, or with PAUSE_NONE as sandbox_resume. */
int freezer_ask(struct sandbox *sandbox, enum pause_cause cause, machine_done done, void *context, dsec_error *err);
/* For one that was found frozen, once it has its link. */
void freezer_adopt(struct sandbox *sandbox);
/* The rest accept a sandbox that has no freezer. This one lets the channels that have been opened go on. */
void freezer_wake(struct sandbox *sandbox);
void freezer_reconsider(struct sandbox *sandbox);
/* A stop must wait while it is, and stop_continue follows. */
bool freezer_is_busy(const struct sandbox *sandbox);
void freezer_close(struct sandbox *sandbox);
bool freezer_shows_paused(const struct sandbox *sandbox);

/* machine.c and its neighbours */
/* As sandbox_pause or sandbox_resume. */
int machine_ask(struct sandbox *sandbox, bool to_pause, machine_done done, void *context, dsec_error *err);
/* When its backend has started it. False if its link cannot be watched. */
bool machine_begin(struct sandbox *sandbox, const struct buffer *defaults);
void machine_adopt(struct sandbox *sandbox, const Dsec__Internal__MachineRecord *record);
/* These three accept a sandbox that has no machine. The first is for any change that the machine may act on. */
void machine_reconsider(struct sandbox *sandbox);
void machine_close(struct sandbox *sandbox);
bool machine_shows_paused(const struct sandbox *sandbox);
/* As channel_open, but it is resumed, or its agent sought, if need be. */
void machine_open_channel(struct sandbox *sandbox, struct channel *channel, struct frame request,
                          const struct channel_events *events);
/* Adds its part to the record, and writes that. */
void machine_record(struct sandbox *sandbox, Dsec__Internal__Record record, records_done done, void *context);
/* As far as the node knows, which leaves out detached commands. */
uint64_t machine_quiet_ms(const struct sandbox *sandbox);
bool machine_may_run_commands(const struct sandbox *sandbox);

/* origin.c and fork.c */
/* Blocks. */
int origin_start_copy(struct origin *origin, struct instance *instance, dsec_error *err);
/* Accepts NULL. */
void origin_unref(struct origin *origin);
void fork_on_charged(struct sandbox *copy);

/* departure.c. At start-up, the first comes before any adoption and the third after the last. */
int departures_load(struct node *node, dsec_error *err);
/* Whether an earlier daemon had got as far as storing it, in which case it is given that ending. */
bool departure_is_decided(struct sandbox *sandbox);
void departures_go_on(struct node *node);
void departures_quiesce(struct node *node);
/* Once the loop has run dry. */
void departures_close(struct node *node);

/* stored_jobs.c. Those that were made later belong to another job of that name. */
void stored_on_job_ended(struct node *node, const char *project, const char *job, int64_t created_until_unix_ms);

/* arrival.c */
/* As stacking_begin, for one whose spec names a stored sandbox. */
void arrival_begin(struct sandbox *sandbox);
/* Blocks. -EREMOTE if it needs another kind of node. */
int arrival_start_machine(struct sandbox *sandbox, dsec_error *err);
/* These two accept any sandbox. The first is for when it has started, or has been adopted. */
void arrival_on_running(struct sandbox *sandbox);
void arrival_release_images(struct sandbox *sandbox);

/* creation.c */
struct sandbox *creation_make_sandbox(struct node *node, const char *project, Dsec__V1__SandboxSpec *spec);
/* As creation_new, for sandboxes that have just been made. */
struct creation *creation_of(struct sandbox *const *sandboxes, uint32_t count);

/* admission.c */
void admission_init(struct node *node);
/* The loop must run once more. */
void admission_close(struct node *node);
/* `detail` says why it is cordoned or pressed, or is "". */
enum admission admission_of(const struct node *node, const char **detail);
/* -EAGAIN if it is draining or cordoned. `what` names the new things in the message. */
int admission_check_open(const struct node *node, const char *what, dsec_error *err);
/* Tells the node's owner soon that its load has changed. */
void admission_announce(struct node *node);
/* -EAGAIN unless it takes that many more now. */
int admission_check(const struct node *node, const Dsec__V1__SandboxSpec *spec, uint32_t count, dsec_error *err);
/* -ENOTSUP if it lacks the backend, and -ENODEV if it lacks the labels or the devices. */
int node_check_suited(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err);
/* For a spec that suits it: -ENOTSUP if the backend cannot honour it, as it then cannot on any node. */
int node_check_honoured(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err);
/* Gives a new sandbox its devices unless it has them, charges it to its project and goes on to stacking_begin, or fails
 * its start. Tells no watcher before it returns. */
void admission_charge(struct sandbox *sandbox);
void admission_adopt(struct sandbox *sandbox);
void admission_on_ready(struct sandbox *sandbox);
void admission_on_ended(struct sandbox *sandbox);
/* FAULT_IN_IMAGES is whatever the images or the spec could have caused. */
enum fault_source { FAULT_IN_NODE, FAULT_IN_IMAGES };
/* Before a sandbox is stopped. If that fails its start, and is the node's doing, it counts towards a cordon. */
void admission_on_fault(struct sandbox *sandbox, enum fault_source source, const dsec_error *failure);

/* image_notes.c */
void image_notes_add_use(struct image_notes *notes, const Dsec__V1__SandboxSpec *spec);
void image_notes_fini(struct image_notes *notes);

/* stacking.c */
struct stacking *stacking_new(struct node *node);
/* Once the loop has run dry. It must run once more. */
void stacking_close(struct stacking *stacking);
/* Gets a new sandbox its stack and queues it to start, or fails its start. Never calls back before it returns. */
void stacking_begin(struct sandbox *sandbox);
void stacking_leave(struct sandbox *sandbox);
/* As images_try_stack. */
const struct image_stack *stacking_try(struct stacking *stacking, const char *project,
                                       const Dsec__V1__SandboxSpec *spec);

/* overdue.c */
struct overdue *overdue_new(struct node *node);
/* Once the loop has run dry and the images have been interrupted. It must run once more. */
void overdue_close(struct overdue *overdue);
/* For images_start, with a struct overdue. Runs on any thread. */
void node_report_overdue(void *context, const struct digest *layer, const char *reason);

/* disk_limits.c */
struct disk_limits *disk_limits_new(struct node *node);
/* Once the loop has run dry. It must run once more. */
void disk_limits_close(struct disk_limits *limits);
/* For one that is RUNNING, and that it may end. */
void disk_limits_watch(struct sandbox *sandbox, bool is_new);
void disk_limits_forget(struct sandbox *sandbox);

/* start.c */
void start_enqueue(struct sandbox *sandbox);
void start_more(struct node *node);
/* Takes a sandbox that is being stopped out of the queue, or out of the count of starts under way. */
void start_withdraw(struct sandbox *sandbox, enum sandbox_state was);
/* For a machine that is STARTING, and whose guest has brought about its end. */
void start_on_guest_ended(struct sandbox *sandbox, const Dsec__V1__Ending *ending);

/* stop.c */
void sandbox_stop(struct sandbox *sandbox, Dsec__V1__SandboxCause cause, Dsec__V1__Blame blame, const char *detail);
void sandbox_fail_start(struct sandbox *sandbox, const dsec_error *failure);
/* Ends it as a fault of the platform, or fails its start. */
void sandbox_fault(struct sandbox *sandbox, const char *reason);
/* Goes on with a stop that was waiting for the backend's start. */
void stop_continue(struct sandbox *sandbox);
/* The two steps of that, which a machine takes once no thread has it. The first leads to the second. */
void stop_agent(struct sandbox *sandbox);
void stop_tear_down(struct sandbox *sandbox);
void stop_on_link_broken(struct sandbox *sandbox, const char *reason);

/* keys.c */
extern const dsec_error key_spent_error;
struct key *key_find(const struct node *node, const char *project, const char *text);
/* It must be given a sandbox before the loop next runs. */
struct key *key_new(struct node *node, const char *project, const char *text, const uint8_t digest[SPEC_DIGEST_SIZE],
                    uint32_t count);
void key_bind(struct key *key, uint32_t index, struct sandbox *sandbox);
/* Unless `spent`, a repeat of the request makes the sandbox anew. */
void key_unbind(struct sandbox *sandbox, bool spent);

/* worker.c */
void workers_stop(struct node *node, const char *why);

/* recovery.c */
int node_recover(struct node *node, dsec_error *err);
