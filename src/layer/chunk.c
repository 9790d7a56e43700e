#include "layer/chunk.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

/* A little above zstd's default of 3, since a chunk is compressed once and fetched by every node. */
enum { LEVEL = 5 };

/* Making a context costs as much as using it on a small chunk, so each thread keeps its own. */
static pthread_key_t encoder_key, decoder_key;
static pthread_once_t keys_made = PTHREAD_ONCE_INIT;

static void free_encoder(void *context) {
    ZSTD_freeCCtx(context);
}

static void free_decoder(void *context) {
    ZSTD_freeDCtx(context);
}

static void make_keys(void) {
    if (pthread_key_create(&encoder_key, free_encoder) || pthread_key_create(&decoder_key, free_decoder)) abort();
}

uint32_t chunk_encode(void *out, const void *content, size_t size) {
    pthread_once(&keys_made, make_keys);
    ZSTD_CCtx *context = pthread_getspecific(encoder_key);
    if (!context && (!(context = ZSTD_createCCtx()) || pthread_setspecific(encoder_key, context))) abort();
    size_t used = ZSTD_compressCCtx(context, out, CHUNK_STORED_MAX, content, size, LEVEL);
    if (ZSTD_isError(used)) abort(); /* only for lack of memory */
    return (uint32_t)used;
}

bool chunk_decode(void *out, const struct chunk *chunk, const void *stored, size_t stored_size) {
    pthread_once(&keys_made, make_keys);
    ZSTD_DCtx *context = pthread_getspecific(decoder_key);
    if (!context && (!(context = ZSTD_createDCtx()) || pthread_setspecific(decoder_key, context))) abort();
    if (ZSTD_decompressDCtx(context, out, chunk->size, stored, stored_size) != chunk->size) return false;
    uint8_t hash[DIGEST_BYTES];
    digest_raw(hash, out, chunk->size);
    return memcmp(hash, chunk->hash, sizeof hash) == 0;
}
