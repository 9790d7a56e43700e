#include "layer/layer_build.h"

#include "base/memory.h"
#include "layer/erofs.h"

#include <string.h>
#include <sys/stat.h>

/* Data is laid out in units of about a package each. A unit that is not tiny has chunks of its own, so it gives the
 * same ones whatever is beside it. Inside, files of one kind are together, since a program reads its package's byte
 * code or headers, and not the sources and documents between them. */
enum { UNIT_MAX = 16 << 20, UNIT_ALONE_MIN = 128 << 10 };

/* In order of path, whatever the archive's order was, with a directory's files before its directories. */
static void select_changes(struct buffer *out, const struct layer_build *build, struct dentry *dentry) {
    if (!dentry->inode || dentry->inode->selected_in == build->tree->selections) return;
    dentry->inode->selected_in = build->tree->selections;
    buffer_append(out, &dentry, sizeof dentry);
    if (!dentry->children) return;
    size_t count;
    AUTO_FREE struct dentry **children = dentry_children(&count, dentry, build->since);
    for (int directories = 0; directories <= 1; directories++)
        for (size_t i = 0; i < count; i++)
            if (dentry_is_directory(children[i]) == directories) select_changes(out, build, children[i]);
}

static uint64_t data_size(const struct inode *inode) {
    return S_ISREG(inode->mode) ? inode->size : 0;
}

static uint64_t total_size(struct dentry *const *dentries, size_t count) {
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) total += data_size(dentries[i]->inode);
    return total;
}

/* `rest` starts with a directory. The unit is all that is beneath it if that is small, and otherwise just its files. */
static size_t unit_length(struct dentry *const *rest, size_t count) {
    size_t end = 1;
    uint64_t size = 0;
    while (end < count && rest[end]->depth > rest[0]->depth && size <= UNIT_MAX) size += data_size(rest[end++]->inode);
    if (size <= UNIT_MAX) return end;
    for (end = 1; end < count && !dentry_is_directory(rest[end]);) end++;
    return end;
}

static const char *extension_of(const struct dentry *dentry) {
    const char *dot = strrchr(dentry->name, '.');
    return dot ? dot : "";
}

/* Of pointers into the selection, so that ties keep its order. */
static int by_extension(const void *left, const void *right) {
    struct dentry *const *a = *(struct dentry *const *const *)left, *const *b = *(struct dentry *const *const *)right;
    int order = strcmp(extension_of(*a), extension_of(*b));
    return order ? order : (a > b) - (a < b);
}

struct placing {
    const struct layer_build *build;
    struct blob *blob;
    uint64_t done_bytes, total_bytes;
};

static int place_file(struct placing *p, struct inode *file, dsec_error *err) {
    const struct layer_build *build = p->build;
    if (data_size(file) == 0) return 0;
    int code = file->blob
                   ? blob_borrow_file(&file->offset, p->blob, build->sink, file->blob, file->offset, file->size, err)
                   : blob_add_file(&file->offset, p->blob, build->sink, build->spool, file->offset, file->size, err);
    file->blob = p->blob;
    return code < 0 ? code
                    : progress_report(build->progress, build->step, p->done_bytes += file->size, p->total_bytes, err);
}

static int place_unit(struct placing *p, struct dentry *const *unit, size_t count, dsec_error *err) {
    AUTO_FREE struct dentry *const **order = must_calloc(count, sizeof *order);
    for (size_t i = 0; i < count; i++) order[i] = unit + i;
    qsort(order, count, sizeof *order, by_extension);
    bool stands_alone = total_size(unit, count) >= UNIT_ALONE_MIN;
    int code = stands_alone ? blob_flush(p->blob, p->build->sink, err) : 0;
    for (size_t i = 0; i < count && code == 0; i++) code = place_file(p, (*order[i])->inode, err);
    return code == 0 && stands_alone ? blob_flush(p->blob, p->build->sink, err) : code;
}

static int place_data(struct placing *p, const struct selection *selection, dsec_error *err) {
    for (size_t at = 0, length; at < selection->count; at += length) {
        length = unit_length(selection->dentries + at, selection->count - at);
        if (place_unit(p, selection->dentries + at, length, err) < 0) return error_code(err);
    }
    return blob_flush(p->blob, p->build->sink, err);
}

int layer_build(struct buffer *file, struct blob *blob, const struct layer_build *build, dsec_error *err) {
    AUTO_BUFFER struct buffer selected = {0};
    buffer_reserve(&selected, sizeof(struct dentry *));
    build->tree->selections++;
    select_changes(&selected, build, build->tree->root);
    struct selection selection = {build->since, (struct dentry **)selected.memory,
                                  buffer_size(&selected) / sizeof(struct dentry *)};
    struct placing placing = {build, blob, .total_bytes = total_size(selection.dentries, selection.count)};
    if (place_data(&placing, &selection, err) < 0) return error_code(err);
    erofs_write(file, &selection, blob->size);
    layer_file_finish(file, placing.total_bytes, (const struct chunk *)buffer_data(&blob->chunks),
                      blob_chunk_count(blob), (const struct pack_id *)buffer_data(&blob->packs),
                      (uint32_t)(buffer_size(&blob->packs) / sizeof(struct pack_id)));
    if (buffer_size(file) > LAYER_FILE_MAX)
        return error_set(err, -E2BIG, "a layer's names and attributes exceed the limit of %d MiB",
                         LAYER_FILE_MAX >> 20);
    return 0;
}
