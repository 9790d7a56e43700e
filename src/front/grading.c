/* Grading.Grade, on the sandbox's own node. The answer waits until the grader has gone, so its quota is free by then.
 */
#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "front/exec_messages.h"
#include "front/routing.h"
#include "node/grader.h"

#include <inttypes.h>

#define OUTPUT_MAX MIB

enum { TIMEOUT_DEFAULT_MS = 10 * 60 * 1000 };

struct grading {
    struct rpc_call *call;
    Dsec__V1__GradeRequest *request;
    struct progress progress;
    struct sandbox_watcher grader;
    struct channel channel;
    struct buffer output[2];
    /* The first of these two stands. */
    bool has_result;
    struct exec_result result;
    dsec_error failure;
};

static bool is_decided(const struct grading *g) {
    return g->has_result || g->failure.code;
}

static void note_failure(struct grading *g, const dsec_error *failure) {
    if (!is_decided(g)) g->failure = *failure;
}

/* An error here would let a workload escape a bad verdict by spoiling its files. */
static void note_unfit_files(struct grading *g, const dsec_error *why) {
    if (is_decided(g)) return;
    g->has_result = true;
    Dsec__V1__ExecResult *result = &g->result.message;
    dsec__v1__exec_result__init(result);
    result->cause = DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED;
    result->blame = DSEC__V1__BLAME__BLAME_WORKLOAD;
    result->exit_code = STATUS_CANNOT_START;
    error_describe(&g->result.detail, -ENOEXEC, "the sandbox's files cannot be graded: %.400s", why->message);
    text_scrub(result->detail = g->result.detail.message);
}

static void note_result(struct grading *g, struct wire_result wire, struct frame *frame) {
    if (is_decided(g)) return;
    const Dsec__V1__ExecResult *result = &g->result.message;
    exec_result_fill(&g->result, wire, frame, g->grader.sandbox);
    g->has_result = result->blame == DSEC__V1__BLAME__BLAME_WORKLOAD;
    if (g->has_result) return;
    if (result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED && result->blame == DSEC__V1__BLAME__BLAME_CALLER)
        error_describe(&g->failure, -EINVAL, "start the verifier: %.400s", result->detail);
    else
        error_describe(&g->failure, -EIO,
                       "there is no verdict, as the platform disturbed the verifier (status %d)%s%.400s",
                       result->exit_code, *result->detail ? ": " : "", result->detail);
}

static ProtobufCBinaryData bytes_of(const struct buffer *buffer) {
    return (ProtobufCBinaryData){buffer_size(buffer), buffer_data(buffer)};
}

static void finish(struct grading *g) {
    Dsec__V1__GradeResponse response = DSEC__V1__GRADE_RESPONSE__INIT;
    response.result = &g->result.message;
    response.stdout = bytes_of(&g->output[0]);
    response.stderr = bytes_of(&g->output[1]);
    response.result->truncated |=
        response.stdout.len < response.result->stdout_bytes || response.stderr.len < response.result->stderr_bytes;
    if (g->has_result)
        rpc_reply(g->call, &response);
    else
        rpc_finish(g->call, &g->failure);
    sandbox_unwatch(&g->grader);
    for (size_t i = 0; i < COUNT_OF(g->output); i++) buffer_fini(&g->output[i]);
    message_free(g->request);
    free(g);
}

static size_t output_limit(const struct grading *g) {
    return g->request->output_limit ? g->request->output_limit : OUTPUT_MAX;
}

/* A guest's agent may send more than it was told to keep. */
static void keep_output(struct grading *g, const struct frame *frame) {
    struct wire_output wire;
    frame_fixed(&wire, sizeof wire, frame);
    struct buffer *kept = &g->output[wire.stream != 0];
    buffer_append(kept, frame->tail, frame->tail_size);
    if (buffer_size(kept) > output_limit(g)) buffer_consume(kept, buffer_size(kept) - output_limit(g));
    channel_acknowledge(&g->channel);
}

static void on_frame(struct channel *channel, struct frame *frame) {
    struct grading *g = CONTAINER_OF(channel, struct grading, channel);
    if (frame->type == FRAME_OUTPUT) keep_output(g, frame);
    if (!frame_is_last(frame)) return;
    if (frame->type == FRAME_RESULT) {
        struct wire_result wire;
        frame_fixed(&wire, sizeof wire, frame);
        note_result(g, wire, frame);
    } else if (!sandbox_ending(g->grader.sandbox)) {
        dsec_error failure = {-EIO, "the agent gave no result"};
        if (frame->type == FRAME_FAILED) frame_failure(&failure, frame);
        error_prefix(&failure, "run the verifier");
        note_failure(g, &failure);
    }
    sandbox_kill(g->grader.sandbox);
}

static void run_verifier(struct grading *g) {
    static const struct channel_events events = {.on_frame = on_frame, .on_lost = channel_ignore_loss};
    const Dsec__V1__GradeRequest *request = g->request;
    struct wire_exec exec = {.timeout_ms = request->timeout_ms ? request->timeout_ms : TIMEOUT_DEFAULT_MS,
                             .output_limit = output_limit(g),
                             .flags = EXEC_FLAG_COLLECT,
                             .env_count = (uint32_t)request->n_env};
    AUTO_BUFFER struct buffer tail = {0};
    frame_add_text(&tail, request->user);
    frame_add_text(&tail, request->cwd);
    words_append(&tail, (struct words){request->env, request->n_env});
    words_append(&tail, (struct words){request->argv, request->n_argv});
    dsec_error err;
    if (sandbox_open_channel(g->grader.sandbox, &g->channel,
                             (struct frame){.type = FRAME_EXEC, FRAME_FIXED(exec), FRAME_TAIL(&tail)}, &events,
                             &err) == 0 ||
        err.code == -ESHUTDOWN)
        return;
    note_failure(g, &err);
    sandbox_kill(g->grader.sandbox);
}

static void on_grader_changed(struct sandbox_watcher *watcher) {
    struct grading *g = watcher->owner;
    const struct sandbox *grader = watcher->sandbox;
    if (sandbox_state(grader) == SANDBOX_RUNNING) run_verifier(g);
    if (sandbox_state(grader) != SANDBOX_ENDED) return;
    const dsec_error *failure = grader_start_failure(grader);
    if (failure) (grader_was_unfit(grader) ? note_unfit_files : note_failure)(g, failure);
    note_result(g,
                (struct wire_result){.cause = EXEC_SANDBOX_ENDED,
                                     .blame = BLAME_PLATFORM,
                                     .exit_code = STATUS_PLATFORM,
                                     .flags = RESULT_TRUNCATED},
                NULL);
    finish(g);
}

static void on_grader_made(void *context, struct sandbox *take_grader, const dsec_error *failure) {
    struct grading *g = context;
    if (failure) {
        (failure->code == -E2BIG ? note_unfit_files : note_failure)(g, failure);
        finish(g);
        return;
    }
    sandbox_watch(&g->grader, take_grader, on_grader_changed, g);
    if (is_decided(g)) sandbox_kill(take_grader);
    sandbox_unref(take_grader);
}

static void on_cancel(void *owner) {
    struct grading *g = owner;
    note_failure(g, &front_cancelled);
    g->progress.abandoned = true;
    if (g->grader.sandbox) sandbox_kill(g->grader.sandbox);
}

static int check_request(const Dsec__V1__GradeRequest *request, dsec_error *err) {
    if (request->n_argv == 0) return error_set(err, -EINVAL, "no verifier is given (argv)");
    if (request->output_limit > OUTPUT_MAX)
        return error_set(err, -EINVAL, "an output limit of %" PRIu64 " bytes is more than 1 MiB",
                         request->output_limit);
    if (duration_check("the timeout", request->timeout_ms, err) < 0) return error_code(err);
    return command_check((struct words){request->argv, request->n_argv}, (struct words){request->env, request->n_env},
                         request->cwd, request->user, err);
}

static const char *graded(const void *request) {
    return ((const Dsec__V1__GradeRequest *)request)->id;
}

static void handle_grade(struct rpc_call *call, const void *request, void *front) {
    static const struct rpc_events events = {.on_cancel = on_cancel};
    struct sandbox *original = routing_require(call, front, graded(request));
    if (!original) return;
    struct grading *g = must_new(struct grading);
    g->call = call;
    g->request = rpc_copy_message(request);
    dsec_error err;
    if (check_request(request, &err) < 0 ||
        grader_make(original, g->request, &g->progress, on_grader_made, g, &err) < 0) {
        note_failure(g, &err);
        finish(g);
    } else {
        rpc_watch(call, &events, g);
    }
}

const struct rpc_method front_grading_methods[] = {
    {"/dsec.v1.Grading/Grade", &dsec__v1__grade_request__descriptor, handle_grade, .rights = RIGHT_CREATE | RIGHT_EXEC,
     graded},
    {0},
};
