/* Killing sandboxes, which by label may take several pages. */
#include "kill.h"

#include "arguments.h"
#include "unreachable.h"

#include <string.h>

#define CONSEQUENCE "sandboxes may still be running"

const struct rpc_remote_method kill_method = {"/dsec.v1.Sandboxes/Kill", &dsec__v1__kill_response__descriptor,
                                              .idempotent = true};

struct kill {
    dsec_op op;
    Dsec__V1__KillRequest next_page; /* its parts are in the op's arena */
    bool takes_partial, refuses_unknown;
    bool answered; /* this page */
    struct growing ids, unknown_ids, unreachable_nodes, unreachable_ids;
};

static dsec_strings nodes_of(const Dsec__V1__KillResponse *response) {
    return (dsec_strings){response->n_unreachable_nodes, (const char *const *)response->unreachable_nodes};
}

int kill_check_whole(const Dsec__V1__KillResponse *response, dsec_error *err) {
    return refuse_unreachable(nodes_of(response), CONSEQUENCE, err);
}

static int add_ids(struct growing *to, char **ids, size_t count, dsec_error *err) {
    return growing_append(to, ids, count * sizeof *ids, err);
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct kill *k = (struct kill *)op;
    const Dsec__V1__KillResponse *page = response;
    if (k->answered) return error_protocol(err, "it answered twice");
    if (*page->next_page_token && strcmp(page->next_page_token, k->next_page.page_token) == 0)
        return error_protocol(err, "it sent the same page again");
    if (page->n_unreachable_ids > 0 && page->n_unreachable_nodes == 0)
        return error_protocol(err, "it could not reach a sandbox, and named no node");
    int code = op_keep_response(op, op->arena, err);
    if (code == 0) code = add_ids(&k->ids, page->ids, page->n_ids, err);
    if (code == 0) code = add_ids(&k->unknown_ids, page->unknown_ids, page->n_unknown_ids, err);
    if (code == 0) code = add_ids(&k->unreachable_ids, page->unreachable_ids, page->n_unreachable_ids, err);
    if (code == 0) code = unreachable_add(&k->unreachable_nodes, nodes_of(page), err);
    if (code < 0) return code;
    k->next_page.page_token = page->next_page_token;
    k->answered = true;
    return 0;
}

static int give_killed(struct kill *k, dsec_error *err) {
    struct arena *arena = k->op.arena;
    dsec_killed *killed = arena_make(arena, dsec_killed);
    if (!killed) return error_set(err, -ENOMEM, "out of memory");
    killed->ids = growing_move_strings(&k->ids, arena);
    killed->unknown_ids = growing_move_strings(&k->unknown_ids, arena);
    killed->unreachable_nodes = growing_move_strings(&k->unreachable_nodes, arena);
    killed->unreachable_ids = growing_move_strings(&k->unreachable_ids, arena);
    k->op.done->result = k->op.done->public.killed = killed;
    if (k->refuses_unknown && killed->unknown_ids.count > 0)
        return error_set(err, -ESRCH, "no such sandbox: \"%.100s\"", killed->unknown_ids.items[0]);
    return k->takes_partial ? 0 : refuse_unreachable(killed->unreachable_nodes, CONSEQUENCE, err);
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    struct kill *k = (struct kill *)op;
    code = op_end_by_answer(k->answered, code, err);
    if (code < 0) return code;
    if (!*k->next_page.page_token) return give_killed(k, err);
    k->answered = false;
    code = op_open(op, &kill_method, &k->next_page, err);
    return code < 0 ? code : OP_CONTINUE;
}

static void fini(dsec_op *op) {
    struct kill *k = (struct kill *)op;
    growing_fini(&k->ids);
    growing_fini(&k->unknown_ids);
    growing_fini(&k->unreachable_nodes);
    growing_fini(&k->unreachable_ids);
}

static int keep_labels(struct kill *k, const char *const *labels, dsec_error *err) {
    size_t count = list_length(labels);
    const char **copies = arena_array(k->op.arena, count + 1, sizeof *copies);
    for (size_t i = 0; copies && labels && i < count; i++) copies[i] = arena_text(k->op.arena, labels[i]);
    int code = arena_check(k->op.arena, err);
    if (code < 0) return code;
    return map_of_labels(&k->next_page.labels, &k->next_page.n_labels, k->op.arena,
                         &dsec__v1__kill_request__labels_entry__descriptor, copies, err);
}

static int start(dsec_op **out, dsec_queue *queue, void *context, const dsec_selection *which, bool refuses_unknown,
                 dsec_error *err) {
    static const struct op_kind kind = {
        .size = sizeof(struct kill), .on_response = on_response, .on_end = on_end, .fini = fini};
    if ((list_length(which->ids) > 0) == (list_length(which->labels) > 0))
        return error_set(err, -EINVAL, "a selection needs either ids or labels");
    struct kill *k;
    int code = op_new(&k, &kind, queue, context, err);
    if (code < 0) return code;
    k->op.timeout_ms = queue->client->call_timeout_ms;
    k->takes_partial = which->flags & DSEC_KILL_PARTIAL;
    k->refuses_unknown = refuses_unknown;
    dsec__v1__kill_request__init(&k->next_page);
    code = keep_labels(k, which->labels, err);
    Dsec__V1__KillRequest request = k->next_page;
    request.ids = (char **)which->ids;
    request.n_ids = list_length(which->ids);
    return op_start(out, &k->op, code, &kill_method, &request, err);
}

int dsec_sandbox_kill_many_async(dsec_op **out, dsec_queue *queue, void *context, const dsec_selection *which,
                                 dsec_error *err) {
    dsec_selection o;
    int code = OPTIONS_LOAD(&o, dsec_selection, which, DSEC_KILL_PARTIAL, err);
    return code < 0 ? code : start(out, queue, context, &o, false, err);
}

int dsec_sandbox_kill_many(dsec_killed **out, dsec_client *client, const dsec_selection *which, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_kill_many_async(NULL, queue, NULL, which, err));
}

int dsec_sandbox_kill_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    dsec_selection one = {.ids = (const char *[]){id, NULL}};
    int code = text_require(id, "the sandbox's id", err);
    return code < 0 ? code : start(out, queue, context, &one, true, err);
}

int dsec_sandbox_kill(dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(NULL, client, err, dsec_sandbox_kill_async(NULL, queue, NULL, id, err));
}
