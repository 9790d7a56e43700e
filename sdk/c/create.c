/* Making sandboxes, one or a batch. */
#include "arguments.h"
#include "convert.h"
#include "op.h"

struct create {
    dsec_op op;
    uint32_t count, answered;
};

static int describe_refusal(dsec_error *err, const Dsec__V1__Error *refusal) {
    return error_set(err, error_from_name(refusal->name), "%s", refusal->message);
}

static int give_sandbox(dsec_op *op, struct event *event, const Dsec__V1__Sandbox *sandbox, dsec_error *err) {
    int code = op_keep_response(op, event->arena, err);
    if (code == 0) event->result = event->public.sandbox = convert_sandbox(event->arena, sandbox);
    return code;
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct create *c = (struct create *)op;
    const Dsec__V1__CreateResponse *answer = response;
    bool made = answer->outcome_case == DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX;
    if (!made && answer->outcome_case != DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR) return 0;
    if (answer->index >= c->count || c->answered == c->count)
        return error_protocol(err, "it answered for more sandboxes than were asked for");
    int code;
    if (op->queue->blocking) {
        code = made ? give_sandbox(op, op->done, answer->sandbox, err) : describe_refusal(err, answer->error);
    } else {
        struct event *event = op_event(op, DSEC_EVENT_CREATED);
        if (event) event->public.index = answer->index;
        if (event && made) give_sandbox(op, event, answer->sandbox, err);
        if (event && !made) {
            dsec_error *refusal = arena_make(event->arena, dsec_error);
            describe_refusal(refusal, answer->error);
            event->public.error = refusal;
        }
        code = op_post(op, event, err);
    }
    if (code == 0) c->answered++;
    return code;
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    const struct create *c = (struct create *)op;
    if (c->answered == c->count) return 0;
    return code < 0 ? code : error_protocol(err, "it did not answer for every sandbox");
}

int dsec_sandbox_create_async(dsec_op **out, dsec_queue *queue, void *context, const char *image, uint32_t count,
                              const dsec_create_opts *opts, dsec_error *err) {
    static const struct op_kind kind = {.size = sizeof(struct create), .on_response = on_response, .on_end = on_end};
    static const struct rpc_remote_method method = {"/dsec.v1.Sandboxes/Create",
                                                    &dsec__v1__create_response__descriptor};
    dsec_create_opts o;
    int code = OPTIONS_LOAD(&o, dsec_create_opts, opts, DSEC_CREATE_START | DSEC_CREATE_NO_ENTRYPOINT, err);
    if (code >= 0) code = text_require(image, "the image", err);
    if (code < 0) return code;
    if (count == 0) return error_set(err, -EINVAL, "a batch needs a count of at least 1");

    AUTO_ARENA struct arena *parts = arena_new();
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = (char *)image;
    spec.backend = (char *)o.backend;
    spec.layers = (char **)o.layers;
    spec.n_layers = list_length(o.layers);
    spec.memory_bytes = o.memory_bytes;
    spec.millicpus = o.millicpus;
    spec.max_processes = o.max_processes;
    spec.ttl_ms = o.ttl_ms;
    spec.idle_ms = o.idle_ms;
    spec.env = bytes_of_list(&spec.n_env, parts, o.env);
    spec.cwd = (char *)o.cwd;
    spec.user = (char *)o.user;
    spec.argv = bytes_of_list(&spec.n_argv, parts, o.argv);
    spec.start_image_command = (o.flags & DSEC_CREATE_START) != 0;
    spec.ignore_entrypoint = (o.flags & DSEC_CREATE_NO_ENTRYPOINT) != 0;
    Dsec__V1__CreateRequest request = DSEC__V1__CREATE_REQUEST__INIT;
    request.spec = &spec;
    request.count = count;
    request.key = (char *)o.key;

    struct create *c;
    code = map_of_labels(&spec.labels, &spec.n_labels, parts, &dsec__v1__sandbox_spec__labels_entry__descriptor,
                         o.labels, err);
    if (code >= 0) code = op_new(&c, &kind, queue, context, err);
    if (code < 0) return code;
    c->count = count;
    return op_start(out, &c->op, arena_check(parts, err), &method, &request, err);
}

int dsec_sandbox_create(dsec_sandbox **out, dsec_client *client, const char *image, const dsec_create_opts *opts,
                        dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_create_async(NULL, queue, NULL, image, 1, opts, err));
}
