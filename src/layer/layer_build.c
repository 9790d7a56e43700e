#include "layer/layer_build.h"

#include "base/memory.h"
#include "layer/erofs.h"

#include <sys/stat.h>

/* In order of path, whatever the archive's order was: neighbours are read together, and make the same chunks. */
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

static int place_data(struct blob *blob, uint64_t *file_bytes, const struct selection *selection,
                      const struct layer_build *build, dsec_error *err) {
    uint64_t total = 0, done = 0;
    for (size_t i = 0; i < selection->count; i++) total += data_size(selection->dentries[i]->inode);
    for (size_t i = 0; i < selection->count; i++) {
        struct inode *file = selection->dentries[i]->inode;
        if (data_size(file) == 0) continue;
        int code = file->blob
                       ? blob_borrow_file(&file->offset, blob, build->sink, file->blob, file->offset, file->size, err)
                       : blob_add_file(&file->offset, blob, build->sink, build->spool, file->offset, file->size, err);
        file->blob = blob;
        if (code < 0 || progress_report(build->progress, build->step, done += file->size, total, err) < 0)
            return error_code(err);
    }
    *file_bytes = total;
    return blob_flush(blob, build->sink, err);
}

int layer_build(struct buffer *file, struct blob *blob, const struct layer_build *build, dsec_error *err) {
    AUTO_BUFFER struct buffer selected = {0};
    buffer_reserve(&selected, sizeof(struct dentry *));
    build->tree->selections++;
    select_changes(&selected, build, build->tree->root);
    struct selection selection = {build->since, (struct dentry **)selected.memory,
                                  buffer_size(&selected) / sizeof(struct dentry *)};
    uint64_t file_bytes = 0;
    if (place_data(blob, &file_bytes, &selection, build, err) < 0) return error_code(err);
    erofs_write(file, &selection, blob->size);
    layer_file_finish(file, file_bytes, (const struct chunk *)buffer_data(&blob->chunks), blob_chunk_count(blob),
                      (const struct pack_id *)buffer_data(&blob->packs),
                      (uint32_t)(buffer_size(&blob->packs) / sizeof(struct pack_id)));
    if (buffer_size(file) > LAYER_FILE_MAX)
        return error_set(err, -E2BIG, "a layer's names and attributes exceed the limit of %d MiB",
                         LAYER_FILE_MAX >> 20);
    return 0;
}
