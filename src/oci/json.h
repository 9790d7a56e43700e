/* Reading the JSON that container tools write. Every accessor takes NULL, as jansson's own do. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

/* Skips a byte order mark. The error, -EINVAL, gives a position and quotes nothing, since the text may hold secrets. */
int json_parse(json_t **out, const void *data, size_t size, const char *what, dsec_error *err);
/* NULL for a member that is missing or null. Case is ignored where no name matches exactly, as in Go. */
json_t *json_member(json_t *object, const char *name);
/* NULL for anything but a string without NUL. */
const char *json_whole_string(json_t *value);
/* "" for a member that is not such a string. */
const char *json_text(json_t *object, const char *name);
