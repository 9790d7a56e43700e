/* A worker is a sandbox of the fncall backend, which takes one step at a time, each in a clean root. It has no record,
 * no lifetime and no charge, is not listed or found, and dies with the daemon. */
#pragma once

#include "node/node.h"

#include <dsec/v1/calls.pb-c.h>

/* Borrowed until worker_new returns. */
struct worker_plan {
    const char *project;
    const Dsec__V1__SandboxSpec *spec; /* its image, layers, env and user */
    const char *devices;               /* from device_grant_names */
    /* A Python command line, which every step's must start with, and the modules to import before forking for it,
     * separated by commas. Without one, each step is executed afresh. */
    struct words forked_argv;
    const char *preload;
};

/* Watch it: it is RUNNING when it can take its first step. It is held for the caller, and ended by sandbox_kill. */
struct sandbox *worker_new(struct node *node, const struct worker_plan *plan);
/* The same, but all that it does is find the spec's images and hold them. It may be RUNNING already. */
struct sandbox *worker_new_lookup(struct node *node, const char *project, const Dsec__V1__SandboxSpec *spec);
/* Of the images of one that is RUNNING. */
const struct digest *worker_stack(const struct sandbox *worker);
/* Why one that has ended never ran; NULL if it did, or was killed. */
const dsec_error *worker_start_failure(const struct sandbox *worker);
/* Whether one that has ended could not be taken apart, so that a process may be left. */
bool worker_may_linger(const struct sandbox *worker);

/* What worker_stack would give for a new one. False if that takes a look-up. Makes no system call. */
bool node_peek_stack(struct digest *out, struct node *node, const char *project, const Dsec__V1__SandboxSpec *spec);
/* -EAGAIN while it is draining, cordoned, fenced or stopping. */
int node_check_takes_steps(const struct node *node, dsec_error *err);
struct iam *node_iam(const struct node *node);
/* In percent of the sandboxes' budget. */
unsigned node_memory_used(struct node *node);

/* Borrowed until on_result, on_lost or step_abandon. Every limit is set, and within its bounds. */
struct step_request {
    struct words argv;
    const Dsec__V1__CallFile *const *files;
    size_t file_count;
    ProtobufCBinaryData input;
    const char *const *fetch;
    size_t fetch_count;
    char *const *protected_paths;
    size_t protected_count;
    const Dsec__V1__CallLimits *limits;
};

struct step;

struct step_events {
    /* It has stopped wanting a processor, or wants one again. It starts by wanting one. */
    void (*on_sleep)(struct step *step, bool is_asleep);
    /* None of its processes is left. Exactly one of the two is given, and lasts until this returns; the result may be
     * changed. A failure that blames the request (-EINVAL, -E2BIG) is about its files. A program that is missing is a
     * result: NOT_STARTED with 127. */
    void (*on_result)(struct step *step, Dsec__V1__StepResult *result, const dsec_error *failure);
    /* Last, after on_result: the worker is ready for another, or else has to be killed. */
    void (*on_done)(struct step *step, bool is_reusable);
    /* Last instead, at any point: the worker is ending. */
    void (*on_lost)(struct step *step);
};

/* Its owner provides the memory, and may free it in a last event. */
struct step {
    const struct step_events *events;
    struct channel channel;
    struct images *images;
    struct buffer parcel;
};

/* On a worker that is RUNNING and has no other step. Never calls back before it returns. */
int step_start(struct step *step, struct sandbox *worker, const struct step_request *request,
               const struct step_events *events, dsec_error *err);
/* No event follows, and the worker has to be killed. */
void step_abandon(struct step *step);
