#include "image/key_set.h"

#include "base/memory.h"

struct set_key *key_set_find(const struct key_set *set, const char *text) {
    struct set_key *key;
    HASH_FIND_STR(set->first, text, key);
    return key;
}

struct set_key *key_set_add(struct key_set *set, const char *text) {
    struct set_key *key = key_set_find(set, text);
    if (key) return key;
    size_t length = strlen(text);
    key = must_calloc(1, sizeof *key + length + 1);
    memcpy(key->text, text, length + 1);
    HASH_ADD_KEYPTR(hh, set->first, key->text, length, key);
    return key;
}

void key_set_remove(struct key_set *set, struct set_key *key) {
    HASH_DEL(set->first, key);
    free(key);
}

void key_set_add_all(struct key_set *set, const struct key_set *others) {
    KEY_SET_EACH (key, others) key_set_add(set, key->text);
}

size_t key_set_size(const struct key_set *set) {
    return HASH_COUNT(set->first);
}

void key_set_fini(struct key_set *set) {
    struct set_key *key = set->first;
    HASH_CLEAR(hh, set->first);
    for (struct set_key *next; key; key = next) {
        next = key->hh.next;
        free(key);
    }
}
