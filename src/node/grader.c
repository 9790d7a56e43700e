#include "node/grader.h"

#include "base/memory.h"
#include "node/changes.h"
#include "node/fault.h"
#include "node/node_private.h"
#include "node/shadows.h"

enum { GRADERS_MAX = 256 };

struct making {
    struct sandbox *original; /* held */
    const Dsec__V1__GradeRequest *request;
    struct restore_list restored;
    ProtobufCBinaryData layers[SPEC_LAYERS_MAX];
    struct restack_request restack;
    void (*done)(void *context, struct sandbox *take_grader, const dsec_error *failure);
    void *context;
};

static void take_search_path(char **path, const void *variable, size_t size) {
    size_t name_size = strlen("PATH=");
    if (size < name_size || memcmp(variable, "PATH=", name_size) != 0) return;
    free(*path);
    *path = must_copy((const char *)variable + name_size, size - name_size);
}

static char *search_path_of(const struct sandbox *s, const Dsec__V1__GradeRequest *request) {
    char *path = must_strdup(SANDBOX_SEARCH_PATH);
    struct oci_words image = s->stack ? s->stack->config.env : (struct oci_words){0};
    for (size_t i = 0; i < image.count; i++) take_search_path(&path, image.items[i], strlen(image.items[i]));
    for (size_t i = 0; i < s->spec->n_env; i++) take_search_path(&path, s->spec->env[i].data, s->spec->env[i].len);
    for (size_t i = 0; i < request->n_env; i++) take_search_path(&path, request->env[i].data, request->env[i].len);
    return path;
}

/* Only what is named here is kept, so that no later field of a spec can give a grader a way out by default. */
static Dsec__V1__SandboxSpec *spec_of(const Dsec__V1__SandboxSpec *original, const Dsec__V1__GradeRequest *request) {
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = original->image;
    spec.backend = original->backend;
    spec.memory_bytes = original->memory_bytes;
    spec.millicpus = original->millicpus;
    spec.max_processes = original->max_processes;
    spec.disk_bytes = original->disk_bytes;
    spec.data_disk_bytes = original->data_disk_bytes;
    spec.max_inodes = original->max_inodes;
    spec.max_open_files = original->max_open_files;
    spec.max_terminals = original->max_terminals;
    spec.env = original->env;
    spec.n_env = original->n_env;
    /* A sandbox makes its own if that is missing, where an exec would blame the caller for what the workload removed.
     */
    spec.cwd = *request->cwd == '/' ? request->cwd : original->cwd;
    spec.user = original->user;
    spec.devices = original->devices;
    spec.n_devices = original->n_devices;
    spec.protected_paths = original->protected_paths;
    spec.n_protected_paths = original->n_protected_paths;
    return spec_copy(&spec);
}

static void making_free(struct making *m) {
    m->original->node->graders_being_made--;
    restore_list_fini(&m->restored);
    sandbox_unref(m->original);
    free(m);
}

static void on_restacked(void *context, const struct image_stack *take_stack, const dsec_error *failure) {
    struct making *m = context;
    const struct sandbox *original = m->original;
    struct node *node = original->node;
    struct sandbox *grader = NULL;
    if (!failure && (node->quiescent || node->admission.on_fence_done)) {
        images_release(node->options.host->images, take_stack);
        failure = &node_stopping_error;
    } else if (!failure) {
        grader = sandbox_new_hidden(node, KIND_GRADER, original->project, spec_of(original->spec, m->request));
        sandbox_ref(grader);
        grader->stack = take_stack;
        admission_charge(grader);
    }
    m->done(m->context, grader, failure);
    making_free(m);
}

/* A draining node grades too, since that is how its rollouts end. */
static int check_room(const struct node *node, dsec_error *err) {
    unsigned count = node->graders_being_made;
    for (const struct sandbox *s = node->workers; s; s = s->hh.next) count += s->kind == KIND_GRADER;
    if (count <= GRADERS_MAX) return 0;
    return error_set(err, -EAGAIN, "the node is grading %d sandboxes already, which is the limit", GRADERS_MAX);
}

static int plan(struct making *m, const Dsec__V1__GradeRequest *request, dsec_error *err) {
    if (request->n_layers > SPEC_LAYERS_MAX)
        return error_set(err, -EINVAL, "there are more than %d layers", SPEC_LAYERS_MAX);
    for (size_t i = 0; i < request->n_layers; i++) {
        if (image_name_check(request->layers[i], err) < 0) return error_code(err);
        m->layers[i] = (ProtobufCBinaryData){strlen(request->layers[i]), (uint8_t *)request->layers[i]};
    }
    struct patterns named = {request->restore, request->n_restore};
    m->restack.kept = (struct patterns){request->keep, request->n_keep};
    AUTO_FREE char *search_path = search_path_of(m->original, request);
    if (change_choice_check(&(struct change_choice){.restored = named, m->restack.kept}, err) < 0 ||
        shadows_expand(&m->restored, named, search_path, err) < 0)
        return error_code(err);
    m->restack.restored = (struct patterns){m->restored.items, m->restored.count};
    m->restack.layers = (struct words){m->layers, request->n_layers};
    return 0;
}

int grader_make(struct sandbox *original, const Dsec__V1__GradeRequest *request, struct progress *progress,
                void (*done)(void *, struct sandbox *, const dsec_error *), void *context, dsec_error *err) {
    struct making *m = must_new(struct making);
    *m = (struct making){original, request, .restack.progress = progress, .done = done, .context = context};
    sandbox_ref(original);
    original->node->graders_being_made++;
    if (check_room(original->node, err) == 0 && plan(m, request, err) == 0 &&
        sandbox_restack(original, &m->restack, on_restacked, m, err) == 0)
        return 0;
    making_free(m);
    return error_code(err);
}

const dsec_error *grader_start_failure(const struct sandbox *grader) {
    return grader->start_failure;
}

/* The original started with the same spec, so a working directory, a user or a protected path that fails now is one
 * that its workload has changed. */
bool grader_was_unfit(const struct sandbox *grader) {
    static const int codes[] = {-ENOEXEC, -EINVAL, -E2BIG, -ENOENT, -ENOTDIR, -ELOOP, -EEXIST, -EACCES};
    for (size_t i = 0; grader->start_failure && !grader->awaits_quota && i < COUNT_OF(codes); i++)
        if (grader->start_failure->code == codes[i]) return true;
    return false;
}
