/* Typed fields of a request's JSON. One that is null counts as missing. A mistake is remembered, so a reader checks
 * once, at its end. */
#pragma once

#include "base/error.h"
#include "workflow/pool.h"

#include <jansson.h>
#include <stdint.h>

struct fields {
    const json_t *object; /* may be NULL */
    struct pool *pool;
    dsec_error *err; /* whose code starts as 0 */
};

struct fields fields_of(const json_t *object, struct pool *pool, dsec_error *err);
struct fields field_object(struct fields f, const char *name);
/* These give the fallback if it is missing. */
char *field_text(struct fields f, const char *name, const char *fallback);
uint64_t field_number(struct fields f, const char *name, uint64_t fallback, uint64_t max);
bool field_flag(struct fields f, const char *name, bool fallback);
/* An array of strings, or one string. */
struct strings field_list(struct fields f, const char *name);
/* An object of strings, as NAME=VALUE. */
struct strings field_map(struct fields f, const char *name);
/* From base64, of either alphabet. `*size` is 0 if it is missing. */
uint8_t *field_bytes(size_t *size, struct fields f, const char *name);
/* What cannot be honoured is refused with -ENOTSUP, unless it is null, false, zero or empty. `known` has a space on
 * each side of each name. */
void fields_refuse_others(struct fields f, const char *known);
/* 0, or the first mistake's code. */
static inline int fields_check(struct fields f) {
    return f.err->code < 0 ? f.err->code : 0;
}

/* For replies. What is not UTF-8 becomes '?'. */
json_t *json_of_data(const void *data, size_t size);
json_t *json_of_text(const char *text);
json_t *json_of_base64(const void *data, size_t size);
json_t *json_of_strings(struct strings list);
json_t *json_of_time(int64_t unix_ms);
