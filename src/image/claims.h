/* What one import has pinned. It pins before it looks at what is condemned, and a collection condemns before it looks
 * at the pins, so one of the two always sees the other. */
#pragma once

#include "image/repository.h"

/* Zeroed, apart from the repository. */
struct claims {
    struct repository *repository;
    struct key_set pinned;
    struct key_set checked; /* a key's flag says that it can be used */
    struct key_set unusable, notices_seen;
};

/* For an object that is about to be put. */
int claim_new(struct claims *c, const char *key, dsec_error *err);
/* Says whether all the objects are in the store, undamaged as far as anyone knows, and will stay there. */
int claim_existing(bool *usable, struct claims *c, const struct key_set *keys, dsec_error *err);
void claims_fini(struct claims *c);
