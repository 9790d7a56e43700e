/* A set of short texts, such as the keys of objects. Zeroed means empty. Not thread-safe. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <uthash.h>

struct set_key {
    size_t count; /* these two are the owner's */
    bool flag;
    UT_hash_handle hh;
    char text[];
};

struct key_set {
    struct set_key *first;
};

#define KEY_SET_EACH(key, set) for (struct set_key * (key) = (set)->first; (key); (key) = (key)->hh.next)

/* Gives the member, new or not. */
struct set_key *key_set_add(struct key_set *set, const char *text);
struct set_key *key_set_find(const struct key_set *set, const char *text);
void key_set_remove(struct key_set *set, struct set_key *key);
void key_set_add_all(struct key_set *set, const struct key_set *others);
size_t key_set_size(const struct key_set *set);
void key_set_fini(struct key_set *set);
#define AUTO_KEY_SET __attribute__((cleanup(key_set_fini)))
