/* AWS Signature Version 4. libcurl has its own, but how that encodes paths and queries differs between releases. */
#pragma once

#include "base/buffer.h"
#include "store/s3_settings.h"

#include <curl/curl.h>
#include <stdbool.h>
#include <time.h>

/* Percent-encodes in the one way that a signature accepts. */
void s3_encode(struct buffer *out, const char *text, bool keep_slashes);

struct s3_message {
    const char *method;
    const char *path, *query; /* encoded; the query is sorted by name, and may be empty */
    const void *body;
    size_t body_size;
    time_t time;
};

/* The Host header and, unless access is anonymous, those that sign the message. The caller frees the list. */
struct curl_slist *s3_sign(const struct s3_settings *settings, const struct s3_message *message);

/* As curl_slist_append, but aborts without memory. */
void s3_add_header(struct curl_slist **headers, const char *name, const char *value);
