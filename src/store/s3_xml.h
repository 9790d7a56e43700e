/* The two kinds of XML that S3 answers with. */
#pragma once

#include "store/store.h"

enum { S3_CODE_MAX = 64 };

/* The Code of an error, such as NoSuchKey, or "" if there is none. The rest is left out: it can quote credentials. */
void s3_parse_error(char code[S3_CODE_MAX], const struct buffer *body);

/* Adds the names that a page of ListObjectsV2 has after `prefix`. `*token` is that of this page, or NULL for the
 * first, and is replaced by that of the next, or NULL after the last. The caller frees it. */
int s3_parse_page(struct store_listing *out, char **token, const struct buffer *body, const char *prefix,
                  dsec_error *err);
