#include "image/extend.h"

#include "base/memory.h"
#include "image/assembly.h"
#include "layer/paths.h"

#include <inttypes.h>
#include <sys/stat.h>

/* The new layer then borrows the chunks, so the file is never copied. */
static int add_file(struct assembly *a, struct blob *blob, const struct added_file *file, dsec_error *err) {
    const struct unpack_limits *limits = a->unpacker.limits;
    struct stat st;
    if (fstat(file->fd, &st) < 0) return error_errno(err, "examine it");
    struct inode inode = {.size = (uint64_t)st.st_size, .blob = blob};
    if (inode.size > limits->bytes)
        return error_set(err, -E2BIG, "it is larger than the limit of %" PRIu64 " GiB", limits->bytes / GIB);
    if (inode.size > 0 &&
        blob_add_file(&inode.offset, blob, &a->packer.sink, &(struct spool){file->fd}, 0, inode.size, err) < 0)
        return fault_not_of_request(err);
    return path_put_file(&a->tree, file->path, inode, err);
}

static int add_files(struct assembly *a, struct blob *blob, const struct added_file *files, size_t count,
                     dsec_error *err) {
    file_tree_begin_layer(&a->tree);
    for (size_t i = 0; i < count; i++) {
        if (progress_report(a->progress, "store the files", i, count, err) < 0) return error_code(err);
        if (add_file(a, blob, &files[i], err) < 0) return error_wrap(err, "store %.100s", files[i].path);
    }
    file_tree_end_layer(&a->tree);
    return blob_flush(blob, &a->packer.sink, err) < 0 ? error_code(err) : assembly_add_changes(a, NULL, err);
}

int stack_extend(struct image_info **out, const struct stack *s, struct repository *r, const struct warrant *warrant,
                 const char *name, const struct added_file *files, size_t count, struct progress *progress,
                 dsec_error *err) {
    if (image_name_check(name, err) < 0) return error_code(err);
    if (stack_layer_count(s) >= OCI_LAYERS_MAX)
        return error_set(err, -E2BIG, "the image would have more than %d layers", OCI_LAYERS_MAX);
    if (repository_admit(r, warrant->project, err) < 0) return error_code(err);
    AUTO_ASSEMBLY struct assembly *a = assembly_new(r, warrant, progress);
    for (size_t i = 0; i < stack_layer_count(s); i++)
        if (assembly_add_stored(a, stack_layer_digest(s, i), false, err) < 0)
            return error_wrap(err, "layer %.12s", stack_layer_digest(s, i)->hex);
    struct blob blob = {0};
    int code = add_files(a, &blob, files, count, err);
    blob_fini(&blob);
    if (code < 0) return code;
    return assembly_publish(out, a, name, "", stack_config(s), err);
}
