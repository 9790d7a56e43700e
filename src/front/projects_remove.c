/* Projects.Remove: checks that the caller may, then that no node has anything of the project's, and then removes it. */
#include "base/memory.h"
#include "front/projects_job.h"
#include "gossip/gossip.h"
#include "image/images.h"
#include "node/node.h"
#include "quota/quotas.h"
#include "rpc/peers.h"

#include <dsec/v1/images.pb-c.h>

enum { NODE_PATIENCE_MS = 20000 };

struct removal {
    struct projects_job job;
    struct project_path path;
    struct caller in_project;
    char *ledger_key;
    size_t open_questions;
    dsec_error refusal;
};

struct question {
    struct removal *removal;
    node_id node;
    bool is_about_images;
    char *page_token; /* NULL once there is no more to ask */
};

static int has_sandbox(const struct removal *removal, const char *id, dsec_error *err) {
    return error_set(err, -ENOTEMPTY, "the project %.200s still has the sandbox %s", removal->path.text, id);
}

static int has_images(const struct removal *removal, dsec_error *err) {
    return error_set(err, -ENOTEMPTY, "the project %.200s still has images of its own", removal->path.text);
}

static void reply(struct projects_job *job) {
    Dsec__V1__RemoveProjectResponse response = DSEC__V1__REMOVE_PROJECT_RESPONSE__INIT;
    projects_job_reply(job, &response);
}

static void commit(struct projects_job *job) {
    struct removal *removal = (struct removal *)job;
    job->change.only_checks = false;
    job->change.also_deletes = removal->ledger_key = quotas_ledger_key(removal->path.text);
    projects_job_change(job, rule_remove_project, reply);
}

/* A daemon that is stopping has let go of its members and links, and tells the call only later. */
static int check_is_wanted(const struct removal *removal, dsec_error *err) {
    if (rpc_was_cut_by_platform(removal->job.call)) return error_set(err, -EHOSTUNREACH, "the daemon is stopping");
    return removal->job.step.is_cancelled ? error_set(err, -ECANCELED, "the call was cancelled") : 0;
}

static void ask(struct question *question);

static void note_next_page(struct question *question, const char *token) {
    free(question->page_token);
    question->page_token = *token ? must_strdup(token) : NULL;
}

static void on_sandboxes(void *owner, const void *message) {
    struct question *question = owner;
    const Dsec__V1__ListResponse *response = message;
    if (response->n_sandboxes) has_sandbox(question->removal, response->sandboxes[0]->id, &question->removal->refusal);
    note_next_page(question, response->next_page_token);
}

/* The list also has the images that the project inherits. */
static void on_images(void *owner, const void *message) {
    struct question *question = owner;
    struct removal *removal = question->removal;
    const Dsec__V1__ListImagesResponse *response = message;
    for (size_t i = 0; i < response->n_images; i++)
        if (strcmp(response->images[i]->project, removal->path.text) == 0) has_images(removal, &removal->refusal);
    note_next_page(question, response->next_page_token);
}

static void on_answered(void *owner, const dsec_error *failure, bool was_sent) {
    (void)was_sent;
    struct question *question = owner;
    struct removal *removal = question->removal;
    if (failure && !removal->refusal.code) {
        removal->refusal = *failure;
        error_prefix(&removal->refusal, "ask node %s for the project's %s", node_id_format(question->node).text,
                     question->is_about_images ? "images" : "sandboxes");
    }
    if (question->page_token && !removal->refusal.code && check_is_wanted(removal, &removal->refusal) == 0) {
        ask(question);
        return;
    }
    free(question->page_token);
    free(question);
    if (--removal->open_questions > 0) return;
    if (removal->refusal.code)
        projects_job_fail(&removal->job, &removal->refusal);
    else
        commit(&removal->job);
}

static void ask(struct question *question) {
    static const struct peer_events sandbox_events = {on_sandboxes, on_answered},
                                    image_events = {on_images, on_answered};
    Dsec__V1__ListRequest sandboxes = DSEC__V1__LIST_REQUEST__INIT;
    Dsec__V1__ListImagesRequest images = DSEC__V1__LIST_IMAGES_REQUEST__INIT;
    sandboxes.page_size = 1;
    sandboxes.page_token = images.page_token = question->page_token;
    bool of_images = question->is_about_images;
    struct peer_request request = {.node = question->node,
                                   .path = of_images ? "/dsec.v1.Images/List" : "/dsec.v1.Sandboxes/List",
                                   .caller = &question->removal->in_project,
                                   .request = of_images ? (void *)&images : (void *)&sandboxes,
                                   .response = of_images ? &dsec__v1__list_images_response__descriptor
                                                         : &dsec__v1__list_response__descriptor,
                                   .timeout_ms = NODE_PATIENCE_MS,
                                   .events = of_images ? &image_events : &sandbox_events,
                                   .owner = question};
    peers_call(question->removal->job.front->peers, &request);
}

static void open_question(struct removal *removal, node_id node, bool is_about_images) {
    struct question *question = must_new(struct question);
    *question = (struct question){removal, node, is_about_images, must_strdup("")};
    removal->open_questions++;
    ask(question);
}

static bool may_have_sandboxes(const struct member *member) {
    return !member->profile->front_only && member->state != MEMBER_FENCED;
}

/* Images are asked of one node with the cluster's own store, which a cloud node may lack. */
static int ask_cluster(struct removal *removal, dsec_error *err) {
    const struct front *front = removal->job.front;
    if (!gossip_has_joined(front->gossip)) return error_set(err, -EHOSTUNREACH, "this node has not yet joined");
    size_t count;
    const struct member *const *members = gossip_members(front->gossip, &count), *keeper = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!may_have_sandboxes(members[i])) continue;
        if (!member_answers(members[i]))
            return error_set(err, -EHOSTUNREACH, "node %s does not answer, and may have sandboxes of the project",
                             node_id_format(members[i]->id).text);
        if (!members[i]->profile->cloud && (!keeper || members[i]->id == front->self)) keeper = members[i];
    }
    if (!keeper) return error_set(err, -EHOSTUNREACH, "no node is there to say whether the project has images");
    open_question(removal, keeper->id, true);
    for (size_t i = 0; i < count; i++)
        if (may_have_sandboxes(members[i])) open_question(removal, members[i]->id, false);
    return 0;
}

static int run_images_check(struct lane_job *step, dsec_error *err) {
    const struct removal *removal = (struct removal *)step;
    bool has_any;
    if (images_project_has_any(&has_any, removal->job.front->images, removal->path.text, err) < 0)
        return error_code(err);
    return has_any ? has_images(removal, err) : 0;
}

static int look_here(struct removal *removal, dsec_error *err) {
    for (struct sandbox *s = node_first_after(removal->job.front->node, 0); s; s = sandbox_next(s)) {
        if (sandbox_state(s) == SANDBOX_ENDED || strcmp(sandbox_project(s), removal->path.text) != 0) continue;
        Dsec__V1__Sandbox described;
        sandbox_describe(&described, s);
        return has_sandbox(removal, described.id, err);
    }
    projects_job_run(&removal->job, LANE_IMAGES, run_images_check, commit);
    return 0;
}

static void on_allowed(struct projects_job *job) {
    struct removal *removal = (struct removal *)job;
    removal->path = job->change.plan.project;
    removal->in_project = (struct caller){job->caller->name, job->caller->home, removal->path.text, RIGHT_READ};
    dsec_error err;
    int code = check_is_wanted(removal, &err);
    if (code == 0) code = job->front->gossip ? ask_cluster(removal, &err) : look_here(removal, &err);
    if (code < 0) projects_job_fail(job, &err);
}

static void fini_removal(struct projects_job *job) {
    free(((struct removal *)job)->ledger_key);
}

void projects_handle_remove(struct rpc_call *call, const void *request, void *front) {
    struct projects_job *job = projects_job_new(sizeof(struct removal), call, request, front);
    if (!job) return;
    job->fini = fini_removal;
    job->change.only_checks = true;
    projects_job_change(job, rule_remove_project, on_allowed);
}
