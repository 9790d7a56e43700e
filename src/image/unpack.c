#include "image/unpack.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/room.h"
#include "image/staged_tree.h"
#include "layer/decompress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAR_BLOCK = 512 };

struct unpacking {
    const struct unpack_limits *limits;
    const atomic_bool *abandoned;
    struct decompressor *source;
    dsec_error source_failure; /* libarchive would replace its message with a vaguer one */
    struct archive *tar;
    struct staged_tree tree;
    uint64_t stream_bytes, file_bytes;
};

static int too_large(const struct unpacking *u, dsec_error *err) {
    return error_set(err, -E2BIG, "the archive unpacks to more than the limit of %" PRIu64 " MiB",
                     u->limits->bytes / MIB);
}

static la_ssize_t on_block_wanted(struct archive *tar, void *owner, const void **block) {
    (void)tar;
    struct unpacking *u = owner;
    if (*u->abandoned) error_describe(&u->source_failure, -ECANCELED, "the import was abandoned");
    if (u->source_failure.code < 0) return ARCHIVE_FATAL;
    ssize_t n = decompressor_read(block, u->source, &u->source_failure);
    if (n > 0 && (u->stream_bytes += (uint64_t)n) > u->limits->bytes) n = too_large(u, &u->source_failure);
    return n < 0 ? ARCHIVE_FATAL : n;
}

static int read_failure(const struct unpacking *u, dsec_error *err) {
    if (u->source_failure.code < 0) return error_set(err, u->source_failure.code, "%s", u->source_failure.message);
    if (u->stream_bytes == 0) return error_set(err, -EINVAL, "the archive is empty");
    if (archive_format(u->tar) == 0)
        return error_set(err, -EINVAL, "this is not a tar archive, plain or compressed with gzip, bzip2, xz or zstd");
    const char *why = archive_error_string(u->tar);
    return error_set(err, -EINVAL, "the archive is truncated or damaged: %s", why ? why : "a header cannot be read");
}

static int copy_data(struct unpacking *u, int fd, struct archive_entry *entry, dsec_error *err) {
    la_int64_t size = archive_entry_size(entry), offset;
    if (size < 0 || (uint64_t)size > u->limits->bytes - u->file_bytes) return too_large(u, err);
    u->file_bytes += (uint64_t)size;
    int status = room_check(fd, u->file_bytes + (uint64_t)size, err);
    if (status < 0) return status;
    const void *block;
    size_t length;
    while ((status = archive_read_data_block(u->tar, &block, &length, &offset)) == ARCHIVE_OK) {
        if (offset < 0 || offset > size || length > (uint64_t)(size - offset))
            return error_set(err, -EINVAL, "it holds data beyond its stated size");
        if (lseek(fd, offset, SEEK_SET) < 0 || fd_write_all(fd, block, length) < 0) return error_errno(err, "write it");
    }
    if (status != ARCHIVE_EOF) return read_failure(u, err);
    return ftruncate(fd, size) < 0 ? error_errno(err, "write it") : 0;
}

static int unpack_entry(struct unpacking *u, struct archive_entry *entry, dsec_error *err) {
    AUTO_FD int fd = -1;
    int code = staged_tree_add(&fd, &u->tree, entry, err);
    if (code < 0) return code;
    if (u->tree.made > u->limits->entries)
        return error_set(err, -E2BIG, "the archive has more than the limit of %" PRIu64 " entries", u->limits->entries);
    if (fd < 0) return room_check(u->tree.root_fd, u->file_bytes, err);
    code = copy_data(u, fd, entry, err);
    return code < 0 ? code : staged_tree_finish_file(&u->tree, entry, err);
}

/* In the C locale libarchive warns of every pax name beyond ASCII, and then hands over its bytes as they are. */
static bool warns_only_of_charset(struct archive *tar) {
    const char *warning = archive_error_string(tar);
    return warning && strstr(warning, "can't be converted");
}

static int unpack_entries(struct unpacking *u, dsec_error *err) {
    /* With this option the reader goes on to the end of the stream, so nothing after an end marker is lost. */
    if (archive_read_support_format_tar(u->tar) != ARCHIVE_OK ||
        archive_read_set_options(u->tar, "tar:read_concatenated_archives") != ARCHIVE_OK ||
        archive_read_open(u->tar, u, NULL, on_block_wanted, NULL) != ARCHIVE_OK)
        return read_failure(u, err);
    for (;;) {
        struct archive_entry *entry;
        int status = archive_read_next_header(u->tar, &entry);
        if (status == ARCHIVE_EOF) break;
        if (status != ARCHIVE_OK && !(status == ARCHIVE_WARN && warns_only_of_charset(u->tar)))
            return read_failure(u, err);
        const char *path = archive_entry_pathname(entry);
        if (!path) return error_set(err, -EINVAL, "the archive has an entry without a name");
        if (unpack_entry(u, entry, err) < 0) return error_wrap(err, "entry \"%.150s\"", path);
    }
    if (u->source_failure.code < 0) return read_failure(u, err);
    /* libarchive accepts an archive that was cut between two entries. */
    if (archive_filter_bytes(u->tar, 0) - archive_read_header_position(u->tar) < TAR_BLOCK)
        return error_set(err, -EINVAL, "the archive is truncated or damaged: it has no end marker");
    return u->tree.made == 0 ? error_set(err, -EINVAL, "the archive is empty") : 0;
}

static bool has_small_file(int root_fd, const char *name) {
    struct stat st;
    return fstatat(root_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode) && (size_t)st.st_size < MIB;
}

static bool is_docker_save(int root_fd) {
    if (!has_small_file(root_fd, "manifest.json")) return false;
    AUTO_FD int fd = openat(root_fd, "manifest.json", O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    json_auto_t *manifest = json_loadfd(fd, 0, NULL);
    return json_is_array(json_object_get(json_array_get(manifest, 0), "Layers"));
}

static int check_is_root(int root_fd, dsec_error *err) {
    bool is_oci = has_small_file(root_fd, "oci-layout") && has_small_file(root_fd, "index.json");
    const char *kind = is_docker_save(root_fd) ? "a `docker save` archive" : is_oci ? "an OCI image" : NULL;
    if (!kind) return 0;
    return error_set(err, -ENOTSUP,
                     "this is %s, not a root tarball, and this version cannot import it; "
                     "`docker export` writes a root tarball",
                     kind);
}

int unpack_archive(int root_fd, int tar_fd, const struct unpack_limits *limits, const atomic_bool *abandoned,
                   dsec_error *err) {
    struct unpacking u = {.limits = limits, .abandoned = abandoned};
    int code = staged_tree_init(&u.tree, root_fd, err);
    if (code == 0) code = decompressor_new(&u.source, tar_fd, err);
    if (code < 0) return code;
    u.tar = archive_read_new();
    code = u.tar ? unpack_entries(&u, err) : error_set(err, -ENOMEM, "no memory to read the archive");
    archive_read_free(u.tar);
    decompressor_free(u.source);
    int closed = staged_tree_fini(&u.tree, code < 0 ? NULL : err);
    if (code == 0) code = closed;
    return code < 0 ? code : check_is_root(root_fd, err);
}
