/* Memory that is released together: a result, an event, or the parts of a request. dsec_free finds the arena from any
 * of its allocations. Running out of memory is remembered, so a builder checks once, at its end. */
#pragma once

#include "base/error.h"

#include <dsec/client.h>
#include <protobuf-c/protobuf-c.h>

struct arena;

/* Every function here accepts the NULL that this returns without memory. */
struct arena *arena_new(void);
void arena_free(struct arena *arena);
void arena_release(struct arena **arena);
#define AUTO_ARENA __attribute__((cleanup(arena_release)))

/* -ENOMEM if anything has failed. */
int arena_check(const struct arena *arena, dsec_error *err);
/* Ends a builder: unless something has failed, or `out` is NULL, stores `result` there and gives up the arena. */
int arena_deliver(void *out, struct arena **arena, const void *result, dsec_error *err);

/* Zeroed, or NULL. */
void *arena_array(struct arena *arena, size_t count, size_t size);
#define arena_make(arena, type) ((type *)arena_array(arena, 1, sizeof(type)))
/* A copy with a NUL after it; empty on failure. */
dsec_bytes arena_bytes(struct arena *arena, const void *data, size_t size);
const char *arena_text(struct arena *arena, const char *text);

/* Keeps a decoded message, so that results can point into it. If that fails, it is freed and this returns false. */
bool arena_keep(struct arena *arena, ProtobufCMessage *take_message);
/* A deep copy of a message, or NULL. */
void *arena_copy_message(struct arena *arena, const void *message);

/* Keeps `other` for as long as `arena`, even once its owner has freed it. Nothing may be added to it afterwards. */
void arena_share(struct arena *arena, struct arena *other);

/* An array that grows. Zeroed means empty. */
struct growing {
    char *data;
    size_t size, capacity;
};

int growing_append(struct growing *g, const void *data, size_t size, dsec_error *err);
/* Moves the contents, followed by a NULL pointer's worth of zeros, into the arena without copying them. */
dsec_bytes growing_move(struct growing *g, struct arena *arena);
/* The same, for an array of pointers to text. */
dsec_strings growing_move_strings(struct growing *g, struct arena *arena);
void growing_fini(struct growing *g);
#define AUTO_GROWING __attribute__((cleanup(growing_fini)))
