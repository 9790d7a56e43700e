#include "cli/allocate.h"

#include "cli/status.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void out_of_memory(void) {
    fputs("dsec: out of memory\n", stderr);
    exit(STATUS_PLATFORM);
}

void *allocate(size_t size) {
    return reallocate(NULL, size);
}

void *allocate_zeroed(size_t size) {
    return memset(allocate(size), 0, size);
}

void *reallocate(void *memory, size_t size) {
    memory = realloc(memory, size ? size : 1);
    if (!memory) out_of_memory();
    return memory;
}

char *allocate_text(const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) out_of_memory();
    return text;
}

void text_builder_begin(struct text_builder *b) {
    b->stream = open_memstream(&b->data, &b->size);
    if (!b->stream) out_of_memory();
}

char *text_builder_end(struct text_builder *b) {
    if (ferror(b->stream) || fclose(b->stream) != 0) out_of_memory();
    return b->data;
}
