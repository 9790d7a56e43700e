/* Committing, listing and exporting what a sandbox has changed. */
#include "arguments.h"
#include "convert.h"
#include "long_call.h"

#include <dsec/v1/changes.pb-c.h>

static const dsec_left_out *convert_left_out(struct arena *arena, const Dsec__V1__LeftOut *from) {
    size_t count = from ? from->n_first : 0;
    dsec_left_out *left_out = arena_make(arena, dsec_left_out);
    dsec_omission *omissions = arena_array(arena, count + 1, sizeof *omissions);
    const dsec_omission **items = arena_array(arena, count + 1, sizeof(dsec_omission *));
    if (!left_out || !omissions || !items) return NULL;
    for (size_t i = 0; i < count; i++) {
        omissions[i] =
            (dsec_omission){text_of_bytes(arena, from->first[i]->path), (dsec_omission_reason)from->first[i]->reason};
        items[i] = &omissions[i];
    }
    *left_out = (dsec_left_out){count, items, from ? from->count : 0};
    return left_out;
}

static struct long_response split_commit(const void *message) {
    const Dsec__V1__CommitResponse *r = message;
    bool has_image = r->response_case == DSEC__V1__COMMIT_RESPONSE__RESPONSE_COMMITTED && r->committed->image;
    return (struct long_response){r->response_case == DSEC__V1__COMMIT_RESPONSE__RESPONSE_PROGRESS ? r->progress : NULL,
                                  has_image ? r->committed : NULL};
}

static void give_commit(struct event *done, const void *result) {
    const Dsec__V1__Committed *from = result;
    dsec_commit *commit = arena_make(done->arena, dsec_commit);
    if (commit)
        *commit = (dsec_commit){convert_image(done->arena, from->image), convert_left_out(done->arena, from->left_out)};
    done->result = done->public.commit = commit;
}

int dsec_sandbox_commit_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, const char *name,
                              const dsec_commit_opts *opts, dsec_error *err) {
    static const struct long_method method = {
        {"/dsec.v1.Changes/Commit", &dsec__v1__commit_response__descriptor}, split_commit, give_commit};
    dsec_commit_opts o;
    int code = OPTIONS_LOAD(&o, dsec_commit_opts, opts, DSEC_COMMIT_KEEP_LEFTOVERS, err);
    if (code >= 0) code = text_require(name, "the image's name", err);
    if (code < 0) return code;
    Dsec__V1__CommitRequest request = DSEC__V1__COMMIT_REQUEST__INIT;
    request.id = (char *)id;
    request.name = (char *)name;
    request.excluded = (char **)o.exclude;
    request.n_excluded = list_length(o.exclude);
    request.keep_leftovers = (o.flags & DSEC_COMMIT_KEEP_LEFTOVERS) != 0;
    return long_call_start(out, queue, context, &method, &request, (struct progress_listener){o.on_progress, o.context},
                           err);
}

int dsec_sandbox_commit(dsec_commit **out, dsec_client *client, const char *id, const char *name,
                        const dsec_commit_opts *opts, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_commit_async(NULL, queue, NULL, id, name, opts, err));
}

struct diff_form {
    bool as_layer;
    dsec_export_fn write; /* of a blocking export */
    void *context;
};

struct diff {
    dsec_op op;
    struct diff_form form;
    struct growing items; /* of dsec_change * */
    uint64_t offset;
    const dsec_left_out *left_out;
};

static int take_changes(struct diff *diff, const Dsec__V1__DiffResponse *part, dsec_error *err) {
    struct arena *arena = diff->op.arena;
    dsec_change *changes = arena_array(arena, part->n_changes, sizeof *changes);
    for (size_t i = 0; changes && i < part->n_changes; i++) {
        const Dsec__V1__Change *from = part->changes[i];
        changes[i] =
            (dsec_change){(dsec_change_kind)from->kind, text_of_bytes(arena, from->path), from->mode, from->size_bytes};
        int code = growing_append(&diff->items, &(const dsec_change *){&changes[i]}, sizeof(dsec_change *), err);
        if (code < 0) return code;
    }
    return arena_check(arena, err);
}

static int take_data(struct diff *diff, ProtobufCBinaryData data, dsec_error *err) {
    diff->offset += data.len;
    if (!diff->form.write) return op_post_data(&diff->op, DSEC_STDOUT, data, diff->offset - data.len, 0, err);
    int code = diff->form.write(diff->form.context, data.data, data.len);
    if (code < 0) error_describe_system(err, code, "write the archive");
    return code < 0 ? code : 0;
}

static int on_diff_response(dsec_op *op, const void *response, dsec_error *err) {
    struct diff *diff = (struct diff *)op;
    const Dsec__V1__DiffResponse *part = response;
    if (part->left_out) diff->left_out = convert_left_out(op->arena, part->left_out);
    if (part->data.len > 0) return take_data(diff, part->data, err);
    return part->n_changes > 0 ? take_changes(diff, part, err) : arena_check(op->arena, err);
}

static int on_diff_end(dsec_op *op, int code, dsec_error *err) {
    struct diff *diff = (struct diff *)op;
    if (code < 0) return code;
    if (!diff->left_out) return error_protocol(err, "it did not finish the changes");
    dsec_diff *result = arena_make(op->arena, dsec_diff);
    dsec_bytes items = growing_move(&diff->items, op->arena);
    if (result)
        *result =
            (dsec_diff){items.size / sizeof(dsec_change *), (const dsec_change *const *)items.data, diff->left_out};
    op->done->result = op->done->public.diff = result;
    return 0;
}

static void diff_fini(dsec_op *op) {
    growing_fini(&((struct diff *)op)->items);
}

static int start_diff(dsec_op **out, dsec_queue *queue, void *context, const char *id, const dsec_diff_opts *opts,
                      struct diff_form form, dsec_error *err) {
    static const struct op_kind kind = {
        .size = sizeof(struct diff), .on_response = on_diff_response, .on_end = on_diff_end, .fini = diff_fini};
    static const struct rpc_remote_method method = {"/dsec.v1.Changes/Diff", &dsec__v1__diff_response__descriptor,
                                                    .idempotent = true};
    dsec_diff_opts o;
    struct diff *diff;
    int code = OPTIONS_LOAD(&o, dsec_diff_opts, opts, DSEC_DIFF_WITHOUT_LEFTOVERS, err);
    if (code >= 0) code = op_new(&diff, &kind, queue, context, err);
    if (code < 0) return code;
    diff->form = form;
    Dsec__V1__DiffRequest request = DSEC__V1__DIFF_REQUEST__INIT;
    request.id = (char *)id;
    request.excluded = (char **)o.exclude;
    request.n_excluded = list_length(o.exclude);
    request.without_leftovers = (o.flags & DSEC_DIFF_WITHOUT_LEFTOVERS) != 0;
    request.as_layer = form.as_layer;
    return op_start(out, &diff->op, 0, &method, &request, err);
}

int dsec_sandbox_diff_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, const dsec_diff_opts *opts,
                            dsec_error *err) {
    return start_diff(out, queue, context, id, opts, (struct diff_form){false}, err);
}

int dsec_sandbox_diff(dsec_diff **out, dsec_client *client, const char *id, const dsec_diff_opts *opts,
                      dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_diff_async(NULL, queue, NULL, id, opts, err));
}

int dsec_sandbox_export_async(dsec_op **out, dsec_queue *queue, void *context, const char *id,
                              const dsec_diff_opts *opts, dsec_error *err) {
    return start_diff(out, queue, context, id, opts, (struct diff_form){true}, err);
}

int dsec_sandbox_export(dsec_diff **out, dsec_client *client, const char *id, dsec_export_fn write, void *context,
                        const dsec_diff_opts *opts, dsec_error *err) {
    if (!write) return error_set(err, -EINVAL, "an export needs a function to write with");
    struct diff_form form = {true, write, context};
    return BLOCKING(out, client, err, start_diff(NULL, queue, NULL, id, opts, form, err));
}
