/* One request to S3: making it, taking in its answer, and saying what a failure means. */
#pragma once

#include "store/s3_settings.h"
#include "store/s3_xml.h"
#include "store/transfers.h"

#include <stdbool.h>

struct s3_request {
    struct transfer transfer;

    /* The caller's. */
    const struct s3_settings *settings;
    const char *method;
    const char *key;   /* NULL for the bucket itself */
    const char *query; /* NULL, or encoded and sorted by name */
    const void *body;
    size_t body_size;
    /* A range of the object, if `size` is not 0. Otherwise an answer of up to `max_bytes` is added to `whole`. */
    uint64_t offset;
    size_t size;
    void *into;
    struct buffer *whole;
    size_t max_bytes;

    /* The answer. */
    long status;
    size_t received;      /* of the range, or the whole */
    uint64_t object_size; /* for a range; UINT64_MAX if the answer did not say */

    struct curl_slist *headers;
    struct buffer error_body;
    uint64_t position, range_start; /* in the object */
    bool has_range, has_enough, is_too_big;
    char bucket_region[S3_CODE_MAX];
};

/* Makes `transfer` ready to submit, but for its callback. */
void s3_request_prepare(struct s3_request *request);
/* Frees what the request holds. 0 if it was answered in full; -ENODATA if the object ends before the range does. */
int s3_request_finish(struct s3_request *request, CURLcode result, dsec_error *err);
