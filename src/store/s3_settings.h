/* Where a bucket is and how to get in, from the store's URL and the AWS_* variables. */
#pragma once

#include "base/error.h"

enum { S3_PREFIX_MAX = 500 }; /* with the longest key, within S3's 1024 bytes */

/* What may be NULL says so. */
struct s3_settings {
    char *bucket, *region;
    char *prefix;                  /* empty, or ends in a slash */
    char *origin;                  /* scheme://host */
    char *host;                    /* with its port, if one was given */
    char *bucket_path;             /* ends in a slash */
    char *access_key, *secret_key; /* both NULL for anonymous access */
    char *session_token;           /* or NULL */
    char *ca_bundle;               /* NULL for the system's */
    char *proxy;                   /* NULL for the one that libcurl finds in the environment */
};

/* `location` is what follows s3://. No message repeats what could be a secret. */
int s3_settings_init(struct s3_settings *settings, const char *location, dsec_error *err);
/* Also after s3_settings_init has failed. */
void s3_settings_fini(struct s3_settings *settings);
