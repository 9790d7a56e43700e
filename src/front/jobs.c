/* The Jobs service. A call changes the lease first, and then gives every node the news with its order. */
#include "jobs/jobs.h"

#include "base/memory.h"
#include "front/answers.h"
#include "front/errand.h"
#include "front/standing.h"
#include "gossip/gossip.h"
#include "node/job_orders.h"

#include <utlist.h>

#define ORDER_PATH "/dsec.internal.JobOrders/Give"

/* A pause takes as long as its virtual machines need, and a node that dies is cut off when it falls silent. */
enum { NEWS_TIMEOUT_MS = 5000 };

struct job_call {
    struct errand errand;
    const char *name; /* within the request */
    enum lease_verb verb;
    struct stored_lease stored;
    bool has_repeated;
};

static Dsec__V1__Job describe(const char *name, const job_lease *lease) {
    Dsec__V1__Job job = DSEC__V1__JOB__INIT;
    job.name = (char *)name;
    job.state = (Dsec__V1__JobState)lease_state(lease);
    job.epoch = lease->epoch;
    job.lease_ms = lease->lease_ms;
    job.grace_ms = lease->grace_ms;
    job.created_unix_ms = lease->created_unix_ms;
    job.renewed_unix_ms = lease->renewed_unix_ms;
    job.lapsed_unix_ms = lease->lapsed_unix_ms;
    if (!lease->has_ended) return job;
    job.ended_unix_ms = lease->ended_unix_ms;
    job.cause = lease->was_lost ? DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_LEASE_LOST
                                : DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_KILLED;
    return job;
}

static void answer(struct job_call *c, Dsec__V1__JobResponse response) {
    Dsec__V1__Job job = describe(c->name, &c->stored.lease);
    response.job = &job;
    dsec_error err;
    error_describe(&err, -ENOENT, "no such job: \"%s\"", c->name);
    if (c->verb == LEASE_READ && !job.epoch && !response.sandboxes && !response.n_unreachable_nodes)
        errand_fail(&c->errand, &err);
    else
        errand_reply(&c->errand, c->verb == LEASE_RENEW ? (void *)&job : &response);
}

struct tally_message {
    Dsec__V1__JobResponse response;
    struct error_answer failure;
};

static Dsec__V1__JobResponse *describe_tally(struct tally_message *out, const struct job_tally *tally) {
    dsec__v1__job_response__init(&out->response);
    out->response.sandboxes = tally->sandboxes;
    out->response.paused = tally->paused;
    out->response.failed = tally->failed;
    if (tally->failed) out->response.failure = error_answer_fill(&out->failure, &tally->failure);
    return &out->response;
}

static void on_order_carried_out(void *call, const struct job_tally *tally) {
    struct tally_message message;
    rpc_reply(call, describe_tally(&message, tally));
}

static void handle_order(struct rpc_call *call, const void *request, void *context) {
    const struct front *front = context;
    const Dsec__Internal__JobOrder *order = request;
    const char *project = rpc_caller(call)->project;
    dsec_error err;
    if (job_name_check(order->name, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    struct stored_lease stored = {order->lease ? *order->lease : LEASE_NONE, order->revision};
    stored.lease.base = LEASE_NONE.base; /* without unknown fields */
    jobs_learn(front->jobs, project, order->name, &stored);
    if (front->node)
        node_order_job(front->node, project, order->name, order->action, on_order_carried_out, call);
    else
        on_order_carried_out(call, &(struct job_tally){0});
}

static Dsec__Internal__JobAction action_of(enum lease_verb verb) {
    return verb == LEASE_PAUSE    ? DSEC__INTERNAL__JOB_ACTION__JOB_ACTION_PAUSE
           : verb == LEASE_RESUME ? DSEC__INTERNAL__JOB_ACTION__JOB_ACTION_RESUME
           : verb == LEASE_KILL   ? DSEC__INTERNAL__JOB_ACTION__JOB_ACTION_KILL
                                  : DSEC__INTERNAL__JOB_ACTION__JOB_ACTION_COUNT;
}

static void give_orders(struct job_call *c);

/* A worker's last requests before it froze may have resumed some again. */
static void on_round_over(struct job_call *c, const Dsec__V1__JobResponse *sum) {
    if (c->verb != LEASE_PAUSE || c->has_repeated) {
        answer(c, *sum);
        return;
    }
    c->has_repeated = true;
    give_orders(c);
}

static void on_done_here(void *context, const struct job_tally *tally) {
    struct tally_message message;
    on_round_over(context, describe_tally(&message, tally));
}

static void on_nodes_done(struct errand *errand) {
    size_t count = 0;
    const struct reply *reply;
    DL_COUNT(errand->replies, reply, count);
    AUTO_FREE struct node_id_text *names = must_calloc(count, sizeof *names);
    AUTO_FREE char **unreachable = must_calloc(count, sizeof *unreachable);
    Dsec__V1__JobResponse sum = DSEC__V1__JOB_RESPONSE__INIT;
    sum.unreachable_nodes = unreachable;
    DL_FOREACH (errand->replies, reply) {
        const Dsec__V1__JobResponse *part = reply->message;
        if (part) {
            sum.sandboxes += part->sandboxes;
            sum.paused += part->paused;
            sum.failed += part->failed;
            if (!sum.failure) sum.failure = part->failure;
        } else if (standing_of(errand->front, reply->node) == STANDING_ANSWERS ||
                   standing_of(errand->front, reply->node) == STANDING_SILENT) {
            names[sum.n_unreachable_nodes] = node_id_format(reply->node);
            unreachable[sum.n_unreachable_nodes] = names[sum.n_unreachable_nodes].text;
            sum.n_unreachable_nodes++;
        }
    }
    on_round_over((struct job_call *)errand, &sum);
}

/* Front-ends are told too, since they check epochs. */
static void give_orders(struct job_call *c) {
    struct errand *errand = &c->errand;
    const struct front *front = errand->front;
    if (!call_spans_cluster(errand->call, front)) {
        node_order_job(front->node, rpc_caller(errand->call)->project, c->name, action_of(c->verb), on_done_here, c);
        return;
    }
    Dsec__Internal__JobOrder order = DSEC__INTERNAL__JOB_ORDER__INIT;
    order.name = (char *)c->name;
    order.action = action_of(c->verb);
    order.lease = &c->stored.lease;
    order.revision = c->stored.revision;
    errand_clear_replies(errand);
    size_t count;
    const struct member *const *members = gossip_members(front->gossip, &count);
    for (size_t i = 0; i < count; i++)
        if (standing_of_member(members[i]) != STANDING_FENCED) errand_ask(errand, members[i]->id, &order);
    errand_await(errand);
}

static void on_changed(void *context, const struct stored_lease *stored, enum job_state was,
                       const dsec_error *failure) {
    struct job_call *c = context;
    c->stored = *stored;
    if (failure)
        errand_fail(&c->errand, failure);
    else if (c->verb == LEASE_RENEW && was != JOB_LAPSED)
        answer(c, (Dsec__V1__JobResponse)DSEC__V1__JOB_RESPONSE__INIT);
    else
        give_orders(c);
}

/* Each of these requests has the job's name as its first field. */
static void serve(struct rpc_call *call, const void *request, struct front *front, struct lease_wish wish) {
    static const struct errand_kind order = {sizeof(struct job_call), on_nodes_done, NULL, ORDER_PATH,
                                             &dsec__v1__job_response__descriptor};
    static const struct errand_kind news = {
        sizeof(struct job_call), on_nodes_done, NULL, ORDER_PATH, &dsec__v1__job_response__descriptor, NEWS_TIMEOUT_MS};
    struct job_call *c = errand_new(action_of(wish.verb) ? &order : &news, call, request, front);
    const ProtobufCMessage *copy = c->errand.request;
    c->name = *(char *const *)((const char *)copy + copy->descriptor->fields[0].offset);
    c->verb = wish.verb;
    const struct caller *caller = rpc_caller(call);
    if (action_of(wish.verb) && caller->epoch && strcmp(caller->job, c->name) == 0) wish.epoch = caller->epoch;
    dsec_error err;
    if ((front->gossip && wish.verb != LEASE_RENEW && standing_check_joined(front, &err) < 0) ||
        jobs_change(front->jobs, caller->project, c->name, &wish, on_changed, c, &err) < 0)
        errand_fail(&c->errand, &err);
}

static void handle_open(struct rpc_call *call, const void *request, void *front) {
    const Dsec__V1__OpenJobRequest *open = request;
    serve(call, request, front, (struct lease_wish){LEASE_OPEN, 0, open->lease_ms, open->grace_ms});
}

static void handle_renew(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, front, (struct lease_wish){LEASE_RENEW, ((const Dsec__V1__RenewJobRequest *)request)->epoch});
}

static void handle_inspect(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, front, (struct lease_wish){LEASE_READ});
}

static void handle_pause(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, front, (struct lease_wish){LEASE_PAUSE});
}

static void handle_resume(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, front, (struct lease_wish){LEASE_RESUME});
}

static void handle_kill(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, front, (struct lease_wish){LEASE_KILL});
}

struct job_listing {
    struct rpc_call *call;
    bool includes_ended;
};

static void on_listed(void *context, const struct lease_list *list, const dsec_error *failure) {
    AUTO_FREE struct job_listing *listing = context;
    AUTO_FREE Dsec__V1__Job *jobs = must_calloc(list->count, sizeof *jobs);
    AUTO_FREE Dsec__V1__Job **pointers = must_calloc(list->count, sizeof *pointers);
    Dsec__V1__ListJobsResponse response = DSEC__V1__LIST_JOBS_RESPONSE__INIT;
    response.jobs = pointers;
    for (size_t i = 0; i < list->count; i++) {
        jobs[i] = describe(list->items[i].name, &list->items[i].stored.lease);
        if (listing->includes_ended || !jobs[i].ended_unix_ms) pointers[response.n_jobs++] = &jobs[i];
    }
    answer_call(listing->call, &response, failure);
}

static void handle_list(struct rpc_call *call, const void *request, void *context) {
    const struct front *front = context;
    struct job_listing *listing = must_new(struct job_listing);
    *listing = (struct job_listing){call, ((const Dsec__V1__ListJobsRequest *)request)->include_ended};
    dsec_error err;
    if (jobs_list(front->jobs, rpc_caller(call)->project, on_listed, listing, &err) < 0)
        on_listed(listing, &(struct lease_list){0}, &err);
}

const struct rpc_method front_job_methods[] = {
    {"/dsec.v1.Jobs/Open", &dsec__v1__open_job_request__descriptor, handle_open, .rights = RIGHT_CREATE},
    {"/dsec.v1.Jobs/Renew", &dsec__v1__renew_job_request__descriptor, handle_renew, .rights = RIGHT_CREATE},
    {"/dsec.v1.Jobs/Inspect", &dsec__v1__job_request__descriptor, handle_inspect, .rights = RIGHT_READ},
    {"/dsec.v1.Jobs/List", &dsec__v1__list_jobs_request__descriptor, handle_list, .rights = RIGHT_READ},
    {"/dsec.v1.Jobs/Pause", &dsec__v1__job_request__descriptor, handle_pause, .rights = RIGHT_CREATE},
    {"/dsec.v1.Jobs/Resume", &dsec__v1__job_request__descriptor, handle_resume, .rights = RIGHT_CREATE},
    {"/dsec.v1.Jobs/Kill", &dsec__v1__job_request__descriptor, handle_kill, .rights = RIGHT_CREATE},
    {ORDER_PATH, &dsec__internal__job_order__descriptor, handle_order, .peers_only = true, .rights = RIGHT_READ},
    {0},
};
