/* What may be asked of a command, whether a sandbox's main one or an exec. */
#pragma once

#include "base/error.h"
#include "base/frame.h"

#include <protobuf-c/protobuf-c.h>

#define OUTPUT_LIMIT_DEFAULT ((uint64_t)4 << 20)
#define OUTPUT_LIMIT_MAX ((uint64_t)64 << 20)
#define DURATION_MAX_MS ((uint64_t)30 * 24 * 3600 * 1000)

struct words {
    const ProtobufCBinaryData *items;
    size_t count;
};

/* argv may be empty. */
int command_check(struct words argv, struct words env, const char *cwd, const char *user, dsec_error *err);
/* `what` names it in the message. */
int duration_check(const char *what, uint64_t ms, dsec_error *err);
int bytes_check(const char *what, ProtobufCBinaryData bytes, size_t max, dsec_error *err);

void words_append(struct buffer *tail, struct words words);
