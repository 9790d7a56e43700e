/* A job's stay on one node: this one, or another. */
#include "base/clock.h"
#include "front/calls_private.h"
#include "front/start_vetting.h"
#include "node/places.h"
#include "rpc/peers.h"

Dsec__V1__SandboxSpec task_as_demand(const Dsec__V1__Task *task) {
    Dsec__V1__SandboxSpec spec = task_as_spec(task);
    spec.constraints = task->constraints;
    spec.n_constraints = task->n_constraints;
    spec.devices = task->devices;
    spec.n_devices = task->n_devices;
    return spec;
}

static void on_task_response(void *owner, Dsec__V1__CallResponse *response) {
    struct job *job = owner;
    if (response->last) job->task = NULL;
    if (response->outcome_case == DSEC__V1__CALL_RESPONSE__OUTCOME_RAN)
        node_count_step(job->batch->calls->front->node, response->ran->result);
    job_on_response(job, response);
}

static void on_task_running(void *job, bool is_running) {
    job_on_running(job, is_running);
}

static void start_task(struct job *job) {
    static const struct task_events events = {on_task_response, on_task_running};
    const struct batch *batch = job->batch;
    job->task = task_start(batch->calls->parts.tasks, batch->caller.project, &job->rest, &events, job);
    if (batch->is_held) task_hold(job->task, true);
}

static void on_vetted(void *context) {
    struct job *job = context;
    Dsec__V1__SandboxSpec spec = task_as_demand(job->whole);
    dsec_error err;
    if (vetting_check(job->vetting, job->batch->caller.project, &spec, &err) < 0)
        job_on_failure(job, &err);
    else
        start_task(job);
}

static void start_here(struct job *job, const struct front *front) {
    Dsec__V1__SandboxSpec spec = task_as_demand(job->whole);
    dsec_error err;
    if (node_admit_task(front->node, &spec, &err) < 0) {
        job_on_failure(job, &err);
    } else if (!node_is_cloud(front->node)) {
        start_task(job);
    } else {
        job->vetting = vetting_new(front, on_vetted, job);
        vetting_add(job->vetting, job->batch->caller.project, &spec);
        if (vetting_start(job->vetting)) on_vetted(job);
    }
}

static void take_news(struct job *job, const Dsec__Internal__RunResponse *news) {
    placer_report_steps(job->batch->calls->placer, job->node, news->processors, news->steps, clock_monotonic_ns());
    job_on_running(job, news->is_running);
    if (news->response) job_on_response(job, news->response);
}

static void on_peer_response(void *owner, const void *message) {
    struct job *job = owner;
    ProtobufCMessage *joined;
    dsec_error err;
    int code = joiner_add(&joined, &job->joiner, message, &err);
    if (code < 0) {
        error_prefix(&err, "read the answer of node %s", node_id_format(job->node).text);
        err.code = -EPROTO;
        job_on_failure(job, &err);
    } else if (code > 0) {
        take_news(job, message);
    } else if (joined) {
        take_news(job, (const Dsec__Internal__RunResponse *)joined);
        protobuf_c_message_free_unpacked(joined, NULL);
    }
}

/* A job leaves its node with its last answer, so it never hears of a good end. */
static void on_peer_end(void *owner, const dsec_error *failure, bool was_sent) {
    static const dsec_error unanswered = {-EPROTO, "a node ended the call without answering the whole task"};
    struct job *job = owner;
    job->call = NULL;
    if (failure && !was_sent && failure->code == -EHOSTUNREACH)
        job_on_busy(job, failure);
    else
        job_on_failure(job, failure ? failure : &unanswered);
}

static void start_elsewhere(struct job *job, const struct front *front) {
    static const struct peer_events events = {on_peer_response, on_peer_end};
    Dsec__V1__Task *task = &job->rest;
    Dsec__V1__CallRequest whole = DSEC__V1__CALL_REQUEST__INIT, carrier = DSEC__V1__CALL_REQUEST__INIT;
    Dsec__V1__Fragment fragment;
    whole.tasks = &task;
    whole.n_tasks = 1;
    carrier.fragment = &fragment;
    AUTO_CUTTER struct cutter cutter;
    dsec_error err;
    if (cutter_init(&cutter, &whole, &err) < 0) {
        job_on_failure(job, &err);
        return;
    }
    const Dsec__V1__CallRequest *first = cutter_next(&fragment, &cutter) ? &carrier : &whole;
    job->call =
        peers_call(front->peers, &(struct peer_request){job->node, RUN_PATH, &job->batch->caller, first,
                                                        &dsec__internal__run_response__descriptor, 0, &events, job});
    while (cutter_next(&fragment, &cutter)) peer_send(job->call, &carrier);
    if (job->batch->is_held) peer_hold(job->call, true);
}

void stint_start(struct job *job) {
    const struct front *front = job->batch->calls->front;
    if (job->node == front->self)
        start_here(job, front);
    else
        start_elsewhere(job, front);
}

void stint_hold(struct job *job, bool is_held) {
    if (job->task) task_hold(job->task, is_held);
    if (job->call) peer_hold(job->call, is_held);
}

void stint_cancel(struct job *job) {
    if (job->task) task_cancel(job->task);
    if (job->call) peer_cancel(job->call);
    vetting_free(job->vetting);
    joiner_fini(&job->joiner);
    job->task = NULL;
    job->call = NULL;
    job->vetting = NULL;
}
