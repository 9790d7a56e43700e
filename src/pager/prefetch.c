#include "pager/prefetch.h"

#include "pager/blob_links.h"
#include "pager/pieces.h"

#include <utlist.h>

enum {
    PLANS_MAX = 256,
    /* Neighbours within a batch are merged, whatever their order in the list. */
    BATCH_BYTES = MIB,
    BATCH_CHUNKS = 32,
    UNDER_WAY_BYTES = 2 * MIB, /* a batch starts only below both */
    UNDER_WAY_FETCHES = 32,
    FAILURES_MAX = 16,
};

struct plan {
    struct stack_layers *layers;
    struct prefetch_list list;
    uint32_t done;
    struct plan *prev, *next;
};

struct stack_layers *stack_layers_new(const struct engine *engine, const struct pager_stack *stack) {
    struct stack_layers *layers = must_new(struct stack_layers);
    layers->references = 1;
    layers->count = stack->layer_count;
    layers->allowance_bytes = engine->cache_limit_bytes / 2;
    for (uint32_t i = 0; i < stack->layer_count; i++) {
        layers->inodes[i] = blob_inode(&stack->layers[i].digest);
        layers->contents[i] = stack->layers[i].content;
    }
    return layers;
}

void stack_layers_unref(struct stack_layers *layers) {
    if (--layers->references == 0) free(layers);
}

void prefetch_add(struct engine *engine, struct stack_layers *layers, struct prefetch_list take_list) {
    if (take_list.count == 0 || engine->lists.plan_count == PLANS_MAX) {
        free(take_list.entries);
        return;
    }
    struct plan *plan = must_new(struct plan);
    *plan = (struct plan){layers, take_list};
    layers->references++;
    DL_APPEND(engine->lists.plans, plan);
    engine->lists.plan_count++;
    engine->fetches.failures_in_a_row = 0; /* the store has just answered */
}

/* Returns whether there is more to do. */
static bool plan_a_batch(struct engine *engine, struct plan *plan) {
    struct stack_layers *layers = plan->layers;
    for (uint32_t bytes = 0, chunks = 0; bytes < BATCH_BYTES && chunks < BATCH_CHUNKS;) {
        if (plan->done == plan->list.count) return false;
        struct prefetch_entry entry = plan->list.entries[plan->done++];
        struct blob *blob;
        dsec_error ignored;
        if (blobs_get(&blob, &engine->blobs, layers->inodes[entry.layer], &ignored) < 0) return false;
        if (entry.chunk >= blob->chunk_count) continue;
        const struct chunk *chunk = &blob->chunks[entry.chunk];
        if (chunk->stored_size == 0 || pieces_have(engine, chunk)) continue;
        if (chunk->stored_size > layers->allowance_bytes) return false;
        layers->allowance_bytes -= chunk->stored_size;
        pieces_stock(engine, blob, entry.chunk, FOR_PREFETCH);
        bytes += chunk->stored_size;
        chunks++;
    }
    return true;
}

void prefetch_advance(struct engine *engine) {
    const struct fetches *fetches = &engine->fetches;
    while (engine->lists.plans && fetches->bytes[FOR_PREFETCH] < UNDER_WAY_BYTES &&
           fetches->count[FOR_PREFETCH] < UNDER_WAY_FETCHES && pieces_can_stock(engine)) {
        struct plan *plan = engine->lists.plans;
        DL_DELETE(engine->lists.plans, plan);
        if (fetches->failures_in_a_row < FAILURES_MAX && plan_a_batch(engine, plan)) {
            DL_APPEND(engine->lists.plans, plan);
        } else {
            engine->lists.plan_count--;
            stack_layers_unref(plan->layers);
            free(plan->list.entries);
            free(plan);
        }
        fetches_submit(engine);
    }
}
