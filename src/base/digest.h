/* SHA-256. This is a target of its own, dsec_digest, since it needs OpenSSL. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DIGEST_BYTES = 32 };

/* In lower case. */
struct digest {
    char hex[2 * DIGEST_BYTES + 1];
};

#define DIGEST_PREFIX "sha256:"

void digest_raw(uint8_t out[DIGEST_BYTES], const void *data, size_t size);
void digest_of_bytes(struct digest *out, const void *data, size_t size);
/* From the descriptor's position to its end. */
int digest_of_file(struct digest *out, int fd, dsec_error *err);
/* These take exactly 64 digits, the first after DIGEST_PREFIX, so the result is safe as a file name. */
bool digest_parse(struct digest *out, const char *text);
bool digest_parse_hex(struct digest *out, const char *text);
bool digest_equal(const struct digest *left, const struct digest *right);

/* For data that comes in pieces. */
struct hasher;

struct hasher *hasher_new(void);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
/* Frees the hasher. */
void hasher_finish(struct digest *out, struct hasher *take_hasher);
