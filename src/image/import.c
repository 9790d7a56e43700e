#include "image/import.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/remove.h"
#include "image/erofs_build.h"
#include "image/unpack.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define TREE "tree"
#define NEW_LAYER "new-layer"

static const struct unpack_limits limits = {.bytes = 128 * GIB, .entries = 4000000};

static int build(int dir_fd, int tar_fd, const atomic_bool *abandoned, dsec_error *err) {
    AUTO_FD int tree_fd = -1;
    int code = directory_ensure(&tree_fd, dir_fd, TREE, 0700, err);
    if (code == 0) code = unpack_archive(tree_fd, tar_fd, &limits, abandoned, err);
    return code < 0 ? code : erofs_build(dir_fd, NEW_LAYER, TREE, abandoned, err);
}

int import_layer(struct manifest_layer *out, int dir_fd, int tar_fd, const atomic_bool *abandoned, dsec_error *err) {
    int code = build(dir_fd, tar_fd, abandoned, err);
    /* Before the sync, so that most of the unpacked files never have to reach the disk. */
    int removed = remove_tree(dir_fd, TREE, code < 0 ? NULL : err);
    if (code < 0 || removed < 0) return code < 0 ? code : removed;

    AUTO_FD int fd = openat(dir_fd, NEW_LAYER, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open the new layer");
    code = digest_of_file(&out->digest, fd, err);
    if (code < 0) return code;
    struct stat st;
    if (fstat(fd, &st) < 0 || fchmod(fd, 0400) < 0 || fsync(fd) < 0 ||
        renameat(dir_fd, NEW_LAYER, dir_fd, out->digest.hex) < 0)
        return error_errno(err, "write the new layer");
    out->size_bytes = (uint64_t)st.st_size;
    return 0;
}
