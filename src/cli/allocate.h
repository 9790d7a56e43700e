/* Memory for the command line. Without it the process exits with STATUS_PLATFORM, since dying of SIGABRT would look
 * like a command's own ending. So these stand in for the must_ functions of base/memory.h. */
#pragma once

#include "base/memory.h"

#include <stddef.h>
#include <stdio.h>

void *allocate(size_t size) __attribute__((returns_nonnull));
void *allocate_zeroed(size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t size) __attribute__((returns_nonnull));
char *allocate_text(const char *format, ...) __attribute__((returns_nonnull, format(printf, 1, 2)));

/* Text that is built with stdio. `data` and `size` are valid after text_builder_end; the caller frees `data`. */
struct text_builder {
    FILE *stream;
    char *data;
    size_t size;
};

void text_builder_begin(struct text_builder *b);
char *text_builder_end(struct text_builder *b);
