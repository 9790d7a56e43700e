/* Calls on sandboxes that exist. */
#include "arguments.h"
#include "convert.h"
#include "unary.h"

int dsec_sandbox_list(dsec_sandboxes **out, dsec_client *client, const dsec_list_opts *opts, dsec_error *err) {
    static const struct paged_method list = {{"/dsec.v1.Sandboxes/List", &dsec__v1__list_response__descriptor},
                                             PAGE_FIELDS(Dsec__V1__ListResponse, sandboxes),
                                             convert_sandbox};
    AUTO_ARENA struct arena *parts = arena_new();
    Dsec__V1__ListRequest request = DSEC__V1__LIST_REQUEST__INIT;
    dsec_list_opts o;
    int code = OPTIONS_LOAD(&o, dsec_list_opts, opts, DSEC_LIST_ENDED, err);
    if (code >= 0)
        code = map_of_labels(&request.labels, &request.n_labels, parts,
                             &dsec__v1__list_request__labels_entry__descriptor, o.labels, err);
    request.include_ended = (o.flags & DSEC_LIST_ENDED) != 0;
    return code < 0 ? code : paged_call(out, client, &list, &request, &request.page_token, err);
}

static void give_sandbox(struct event *done, const void *response) {
    done->result = done->public.sandbox = convert_sandbox(done->arena, response);
}

int dsec_sandbox_inspect_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    static const struct unary_method method = {{"/dsec.v1.Sandboxes/Inspect", &dsec__v1__sandbox__descriptor},
                                               give_sandbox};
    Dsec__V1__InspectRequest request = DSEC__V1__INSPECT_REQUEST__INIT;
    request.id = (char *)id;
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_inspect(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_inspect_async(NULL, queue, NULL, id, err));
}

int dsec_sandbox_wait_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Sandboxes/Wait", &dsec__v1__sandbox__descriptor}, give_sandbox, .waits_for_sandbox = true};
    Dsec__V1__WaitRequest request = DSEC__V1__WAIT_REQUEST__INIT;
    request.id = (char *)id;
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_wait(dsec_sandbox **out, dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_wait_async(NULL, queue, NULL, id, err));
}

int dsec_sandbox_extend_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, uint64_t ttl_ms,
                              dsec_error *err) {
    static const struct unary_method method = {{"/dsec.v1.Sandboxes/Extend", &dsec__v1__sandbox__descriptor},
                                               give_sandbox};
    Dsec__V1__ExtendRequest request = DSEC__V1__EXTEND_REQUEST__INIT;
    request.id = (char *)id;
    request.ttl_ms = ttl_ms;
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_extend(dsec_sandbox **out, dsec_client *client, const char *id, uint64_t ttl_ms, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_extend_async(NULL, queue, NULL, id, ttl_ms, err));
}

static dsec_strings strings_of(struct arena *arena, char **texts, size_t count) {
    return (dsec_strings){count, list_of_texts(arena, texts, count)};
}

static void give_killed(struct event *done, const void *message) {
    const Dsec__V1__KillResponse *response = message;
    dsec_killed *killed = arena_make(done->arena, dsec_killed);
    if (killed)
        *killed = (dsec_killed){strings_of(done->arena, response->ids, response->n_ids),
                                strings_of(done->arena, response->unknown_ids, response->n_unknown_ids)};
    done->result = done->public.killed = killed;
}

int dsec_sandbox_kill_many_async(dsec_op **out, dsec_queue *queue, void *context, const dsec_selection *which,
                                 dsec_error *err) {
    static const struct unary_method method = {{"/dsec.v1.Sandboxes/Kill", &dsec__v1__kill_response__descriptor},
                                               give_killed};
    AUTO_ARENA struct arena *parts = arena_new();
    Dsec__V1__KillRequest request = DSEC__V1__KILL_REQUEST__INIT;
    dsec_selection o;
    int code = OPTIONS_LOAD(&o, dsec_selection, which, 0, err);
    if (code >= 0)
        code = map_of_labels(&request.labels, &request.n_labels, parts,
                             &dsec__v1__kill_request__labels_entry__descriptor, o.labels, err);
    if (code < 0) return code;
    request.ids = (char **)o.ids;
    request.n_ids = list_length(o.ids);
    if ((request.n_ids > 0) == (request.n_labels > 0))
        return error_set(err, -EINVAL, "a selection needs either ids or labels");
    return unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_kill_many(dsec_killed **out, dsec_client *client, const dsec_selection *which, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_kill_many_async(NULL, queue, NULL, which, err));
}

static int refuse_unknown_id(const void *message, dsec_error *err) {
    const Dsec__V1__KillResponse *response = message;
    if (response->n_unknown_ids == 0) return 0;
    return error_set(err, -ESRCH, "no such sandbox: \"%.100s\"", response->unknown_ids[0]);
}

int dsec_sandbox_kill_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Sandboxes/Kill", &dsec__v1__kill_response__descriptor}, give_killed, .check = refuse_unknown_id};
    Dsec__V1__KillRequest request = DSEC__V1__KILL_REQUEST__INIT;
    request.ids = (char **)&id;
    request.n_ids = 1;
    int code = text_require(id, "the sandbox's id", err);
    return code < 0 ? code : unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_kill(dsec_client *client, const char *id, dsec_error *err) {
    return BLOCKING(NULL, client, err, dsec_sandbox_kill_async(NULL, queue, NULL, id, err));
}
