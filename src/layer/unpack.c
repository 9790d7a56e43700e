#include "layer/unpack.h"

#include "base/memory.h"
#include "layer/bytes.h"
#include "layer/paths.h"
#include "layer/tar_entry.h"

#include <archive.h>
#include <inttypes.h>
#include <string.h>

enum { TAR_BLOCK = 512 };
/* libarchive keeps all of an entry's headers in memory, and a sparse file's map takes ten times its size there. */
#define HEADERS_MAX (8 * MIB)

/* Real layers compress by a factor of 2 to 10, and zeros by 1,000 or more. */
const struct unpack_limits unpack_default_limits = {
    .bytes = 128 * GIB, .entries = 4000000, .memory_bytes = 2 * GIB, .free_bytes = 2 * GIB, .ratio = 200};

struct unpacking {
    struct unpacker *unpacker;
    struct unpack_request *request;
    struct decompressor *source;
    dsec_error source_failure; /* libarchive would replace its message with a vaguer one */
    struct hasher *hasher;
    struct archive *tar;
    struct dentry *top;
    uint64_t counted_bytes, stream_bytes, padding_bytes, entry_count;
    uint64_t header_bytes; /* of the entry that is being looked for */
    bool is_in_headers, has_ended;
};

static int too_large(const struct unpacking *u, dsec_error *err) {
    return error_set(err, -E2BIG, "the image unpacks to more than the limit of %" PRIu64 " MiB",
                     u->unpacker->limits->bytes / MIB);
}

static ssize_t read_stream(const void **block, struct unpacking *u, dsec_error *err) {
    const struct unpack_limits *limits = u->unpacker->limits;
    const struct byte_source *source = &u->request->source;
    if (u->has_ended) return 0;
    uint64_t consumed_before = u->counted_bytes;
    ssize_t n = decompressor_read(block, u->source, err);
    u->counted_bytes = source->consumed;
    if (!source->is_nested) u->unpacker->input_bytes += u->counted_bytes - consumed_before;
    /* After the read, so that the end of an abandoned upload is not taken for damage. */
    if (progress_report(u->unpacker->progress, u->request->step, source->consumed, source->size, err) < 0 || n < 0)
        return error_code(err);
    u->has_ended = n == 0;
    u->stream_bytes += (uint64_t)n;
    if ((u->unpacker->stream_bytes += (uint64_t)n) > limits->bytes) return too_large(u, err);
    if (u->unpacker->stream_bytes > limits->free_bytes + limits->ratio * u->unpacker->input_bytes)
        return error_set(err, -E2BIG,
                         "the archive is an expansion bomb: it unpacks to more than the limit of %" PRIu64
                         " MiB plus %" PRIu64 " times its own size",
                         limits->free_bytes / MIB, limits->ratio);
    if (u->is_in_headers && !bytes_are_zero(*block, (size_t)n) && (u->header_bytes += (uint64_t)n) > HEADERS_MAX)
        return error_set(err, -E2BIG, "the headers of an entry are longer than %zu MiB", HEADERS_MAX / MIB);
    hasher_add(u->hasher, *block, (size_t)n);
    return n;
}

static la_ssize_t on_block_wanted(struct archive *tar, void *owner, const void **block) {
    (void)tar;
    static const char zeros[3 * TAR_BLOCK];
    struct unpacking *u = owner;
    ssize_t n = u->source_failure.code < 0 ? -1 : read_stream(block, u, &u->source_failure);
    if (n != 0 || !u->request->is_oci_layer || u->padding_bytes > 0) return n < 0 ? ARCHIVE_FATAL : n;
    /* Some builders stop right after the last file's data, which Docker accepts and libarchive does not. */
    *block = zeros;
    u->padding_bytes = -u->stream_bytes % TAR_BLOCK + 2 * TAR_BLOCK;
    return (la_ssize_t)u->padding_bytes;
}

static int damaged(const char *why, dsec_error *err) {
    return error_set(err, -EINVAL, "the archive is truncated or damaged: %s", why ? why : "a header cannot be read");
}

static int read_failure(const struct unpacking *u, dsec_error *err) {
    if (u->source_failure.code < 0) return error_set(err, u->source_failure.code, "%s", u->source_failure.message);
    if (u->stream_bytes == 0) return error_set(err, -EINVAL, "the archive is empty");
    if (archive_format(u->tar) == 0)
        return error_set(err, -EINVAL, "this is not a tar archive%s, plain or compressed with gzip, bzip2, xz or zstd",
                         u->request->is_oci_layer ? "" : ", a qcow2 file or a raw disk with a partition table");
    return damaged(archive_error_string(u->tar), err);
}

static int copy_data(struct unpacking *u, struct inode *file, struct archive_entry *entry, dsec_error *err) {
    struct spool *spool = u->request->spool;
    la_int64_t size = archive_entry_size(entry), offset;
    if (size < 0 || (uint64_t)size > u->unpacker->limits->bytes - u->unpacker->file_bytes) return too_large(u, err);
    u->unpacker->file_bytes += (uint64_t)size;
    file->size = (uint64_t)size;
    file->offset = spool->size;
    spool->size += file->size;
    uint64_t stream_end = (uint64_t)archive_filter_bytes(u->tar, 0);
    const void *block;
    size_t length;
    int status;
    while ((status = archive_read_data_block(u->tar, &block, &length, &offset)) == ARCHIVE_OK) {
        if (offset < 0 || offset > size || length > (uint64_t)(size - offset))
            return error_set(err, -EINVAL, "it holds data beyond its stated size");
        if ((stream_end += length) > u->stream_bytes) return damaged("its data ends early", err);
        if (spool_write(spool, file->offset + (uint64_t)offset, block, length, err) < 0) return error_code(err);
    }
    return status == ARCHIVE_EOF ? 0 : read_failure(u, err);
}

static int unpack_entry(struct unpacking *u, struct archive_entry *entry, dsec_error *err) {
    const struct unpack_limits *limits = u->unpacker->limits;
    struct file_tree *tree = u->unpacker->tree;
    struct inode *file = NULL;
    if (tar_entry_apply(&file, tree, u->top, entry, u->request->is_oci_layer || u->request->has_whiteouts, err) < 0)
        return error_code(err);
    if (++u->unpacker->headers > limits->entries || tree->entries > limits->entries)
        return error_set(err, -E2BIG, "the image has more than the limit of %" PRIu64 " entries", limits->entries);
    if (tree->memory_bytes > limits->memory_bytes)
        return error_set(err, -E2BIG, "the image's names and attributes exceed the limit of %" PRIu64 " MiB",
                         limits->memory_bytes / MIB);
    return file ? copy_data(u, file, entry, err) : 0;
}

/* In the C locale libarchive warns of every pax name beyond ASCII, and then hands over its bytes as they are. */
static bool warns_only_of_charset(struct archive *tar) {
    const char *warning = archive_error_string(tar);
    return warning && strstr(warning, "can't be converted");
}

static int check_end(struct unpacking *u, dsec_error *err) {
    const void *rest;
    while (u->source_failure.code == 0 && read_stream(&rest, u, &u->source_failure) > 0) continue;
    if (u->source_failure.code < 0) return read_failure(u, err);
    if (u->request->is_oci_layer) return 0;
    /* libarchive accepts an archive that was cut between two entries. */
    if (u->entry_count > 0 && archive_filter_bytes(u->tar, 0) - archive_read_header_position(u->tar) < TAR_BLOCK)
        return damaged("it has no end marker", err);
    return u->entry_count == 0 ? error_set(err, -EINVAL, "the archive is empty") : 0;
}

static int unpack_entries(struct unpacking *u, dsec_error *err) {
    /* With this option nothing after an end marker is lost. Docker stops at a layer's first. */
    const char *options = u->request->is_oci_layer ? "" : "tar:read_concatenated_archives";
    if (archive_read_support_format_tar(u->tar) != ARCHIVE_OK ||
        archive_read_set_options(u->tar, options) != ARCHIVE_OK ||
        archive_read_open(u->tar, u, NULL, on_block_wanted, NULL) != ARCHIVE_OK)
        return read_failure(u, err);
    for (;; u->entry_count++) {
        struct archive_entry *entry;
        u->header_bytes = 0;
        u->is_in_headers = true;
        int status = archive_read_next_header(u->tar, &entry);
        u->is_in_headers = false;
        if (status == ARCHIVE_EOF) return check_end(u, err);
        if (status != ARCHIVE_OK && !(status == ARCHIVE_WARN && warns_only_of_charset(u->tar)))
            return read_failure(u, err);
        const char *path = archive_entry_pathname(entry);
        if (!path) return error_set(err, -EINVAL, "the archive has an entry without a name");
        if (unpack_entry(u, entry, err) < 0) return error_wrap(err, "entry \"%.150s\"", path);
    }
}

int unpack_archive(struct digest *diff_id, struct unpacker *unpacker, struct unpack_request *request, dsec_error *err) {
    struct file_tree *tree = unpacker->tree;
    struct unpacking u = {unpacker, request, request->stream, .top = tree->root};
    file_tree_begin_layer(tree);
    if ((request->path && path_to_directory(&u.top, tree, tree->root, request->path, true, err) < 0) ||
        (!u.source && decompressor_new(&u.source, &request->source, unpacker->progress, err) < 0))
        return error_code(err);
    u.hasher = hasher_new();
    u.tar = archive_read_new();
    int code = u.tar ? unpack_entries(&u, err) : error_set(err, -ENOMEM, "no memory to read the archive");
    archive_read_free(u.tar);
    if (!request->stream) decompressor_free(u.source);
    hasher_finish(diff_id, u.hasher);
    file_tree_end_layer(tree);
    return code;
}
