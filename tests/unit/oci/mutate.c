#include "unit/oci/mutate.h"

#include "base/memory.h"
#include "unit/base/support.h"

#include <string.h>

enum { EDITS_MAX = 3, PIECE_MAX = 8 };

char *mutate(const char *text) {
    static const char marks[] = "\"\\{}[],:/@.-_= *09aZ\n\x1b\xff";
    size_t size = strlen(text);
    char *copy = must_calloc(size + (size_t)EDITS_MAX * PIECE_MAX + 1, 1);
    memcpy(copy, text, size + 1);
    for (uint64_t edits = 1 + random_below(EDITS_MAX); edits > 0 && *copy; edits--) {
        char *at = copy + random_below(strlen(copy));
        size_t rest = strlen(at), piece = 1 + random_below(rest < PIECE_MAX ? rest : PIECE_MAX);
        uint64_t kind = random_below(4);
        if (kind == 0) memmove(at, at + piece, rest - piece + 1);
        if (kind == 1) memmove(at + piece, at, rest + 1);
        if (kind == 2) memmove(at + 1, at, rest + 1);
        if (kind >= 2) *at = marks[random_below(sizeof marks - 1)];
    }
    /* Of just its size, so that a sanitizer sees a read past the end. */
    return must_realloc(copy, strlen(copy) + 1);
}
