/* A notice is a list of keys that a node posts in the store for others to see: a pin, or what a collection has
 * condemned. Its name is NODE-EXPIRY-RANDOM, so that those of a node that died lapse by themselves. */
#pragma once

#include "image/repository.h"

/* Long, so that neither a stopped daemon nor clocks that disagree end one early. */
enum { NOTICE_LIFE_MS = 24 * 3600 * 1000 };

/* Gives the notice's own key, unless `posted` is NULL. */
int notice_post(struct object_key *posted, struct repository *r, const char *folder, const struct key_set *keys,
                dsec_error *err);
/* Adds the keys of every notice in force. Those named in `seen`, which may be NULL, are skipped, and the rest added. */
int notices_read(struct key_set *keys, struct key_set *seen, struct repository *r, const char *folder, dsec_error *err);
/* Adds the keys of the notices themselves: this node's, and any that have lapsed. */
int notices_list_removable(struct key_set *notices, struct repository *r, const char *folder, dsec_error *err);
