/* Workers go through stacking, start and stop as sandboxes do, and skip whatever concerns a record or a caller. */
#include "node/worker.h"

#include "node/node_private.h"

#include <assert.h>

static const struct node_backend *backend_of_steps(const struct node *node) {
    for (size_t i = 0; i < node->backend_count; i++)
        if (node->backends[i].ops->runs_steps) return &node->backends[i];
    return NULL;
}

static struct sandbox *make(struct node *node, enum sandbox_kind kind, const char *project,
                            const Dsec__V1__SandboxSpec *spec) {
    const struct node_backend *backend = backend_of_steps(node);
    assert(backend && !node->quiescent);
    Dsec__V1__SandboxSpec own = *spec;
    own.backend = (char *)backend->ops->name;
    struct sandbox *s = sandbox_new_hidden(node, kind, project, spec_copy(&own));
    sandbox_ref(s);
    return s;
}

struct sandbox *worker_new(struct node *node, const struct worker_plan *plan) {
    struct sandbox *s = make(node, KIND_WORKER, plan->project, plan->spec);
    sandbox_name_devices(s, plan->devices);
    frame_add_text(&s->forking, "");
    frame_add_text(&s->forking, plan->preload ? plan->preload : "");
    words_append(&s->forking, plan->forked_argv);
    stacking_begin(s);
    return s;
}

struct sandbox *worker_new_lookup(struct node *node, const char *project, const Dsec__V1__SandboxSpec *spec) {
    struct sandbox *s = make(node, KIND_LOOKUP, project, spec);
    stacking_begin(s);
    return s;
}

const struct digest *worker_stack(const struct sandbox *worker) {
    return &worker->stack->content;
}

const dsec_error *worker_start_failure(const struct sandbox *worker) {
    return worker->start_failure;
}

bool worker_may_linger(const struct sandbox *worker) {
    return worker->may_linger;
}

/* Newest first, or each stop would let the next in the queue start. */
void workers_stop(struct node *node, const char *why) {
    struct sandbox *newest = node->workers;
    while (newest && newest->hh.next) newest = newest->hh.next;
    for (struct sandbox *s = newest; s; s = s->hh.prev)
        sandbox_stop(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST, DSEC__V1__BLAME__BLAME_PLATFORM, why);
}

bool node_peek_stack(struct digest *out, struct node *node, const char *project, const Dsec__V1__SandboxSpec *spec) {
    const struct image_stack *stack = stacking_try(node->stacking, project, spec);
    if (!stack) return false;
    *out = stack->content;
    images_release(node->options.host->images, stack);
    return true;
}

int node_check_takes_steps(const struct node *node, dsec_error *err) {
    if (node_check_not_stopping(node, err) < 0) return -EAGAIN;
    if (!backend_of_steps(node)) return error_set(err, -ENOTSUP, "this node has no backend for function calls");
    return admission_check_open(node, "calls", err);
}

struct iam *node_iam(const struct node *node) {
    return node->options.iam;
}

unsigned node_memory_used(struct node *node) {
    return governing_memory_used(node->governing);
}
