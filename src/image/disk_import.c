#include "image/disk_import.h"

#include "base/memory.h"
#include "image/qcow2.h"
#include "layer/bytes.h"
#include "layer/paths.h"

#include <inttypes.h>
#include <sys/param.h>

#define VHD_COOKIE "conectix"

enum { SECTOR = 512, TAR_MAGIC_AT = 257, BOOT_SIGNATURE_AT = 510, ISO_MARK_AT = 32769, PIECE_BYTES = 4096 };

static int unsupported(const char *format, dsec_error *err) {
    return error_set(err, -EINVAL, "this is a disk in the %s format, which is not supported; " CONVERT_DISK, format);
}

/* A mark beyond the first sector counts only if that is blank, since an archive has its files' data there. */
static int refuse_filesystem(const uint8_t *start, size_t size, dsec_error *err) {
    static const struct {
        const char *name;
        size_t offset;
        const char *mark;
    } filesystems[] = {{"XFS", 0, "XFSB"},
                       {"SquashFS", 0, "hsqs"},
                       {"EROFS", 1024, "\xe2\xe1\xf5\xe0"},
                       {"ext2, ext3 or ext4", 1080, "\x53\xef"},
                       {"Btrfs", 65600, "_BHRfS_M"}};
    bool starts_blank = size >= SECTOR && bytes_are_zero(start, SECTOR);
    if (starts_blank && bytes_have_at(start, size, ISO_MARK_AT, "CD001"))
        return error_set(err, -EINVAL,
                         "this is an ISO image that cannot boot as a disk, and a VM has no CD drive; "
                         "install it on a raw or qcow2 disk, and import that");
    for (size_t i = 0; i < COUNT_OF(filesystems); i++)
        if ((starts_blank || filesystems[i].offset == 0) &&
            bytes_have_at(start, size, filesystems[i].offset, filesystems[i].mark))
            return error_set(err, -EINVAL,
                             "this is a bare %s filesystem, with no partition table or boot sector; mount it and "
                             "import the directory, for a container or a microVM",
                             filesystems[i].name);
    return 0;
}

int disk_recognise(enum disk_format *out, const uint8_t *start, size_t size, dsec_error *err) {
    static const struct {
        const char *format;
        size_t offset;
        const char *mark;
    } others[] = {
        {"VMDK", 0, "KDMV"},    {"VMDK", 0, "COWD"},     {"VMDK", 0, "# Disk DescriptorFile"},
        {"VHD", 0, VHD_COOKIE}, {"VHDX", 0, "vhdxfile"}, {"VDI", 64, "\x7f\x10\xda\xbe"},
    };
    *out = DISK_NONE;
    /* An archive starts with a file's name, which could be anything. */
    if (bytes_have_at(start, size, TAR_MAGIC_AT, "ustar")) return 0;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (bytes_have_at(start, size, others[i].offset, others[i].mark)) return unsupported(others[i].format, err);
    if (bytes_have_at(start, size, 0, QCOW2_MAGIC))
        *out = DISK_QCOW2;
    else if (bytes_have_at(start, size, BOOT_SIGNATURE_AT, "\x55\xaa")) /* a disk with a GPT has an MBR too */
        *out = DISK_RAW;
    return *out == DISK_NONE ? refuse_filesystem(start, size, err) : 0;
}

struct receipt {
    struct spool *spool;
    struct hasher *hasher;
    uint64_t data_bytes;
    uint8_t partial[PIECE_BYTES]; /* the end of the file so far, if that is not a whole piece */
};

/* Pieces of zeros are neither written nor hashed, so each of the others is hashed with its place. */
static int keep_pieces(struct receipt *r, uint64_t offset, const uint8_t *data, size_t size, dsec_error *err) {
    for (size_t at = 0, run_start = 0; at < size;) {
        size_t length = MIN(size - at, PIECE_BYTES);
        bool is_zeros = bytes_are_zero(data + at, length);
        if (!is_zeros) {
            hasher_add(r->hasher, &(uint64_t){offset + at}, sizeof(uint64_t));
            hasher_add(r->hasher, data + at, length);
            r->data_bytes += length;
        }
        size_t run_end = is_zeros ? at : at + length;
        at += length;
        if (!is_zeros && at < size) continue;
        if (spool_write(r->spool, offset + run_start, data + run_start, run_end - run_start, err) < 0)
            return fault_not_of_request(err);
        run_start = at;
    }
    return 0;
}

/* Pieces are cut at the same places whatever sizes the blocks come in, so that equal disks get equal digests. */
static int keep_block(struct receipt *r, const uint8_t *block, size_t size, dsec_error *err) {
    while (size > 0) {
        size_t held = r->spool->size % PIECE_BYTES;
        bool is_whole = held == 0 && size >= PIECE_BYTES;
        size_t length = is_whole ? size - size % PIECE_BYTES : MIN(size, PIECE_BYTES - held);
        if (!is_whole) memcpy(r->partial + held, block, length);
        if ((held + length) % PIECE_BYTES == 0 &&
            keep_pieces(r, r->spool->size - held, is_whole ? block : r->partial, held + length, err) < 0)
            return error_code(err);
        r->spool->size += length;
        block += length;
        size -= length;
    }
    return 0;
}

/* A disk is mostly zeros, which cost nothing, so only the rest can make it a bomb. */
static int check_limits(const struct receipt *r, const struct unpack_limits *limits, uint64_t input_bytes,
                        dsec_error *err) {
    if (r->spool->size > limits->bytes)
        return error_set(err, -E2BIG,
                         "the disk's file is larger than the limit of %" PRIu64 " GiB; a qcow2 file may be smaller",
                         limits->bytes / GIB);
    if (r->data_bytes > limits->free_bytes + limits->ratio * input_bytes)
        return error_set(err, -E2BIG,
                         "the disk is an expansion bomb: it holds more data than the limit of %" PRIu64
                         " MiB plus %" PRIu64 " times its own size",
                         limits->free_bytes / MIB, limits->ratio);
    return 0;
}

static int receive(struct receipt *r, struct assembly *a, struct decompressor *stream, const struct byte_source *source,
                   dsec_error *err) {
    for (ssize_t n = 1; n > 0;) {
        const void *block = NULL;
        n = decompressor_read(&block, stream, err);
        /* After the read, so that the end of an abandoned upload is not taken for damage. */
        if (progress_report(a->progress, "read the disk", source->consumed, source->size, err) < 0 || n < 0 ||
            keep_block(r, block, (size_t)n, err) < 0 || check_limits(r, a->unpacker.limits, source->consumed, err) < 0)
            return error_code(err);
    }
    size_t held = r->spool->size % PIECE_BYTES;
    hasher_add(r->hasher, &r->spool->size, sizeof r->spool->size);
    return keep_pieces(r, r->spool->size - held, r->partial, held, err);
}

static uint64_t number_at(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

/* 0 if the sector is only a boot sector, whose code runs on where an MBR has its table. */
static uint64_t sectors_in_mbr(const uint8_t *sector) {
    enum { TABLE_AT = 446, ENTRY_BYTES = 16, ACTIVE = 0x80, TYPE_AT = 4, START_AT = 8, COUNT_AT = 12, TYPE_GPT = 0xee };
    uint64_t end = 0;
    for (const uint8_t *entry = sector + TABLE_AT; entry < sector + BOOT_SIGNATURE_AT; entry += ENTRY_BYTES) {
        if (entry[0] & ~ACTIVE) return 0;
        if (entry[TYPE_AT] != 0 && entry[TYPE_AT] != TYPE_GPT)
            end = MAX(end, number_at(entry + START_AT, 4) + number_at(entry + COUNT_AT, 4));
    }
    return end;
}

/* A GPT names the sector of its second copy, which is the last. */
static uint64_t sectors_in_gpt(const uint8_t *sector) {
    enum { OTHER_COPY_AT = 32 };
    return bytes_have_at(sector, SECTOR, 0, "EFI PART") ? number_at(sector + OTHER_COPY_AT, 8) + 1 : 0;
}

static int check_raw(const struct spool *spool, dsec_error *err) {
    uint8_t first[2 * SECTOR], last[SECTOR];
    if (spool_read(first, spool, 0, sizeof first, err) < 0 ||
        spool_read(last, spool, spool->size - SECTOR, SECTOR, err) < 0)
        return fault_not_of_request(err);
    /* A VHD of fixed size is a raw disk with a footer. */
    if (bytes_have_at(last, SECTOR, 0, VHD_COOKIE)) return unsupported("VHD", err);
    if (spool->size % SECTOR)
        return error_set(err, -EINVAL, "the raw disk is truncated: its size is not a multiple of %d bytes", SECTOR);
    if (MAX(sectors_in_mbr(first), sectors_in_gpt(first + SECTOR)) > spool->size / SECTOR)
        return error_set(err, -EINVAL, "the raw disk is truncated: it is shorter than its partition table says");
    return 0;
}

int disk_import(struct assembly *a, enum disk_format format, struct decompressor *stream,
                const struct byte_source *source, struct spool *spool, dsec_error *err) {
    struct receipt receipt = {spool, hasher_new()};
    struct digest digest;
    int code = receive(&receipt, a, stream, source, err);
    hasher_finish(&digest, receipt.hasher);
    if (code < 0) return code;
    uint64_t disk_bytes;
    code = format == DISK_QCOW2 ? qcow2_check(&disk_bytes, (struct qcow2_file){spool->fd, spool->size}, err)
                                : check_raw(spool, err);
    if (code < 0) return code;
    const char *path = format == DISK_QCOW2 ? DISK_QCOW2_PATH : DISK_RAW_PATH;
    file_tree_begin_layer(&a->tree);
    code = path_put_file(&a->tree, path, (struct inode){.size = spool->size}, err);
    file_tree_end_layer(&a->tree);
    return code < 0 ? code : assembly_add_disk(a, spool, &digest, err);
}
