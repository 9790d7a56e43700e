#include "layer/decompress.h"

#include "base/fd.h"
#include "base/memory.h"

#include <archive.h>
#include <stdbool.h>
#include <sys/param.h>
#include <zlib.h>

enum { BLOCK_BYTES = 256 * 1024, ZLIB_GZIP_ONLY = 16 };

struct decompressor {
    struct byte_source *source;
    dsec_error source_failure;
    size_t sniffed; /* bytes of `input` that were read to learn the format, and not yet passed on */
    /* libarchive does not check gzip's CRC, so it would unpack a damaged file without a word. zlib does. */
    bool is_gzip, between_members;
    z_stream gzip;
    struct archive *other;
    unsigned char input[BLOCK_BYTES], output[BLOCK_BYTES];
};

ssize_t byte_source_read(void *out, size_t size, struct byte_source *source, dsec_error *err) {
    ssize_t n;
    if (source->spool) {
        n = (ssize_t)MIN(size, source->size - source->consumed);
        if (spool_read(out, source->spool, source->offset + source->consumed, (size_t)n, err) < 0)
            return error_code(err);
    } else if ((n = fd_read_all(source->fd, out, size)) < 0) {
        return error_errno(err, "read the archive");
    }
    source->consumed += (uint64_t)n;
    return n;
}

static ssize_t read_input(struct decompressor *d) {
    size_t sniffed = d->sniffed;
    d->sniffed = 0;
    return sniffed ? (ssize_t)sniffed : byte_source_read(d->input, sizeof d->input, d->source, &d->source_failure);
}

static la_ssize_t on_input_wanted(struct archive *archive, void *owner, const void **block) {
    (void)archive;
    struct decompressor *d = owner;
    *block = d->input;
    ssize_t n = read_input(d);
    return n < 0 ? ARCHIVE_FATAL : n;
}

static int damaged(const struct decompressor *d, const char *why, dsec_error *err) {
    if (d->source_failure.code < 0) return error_set(err, d->source_failure.code, "%s", d->source_failure.message);
    return error_set(err, -EINVAL, "the archive is truncated or damaged: %s", why ? why : "it does not decompress");
}

static int open_other(struct decompressor *d, dsec_error *err) {
    d->other = archive_read_new();
    if (!d->other) return error_set(err, -ENOMEM, "no memory to read the archive");
    /* ARCHIVE_WARN would mean that the filter falls back on an external program. */
    if (archive_read_support_filter_bzip2(d->other) != ARCHIVE_OK ||
        archive_read_support_filter_xz(d->other) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(d->other) != ARCHIVE_OK ||
        archive_read_support_format_raw(d->other) != ARCHIVE_OK)
        return error_set(err, -ENOTSUP, "this node's libarchive was built without bzip2, xz or zstd");
    struct archive_entry *entry;
    if (archive_read_open(d->other, d, NULL, on_input_wanted, NULL) != ARCHIVE_OK ||
        archive_read_next_header(d->other, &entry) != ARCHIVE_OK)
        return damaged(d, archive_error_string(d->other), err);
    return 0;
}

static int start(struct decompressor *d, dsec_error *err) {
    ssize_t n = read_input(d);
    if (n < 0) return damaged(d, NULL, err);
    if (n == 0) return 0;
    d->sniffed = (size_t)n;
    if (n < 2 || d->input[0] != 0x1f || d->input[1] != 0x8b) return open_other(d, err);
    d->is_gzip = inflateInit2(&d->gzip, ZLIB_GZIP_ONLY + MAX_WBITS) == Z_OK;
    return d->is_gzip ? 0 : error_set(err, -ENOMEM, "no memory to read the archive");
}

int decompressor_new(struct decompressor **out, struct byte_source *source, dsec_error *err) {
    struct decompressor *d = must_new(struct decompressor);
    d->source = source;
    int code = start(d, err);
    if (code < 0) {
        decompressor_free(d);
        return code;
    }
    *out = d;
    return 0;
}

static ssize_t read_gzip(struct decompressor *d, dsec_error *err) {
    z_stream *z = &d->gzip;
    z->next_out = d->output;
    z->avail_out = sizeof d->output;
    while (z->avail_out == sizeof d->output) {
        if (z->avail_in == 0) {
            ssize_t n = read_input(d);
            if (n < 0) return damaged(d, NULL, err);
            if (n == 0) return d->between_members ? 0 : damaged(d, "the gzip stream ends early", err);
            z->next_in = d->input;
            z->avail_in = (uInt)n;
        }
        /* tar pads what it writes to a pipe with zeros, even when that is compressed. */
        if (d->between_members && *z->next_in == 0) {
            z->next_in++;
            z->avail_in--;
            continue;
        }
        int status = inflate(z, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END) return damaged(d, z->msg, err);
        d->between_members = status == Z_STREAM_END;
        if (d->between_members) inflateReset(z);
    }
    return (ssize_t)(sizeof d->output - z->avail_out);
}

ssize_t decompressor_read(const void **block, struct decompressor *d, dsec_error *err) {
    *block = d->output;
    if (d->is_gzip) return read_gzip(d, err);
    if (!d->other) return 0;
    la_ssize_t n = archive_read_data(d->other, d->output, sizeof d->output);
    return n < 0 ? damaged(d, archive_error_string(d->other), err) : n;
}

void decompressor_free(struct decompressor *d) {
    if (!d) return;
    if (d->is_gzip) inflateEnd(&d->gzip);
    archive_read_free(d->other);
    free(d);
}
