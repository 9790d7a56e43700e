/* The image's tree is read from the node's copies of its layers, and none of its data is fetched: a file that has only
 * been moved keeps its chunks. */
#include "image/stack_changes.h"

#include "base/memory.h"
#include "image/assembly.h"
#include "image/blob_reader.h"
#include "layer/change_tar.h"
#include "layer/erofs.h"
#include "layer/xattrs.h"

#include <sys/stat.h>

struct work {
    const struct stack *stack;
    struct mounts *mounts;
    struct stacked_changes *changes;
    size_t image_layer_count;
    struct blob blobs[STACK_LAYERS_MAX];
    struct file_tree with_own_layer;
    struct change_base base;
    struct change_plan plan;
};

/* After the image's tree has been freed. */
static void work_fini(struct work *w) {
    w->changes->left_out = w->plan.left_out;
    w->plan.left_out = (struct omission_report){0};
    change_plan_fini(&w->plan);
    file_tree_fini(&w->with_own_layer);
    for (size_t i = 0; i < stack_layer_count(w->stack); i++) blob_fini(&w->blobs[i]);
}
#define AUTO_WORK __attribute__((cleanup(work_fini)))

static int read_layers(struct file_tree *tree, struct work *w, size_t count, dsec_error *err) {
    for (size_t i = 0; i < count; i++) {
        AUTO_MAPPED_LAYER struct mapped_layer mapped = {0};
        if (progress_report(w->changes->progress, "read the image's names", i, count, err) < 0) return error_code(err);
        if (layer_mount_map(&mapped, w->mounts, stack_layer(w->stack, i), err) < 0 ||
            erofs_read(tree, &mapped.view, &w->blobs[i], err) < 0) {
            error_prefix(err, "layer %.12s", stack_layer_digest(w->stack, i)->hex);
            return fault_not_of_request(err);
        }
        if (w->blobs[i].size == 0) blob_load(&w->blobs[i], &mapped.view);
    }
    return 0;
}

static int count_image_layers(struct work *w, dsec_error *err) {
    AUTO_MAPPED_LAYER struct mapped_layer highest = {0};
    size_t count = stack_layer_count(w->stack);
    if (count == 0) return 0;
    if (layer_mount_map(&highest, w->mounts, stack_layer(w->stack, count - 1), err) < 0)
        return fault_not_of_request(err);
    w->image_layer_count = count - erofs_root_has(&highest.view, XATTR_OWN);
    return 0;
}

static int make_plan(struct work *w, struct file_tree *image, dsec_error *err) {
    size_t count = stack_layer_count(w->stack);
    w->base = (struct change_base){image, image};
    if (count_image_layers(w, err) < 0 || read_layers(image, w, w->image_layer_count, err) < 0) return error_code(err);
    if (w->image_layer_count < count) {
        file_tree_init(w->base.lower = &w->with_own_layer);
        if (read_layers(w->base.lower, w, count, err) < 0) return error_code(err);
    }
    return change_plan_make(&w->plan, w->changes->set, &w->base, w->changes->choice, err);
}

static int add_layer(struct assembly *a, struct work *w, dsec_error *err) {
    change_plan_apply(&w->plan, &w->base, w->changes->choice->scope == CHANGES_EXACT);
    if (assembly_add_changes(a, &w->changes->set->spool, err) == 0) return 0;
    return err->code == -E2BIG ? -E2BIG : fault_not_of_request(err);
}

int stack_commit(struct image_info **out, const struct stack *s, const struct stack_context *c,
                 const struct warrant *warrant, const char *name, struct stacked_changes *changes, dsec_error *err) {
    AUTO_WORK struct work w = {s, c->mounts, changes};
    AUTO_ASSEMBLY struct assembly *a = assembly_new(c->repository, warrant, changes->progress);
    if (repository_admit(c->repository, warrant->project, err) < 0 || make_plan(&w, &a->tree, err) < 0)
        return error_code(err);
    if (w.image_layer_count >= OCI_LAYERS_MAX)
        return error_set(err, -E2BIG, "the image would have more than %d layers", OCI_LAYERS_MAX);
    for (size_t i = 0; i < w.image_layer_count; i++)
        if (assembly_add_stored(a, stack_layer_digest(s, i), true, err) < 0)
            return error_wrap(err, "layer %.12s", stack_layer_digest(s, i)->hex);
    if (add_layer(a, &w, err) < 0) return error_code(err);
    return assembly_publish(out, a, name, "", stack_config(s), err);
}

int stack_restack(const struct image_stack **out, const struct stack *s, const struct stack_context *c,
                  struct stack_table *table, struct named_images above, struct stacked_changes *changes,
                  dsec_error *err) {
    struct warrant unopened = {.project = above.project};
    AUTO_WORK struct work w = {s, c->mounts, changes};
    AUTO_ASSEMBLY struct assembly *a = assembly_new(c->repository, &unopened, changes->progress);
    a->packer.is_private = true;
    if (make_plan(&w, &a->tree, err) < 0 || add_layer(a, &w, err) < 0) {
        objects_remove(c->repository, &a->claims.pinned, &(dsec_error){0});
        return error_code(err);
    }
    AUTO_KEY_SET struct key_set transient = {0};
    key_set_add_all(&transient, &a->claims.pinned);
    const struct manifest_layer *layer = a->manifest->layers;
    struct stack_footing footing = {s, w.image_layer_count, layer->is_empty ? NULL : &layer->digest};
    return stack_table_above(out, table, &footing, above.project, above.names, above.count, &transient, err);
}

static int list_edit(void *context, const struct tree_edit *edit, const char *path, dsec_error *err) {
    struct diff_output *output = context;
    struct listed_change change = {edit->kind, path, edit->inode->mode,
                                   S_ISREG(edit->inode->mode) ? edit->inode->size : 0};
    return edit->kind == EDIT_ON_THE_WAY ? 0 : output->list(output, &change, err);
}

struct export {
    struct tar_ends ends;
    struct diff_output *output;
    struct blob_reader reader;
};

static int write_out(struct tar_ends *ends, const void *data, size_t size, dsec_error *err) {
    struct diff_output *output = CONTAINER_OF(ends, struct export, ends)->output;
    return output->write(output, data, size, err);
}

static int read_blob(void *out, struct tar_ends *ends, const struct blob *blob, uint64_t offset, size_t size,
                     dsec_error *err) {
    return blob_reader_read(out, &CONTAINER_OF(ends, struct export, ends)->reader, blob, offset, size, err);
}

int stack_diff(const struct stack *s, const struct stack_context *c, struct diff_output *output,
               struct stacked_changes *changes, dsec_error *err) {
    AUTO_WORK struct work w = {s, c->mounts, changes};
    AUTO_FILE_TREE struct file_tree image;
    file_tree_init(&image);
    if (make_plan(&w, &image, err) < 0) return error_code(err);
    if (output->list) return change_plan_each(&w.plan, list_edit, output, err);
    struct export export = {{write_out, read_blob}, output, {c->repository->store}};
    int code = change_tar_write(&w.plan, changes->set, &export.ends, err);
    blob_reader_fini(&export.reader);
    return code;
}
