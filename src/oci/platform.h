/* The system and processor that an image is built for. */
#pragma once

#include "oci/json.h"

#include <stdbool.h>

enum { PLATFORM_PART_SIZE = 32, PLATFORM_TEXT_SIZE = 3 * PLATFORM_PART_SIZE };

/* Under Go's names: amd64, not x86_64. */
struct platform {
    char os[PLATFORM_PART_SIZE], architecture[PLATFORM_PART_SIZE], variant[PLATFORM_PART_SIZE];
};

/* OS/ARCH[/VARIANT] or ARCH; "" is this machine's. */
int platform_parse(struct platform *out, const char *text, dsec_error *err);
/* From a config, or from the `platform` of a descriptor. What it leaves out is "". */
void platform_from_json(struct platform *out, json_t *object);
void platform_format(char out[PLATFORM_TEXT_SIZE], const struct platform *platform);
/* 0 for the same platform, more for each older variant, and negative for one that `wanted` cannot run. */
int platform_distance(const struct platform *wanted, const struct platform *offered);
