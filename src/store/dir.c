/* The driver for dir:PATH. */
#include "base/fd.h"
#include "base/memory.h"
#include "store/files.h"
#include "store/uring.h"

enum { LINGER_MS = 2000 };

struct dir_store {
    struct file_store files;
    struct readers *readers;
    struct uring *uring;
};

static void serve_read(void *context, void **kept, struct store_read *read) {
    (void)kept;
    AUTO_FD int fd = -1;
    if (files_read_open(&fd, context, read) == 0) files_read_from(fd, read);
}

static void dir_close(struct store *store) {
    struct dir_store *dir = (struct dir_store *)store;
    uring_free(dir->uring); /* first, since it hands reads on */
    readers_free(dir->readers);
    files_fini(&dir->files);
    free(dir);
}

static int dir_open(struct store **out, const char *location, dsec_error *err) {
    struct dir_store *dir = must_new(struct dir_store);
    struct readers_options options = {.serve = serve_read, .context = &dir->files, .linger_ms = LINGER_MS};
    if (files_init(&dir->files, location, err) < 0 || readers_new(&dir->readers, &options, err) < 0) {
        dir_close(&dir->files.base);
        return error_code(err);
    }
    dir->uring = uring_new(dir->files.root, dir->readers);
    *out = &dir->files.base;
    return 0;
}

static void dir_submit(struct store *store, struct store_read *read) {
    uring_submit(((struct dir_store *)store)->uring, read);
}

const struct store_driver dir_driver = {
    .scheme = "dir:",
    .settle_ms = 1000,
    .open = dir_open,
    .create = files_create,
    .close = dir_close,
    .put = files_put,
    .get = files_get,
    .size = files_size,
    .remove = files_remove,
    .tidy = files_tidy,
    .list = files_list,
    .submit = dir_submit,
};
