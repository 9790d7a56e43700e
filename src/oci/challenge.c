#include "oci/challenge.h"

#include <stdbool.h>
#include <string.h>

#define SPACE " \t"

static bool is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

/* Returns what follows the value. */
static const char *read_value(char out[CHALLENGE_VALUE_SIZE], const char *text) {
    bool is_quoted = *text == '"';
    size_t length = 0;
    for (text += is_quoted; *text && !strchr(is_quoted ? "\"" : "," SPACE, *text); text++) {
        if (is_quoted && text[0] == '\\' && text[1]) text++;
        if (length < CHALLENGE_VALUE_SIZE - 1) out[length++] = *text;
    }
    out[length] = '\0';
    return text + (is_quoted && *text);
}

void challenge_parse(struct challenge *out, const char *header) {
    *out = (struct challenge){0};
    for (const char *at = header; *(at += strspn(at, "," SPACE));) {
        const char *word = at;
        size_t length = strcspn(at, "=," SPACE);
        at += length + strspn(at + length, SPACE);
        if (*at != '=') {
            if (out->scheme == CHALLENGE_BEARER) return;
            if (is_word(word, length, "Bearer")) out->scheme = CHALLENGE_BEARER;
            if (is_word(word, length, "Basic")) out->scheme = CHALLENGE_BASIC;
            continue;
        }
        char unused[CHALLENGE_VALUE_SIZE];
        char *value = out->scheme != CHALLENGE_BEARER    ? unused
                      : is_word(word, length, "realm")   ? out->realm
                      : is_word(word, length, "service") ? out->service
                      : is_word(word, length, "scope")   ? out->scope
                                                         : unused;
        at = read_value(value, at + 1 + strspn(at + 1, SPACE));
    }
}
