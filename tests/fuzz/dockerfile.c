/* A Dockerfile, the expansion of its words, and those words as patterns of a .dockerignore. */
#include "workflow/dockerfile.h"

#include "base/pattern.h"
#include "fuzz/fuzz.h"
#include "workflow/expand.h"

static void expand(const struct instruction *instruction, struct pool *pool, char escape) {
    struct expansion plain = {pool, STRINGS("A=a b", "EMPTY="), STRINGS("P=/usr/lib/x.tar.gz"), '\\'}, own = plain;
    own.escape = escape;
    dsec_error err = {0};
    char *out;
    for (size_t i = 0; i < instruction->words.count; i++) {
        const char *word = instruction->words.items[i];
        accepted(expand_word(&out, &own, word, &err), &err);
        if (expand_word(&out, &plain, expand_quote(pool, word, false), &err) == 0) assert(strcmp(out, word) == 0);
    }
    for (size_t i = 0; i < instruction->heredoc_count; i++)
        accepted(expand_text(&out, &own, instruction->heredocs[i].body, &err), &err);
    const char *const *patterns = (const char *const *)instruction->words.items;
    patterns_exclude(patterns, instruction->words.count, "src/a/b/c/d/e/f/g/main.c");
    patterns_may_keep_beneath(patterns, instruction->words.count, "src/a");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_POOL struct pool pool = {0};
    struct dockerfile file;
    dsec_error err = {0};
    if (!accepted(dockerfile_parse(&file, &pool, (const char *)data, size, &err), &err)) return 0;
    for (size_t i = 0; i < file.count; i++) expand(&file.instructions[i], &pool, file.escape);
    return 0;
}
