/* What the node keeps about a sandbox that is a virtual machine, from its start until its teardown.
 *
 * Whatever happens to a machine only changes this state and calls machine_nudge. The next turn of the loop then decides
 * what to do, so no callback runs within another. */
#pragma once

#include "node/machines.h"
#include "node/node_private.h"
#include "node/outages.h"
#include "node/pausing.h"
#include "node/stall_log.h"

/* What a copy inherits, and a later daemon gets back. */
struct machine_past {
    uint64_t ran_ns; /* the machine's clock, when it was last started or stopped */
    struct stall_log stalls;
    struct buffer defaults; /* the tail of CONFIGURE, for one that needs no agent */
    bool has_met_agent;
};

/* A capture, with all else that is needed to go on from it without the original. */
struct origin {
    struct node *node;
    struct node_backend *backend;
    unsigned references;
    struct capture *capture;   /* NULL until it has been taken */
    struct heritage *heritage; /* instead, of a container */
    const struct image_stack *stack;
    struct machine_past past;
    int64_t age_ms; /* of the main command */
    struct incident_table agent_totals;
    struct outages outages; /* their times count from the capture */
    struct lane_job job;
};

/* Its maker provides the memory, and sets the fields down to `job.run`, which may be NULL, and is called once a request
 * with NEED_AWAKE or NEED_NOTHING has its turn. */
struct machine_request {
    enum pause_event need;
    bool is_activity;
    bool (*is_wanted)(const struct machine_request *request); /* may be NULL */
    void (*finish)(struct machine_request *request, const dsec_error *failure);
    struct origin *origin; /* for NEED_CAPTURE */
    struct lane_job job;

    struct sandbox *sandbox; /* held until `finish` has returned */
    struct machine_request *prev, *next;
};

struct machine {
    struct sandbox *sandbox;
    const struct machine_ops *ops;
    struct backend *backend;
    uv_timer_t turn_timer, hold_timer, watch_timer, sample_timer;
    int open_handles;
    unsigned job_count;
    bool is_stopping_agent;

    enum pause_phase phase;
    struct lane_job phase_job;
    struct machine_request *requests; /* oldest first */
    size_t request_count;
    bool is_serving;  /* a thread works for the oldest */
    bool is_detained; /* it is paused and being stored, and its requests wait */
    unsigned snapshot_count;
    struct machine_stream *streams;

    uv_poll_t *watch;
    struct suspicion {
        bool is_raised;
        enum machine_symptom symptom;
        const char *link_trouble; /* NULL if its link is sound */
        bool blames_platform;     /* for that, unless the guest has ended by itself */
    } suspicion, examined;
    struct lane_job examination;
    struct machine_verdict verdict;

    enum link_start link_start;
    struct lane_job dial;
    int dialled_fd;
    uint32_t dial_patience_ms;
    bool is_dialling, is_starved;
    bool was_unobserved; /* it has run without a daemon, and has not been linked since */
    struct channel greeting;

    struct machine_past past;
    uint64_t running_since_ns;
    uint64_t last_exec_ns, last_detached_ns; /* by its own clock */
    bool has_detached;
};

/* machine.c */
void machine_nudge(struct machine *m);
/* Teardown waits for such a job. Its `done` must call machine_job_over. */
void machine_submit(struct machine *m, enum node_lane lane, struct lane_job *job);
void machine_job_over(struct machine *m);
/* Whether it may begin anything: neither it nor the node is stopping. */
bool machine_goes_on(const struct machine *m);
/* -ENOTSUP unless `is_able`, -ESHUTDOWN, or -EAGAIN. */
int machine_check_request(const struct sandbox *sandbox, bool is_able, dsec_error *err);
void machine_enqueue(struct machine *m, struct machine_request *request);
void machine_finish_oldest(struct machine *m, const dsec_error *failure);

/* machine_phases.c */
void machine_apply(struct machine *m, enum pause_event event);
void machine_on_held(void *machine, const dsec_error *failure);

/* machine_watch.c */
void machine_suspect(struct machine *m, struct suspicion suspicion);
/* Returns whether an examination is under way, which all else waits for. */
bool machine_examine_if_due(struct machine *m);
void machine_watch(struct machine *m);
void machine_unwatch(struct machine *m);

/* machine_link.c */
void machine_make_link(struct machine *m);
void machine_hang_up(struct machine *m);
/* Takes over the instance's link_fd, and sends what has waited. */
bool machine_take_link(struct machine *m);
/* The work of PHASE_LINKING. */
void machine_relink(struct machine *m);
void machine_seek_agent(struct machine *m);
/* For one that needs no agent: hangs up, unless that would lose something. Passive channels fail with
 * -ECONNABORTED. */
void machine_drop_unused_link(struct machine *m);

/* machine_time.c */
uint64_t machine_now_ns(const struct machine *m);
void machine_start_clock(struct machine *m);
void machine_set_standing(struct machine *m, bool stands);
void machine_sample(struct machine *m);
void machine_note_exec(struct machine *m, bool is_detached);
void machine_restore_past(struct machine *m, const Dsec__Internal__MachineRecord *record);

/* What a record borrows, beside the past itself. */
struct machine_record_space {
    Dsec__Internal__MachineRecord record;
    uint64_t marks[STALL_MARKS_MAX][4];
};

Dsec__Internal__MachineRecord *machine_past_record(struct machine_record_space *space, const struct machine_past *past);
/* Into a zeroed one. */
void machine_past_load(struct machine_past *past, const Dsec__Internal__MachineRecord *record);
void machine_copy_past(struct machine_past *out, const struct machine_past *past);

/* machine_vetting.c */
bool machine_vet(void *machine, const struct channel *channel, struct frame *frame, struct buffer *scratch);

/* machine_streams.c */
void streams_lose(struct machine *m, const dsec_error *why);
void streams_on_examining(struct machine *m);
void streams_on_running(struct machine *m);

/* origin.c */
struct origin *origin_new(struct sandbox *sandbox);
/* Once its capture has been taken. */
void origin_note_past(struct origin *origin, const struct machine *m);
void origin_give_past(const struct origin *origin, struct machine *copy);
