#include "arena.h"

#include "base/memory.h"

#include <stdatomic.h>
#include <string.h>

struct block {
    struct arena *arena;
    struct block *earlier;
    ProtobufCMessage *message;
    char *buffer;
    struct arena *shared;
    max_align_t data[];
};

struct arena {
    struct block *blocks;
    _Atomic size_t sharers; /* besides its owner */
    bool failed;
};

/* The terminator of an empty text or an empty list. */
static const char *const nothing[1];

struct arena *arena_new(void) {
    return calloc(1, sizeof(struct arena));
}

void arena_free(struct arena *arena) {
    if (!arena || atomic_fetch_sub(&arena->sharers, 1) > 0) return;
    for (struct block *b = arena->blocks, *earlier; b; b = earlier) {
        earlier = b->earlier;
        protobuf_c_message_free_unpacked(b->message, NULL);
        free(b->buffer);
        arena_free(b->shared);
        free(b);
    }
    free(arena);
}

void arena_release(struct arena **arena) {
    arena_free(*arena);
    *arena = NULL;
}

void dsec_free(const void *result) {
    if (result) arena_free(CONTAINER_OF(result, struct block, data)->arena);
}

int arena_check(const struct arena *arena, dsec_error *err) {
    return arena && !arena->failed ? 0 : error_set(err, -ENOMEM, "out of memory");
}

int arena_deliver(void *out, struct arena **arena, const void *result, dsec_error *err) {
    int code = arena_check(*arena, err);
    if (code < 0 || !out) return code;
    memcpy(out, &result, sizeof result);
    *arena = NULL;
    return 0;
}

static struct block *add_block(struct arena *arena, size_t count, size_t size) {
    if (!arena) return NULL;
    size_t total;
    bool overflows =
        __builtin_mul_overflow(count, size, &total) || __builtin_add_overflow(total, sizeof(struct block), &total);
    struct block *b = overflows ? NULL : calloc(1, total);
    if (!b) {
        arena->failed = true;
        return NULL;
    }
    b->arena = arena;
    b->earlier = arena->blocks;
    arena->blocks = b;
    return b;
}

void *arena_array(struct arena *arena, size_t count, size_t size) {
    struct block *b = add_block(arena, count, size);
    return b ? b->data : NULL;
}

dsec_bytes arena_bytes(struct arena *arena, const void *data, size_t size) {
    char *copy = size ? arena_array(arena, size + 1, 1) : NULL;
    return copy ? (dsec_bytes){memcpy(copy, data, size), size} : (dsec_bytes){"", 0};
}

const char *arena_text(struct arena *arena, const char *text) {
    return arena_bytes(arena, text, strlen(text)).data;
}

bool arena_keep(struct arena *arena, ProtobufCMessage *take_message) {
    struct block *b = add_block(arena, 0, 0);
    if (b)
        b->message = take_message;
    else
        protobuf_c_message_free_unpacked(take_message, NULL);
    return b;
}

void *arena_copy_message(struct arena *arena, const void *message) {
    const ProtobufCMessage *from = message;
    AUTO_FREE uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(from));
    ProtobufCMessage *copy =
        bytes ? protobuf_c_message_unpack(from->descriptor, NULL, protobuf_c_message_pack(from, bytes), bytes) : NULL;
    return copy && arena_keep(arena, copy) ? copy : NULL;
}

void arena_share(struct arena *arena, struct arena *other) {
    struct block *b = other ? add_block(arena, 0, 0) : NULL;
    if (!b) return;
    b->shared = other;
    other->sharers++;
}

int growing_append(struct growing *g, const void *data, size_t size, dsec_error *err) {
    if (size == 0) return 0;
    size_t needed = g->size + size + sizeof nothing;
    if (needed > g->capacity) {
        size_t capacity = needed > 2 * g->capacity ? needed : 2 * g->capacity;
        char *moved = realloc(g->data, capacity);
        if (!moved) return error_set(err, -ENOMEM, "out of memory");
        g->data = moved;
        g->capacity = capacity;
    }
    memcpy(g->data + g->size, data, size);
    g->size += size;
    return 0;
}

dsec_bytes growing_move(struct growing *g, struct arena *arena) {
    struct block *b = g->data ? add_block(arena, 0, 0) : NULL;
    if (!b) return (dsec_bytes){(const char *)nothing, 0};
    dsec_bytes moved = {g->data, g->size};
    memset(g->data + g->size, 0, sizeof nothing);
    b->buffer = g->data;
    *g = (struct growing){0};
    return moved;
}

dsec_strings growing_move_strings(struct growing *g, struct arena *arena) {
    dsec_bytes items = growing_move(g, arena);
    return (dsec_strings){items.size / sizeof(char *), (const char *const *)items.data};
}

void growing_fini(struct growing *g) {
    free(g->data);
    *g = (struct growing){0};
}
