/* Checks on what a caller passes in, and lists between the forms of the public header and of protobuf-c. */
#pragma once

#include "arena.h"

/* Copies a caller's option struct, of whatever version, over the `size` bytes at `out`. */
int options_load(void *out, size_t size, const void *given, uint32_t known_flags, const char *type, dsec_error *err);
#define OPTIONS_LOAD(out, type, given, known_flags, err) options_load(out, sizeof(type), given, known_flags, #type, err)

/* -EINVAL, naming `what`, if it is NULL or empty. */
int text_require(const char *text, const char *what, dsec_error *err);

/* To requests. The parts point into the caller's lists, where NULL is empty. */
size_t list_length(const char *const *list);
ProtobufCBinaryData bytes_of_text(const char *text);
ProtobufCBinaryData *bytes_of_list(size_t *count, struct arena *arena, const char *const *list);
/* `out` is the address of a map<string, string> field whose entries are of `entry_type`. */
int map_of_labels(void *out, size_t *count, struct arena *arena, const ProtobufCMessageDescriptor *entry_type,
                  const char *const *labels, dsec_error *err);

/* To results. The first points to the message's strings, and the others copy. */
const char *const *list_of_texts(struct arena *arena, char *const *texts, size_t count);
const char *text_of_bytes(struct arena *arena, ProtobufCBinaryData bytes);
const char *const *list_of_bytes(struct arena *arena, const ProtobufCBinaryData *items, size_t count);
const char *const *list_of_map(struct arena *arena, const void *entries, size_t count);
