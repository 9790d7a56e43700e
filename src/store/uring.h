/* Reads of files under a directory through io_uring. The ring and its thread exist only while reads keep coming. */
#pragma once

#include "store/readers.h"

struct uring;

/* Only a read that succeeds in full is called back from here. The rest go to `fallback`, which can tell a missing
 * object from a missing store, as do all reads where io_uring is forbidden or too old. Both arguments are borrowed. */
struct uring *uring_new(const char *root, struct readers *fallback);
void uring_submit(struct uring *uring, struct store_read *read);
/* Waits for the reads that it still has. */
void uring_free(struct uring *uring);
