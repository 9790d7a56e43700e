/* Making sandboxes, one or a batch, from an image or as copies of a sandbox. A create with a key may be repeated at
 * another address, and then hears again of the indexes that it has already reported. */
#include "arguments.h"
#include "convert.h"
#include "devices.h"
#include "kill.h"
#include "network.h"

#include <dsec/v1/machines.pb-c.h>
#include <stdlib.h>
#include <utlist.h>

enum { UNANSWERED, REFUSED };

struct create {
    dsec_op op;
    uint32_t count, answered;
    uint64_t *answers; /* for each index: UNANSWERED, REFUSED, or the fingerprint of the id that was reported */
    /* Held back while a repeat is possible, since that would make the sandboxes which they say do not exist. */
    struct event *refusals;
    struct growing strays; /* ids that a repeat made for indexes which had a sandbox, because the key was lost */
    bool repeated, kills_strays;
    dsec_error ending; /* of the create itself, meanwhile */
};

/* FNV-1a, kept clear of the two marks. */
static uint64_t fingerprint(const char *id) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *id; id++) hash = (hash ^ (uint8_t)*id) * UINT64_C(0x100000001b3);
    return hash > REFUSED ? hash : ~hash;
}

static int give_sandbox(dsec_op *op, struct event *event, const Dsec__V1__Sandbox *sandbox, dsec_error *err) {
    int code = op_keep_response(op, event->arena, err);
    if (code == 0) event->result = event->public.sandbox = convert_sandbox(event->arena, sandbox);
    return code;
}

static int report_sandbox(struct create *c, uint32_t index, const Dsec__V1__Sandbox *sandbox, dsec_error *err) {
    if (c->op.queue->blocking) return give_sandbox(&c->op, c->op.done, sandbox, err);
    struct event *event = op_event(&c->op, DSEC_EVENT_CREATED);
    if (event) {
        event->public.index = index;
        give_sandbox(&c->op, event, sandbox, err);
    }
    return op_post(&c->op, event, err);
}

static int report_refusal(struct create *c, uint32_t index, const Dsec__V1__Error *refusal, dsec_error *err) {
    if (c->op.queue->blocking) return error_set(err, error_from_name(refusal->name), "%s", refusal->message);
    struct event *event = op_event(&c->op, DSEC_EVENT_CREATED);
    const dsec_error *failure = event ? convert_error(event->arena, refusal) : NULL;
    if (failure) {
        event->public.index = index;
        event->public.error = failure;
        event->public.retry_after_ms = refusal->retry_after_ms;
    }
    if (!failure || !c->op.repeat) return op_post(&c->op, event, err);
    DL_APPEND(c->refusals, event);
    return 0;
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct create *c = (struct create *)op;
    if (c->kills_strays) return kill_check_whole(response, err);
    const Dsec__V1__CreateResponse *answer = response;
    bool made = answer->outcome_case == DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX;
    if (!made && answer->outcome_case != DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR) return 0;
    if (!c->answers) c->answers = calloc(c->count, sizeof *c->answers);
    if (!c->answers) return error_set(err, -ENOMEM, "out of memory");
    uint32_t index = answer->index;
    if (index >= c->count || (c->answers[index] != UNANSWERED && !c->repeated))
        return error_protocol(err, "it answered for more sandboxes than were asked for");
    uint64_t mark = made ? fingerprint(answer->sandbox->id) : REFUSED;
    if (c->answers[index] != UNANSWERED) {
        if (!made || mark == c->answers[index]) return 0;
        const char *id = arena_text(op->arena, answer->sandbox->id);
        return growing_append(&c->strays, &id, sizeof id, err);
    }
    int code = made ? report_sandbox(c, index, answer->sandbox, err) : report_refusal(c, index, answer->error, err);
    if (code < 0) return code;
    c->answers[index] = mark;
    c->answered++;
    return 0;
}

static bool can_repeat(const dsec_op *op) {
    const struct create *c = (const struct create *)op;
    return c->kills_strays ? !op->responded : c->answered < c->count;
}

static void drop_refusals(struct create *c) {
    for (struct event *event; (event = c->refusals);) {
        DL_DELETE(c->refusals, event);
        c->answers[event->public.index] = UNANSWERED;
        c->answered--;
        arena_free(event->arena);
    }
}

static void on_repeat(dsec_op *op) {
    struct create *c = (struct create *)op;
    c->repeated = true;
    drop_refusals(c);
}

static int kill_strays(struct create *c, dsec_error *err) {
    Dsec__V1__KillRequest request = DSEC__V1__KILL_REQUEST__INIT;
    request.ids = (char **)c->strays.data;
    request.n_ids = c->strays.size / sizeof(char *);
    c->kills_strays = true;
    c->op.timeout_ms = c->op.queue->client->call_timeout_ms;
    return op_open(&c->op, &kill_method, &request, err);
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    struct create *c = (struct create *)op;
    for (struct event *event; !op->abandoned && (event = c->refusals);) {
        DL_DELETE(c->refusals, event);
        queue_post(op->queue, event);
    }
    if (!c->kills_strays) {
        if (c->answered < c->count && code == 0) code = error_protocol(err, "it did not answer for every sandbox");
        if (c->answered < c->count) c->ending = *err;
        if (c->strays.size > 0 && (code = kill_strays(c, err)) == 0) return OP_CONTINUE;
    }
    if (c->kills_strays && code < 0)
        return error_wrap(err, "a repeat made %zu sandboxes too many, such as %.100s, which may still be running",
                          c->strays.size / sizeof(char *), *(const char **)c->strays.data);
    *err = c->ending;
    return err->code;
}

static void fini(dsec_op *op) {
    struct create *c = (struct create *)op;
    drop_refusals(c);
    free(c->answers);
    growing_fini(&c->strays);
}

static const struct op_kind kind = {.size = sizeof(struct create),
                                    .on_response = on_response,
                                    .on_end = on_end,
                                    .fini = fini,
                                    .can_repeat = can_repeat,
                                    .on_repeat = on_repeat};

int dsec_sandbox_create_async(dsec_op **out, dsec_queue *queue, void *context, const char *image, uint32_t count,
                              const dsec_create_opts *opts, dsec_error *err) {
    static const struct rpc_remote_method method = {"/dsec.v1.Sandboxes/Create",
                                                    &dsec__v1__create_response__descriptor};
    dsec_create_opts o;
    int code = OPTIONS_LOAD(&o, dsec_create_opts, opts,
                            DSEC_CREATE_START | DSEC_CREATE_NO_ENTRYPOINT | DSEC_CREATE_WORKER | DSEC_CREATE_SYS_ADMIN |
                                DSEC_CREATE_SYS_PTRACE,
                            err);
    if (code >= 0) code = text_require(image, "the image", err);
    if (code < 0) return code;
    if (count == 0) return error_set(err, -EINVAL, "a batch needs a count of at least 1");
    if (o.qos > DSEC_QOS_LATENCY) return error_set(err, -EINVAL, "the class is not a dsec_qos");
    if (o.firmware > DSEC_FIRMWARE_UEFI) return error_set(err, -EINVAL, "the firmware is not a dsec_firmware");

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
    spec.constraints = (char **)o.constraints;
    spec.n_constraints = list_length(o.constraints);
    spec.disk_bytes = o.disk_bytes;
    spec.data_disk_bytes = o.data_disk_bytes;
    spec.firmware = (Dsec__V1__Firmware)o.firmware;
    Dsec__V1__NetworkRules rules = rules_of_lists(o.allow, o.deny);
    if (rules.n_allow + rules.n_deny > 0) spec.network = &rules;
    spec.group = (char *)o.group;
    spec.names = (char **)o.names;
    spec.n_names = list_length(o.names);
    spec.protected_paths = (char **)o.protected_paths;
    spec.n_protected_paths = list_length(o.protected_paths);
    spec.max_inodes = o.max_inodes;
    spec.max_open_files = o.max_open_files;
    spec.max_terminals = o.max_terminals;
    spec.max_stored_output_bytes = o.max_stored_output_bytes;
    spec.job = (char *)(o.job ? o.job : queue ? queue->client->job : NULL);
    spec.job_worker = (o.flags & DSEC_CREATE_WORKER) != 0;
    spec.pause_after_idle_ms = o.pause_after_idle_ms;
    spec.max_pause_ms = o.max_pause_ms;
    char *capabilities[2];
    spec.capabilities = capabilities;
    if (o.flags & DSEC_CREATE_SYS_ADMIN) capabilities[spec.n_capabilities++] = "SYS_ADMIN";
    if (o.flags & DSEC_CREATE_SYS_PTRACE) capabilities[spec.n_capabilities++] = "SYS_PTRACE";
    spec.qos = (Dsec__V1__Qos)o.qos;
    Dsec__V1__CreateRequest request = DSEC__V1__CREATE_REQUEST__INIT;
    request.spec = &spec;
    request.count = count;
    request.key = (char *)o.key;
    request.queue_ms = o.queue_ms;

    struct create *c;
    code = map_of_labels(&spec.labels, &spec.n_labels, parts, &dsec__v1__sandbox_spec__labels_entry__descriptor,
                         o.labels, err);
    if (code >= 0) code = devices_of_list(&spec.devices, &spec.n_devices, parts, o.devices, err);
    if (code >= 0) code = ports_of_array(&spec.publish, &spec.n_publish, parts, o.publish, o.publish_count, err);
    if (code >= 0) code = op_new(&c, &kind, queue, context, err);
    if (code < 0) return code;
    c->count = count;
    c->op.idempotent = o.key && *o.key;
    return op_start(out, &c->op, arena_check(parts, err), &method, &request, err);
}

int dsec_sandbox_create(dsec_sandbox **out, dsec_client *client, const char *image, const dsec_create_opts *opts,
                        dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_create_async(NULL, queue, NULL, image, 1, opts, err));
}

int dsec_sandbox_fork_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, uint32_t count,
                            const dsec_fork_opts *opts, dsec_error *err) {
    static const struct rpc_remote_method method = {"/dsec.v1.Machines/Fork", &dsec__v1__create_response__descriptor};
    dsec_fork_opts o;
    int code = OPTIONS_LOAD(&o, dsec_fork_opts, opts, 0, err);
    if (code < 0) return code;
    if (count == 0) return error_set(err, -EINVAL, "a fork needs a count of at least 1");

    AUTO_ARENA struct arena *parts = arena_new();
    Dsec__V1__ForkRequest request = DSEC__V1__FORK_REQUEST__INIT;
    request.id = (char *)id;
    request.count = count;
    request.ttl_ms = o.ttl_ms;
    struct create *c;
    code = map_of_labels(&request.labels, &request.n_labels, parts, &dsec__v1__fork_request__labels_entry__descriptor,
                         o.labels, err);
    if (code >= 0) code = op_new(&c, &kind, queue, context, err);
    if (code < 0) return code;
    c->count = count;
    return op_start(out, &c->op, arena_check(parts, err), &method, &request, err);
}

int dsec_sandbox_fork(dsec_sandbox **out, dsec_client *client, const char *id, const dsec_fork_opts *opts,
                      dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_fork_async(NULL, queue, NULL, id, 1, opts, err));
}
