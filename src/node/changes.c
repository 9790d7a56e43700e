/* Each request first reads the changes into a set, and then has a thread make of that what was asked for. */
#include "node/changes.h"

#include "base/memory.h"
#include "node/fault.h"
#include "node/reading.h"

/* A request's own struct begins with this. */
struct errand {
    struct change_choice choice;
    struct progress *progress;
    bool needs_data;
    enum node_lane lane;
    int (*work)(struct errand *errand, dsec_error *err); /* on a thread */
    void (*answer)(struct errand *errand, const dsec_error *failure);

    struct sandbox *sandbox;
    struct images *images;
    struct stacked_changes changes;
    struct buffer device_paths; /* of char *, into the next */
    struct edits device_edits;
    struct container_reading reading;
    struct lane_job job;
};

static void make_set(struct errand *e) {
    e->changes.set =
        change_set_new(&(struct change_set_options){&e->choice, e->needs_data, .has_host_ids = !e->sandbox->machine,
                                                    images_spool_directory(e->images), e->progress});
}

/* A large one takes a while, so as a rule a thread does this. */
static void free_set(struct errand *e) {
    change_set_free(e->changes.set);
    e->changes.set = NULL;
}

static void errand_free(struct errand *e) {
    free_set(e);
    omission_report_fini(&e->changes.left_out);
    buffer_fini(&e->device_paths);
    edits_fini(&e->device_edits);
    images_release(e->images, e->changes.stack);
    sandbox_unref(e->sandbox);
    free(e);
}

static void finish(struct errand *e, const dsec_error *failure) {
    e->answer(e, failure);
    errand_free(e);
}

static int work(struct lane_job *job, dsec_error *err) {
    struct errand *e = CONTAINER_OF(job, struct errand, job);
    int code = e->work(e, err);
    free_set(e);
    return code == 0 || code == -ENOKEY || code == -ECANCELED || images_blames_request(code) ? code
                                                                                             : fault_of_node(err);
}

static void on_worked(struct lane_job *job, const dsec_error *failure) {
    finish(CONTAINER_OF(job, struct errand, job), failure);
}

static void on_read(void *errand, const dsec_error *failure) {
    struct errand *e = errand;
    e->job = (struct lane_job){work, on_worked};
    if (failure)
        finish(e, failure);
    else
        lane_submit(e->sandbox->node->lanes, e->lane, &e->job);
}

static int find_device_paths(struct errand *e, dsec_error *err) {
    const struct sandbox *s = e->sandbox;
    const struct edits *edits = &e->device_edits;
    if (!s->device_names) return 0;
    if (devices_edits(&e->device_edits, s->node->options.devices, s->device_names, err) < 0) return error_code(err);
    for (size_t i = 0; i < edits->mount_count; i++)
        buffer_append(&e->device_paths, &edits->mounts[i].path, sizeof(char *));
    for (size_t i = 0; i < edits->link_count; i++)
        buffer_append(&e->device_paths, &edits->links[i].path, sizeof(char *));
    e->choice.of_devices =
        (struct patterns){(char **)buffer_data(&e->device_paths), buffer_size(&e->device_paths) / sizeof(char *)};
    return 0;
}

static int read_container(struct container_reading *reading, dsec_error *err) {
    struct errand *e = CONTAINER_OF(reading, struct errand, reading);
    const struct sandbox *s = e->sandbox;
    if (find_device_paths(e, err) < 0) return error_code(err);
    make_set(e);
    int code = s->backend->ops->changes->scan(s->backend->state, &s->instance, &e->changes.set->sink, err);
    if (code < 0) free_set(e);
    return code;
}

static void on_container_read(struct container_reading *reading, const dsec_error *failure) {
    on_read(CONTAINER_OF(reading, struct errand, reading), failure);
}

static int begin(struct errand *take_errand, struct sandbox *s, dsec_error *err) {
    struct errand *e = take_errand;
    if (change_choice_check(&e->choice, err) < 0 || reading_check(s, true, err) < 0) {
        free(e);
        return error_code(err);
    }
    sandbox_ref(e->sandbox = s);
    e->images = s->node->options.host->images;
    images_hold(e->images, s->stack);
    e->changes = (struct stacked_changes){s->stack, NULL, &e->choice, e->progress};
    e->reading = (struct container_reading){read_container, on_container_read};
    if (s->machine) make_set(e);
    int code = s->machine ? guest_read(s, e->changes.set, on_read, e, err) : container_read(&e->reading, s, err);
    if (code < 0) errand_free(e);
    return code;
}

struct commit {
    struct errand errand;
    struct commit_request request;
    void (*done)(void *, struct image_info *, const struct omission_report *, const dsec_error *);
    void *context;
    struct image_info *image;
};

static int commit(struct errand *e, dsec_error *err) {
    struct commit *c = (struct commit *)e;
    return images_commit(&c->image, e->images, c->request.warrant, c->request.name, &e->changes, err);
}

static void answer_commit(struct errand *e, const dsec_error *failure) {
    struct commit *c = (struct commit *)e;
    c->done(c->context, c->image, &e->changes.left_out, failure);
}

int sandbox_commit(struct sandbox *s, const struct commit_request *request,
                   void (*done)(void *, struct image_info *, const struct omission_report *, const dsec_error *),
                   void *context, dsec_error *err) {
    if (image_name_check(request->name, err) < 0) return error_code(err);
    struct commit c = {
        {request->choice, request->progress, true, LANE_OF_LAYERS, commit, answer_commit}, *request, done, context};
    return begin(must_copy(&c, sizeof c), s, err);
}

struct diff {
    struct errand errand;
    struct diff_output *output;
    void (*done)(void *, const struct omission_report *, const dsec_error *);
    void *context;
};

static int diff(struct errand *e, dsec_error *err) {
    return images_diff(e->images, ((struct diff *)e)->output, &e->changes, err);
}

static void answer_diff(struct errand *e, const dsec_error *failure) {
    struct diff *d = (struct diff *)e;
    d->done(d->context, &e->changes.left_out, failure);
}

int sandbox_diff(struct sandbox *s, const struct diff_request *request,
                 void (*done)(void *, const struct omission_report *, const dsec_error *), void *context,
                 dsec_error *err) {
    bool needs_data = request->output->write;
    struct diff d = {{request->choice, request->progress, needs_data, LANE_OF_DIFFS, diff, answer_diff},
                     request->output,
                     done,
                     context};
    return begin(must_copy(&d, sizeof d), s, err);
}

struct restack {
    struct errand errand;
    struct words layers;
    void (*done)(void *, const struct image_stack *, const dsec_error *);
    void *context;
    const struct image_stack *stack;
};

static int restack(struct errand *e, dsec_error *err) {
    struct restack *r = (struct restack *)e;
    char *names[SPEC_LAYERS_MAX];
    for (size_t i = 0; i < r->layers.count; i++) names[i] = must_copy(r->layers.items[i].data, r->layers.items[i].len);
    int code = images_restack(&r->stack, e->images, e->sandbox->project, (const char *const *)names, r->layers.count,
                              &e->changes, err);
    for (size_t i = 0; i < r->layers.count; i++) free(names[i]);
    return code;
}

static void answer_restack(struct errand *e, const dsec_error *failure) {
    struct restack *r = (struct restack *)e;
    r->done(r->context, r->stack, failure);
}

int sandbox_restack(struct sandbox *s, const struct restack_request *request,
                    void (*done)(void *, const struct image_stack *, const dsec_error *), void *context,
                    dsec_error *err) {
    if (request->layers.count > SPEC_LAYERS_MAX)
        return error_set(err, -EINVAL, "there are more than %d layers", SPEC_LAYERS_MAX);
    struct restack r = {{{CHANGES_ALL, .restored = request->restored, request->kept},
                         request->progress,
                         true,
                         LANE_OF_LAYERS,
                         restack,
                         answer_restack},
                        request->layers,
                        done,
                        context};
    return begin(must_copy(&r, sizeof r), s, err);
}
