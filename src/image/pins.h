/* The objects that this node's sandboxes and imports are using, posted in the store so that no collection takes them.
 * New keys go up at once in a pin of their own. A thread later replaces all the node's pins with one that is exact. */
#pragma once

#include "image/repository.h"

struct pins *pins_new(struct repository *r);
/* Until this, the pins of the node's last daemon stand. */
void pins_start(struct pins *pins);
/* After store_interrupt. Leaves the pins in the store. */
void pins_free(struct pins *pins);

/* These count, and never block. */
void pins_add(struct pins *pins, const struct key_set *keys);
void pins_drop(struct pins *pins, const struct key_set *keys);

/* Returns once the store shows every key that has been added. After a failure, the thread goes on trying. */
int pins_post(struct pins *pins, dsec_error *err);
/* Returns once the store no longer shows any key that has been dropped. */
int pins_renew(struct pins *pins, struct progress *progress, dsec_error *err);
