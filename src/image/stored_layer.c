#include "image/stored_layer.h"

#include "base/memory.h"

#include <zstd.h>

/* Metadata is small and is fetched whole by every node, so it is worth more effort than data. */
enum { LEVEL = 9 };

static int damaged(dsec_error *err) {
    return error_set(err, -EBADMSG, "it is damaged in the store; import the image again");
}

int stored_layer_get(struct stored_layer *out, struct repository *r, const struct digest *digest, dsec_error *err) {
    AUTO_BUFFER struct buffer stored = {0};
    int code = store_get(&stored, r->store, object_key(LAYERS_FOLDER, digest->hex).text, LAYER_FILE_MAX, err);
    if (code == -ENOENT) return error_set(err, code, "it is missing from the store; import the image again");
    if (code < 0) return fault_not_of_request(err);
    out->stored_bytes = buffer_size(&stored);
    unsigned long long size = ZSTD_getFrameContentSize(buffer_data(&stored), out->stored_bytes);
    if (size > LAYER_FILE_MAX ||
        ZSTD_decompress(buffer_reserve(&out->file, size), size, buffer_data(&stored), out->stored_bytes) != size)
        return damaged(err);
    buffer_commit(&out->file, size);
    digest_of_bytes(&out->digest, buffer_data(&out->file), size);
    return digest_equal(&out->digest, digest) ? layer_view_init(&out->view, buffer_data(&out->file), size, err)
                                              : damaged(err);
}

int stored_layer_put(struct stored_layer *layer, struct claims *claims, dsec_error *err) {
    const uint8_t *file = buffer_data(&layer->file);
    size_t size = buffer_size(&layer->file), room = ZSTD_compressBound(size);
    if (layer_view_init(&layer->view, file, size, err) < 0) return error_code(err);
    digest_of_bytes(&layer->digest, file, size);
    AUTO_FREE void *stored = must_realloc(NULL, room);
    layer->stored_bytes = ZSTD_compress(stored, room, file, size, LEVEL);
    if (ZSTD_isError(layer->stored_bytes)) abort(); /* only for lack of memory */
    struct object_key key = object_key(LAYERS_FOLDER, layer->digest.hex);
    if (claim_new(claims, key.text, err) < 0 ||
        store_put(claims->repository->store, key.text, stored, layer->stored_bytes, err) < 0)
        return fault_not_of_request(err);
    return 0;
}

void stored_layer_fini(struct stored_layer *layer) {
    buffer_fini(&layer->file);
}

void layer_list_objects(struct key_set *keys, const struct digest *digest, const struct layer_view *view) {
    key_set_add(keys, object_key(LAYERS_FOLDER, digest->hex).text);
    for (uint32_t i = 0; i < view->pack_count; i++) key_set_add(keys, pack_key(&view->packs[i]).text);
}
