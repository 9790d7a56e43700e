#include "base/memory.h"
#include "node/node_private.h"

struct key *key_find(const struct node *node, const char *text) {
    struct key *key;
    HASH_FIND_STR(node->keys, text, key);
    return key;
}

struct key *key_new(struct node *node, const char *text, const uint8_t digest[SPEC_DIGEST_SIZE], uint32_t count) {
    struct key *key = must_new(struct key);
    key->text = must_strdup(text);
    memcpy(key->digest, digest, SPEC_DIGEST_SIZE);
    key->count = count;
    key->places = must_calloc(count, sizeof *key->places);
    HASH_ADD_KEYPTR(hh, node->keys, key->text, strlen(key->text), key);
    return key;
}

void key_bind(struct key *key, uint32_t index, struct sandbox *sandbox) {
    key->places[index].sandbox = sandbox;
    key->kept++;
    sandbox->key = key;
    sandbox->key_index = index;
}

void key_unbind(struct sandbox *sandbox, bool spent) {
    struct key *key = sandbox->key;
    if (!key) return;
    sandbox->key = NULL;
    key->places[sandbox->key_index] = (struct key_place){NULL, spent};
    if (--key->kept > 0) return;
    HASH_DEL(sandbox->node->keys, key);
    free(key->places);
    free(key->text);
    free(key);
}
