/* The node: the one truth about the sandboxes on this machine. Everything runs on the loop. */
#pragma once

#include "backends/backend.h"
#include "base/caller.h"
#include "cluster/member.h"
#include "devices/devices.h"
#include "node/command_rules.h"
#include "node/grants.h"
#include "node/lifecycle.h"
#include "node/link.h"
#include "node/state_dir.h"
#include "resource/governor.h"

#include <dsec/v1/nodes.pb-c.h>
#include <dsec/v1/sandboxes.pb-c.h>

struct node;
struct sandbox;

struct node_options {
    const struct backend_host *host;           /* borrowed until node_close */
    const struct backend_ops *const *backends; /* ended by NULL */
    uint32_t max_sandboxes, spares;
    uint32_t workers; /* how many sandboxes start at once, and how many are taken apart at once */
    uint64_t keep_ended_ms;
    uint64_t disk_reserve_bytes;    /* as for disk_room_refresh */
    struct quotas *quotas;          /* node_open charges it for what it adopts; the caller then starts it */
    struct iam *iam;                /* for the audit log */
    struct jobs *jobs;              /* borrowed until node_close; NULL if no job will have a lease */
    struct devices *devices;        /* borrowed until node_close; NULL if no sandbox will ask for any */
    const char *labels;             /* KEY=VALUE,... */
    bool in_cluster;                /* only then does it cordon itself, since only then is there anywhere else to go */
    bool cloud;                     /* it never pulls an image on create */
    const struct net_settings *net; /* its strings are borrowed until node_close; NULL for loopback alone */
    struct grants grants;
    struct governor_settings governor;
    /* Its admission has changed, or it has room again after having none. May be NULL. */
    void (*on_load_changed)(void *context);
    /* A job's worker has connected to its route. Its calls go to node_identify_worker. */
    void (*on_worker_connection)(void *context, int take_fd);
    /* A job's lease has run out, and with it the sandboxes that were made by then. May be NULL. */
    void (*on_job_lost)(void *context, const char *project, const char *job, int64_t created_until_unix_ms);
    void *context;
};

/* Blocks while it adopts the sandboxes that are still running and clears away the rest. */
int node_open(struct node **out, uv_loop_t *loop, const struct node_options *options, dsec_error *err);
/* Starts no more sandboxes, ends the workers, and interrupts the images. The node keeps the loop alive only while it
 * has work on other threads. */
void node_quiesce(struct node *node);
/* Whether closing it now would leave any sandbox running. */
bool node_is_in_use(const struct node *node);
/* Once the loop has run dry. Sandboxes go on running. This releases their stacks, and runs the loop to close its
 * handles. */
void node_close(struct node *node);
int node_purge(const struct node_options *options, dsec_error *err);

struct devices *node_devices(const struct node *node);
/* The message borrows from the node. */
void node_describe(Dsec__V1__Node *out, const struct node *node);
/* It is cheap: the kernel's figures are read again only once they are stale. */
void node_read_load(struct member_load *out, struct node *node);
/* For its activity: a result that a reader of a command is given, and one of a function call's step. */
void sandbox_count_exec(const struct sandbox *sandbox, const Dsec__V1__ExecResult *result);
void node_count_step(struct node *node, const Dsec__V1__ExecResult *result);
/* Of the images that it has used lately. NULL unless that has changed since the last call. */
struct summary *node_take_summary(struct node *node);
/* For a task, given as a spec: -EAGAIN while it is draining or cordoned, and -ENODEV if it is unsuited. */
int node_admit_task(struct node *node, const Dsec__V1__SandboxSpec *spec, dsec_error *err);
/* Lasts across restarts. Undoing it also lifts a cordon. */
int node_drain(struct node *node, bool draining, dsec_error *err);
/* The cluster has fenced this node: ends every sandbox as NODE_LOST, and takes none until it has called back, which it
 * does once they have all ended and that is on record. */
void node_end_fenced(struct node *node, void (*done)(void *context), void *context);

/* The caller borrows from the worker, until the loop next runs. */
int node_identify_worker(struct caller *out, const struct node *node, const char *token, dsec_error *err);

/* A sandbox pointer is good until the loop next runs, unless it is held with sandbox_ref. */
int node_find(struct sandbox **out, const struct node *node, const char *id, dsec_error *err);
/* Whether the id is unknown, but could be one that went with a recent restart of the machine. */
bool node_may_have_lost(const struct node *node, const char *id);
/* In order of creation. The serial need not be that of a sandbox that is still kept. */
struct sandbox *node_first_after(const struct node *node, uint64_t serial);
struct sandbox *sandbox_next(const struct sandbox *sandbox);

void sandbox_ref(struct sandbox *sandbox);
void sandbox_unref(struct sandbox *sandbox);
void sandbox_describe_usage(Dsec__V1__Usage *out, const struct sandbox *sandbox);
const char *sandbox_id(const struct sandbox *sandbox);
uint64_t sandbox_serial(const struct sandbox *sandbox);
const char *sandbox_project(const struct sandbox *sandbox);
/* One that is paused counts as RUNNING. */
enum sandbox_state sandbox_state(const struct sandbox *sandbox);
/* The message borrows from the sandbox. */
void sandbox_describe(Dsec__V1__Sandbox *out, const struct sandbox *sandbox);
/* With its incidents, which are complete only within the callback below. */
void sandbox_describe_fully(Dsec__V1__Sandbox *out, const struct sandbox *sandbox);
/* Calls back, perhaps before it returns, once all that has happened by now is among its incidents; or after a second or
 * so. It resumes nothing. */
void sandbox_catch_up(struct sandbox *sandbox, void (*done)(void *context, const struct sandbox *sandbox),
                      void *context);
/* Whether its rules are no longer those that it was made with. */
bool sandbox_was_changed(const struct sandbox *sandbox);
/* Why it has ended or is about to; NULL if it has no cause to. */
const Dsec__V1__Ending *sandbox_ending(const struct sandbox *sandbox);
/* Fills in -ESHUTDOWN, with the ending in words. */
int sandbox_ended_error(const struct sandbox *sandbox, dsec_error *err);

/* Appends an exec's `argv` behind the image's entrypoint, as image_command_append does. For a sandbox that is not
 * running it does nothing, and leaves the refusal to sandbox_open_channel. */
int sandbox_append_through_entrypoint(struct buffer *tail, const struct sandbox *sandbox, struct words argv,
                                      struct words env, dsec_error *err);

/* Does nothing to one that is already ending. Never calls back before it returns. */
void sandbox_kill(struct sandbox *sandbox);
/* Calls back once the new lifetime is on record. */
int sandbox_extend(struct sandbox *sandbox, uint64_t ttl_ms, void (*done)(void *context, const dsec_error *failure),
                   void *context, dsec_error *err);
/* -ESHUTDOWN if it has ended or is ending. The channel is lost when it does end, as it will if its agent
 * stops answering. A paused one is resumed. The channel gets a FAILED frame if that fails, or with -ENOLINK if a
 * machine that needs no agent has none, or loses it. */
int sandbox_open_channel(struct sandbox *sandbox, struct channel *channel, struct frame request,
                         const struct channel_events *events, dsec_error *err);

/* Told when the sandbox becomes RUNNING and when it becomes ENDED. Its owner provides the memory. */
struct sandbox_watcher {
    struct sandbox *sandbox; /* held; NULL when not watching */
    void (*on_change)(struct sandbox_watcher *watcher);
    void *owner;
    struct sandbox_watcher *prev, *next;
};

void sandbox_watch(struct sandbox_watcher *watcher, struct sandbox *sandbox,
                   void (*on_change)(struct sandbox_watcher *), void *owner);
/* Safe in the callback, and when not watching. */
void sandbox_unwatch(struct sandbox_watcher *watcher);
