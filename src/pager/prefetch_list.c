#include "pager/prefetch_list.h"

#include "base/memory.h"
#include "pager/pager.h"

#include <string.h>
#include <zstd.h>

#define MAGIC "dsecpref"
enum { DIGEST_DIGITS = 2 * DIGEST_BYTES };

struct header {
    char magic[8];
    uint32_t format, layer_count, entry_count;
};

static size_t plain_size(uint32_t layer_count, uint32_t entry_count) {
    return sizeof(struct header) + (size_t)layer_count * DIGEST_DIGITS + entry_count * sizeof(struct prefetch_entry);
}

void prefetch_list_encode(struct buffer *out, const struct prefetch_list *list, const struct digest *layers,
                          uint32_t layer_count) {
    AUTO_BUFFER struct buffer plain = {0};
    buffer_append(&plain, &(struct header){MAGIC, PREFETCH_FORMAT, layer_count, list->count}, sizeof(struct header));
    for (uint32_t i = 0; i < layer_count; i++) buffer_append(&plain, layers[i].hex, DIGEST_DIGITS);
    buffer_append(&plain, list->entries, list->count * sizeof *list->entries);

    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context) abort();
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size_t room = ZSTD_compressBound(buffer_size(&plain));
    size_t used = ZSTD_compress2(context, buffer_reserve(out, room), room, buffer_data(&plain), buffer_size(&plain));
    if (ZSTD_isError(used)) abort(); /* only for lack of memory */
    buffer_commit(out, used);
    ZSTD_freeCCtx(context);
}

static uint32_t place_of(const uint8_t *digits, const struct digest *layers, uint32_t layer_count) {
    uint32_t place = 0;
    while (place < layer_count && memcmp(layers[place].hex, digits, DIGEST_DIGITS) != 0) place++;
    return place;
}

bool prefetch_list_decode(struct prefetch_list *out, const void *bytes, size_t size, const struct digest *layers,
                          uint32_t layer_count) {
    unsigned long long length = ZSTD_getFrameContentSize(bytes, size); /* its errors are huge */
    if (length < sizeof(struct header) || length > plain_size(PAGER_STACK_LAYERS_MAX, PREFETCH_ENTRIES_MAX))
        return false;
    AUTO_FREE uint8_t *plain = must_realloc(NULL, length);
    if (ZSTD_decompress(plain, length, bytes, size) != length) return false;
    const struct header *header = (const struct header *)plain;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0 || header->format != PREFETCH_FORMAT ||
        header->layer_count > PAGER_STACK_LAYERS_MAX || plain_size(header->layer_count, header->entry_count) != length)
        return false;

    uint32_t places[PAGER_STACK_LAYERS_MAX];
    for (uint32_t i = 0; i < header->layer_count; i++)
        places[i] = place_of(plain + plain_size(i, 0), layers, layer_count);
    const struct prefetch_entry *entries = (const struct prefetch_entry *)(plain + plain_size(header->layer_count, 0));
    struct prefetch_list list = {must_calloc(header->entry_count, sizeof *entries)};
    for (const struct prefetch_entry *entry = entries; entry < entries + header->entry_count; entry++)
        if (entry->layer < header->layer_count && places[entry->layer] < layer_count)
            list.entries[list.count++] = (struct prefetch_entry){places[entry->layer], entry->chunk};
    *out = list;
    return true;
}

struct prefetch_list prefetch_lists_interleave(const struct prefetch_list *lists, size_t count) {
    uint32_t total = 0;
    for (size_t i = 0; i < count; i++) total += lists[i].count;
    struct prefetch_list all = {must_calloc(total, sizeof *all.entries)};
    for (uint32_t rank = 0; all.count < total; rank++)
        for (size_t i = 0; i < count; i++)
            if (rank < lists[i].count) all.entries[all.count++] = lists[i].entries[rank];
    return all;
}

static int by_bytes(const void *left, const void *right) {
    return memcmp(left, right, sizeof(struct prefetch_entry));
}

bool prefetch_list_adds_much(const struct prefetch_list *list, const uint32_t *sizes,
                             const struct prefetch_list *others, size_t other_count) {
    struct prefetch_list known = prefetch_lists_interleave(others, other_count);
    qsort(known.entries, known.count, sizeof *known.entries, by_bytes);
    uint64_t bytes = 0, new_bytes = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        bytes += sizes[i];
        if (!bsearch(&list->entries[i], known.entries, known.count, sizeof *known.entries, by_bytes))
            new_bytes += sizes[i];
    }
    free(known.entries);
    return new_bytes * 20 > bytes;
}
