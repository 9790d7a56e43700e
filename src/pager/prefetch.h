/* Fetching what prefetch lists name, a little at a time, so that reads which wait are not held up behind it. Every call
 * needs the engine's lock. */
#pragma once

#include "pager/engine.h"
#include "pager/prefetch_list.h"

/* The layers of a stack, shared by the work on each of its images. */
struct stack_layers {
    uint32_t references, count;
    uint64_t allowance_bytes; /* how much more may be prefetched for it */
    uint64_t inodes[PAGER_STACK_LAYERS_MAX];
    struct digest contents[PAGER_STACK_LAYERS_MAX];
};

struct stack_layers *stack_layers_new(const struct engine *engine, const struct pager_stack *stack);
void stack_layers_unref(struct stack_layers *layers);

void prefetch_add(struct engine *engine, struct stack_layers *layers, struct prefetch_list take_list);
/* Plans more fetches if there is room for them. */
void prefetch_advance(struct engine *engine);
