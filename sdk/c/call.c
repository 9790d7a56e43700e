/* Function calls. A batch goes in as many requests as it needs, one after another, and each asks only for what has no
 * result yet. So sending again after a lost connection is just the next request. */
#include "arguments.h"
#include "call_plan.h"
#include "convert.h"
#include "op.h"
#include "rpc/fragments.h"

struct call {
    dsec_op op;
    struct plan plan;
    uint64_t queue_ms;
    const dsec_call_result **results; /* by place, for a blocking call; otherwise they are events */
    bool is_single;

    struct part part; /* the request in progress */
    size_t awaited;   /* of its inputs */
    struct cutter cutter;
    struct joiner joiner;
};

static const struct rpc_remote_method method = {"/dsec.v1.Calls/Call", &dsec__v1__call_response__descriptor, true};

static size_t place_of(const struct call *c, size_t task, size_t input) {
    return c->plan.tasks[task].first + input;
}

static bool is_verdict(const dsec_step *step) {
    return step->exec->blame == DSEC_BLAME_WORKLOAD;
}

static void withhold(dsec_call_result *result, struct arena *arena, const dsec_step *step, const char *what) {
    const dsec_exec *exec = step->exec;
    bool is_callers = exec->blame == DSEC_BLAME_CALLER;
    dsec_error why;
    error_describe(&why, is_callers ? -EINVAL : -EIO, "the %s ended as %s, for which the %s is to blame%s%s", what,
                   dsec_exec_cause_name(exec->cause), is_callers ? "request" : "platform", *exec->detail ? ": " : "",
                   exec->detail);
    result->error = error_new(arena, why.code, why.message);
    result->spoiled = step;
}

static void describe_outcome(dsec_call_result *result, struct arena *arena, const struct slice *slice,
                             const Dsec__V1__CallResponse *r) {
    arena_share(arena, slice->compile_arena);
    if (slice->compile && is_verdict(slice->compile)) result->compile = slice->compile;
    result->node = arena_text(arena, r->node);
    if (r->outcome_case == DSEC__V1__CALL_RESPONSE__OUTCOME_ERROR) {
        result->error = convert_error(arena, r->error);
    } else if (r->outcome_case == DSEC__V1__CALL_RESPONSE__OUTCOME_RAN) {
        const dsec_step *run = convert_step(arena, r->ran);
        if (run && is_verdict(run)) {
            result->outcome = DSEC_CALL_RAN;
            result->run = run;
        } else if (run) {
            withhold(result, arena, run, "run");
        }
    } else if (result->compile) {
        result->outcome = DSEC_CALL_NOT_COMPILED;
    } else if (slice->compile) {
        withhold(result, arena, slice->compile, "compiler");
    }
}

/* Gives the response to the input at this position of the slice, unless that has a result. */
static int answer(struct call *c, const struct slice *slice, size_t position, const Dsec__V1__CallResponse *r,
                  dsec_error *err) {
    size_t input = slice->inputs[position], place = place_of(c, slice->task, input);
    if (c->plan.answered[place]) return 0;
    struct event *event = c->results ? c->op.done : op_event(&c->op, DSEC_EVENT_CALLED);
    dsec_call_result *result = event ? arena_make(event->arena, dsec_call_result) : NULL;
    if (result) {
        *result = (dsec_call_result){.task = slice->task, .input = input};
        describe_outcome(result, event->arena, slice, r);
        if (c->results)
            c->results[place] = result;
        else
            event->public.call = result;
    }
    int code = c->results ? arena_check(c->op.arena, err) : op_post(&c->op, event, err);
    if (code < 0) return code;
    c->plan.answered[place] = true;
    c->plan.unanswered--;
    c->awaited--;
    return 0;
}

static int answer_the_rest(struct call *c, const struct slice *slice, const Dsec__V1__CallResponse *r,
                           dsec_error *err) {
    int code = 0;
    for (size_t i = 0; code == 0 && i < slice->message.n_inputs; i++) code = answer(c, slice, i, r, err);
    return code;
}

static int check_step(const Dsec__V1__StepResult *step, dsec_error *err) {
    bool has_cause = step->result && step->result->cause != DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_UNSPECIFIED;
    return has_cause ? 0 : error_protocol(err, "a result has no cause");
}

static int on_compiled(struct call *c, struct slice *slice, const Dsec__V1__CallResponse *r, dsec_error *err) {
    if (check_step(r->compiled, err) < 0) return error_code(err);
    arena_free(slice->compile_arena);
    slice->compile_arena = arena_new();
    slice->compile = convert_step(slice->compile_arena, r->compiled);
    if (arena_check(slice->compile_arena, err) < 0) return error_code(err);
    return slice->compile->exec->exit_code == 0 ? 0 : answer_the_rest(c, slice, r, err);
}

static int on_whole_response(struct call *c, const Dsec__V1__CallResponse *r, dsec_error *err) {
    if (r->task >= c->part.request.n_tasks) return error_protocol(err, "it answered for a task that was not asked for");
    struct slice *slice = &c->part.slices[r->task];
    switch (r->outcome_case) {
    case DSEC__V1__CALL_RESPONSE__OUTCOME_COMPILED:
        return on_compiled(c, slice, r, err);
    case DSEC__V1__CALL_RESPONSE__OUTCOME_ERROR:
        return answer_the_rest(c, slice, r, err);
    case DSEC__V1__CALL_RESPONSE__OUTCOME_RAN:
        if (r->input >= slice->message.n_inputs)
            return error_protocol(err, "it answered for an input that was not asked for");
        return check_step(r->ran, err) < 0 ? error_code(err) : answer(c, slice, r->input, r, err);
    default:
        return 0;
    }
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct call *c = (struct call *)op;
    ProtobufCMessage *joined;
    int code = joiner_add(&joined, &c->joiner, response, err);
    if (code < 0) return code == -ENOMEM ? code : error_protocol(err, "its fragments do not make a message");
    size_t awaited = c->awaited;
    if (code > 0 || joined) code = on_whole_response(c, joined ? (const void *)joined : response, err);
    protobuf_c_message_free_unpacked(joined, NULL);
    /* Only a result is progress, so that a task which brings daemons down is not passed around for ever. */
    if (op->resume_until_ns && c->awaited < awaited) op_resumed(op);
    return code;
}

/* A request, and room for it to be only a fragment. */
struct carrier {
    Dsec__V1__CallRequest request;
    Dsec__V1__Fragment fragment;
};

static bool next_carrier(struct carrier *out, struct call *c) {
    dsec__v1__call_request__init(&out->request);
    out->request.fragment = &out->fragment;
    return cutter_next(&out->fragment, &c->cutter);
}

static int send_next(dsec_op *op, dsec_error *err) {
    (void)err;
    struct call *c = (struct call *)op;
    struct carrier carrier;
    if (next_carrier(&carrier, c)) rpc_stream_send(op->stream, &carrier.request, false);
    if (!cutter_has_more(&c->cutter)) cutter_fini(&c->cutter);
    return 0;
}

static void end_part(struct call *c) {
    part_fini(&c->part);
    cutter_fini(&c->cutter);
    joiner_fini(&c->joiner);
}

/* Gives the message that opens its stream. */
static int begin_part(struct carrier *out, struct call *c, dsec_error *err) {
    end_part(c);
    int code = part_init(&c->part, &c->plan, err);
    c->part.request.queue_ms = c->queue_ms;
    if (code == 0) code = cutter_init(&c->cutter, &c->part.request, err);
    if (code < 0) return code;
    c->awaited = 0;
    for (size_t i = 0; i < c->part.request.n_tasks; i++) c->awaited += c->part.slices[i].message.n_inputs;
    c->op.only_request = !next_carrier(out, c);
    if (c->op.only_request) out->request = c->part.request;
    return 0;
}

static int open_part(dsec_op *op, dsec_error *err) {
    struct carrier first;
    int code = begin_part(&first, (struct call *)op, err);
    return code < 0 ? code : op_open(op, &method, &first.request, err);
}

/* Gives the failure that ended a blocking batch to each input that it left without a result. */
static void fail_the_rest(struct call *c, const dsec_error *failure) {
    const dsec_error *error = error_new(c->op.arena, failure->code, failure->message);
    for (size_t task = 0; task < c->plan.task_count; task++) {
        for (size_t input = 0; input < c->plan.tasks[task].message->n_inputs; input++) {
            size_t place = place_of(c, task, input);
            if (c->plan.answered[place]) continue;
            dsec_call_result *result = arena_make(c->op.arena, dsec_call_result);
            if (result) *result = (dsec_call_result){.task = task, .input = input, .error = error, .node = ""};
            c->results[place] = result;
        }
    }
}

static int conclude(dsec_op *op, int code, dsec_error *err) {
    struct call *c = (struct call *)op;
    if (!c->results || c->plan.unanswered == c->plan.input_count) return code;
    if (code < 0) fail_the_rest(c, err);
    if (c->is_single) {
        const dsec_call_result *result = op->done->result = c->results[0];
        return result->error ? error_set(err, result->error->code, "%s", result->error->message) : 0;
    }
    dsec_call_results *list = arena_make(op->arena, dsec_call_results);
    if (list) *list = (dsec_call_results){c->plan.input_count, c->results};
    op->done->result = list;
    return 0;
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    struct call *c = (struct call *)op;
    if (c->plan.unanswered == 0) return 0;
    if (code == 0) {
        code = c->awaited > 0 ? error_protocol(err, "it did not answer for every input") : open_part(op, err);
        if (code == 0) return OP_CONTINUE;
    }
    if (code == -ENOTCONN && op->was_reached) return OP_RESUME;
    /* The daemon numbers the tasks of the request that it was sent. */
    if (code != -ECANCELED && !op->responded && c->plan.first_unfinished > 0)
        error_prefix(err, "in the request that began with task %zu", c->plan.first_unfinished);
    return code;
}

static bool can_resume(const dsec_op *op) {
    (void)op;
    return true;
}

static void fini(dsec_op *op) {
    struct call *c = (struct call *)op;
    end_part(c);
    plan_fini(&c->plan);
}

static int start(dsec_op **out, dsec_queue *queue, void *context, const dsec_task *tasks, size_t count, bool is_single,
                 const dsec_call_opts *opts, dsec_error *err) {
    static const struct op_kind kind = {.size = sizeof(struct call),
                                        .on_response = on_response,
                                        .send_next = send_next,
                                        .on_end = on_end,
                                        .reopen = open_part,
                                        .fini = fini,
                                        .can_resume = can_resume,
                                        .starts_over = true,
                                        .conclude = conclude};
    dsec_call_opts o;
    struct call *c;
    int code = OPTIONS_LOAD(&o, dsec_call_opts, opts, 0, err);
    if (code >= 0) code = op_new(&c, &kind, queue, context, err);
    if (code < 0) return code;
    c->queue_ms = o.queue_ms;
    c->is_single = is_single;
    code = plan_init(&c->plan, tasks, count, queue->blocking, err);
    if (code == 0 && is_single && c->plan.input_count > 1)
        code = error_set(err, -EINVAL, "a task with several inputs needs dsec_call_batch");
    if (code == 0 && queue->blocking) c->results = arena_array(c->op.arena, c->plan.input_count + 1, sizeof(void *));
    if (code == 0) code = arena_check(c->op.arena, err);
    struct carrier first;
    if (code == 0) code = begin_part(&first, c, err);
    return op_start(out, &c->op, code, &method, &first.request, err);
}

int dsec_call_async(dsec_op **out, dsec_queue *queue, void *context, const dsec_task *tasks, size_t count,
                    const dsec_call_opts *opts, dsec_error *err) {
    return start(out, queue, context, tasks, count, false, opts, err);
}

int dsec_call_batch(dsec_call_results **out, dsec_client *client, const dsec_task *tasks, size_t count,
                    const dsec_call_opts *opts, dsec_error *err) {
    return BLOCKING(out, client, err, start(NULL, queue, NULL, tasks, count, false, opts, err));
}

int dsec_call(dsec_call_result **out, dsec_client *client, const dsec_task *task, const dsec_call_opts *opts,
              dsec_error *err) {
    return BLOCKING(out, client, err, start(NULL, queue, NULL, task, 1, true, opts, err));
}
