/* Where the body of a reply goes, hashed on its way. It outlasts a request, so that the next can resume. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/progress.h"

struct download {
    int fd;                      /* an empty regular file, or -1 to fill `memory` */
    const struct digest *digest; /* NULL if it is not known */
    uint64_t limit_bytes;
    bool has_size; /* the limit is the exact size */
    struct progress *progress;
    const char *step;

    struct buffer memory;
    uint64_t size_bytes;
    struct hasher *hasher;
};

/* -E2BIG past the limit. */
int download_append(struct download *download, const void *data, size_t size, dsec_error *err);
/* Only download_restart may add to it afterwards. */
void download_finish(struct digest *out, struct download *download);
/* Forgets what has come. The file is not cut, since a whole download overwrites all of it. */
void download_restart(struct download *download);
void download_fini(struct download *download);
#define AUTO_DOWNLOAD __attribute__((cleanup(download_fini)))
