/* Lists of chunks: a layer's, with its EROFS metadata; a pack's; and one to prefetch. The last two are given the digest
 * and the compression that would otherwise turn every input away. */
#include "fuzz/fuzz.h"
#include "image/chunk_index.h"
#include "layer/erofs.h"
#include "pager/prefetch_list.h"
#include "unit/layer/workshop.h"

#include <zstd.h>

static void read_layer(const uint8_t *data, size_t size) {
    static struct workshop workshop;
    AUTO_FREE uint8_t *aligned = exact_copy(data, size);
    struct layer_view layer;
    dsec_error err = {0};
    if (!accepted(layer_view_init(&layer, aligned, size, &err), &err)) return;
    AUTO_FREE uint64_t *starts = layer_chunk_starts(&layer);
    assert(!layer.blob_bytes || layer_chunk_at(starts, layer.chunk_count, layer.blob_bytes - 1) < layer.chunk_count);
    for (uint32_t i = 0; i < layer.chunk_count; i++)
        assert(layer.chunks[i].size <= CHUNK_MAX &&
               (!layer.chunks[i].stored_size || layer.chunks[i].pack < layer.pack_count));
    erofs_is_empty(&layer);
    erofs_root_has(&layer, "trusted.overlay.opaque");
    workshop_reset(&workshop);
    blob_load(&workshop.layers[workshop.layer_count++].blob, &layer);
    accepted(erofs_read(&workshop.tree, &layer, &workshop.layers[0].blob, &err), &err);
    workshop_fini(&workshop);
}

static void read_pack_index(const uint8_t *data, size_t size) {
    AUTO_FREE uint8_t *sealed = memcpy(must_realloc(NULL, size + DIGEST_BYTES), data, size);
    const struct chunk *chunks;
    digest_raw(sealed + size, data, size);
    size_t count = chunk_index_parse(&chunks, sealed, size + DIGEST_BYTES);
    assert(count == 0 || (const uint8_t *)(chunks + count) <= sealed + size);
}

static void read_prefetch_list(const uint8_t *data, size_t size) {
    static ZSTD_CCtx *context;
    if (!context) context = ZSTD_createCCtx();
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    AUTO_FREE uint8_t *packed = must_realloc(NULL, ZSTD_compressBound(size));
    size_t packed_size = ZSTD_compress2(context, packed, ZSTD_compressBound(size), data, size);
    struct digest layer = {0};
    memset(layer.hex, '0', sizeof layer.hex - 1);
    struct prefetch_list list;
    if (!prefetch_list_decode(&list, packed, packed_size, &layer, 1)) return;
    for (uint32_t i = 0; i < list.count; i++) assert(list.entries[i].layer == 0);
    free(list.entries);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_layer(data, size);
    read_pack_index(data, size);
    read_prefetch_list(data, size);
    return 0;
}
