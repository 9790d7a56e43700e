/* The driver for dir:PATH. */
#include "base/fd.h"
#include "base/memory.h"
#include "store/posix.h"
#include "store/uring.h"

enum { LINGER_MS = 2000 };

struct dir_store {
    struct posix_store posix;
    struct readers *readers;
    struct uring *uring;
};

static void serve_read(void *context, void **kept, struct store_read *read) {
    (void)kept;
    AUTO_FD int fd = -1;
    if (posix_read_open(&fd, context, read) == 0) posix_read_from(fd, read);
}

static void dir_close(struct store *store) {
    struct dir_store *dir = (struct dir_store *)store;
    uring_free(dir->uring); /* first, since it hands reads on */
    readers_free(dir->readers);
    posix_fini(&dir->posix);
    free(dir);
}

static int dir_open(struct store **out, const char *location, dsec_error *err) {
    struct dir_store *dir = must_new(struct dir_store);
    struct readers_options options = {.serve = serve_read, .context = &dir->posix, .linger_ms = LINGER_MS};
    if (posix_init(&dir->posix, location, err) < 0 || readers_new(&dir->readers, &options, err) < 0) {
        dir_close(&dir->posix.base);
        return error_code(err);
    }
    dir->uring = uring_new(dir->posix.root, dir->readers);
    *out = &dir->posix.base;
    return 0;
}

static void dir_submit(struct store *store, struct store_read *read) {
    uring_submit(((struct dir_store *)store)->uring, read);
}

const struct store_driver dir_driver = {
    .scheme = "dir:",
    .settle_ms = 1000,
    .open = dir_open,
    .create = posix_create,
    .close = dir_close,
    .put = posix_put,
    .get = posix_get,
    .size = posix_size,
    .remove = posix_remove,
    .tidy = posix_tidy,
    .list = posix_list,
    .submit = dir_submit,
};
