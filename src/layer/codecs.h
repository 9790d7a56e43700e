/* gzip, bzip2, xz and zstd behind one interface. libarchive's own filters will not do: they leave gzip's checksum
 * unchecked, and undo one compression inside another, where no limit can see how much passes between them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each size is under 4 GiB. */
struct codec_flow {
    const uint8_t *input;
    size_t input_size;
    uint8_t *output;
    size_t output_room;
};

struct codec {
    const char *name;
    void *(*begin)(void);
    /* Advances the flow. Returns whether the stream has ended and its checksum has held; sets *why if it is damaged. */
    bool (*decode)(void *stream, struct codec_flow *flow, const char **why);
    void (*end)(void *stream);
};

/* By the first bytes of a file. NULL if it is not compressed. */
const struct codec *codec_of(const uint8_t *start, size_t size);
