/* The Changes service: its table, and Commit. A commit counts as an import, whose thread only opens the warrant. */
#include "front/changes.h"

#include "base/memory.h"
#include "front/image_job.h"
#include "front/image_messages.h"
#include "front/routing.h"
#include "node/changes.h"

#include <string.h>

Dsec__V1__LeftOut *left_out_describe(const struct omission_report *report) {
    size_t count = report->shown_count;
    Dsec__V1__LeftOut *out =
        must_calloc(1, sizeof *out + count * (sizeof(void *) + sizeof(Dsec__V1__Omission)) + report->shown_bytes);
    dsec__v1__left_out__init(out);
    out->count = report->count;
    out->n_first = count;
    out->first = (Dsec__V1__Omission **)(out + 1);
    Dsec__V1__Omission *items = (Dsec__V1__Omission *)(out->first + count);
    uint8_t *paths = (uint8_t *)(items + count);
    for (size_t i = 0; i < count; i++) {
        dsec__v1__omission__init(out->first[i] = &items[i]);
        items[i].reason = (Dsec__V1__OmissionReason)report->shown[i].reason;
        items[i].path = (ProtobufCBinaryData){strlen(report->shown[i].path), paths};
        paths = mempcpy(paths, report->shown[i].path, items[i].path.len);
    }
    return out;
}

struct commit {
    struct image_job job;
    struct image_info *info;
    Dsec__V1__LeftOut *left_out;
};

static void on_committed(void *context, struct image_info *take_image, const struct omission_report *left_out,
                         const dsec_error *failure) {
    struct commit *commit = context;
    commit->info = take_image;
    commit->left_out = left_out_describe(left_out);
    image_job_conclude(&commit->job, failure);
}

static int ask_node(struct image_job *job, dsec_error *err) {
    const Dsec__V1__CommitRequest *given = job->request;
    struct commit_request request = {
        &job->warrant,
        given->name,
        {given->keep_leftovers ? CHANGES_ALL : CHANGES_TIDY, {given->excluded, given->n_excluded}},
        &job->progress};
    struct sandbox *sandbox;
    if (routing_find(&sandbox, job->call, job->front, given->id, err) < 0) return error_code(err);
    return sandbox_commit(sandbox, &request, on_committed, job, err);
}

static void reply(struct image_job *job) {
    struct commit *commit = (struct commit *)job;
    image_job_audit(job, "image.commit", commit->info->name);
    struct image_message image;
    Dsec__V1__Committed committed = DSEC__V1__COMMITTED__INIT;
    committed.image = image_describe(&image, commit->info);
    void *layers = image_add_layers(committed.image, commit->info);
    committed.left_out = commit->left_out;
    Dsec__V1__CommitResponse response = DSEC__V1__COMMIT_RESPONSE__INIT;
    response.response_case = DSEC__V1__COMMIT_RESPONSE__RESPONSE_COMMITTED;
    response.committed = &committed;
    rpc_reply(job->call, &response);
    free(layers);
}

static void send_progress(struct rpc_call *call, Dsec__V1__Progress *progress) {
    Dsec__V1__CommitResponse response = DSEC__V1__COMMIT_RESPONSE__INIT;
    response.response_case = DSEC__V1__COMMIT_RESPONSE__RESPONSE_PROGRESS;
    response.progress = progress;
    rpc_send(call, &response);
}

static void fini(struct image_job *job) {
    image_info_free(((struct commit *)job)->info);
    free(((struct commit *)job)->left_out);
}

static void handle_commit(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {.size = sizeof(struct commit),
                                               .class = JOB_IMPORT,
                                               .reply = reply,
                                               .send_progress = send_progress,
                                               .fini = fini,
                                               .hand_over = ask_node};
    image_job_start(&kind, call, request, front);
}

static const char *committed(const void *request) {
    return ((const Dsec__V1__CommitRequest *)request)->id;
}

static const char *compared(const void *request) {
    return ((const Dsec__V1__DiffRequest *)request)->id;
}

/* Whoever can commit can then read the files. */
const struct rpc_method front_change_methods[] = {
    {"/dsec.v1.Changes/Commit", &dsec__v1__commit_request__descriptor, handle_commit,
     .rights = RIGHT_IMAGES | RIGHT_FILES, committed},
    {"/dsec.v1.Changes/Diff", &dsec__v1__diff_request__descriptor, changes_handle_diff, .rights = RIGHT_FILES,
     compared},
    {0},
};
