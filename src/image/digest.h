/* SHA-256, as lower-case hexadecimal text. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

struct digest {
    char hex[65];
};

#define DIGEST_PREFIX "sha256:"

void digest_of_bytes(struct digest *out, const void *data, size_t size);
/* From the descriptor's position to its end. */
int digest_of_file(struct digest *out, int fd, dsec_error *err);
/* Takes DIGEST_PREFIX and exactly 64 digits, so the result is safe as a file name. */
bool digest_parse(struct digest *out, const char *text);
