/* A piece is a chunk's content on its way from the store or the cache to the reads that want it, shared by every layer
 * that has that content. Every call needs the engine's lock. */
#pragma once

#include "pager/fetches.h"

/* One read's need of one chunk. Layers may keep the same content in different packs, so failures count here. */
struct want {
    struct read *read;
    const struct blob *blob;
    uint32_t index;
    uint64_t since_ns;
    const uint8_t *content; /* verified; it lasts until the want is released */
    uint32_t failures;
    uint32_t damages; /* the failures in which the store answered, but not with the chunk */
    struct piece *piece;
    struct want *prev, *next;
};

/* Whether it is on the node or on its way. */
bool pieces_have(struct engine *engine, const struct chunk *chunk);
/* Sets the want's content, or else reads_on_content is called when it has been set. */
void pieces_want(struct engine *engine, struct want *want);
void pieces_release(struct engine *engine, struct want *want);
/* Tries again, if it is time to. */
void pieces_retry(struct engine *engine, struct want *want);

/* Whether what no read wants yet could be fetched and kept. */
bool pieces_can_stock(const struct engine *engine);
/* Fetches into the cache, once, a chunk that pieces_have denies. */
void pieces_stock(struct engine *engine, const struct blob *blob, uint32_t index, enum purpose purpose);

/* Whether its fetch has yet to be sent for the first time. */
bool pieces_awaits_turn(const struct want *want);
/* A read that waits for the span, or NULL. */
const struct read *pieces_first_reader(const struct span *span);

void pieces_on_sent(const struct span *span, uint64_t now_ns);
/* Instead of being sent, since no read waits for it any more. */
void pieces_on_withdrawn(struct engine *engine, const struct span *span);
/* `stored` is borrowed. */
void pieces_on_fetched(struct engine *engine, struct stored stored);
void pieces_on_fetch_failed(struct engine *engine, const struct span *span, const dsec_error *failure, bool alone);

/* These take the first of `to_load` and `to_write`, and let go of the lock for a while. */
void pieces_load_one(struct engine *engine);
void pieces_write_one(struct engine *engine);
/* Frees content that no read wants, down to a size. */
void pieces_trim(struct engine *engine, uint64_t keep_bytes);
