#include "unit/layer/workshop.h"

#include "base/fd.h"
#include "base/memory.h"
#include "unit/base/support.h"

#include <string.h>
#include <sys/mman.h>

static int put_chunk(struct chunk_sink *sink, struct chunk *chunk, struct pack_id *pack, const void *content,
                     dsec_error *err) {
    (void)err;
    struct buffer *bytes = &CONTAINER_OF(sink, struct workshop, sink)->pack;
    memset(pack->digits, 'a', sizeof pack->digits);
    chunk->pack_offset = (uint32_t)buffer_size(bytes);
    chunk->stored_size = chunk_encode(buffer_reserve(bytes, CHUNK_STORED_MAX), content, chunk->size);
    buffer_commit(bytes, chunk->stored_size);
    return 0;
}

void workshop_fini(struct workshop *w) {
    if (w->tree.root) spool_close(&w->spool);
    file_tree_fini(&w->tree);
    buffer_fini(&w->pack);
    for (size_t i = 0; i < w->layer_count; i++) {
        blob_fini(&w->layers[i].blob);
        buffer_fini(&w->layers[i].file);
    }
    memset(w, 0, sizeof *w);
}

void workshop_reset(struct workshop *w) {
    workshop_fini(w);
    file_tree_init(&w->tree);
    w->spool.fd = memfd_create("spool", MFD_CLOEXEC);
    w->limits = unpack_default_limits;
    w->unpacker = (struct unpacker){&w->limits, &w->tree, &w->progress};
    w->sink.put = put_chunk;
}

int workshop_unpack(struct workshop *w, int take_tar_fd, bool is_oci_layer, dsec_error *err) {
    AUTO_FD int tar_fd = take_tar_fd;
    struct digest diff_id;
    return unpack_archive(&diff_id, &w->unpacker, &(struct unpack_request){{tar_fd}, &w->spool, is_oci_layer}, err);
}

const struct layer_view *workshop_build(struct workshop *w, uint32_t since) {
    dsec_error err;
    assert_true(w->layer_count < WORKSHOP_LAYERS_MAX);
    struct made_layer *made = &w->layers[w->layer_count++];
    struct layer_build build = {&w->tree, since, &w->spool, &w->sink, &w->progress};
    assert_works(layer_build(&made->file, &made->blob, &build, &err));
    assert_works(layer_view_init(&made->view, buffer_data(&made->file), buffer_size(&made->file), &err));
    return &made->view;
}

void workshop_read_blob(struct buffer *out, const struct workshop *w, const struct layer_view *layer) {
    for (const struct chunk *c = layer->chunks; c < layer->chunks + layer->chunk_count; c++) {
        void *content = memset(buffer_reserve(out, c->size), 0, c->size);
        assert_true(!c->stored_size ||
                    chunk_decode(content, c, buffer_data(&w->pack) + c->pack_offset, c->stored_size));
        buffer_commit(out, c->size);
    }
}

const struct inode *workshop_find(const struct workshop *w, const char *path) {
    AUTO_FREE char *copy = must_strdup(path);
    const struct dentry *at = w->tree.root;
    for (char *rest = *copy ? copy : NULL, *name; at && (name = strsep(&rest, "/"));) at = dentry_child(at, name);
    return at ? at->inode : NULL;
}
