/* [REGISTRY/]REPOSITORY[:TAG][@DIGEST], by the grammar and with the defaults of Docker. */
#pragma once

#include "base/digest.h"

#define DOCKER_HUB "docker.io"

enum { REFERENCE_PART_MAX = 255, REFERENCE_TAG_MAX = 128 };

struct reference {
    char registry[REFERENCE_PART_MAX + 1]; /* HOST[:PORT] in lower case; DOCKER_HUB under any of its names */
    char repository[REFERENCE_PART_MAX + 1];
    char tag[REFERENCE_TAG_MAX + 1]; /* "" only beside a digest */
    struct digest digest;            /* "" if there is none */
};

/* Every part of the result is safe in a URL as it stands. */
int reference_parse(struct reference *out, const char *text, dsec_error *err);
/* Checks the HOST[:PORT] in the first `length` bytes, and gives the form that `struct reference` holds. */
bool reference_parse_registry(char out[REFERENCE_PART_MAX + 1], const char *text, size_t length);
bool reference_equal(const struct reference *left, const struct reference *right);
