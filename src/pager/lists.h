/* Getting and putting prefetch lists. That waits for the store, so it happens on threads of its own, which end when
 * there is nothing to do. Both calls need the engine's lock, and return at once. */
#pragma once

#include "pager/engine.h"

void lists_prefetch(struct engine *engine, const struct pager_stack *stack);
void lists_publish(struct engine *engine, const struct pager_stack *stack);
