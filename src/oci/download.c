#include "oci/download.h"

#include "base/fd.h"

#include <inttypes.h>
#include <unistd.h>

int download_append(struct download *d, const void *data, size_t size, dsec_error *err) {
    if (size > d->limit_bytes - d->size_bytes)
        return error_set(err, -E2BIG, "the reply is longer than the limit of %" PRIu64 " bytes", d->limit_bytes);
    if (d->fd < 0)
        buffer_append(&d->memory, data, size);
    else if ((d->size_bytes == 0 && lseek(d->fd, 0, SEEK_SET) < 0) || fd_write_all(d->fd, data, size) < 0)
        return error_errno(err, "write the download to the node's disk");
    if (!d->hasher) d->hasher = hasher_new();
    hasher_add(d->hasher, data, size);
    d->size_bytes += size;
    return d->fd < 0 ? 0 : progress_report(d->progress, d->step, d->size_bytes, d->limit_bytes, err);
}

void download_finish(struct digest *out, struct download *d) {
    hasher_finish(out, d->hasher ? d->hasher : hasher_new());
    d->hasher = NULL;
}

void download_restart(struct download *d) {
    download_fini(d);
    d->size_bytes = 0;
}

void download_fini(struct download *d) {
    struct digest unused;
    if (d->hasher) download_finish(&unused, d);
    buffer_fini(&d->memory);
}
