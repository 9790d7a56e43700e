/* Inodes come first, with their attributes and small tails, in the order of the selection; then the whole blocks of
 * large directories. The first pass gives each inode its place, and the second writes it. */
#include "layer/erofs.h"

#include "base/memory.h"
#include "layer/xattrs.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { INODES_AT = EROFS_SUPER_AT + sizeof(struct erofs_super) + sizeof(struct erofs_device) };

struct writer {
    const struct selection *selection;
    struct inode whiteout; /* one for them all */
    uint8_t *image;        /* NULL in the first pass */
    uint64_t inodes_end, next_block;
};

/* An inode as it will be stored. */
struct record {
    struct inode *inode;
    uint32_t links;
    struct buffer xattrs, data; /* the data of a directory or a symlink */
};

struct name {
    const char *text;
    const struct inode *inode;
};

static uint8_t type_of(uint32_t mode) {
    static const uint32_t types[] = {0, S_IFREG, S_IFDIR, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK};
    uint8_t type = COUNT_OF(types) - 1;
    while (type > 0 && types[type] != (mode & S_IFMT)) type--;
    return type;
}

static void add_directory_block(struct buffer *data, const struct name *names, size_t count) {
    static const char zeros[LAYER_BLOCK];
    buffer_append(data, zeros, -buffer_size(data) % LAYER_BLOCK);
    size_t name_at = count * sizeof(struct erofs_dirent);
    for (size_t i = 0; i < count; name_at += strlen(names[i++].text)) {
        struct erofs_dirent dirent = {names[i].inode->nid, (uint16_t)name_at, type_of(names[i].inode->mode)};
        buffer_append(data, &dirent, sizeof dirent);
    }
    for (size_t i = 0; i < count; i++) buffer_append_text(data, names[i].text);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct name *)left)->text, ((const struct name *)right)->text);
}

static void mark(struct record *r, const char *name, const char *value) {
    int code = xattrs_add(&r->xattrs, name, value, strlen(value), NULL);
    assert(code == 0);
}

static void describe_directory(struct record *r, struct writer *w, const struct dentry *directory) {
    uint32_t since = w->selection->since, whiteouts = 0;
    size_t count;
    AUTO_FREE struct dentry **children = dentry_children(&count, directory, since);
    AUTO_FREE struct name *names = must_calloc(count + 2, sizeof *names);
    r->links = 2;
    for (size_t i = 0; i < count; i++) {
        names[i] = (struct name){children[i]->name, children[i]->inode ? children[i]->inode : &w->whiteout};
        whiteouts += !children[i]->inode;
        r->links += dentry_is_directory(children[i]);
    }
    names[count++] = (struct name){".", directory->inode};
    names[count++] = (struct name){"..", directory->parent->inode};
    qsort(names, count, sizeof *names, compare_names);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t used = 0; end < count; end++)
            if ((used += sizeof(struct erofs_dirent) + strlen(names[end].text)) > LAYER_BLOCK) break;
        add_directory_block(&r->data, names + first, end - first);
    }
    if (!w->image) w->whiteout.links += whiteouts;
    if (whiteouts > 0) mark(r, XATTR_HAS_WHITEOUTS, "");
    if (directory->opaque_in >= since && directory->depth > 0) mark(r, XATTR_OPAQUE, "y");
    if (directory->stated_in < since) mark(r, XATTR_IMPLIED, "");
}

static uint32_t chunk_format_for(uint64_t size) {
    uint32_t bits = 0;
    while ((uint64_t)LAYER_BLOCK << bits < size) bits++;
    return EROFS_CHUNK_INDEXES | bits;
}

static void put(struct writer *w, uint64_t at, const void *data, size_t size) {
    if (w->image && size > 0) memcpy(w->image + at, data, size);
}

static void put_record(struct writer *w, const struct record *r) {
    struct inode *inode = r->inode;
    size_t xattrs_size = buffer_size(&r->xattrs), data_size = buffer_size(&r->data);
    size_t head_size = sizeof(struct erofs_inode) + (xattrs_size ? EROFS_XATTR_HEADER + xattrs_size : 0);
    struct erofs_inode stored = {EROFS_PLAIN,
                                 (uint16_t)(xattrs_size ? xattrs_size / 4 + 1 : 0),
                                 (uint16_t)inode->mode,
                                 .size = S_ISREG(inode->mode) ? inode->size : data_size,
                                 .place = inode->device,
                                 .uid = inode->uid,
                                 .gid = inode->gid,
                                 .mtime = inode->mtime,
                                 .mtime_nsec = inode->mtime_nsec,
                                 .links = r->links};
    struct erofs_extent extent = {.device = 1, .block = (uint32_t)(inode->offset / LAYER_BLOCK)};
    const void *tail = NULL;
    size_t tail_at = head_size, tail_size = 0;
    if (S_ISREG(inode->mode) && inode->size > 0) {
        stored.format = EROFS_CHUNKED;
        stored.place = chunk_format_for(inode->size);
        tail = &extent;
        tail_at = roundup(head_size, sizeof extent);
        tail_size = sizeof extent;
    } else if (data_size % LAYER_BLOCK > 0 && head_size + data_size % LAYER_BLOCK <= LAYER_BLOCK) {
        stored.format = EROFS_INLINE;
        tail_size = data_size % LAYER_BLOCK;
        data_size -= tail_size;
        tail = buffer_data(&r->data) + data_size;
    }
    if (data_size > 0) stored.place = (uint32_t)w->next_block;
    put(w, w->next_block * LAYER_BLOCK, buffer_data(&r->data), data_size);
    w->next_block += howmany(data_size, LAYER_BLOCK);

    /* The kernel wants an inline tail in its inode's block. */
    uint64_t at = w->inodes_end;
    if (at % LAYER_BLOCK + tail_at + tail_size > LAYER_BLOCK) at = roundup(at, LAYER_BLOCK);
    inode->nid = at / EROFS_SLOT;
    put(w, at, &stored, sizeof stored);
    put(w, at + head_size - xattrs_size, buffer_data(&r->xattrs), xattrs_size);
    put(w, at + tail_at, tail, tail_size);
    w->inodes_end = roundup(at + tail_at + tail_size, EROFS_SLOT);
}

static void put_inodes(struct writer *w) {
    w->inodes_end = INODES_AT;
    for (size_t i = 0; i < w->selection->count; i++) {
        const struct dentry *dentry = w->selection->dentries[i];
        struct record r = {dentry->inode, dentry->inode->links};
        buffer_append(&r.xattrs, r.inode->xattrs, r.inode->xattrs_size);
        if (S_ISDIR(r.inode->mode)) describe_directory(&r, w, dentry);
        if (S_ISLNK(r.inode->mode)) buffer_append_text(&r.data, r.inode->target);
        put_record(w, &r);
        buffer_fini(&r.xattrs);
        buffer_fini(&r.data);
    }
    if (w->whiteout.links > 0) put_record(w, &(struct record){&w->whiteout, w->whiteout.links});
}

void erofs_write(struct buffer *out, const struct selection *selection, uint64_t blob_bytes) {
    struct writer w = {selection, .whiteout.mode = S_IFCHR};
    put_inodes(&w);
    uint64_t inode_blocks = howmany(w.inodes_end, LAYER_BLOCK), blocks = inode_blocks + w.next_block;
    w.image = memset(buffer_reserve(out, blocks * LAYER_BLOCK), 0, blocks * LAYER_BLOCK);
    buffer_commit(out, blocks * LAYER_BLOCK);
    w.next_block = inode_blocks;
    put_inodes(&w);

    struct erofs_super super = {.magic = EROFS_MAGIC,
                                .compatible_features = EROFS_COMPAT_MTIME,
                                .block_bits = EROFS_BLOCK_BITS,
                                .root_nid = (uint16_t)selection->dentries[0]->inode->nid,
                                .inode_count = selection->count + (w.whiteout.links > 0),
                                .blocks = (uint32_t)blocks};
    if (blob_bytes > 0) {
        struct erofs_device device = {.blocks = (uint32_t)(blob_bytes / LAYER_BLOCK)};
        super.incompatible_features = EROFS_INCOMPAT_CHUNKED | EROFS_INCOMPAT_DEVICES;
        super.extra_devices = 1;
        super.devices_slot = (EROFS_SUPER_AT + sizeof super) / sizeof device;
        put(&w, EROFS_SUPER_AT + sizeof super, &device, sizeof device);
    }
    put(&w, EROFS_SUPER_AT, &super, sizeof super);
}
