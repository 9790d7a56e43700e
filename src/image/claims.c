#include "image/claims.h"

#include "image/notices.h"
#include "image/pins.h"
#include "layer/layer_file.h"

static int pin(struct claims *c, const struct key_set *keys, dsec_error *err) {
    AUTO_KEY_SET struct key_set fresh = {0};
    KEY_SET_EACH (key, keys)
        if (!key_set_find(&c->pinned, key->text)) key_set_add(&fresh, key->text);
    key_set_add_all(&c->pinned, &fresh);
    pins_add(c->repository->pins, &fresh);
    return pins_post(c->repository->pins, err);
}

int claim_new(struct claims *c, const char *key, dsec_error *err) {
    AUTO_KEY_SET struct key_set keys = {0};
    key_set_add(&keys, key);
    key_set_add(&c->checked, key)->flag = true;
    return pin(c, &keys, err);
}

static int read_unusable(struct claims *c, dsec_error *err) {
    AUTO_LISTING struct store_listing damaged = {0};
    if (notices_read(&c->unusable, &c->notices_seen, c->repository, CONDEMNED_FOLDER, err) < 0 ||
        store_list(&damaged, c->repository->store, DAMAGED_FOLDER, err) < 0)
        return fault_not_of_request(err);
    for (size_t i = 0; i < damaged.count; i++)
        key_set_add(&c->unusable, object_key(PACKS_FOLDER, damaged.names[i]).text);
    return 0;
}

int claim_existing(bool *usable, struct claims *c, const struct key_set *keys, dsec_error *err) {
    AUTO_KEY_SET struct key_set unchecked = {0};
    KEY_SET_EACH (key, keys)
        if (!key_set_find(&c->checked, key->text)) key_set_add(&unchecked, key->text);
    if (unchecked.first && (pin(c, &unchecked, err) < 0 || read_unusable(c, err) < 0)) return error_code(err);
    KEY_SET_EACH (key, &unchecked) {
        uint64_t size;
        int code =
            key_set_find(&c->unusable, key->text) ? -ENOENT : store_size(&size, c->repository->store, key->text, err);
        if (code < 0 && code != -ENOENT) return fault_not_of_request(err);
        key_set_add(&c->checked, key->text)->flag = code == 0;
    }
    *usable = true;
    KEY_SET_EACH (key, keys) *usable = *usable && key_set_find(&c->checked, key->text)->flag;
    return 0;
}

void claims_fini(struct claims *c) {
    pins_drop(c->repository->pins, &c->pinned);
    key_set_fini(&c->pinned);
    key_set_fini(&c->checked);
    key_set_fini(&c->unusable);
    key_set_fini(&c->notices_seen);
}
