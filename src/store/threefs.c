/* The driver for 3fs:PATH. Only reads use USRBIO; the rest, and reads that it fails, go through the FUSE mount. */
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/files.h"
#include "store/readers.h"
#include "store/usrbio.h"

enum {
    CHANNELS_MAX = 32, /* each has STORE_READ_MAX bytes pinned for RDMA */
    LINGER_MS = 30000, /* a channel is slow to set up */
    SETTLE_MS = 6000,  /* the kernel remembers for five seconds that a name was missing */
};

struct threefs_store {
    struct file_store files;
    struct readers *readers;
    atomic_int channels;
    atomic_bool has_warned;
};

static struct usrbio_channel *open_channel(struct threefs_store *fs) {
    struct usrbio_channel *channel = NULL;
    dsec_error err;
    if (++fs->channels <= CHANNELS_MAX && usrbio_open(&channel, fs->files.root, &err) < 0 &&
        !atomic_exchange(&fs->has_warned, true))
        log_warning("reading the store through its mount, without USRBIO: %s", err.message);
    if (!channel) fs->channels--;
    return channel;
}

static void close_channel(void *context, void *take_channel) {
    usrbio_close(take_channel);
    ((struct threefs_store *)context)->channels--;
}

static void serve_read(void *context, void **channel, struct store_read *read) {
    struct threefs_store *fs = context;
    /* Nothing stays open between reads: 3FS collects a removed file under its readers, and a restart of its daemon
     * breaks every descriptor. */
    AUTO_FD int fd = -1;
    if (files_read_open(&fd, &fs->files, read) < 0) return;
    if (!*channel) *channel = open_channel(fs);
    int code = *channel ? usrbio_read(*channel, fd, read) : -ENOTSUP;
    if (code == -ENOTCONN) {
        close_channel(fs, *channel);
        *channel = NULL;
    }
    /* Also after a short read, which USRBIO gives for a missing chunk as well as at the end of a file. */
    if (code < 0) files_read_from(fd, read);
}

static void threefs_close(struct store *store) {
    struct threefs_store *fs = (struct threefs_store *)store;
    readers_free(fs->readers);
    files_fini(&fs->files);
    free(fs);
}

static int threefs_open(struct store **out, const char *location, dsec_error *err) {
    struct threefs_store *fs = must_new(struct threefs_store);
    struct readers_options options = {
        .serve = serve_read, .release = close_channel, .context = fs, .linger_ms = LINGER_MS};
    if (files_init(&fs->files, location, err) < 0 || readers_new(&fs->readers, &options, err) < 0) {
        threefs_close(&fs->files.base);
        return error_code(err);
    }
    *out = &fs->files.base;
    return 0;
}

static void threefs_submit(struct store *store, struct store_read *read) {
    readers_submit(((struct threefs_store *)store)->readers, read);
}

const struct store_driver threefs_driver = {
    .scheme = "3fs:",
    .settle_ms = SETTLE_MS,
    .open = threefs_open,
    .create = files_create,
    .close = threefs_close,
    .put = files_put,
    .get = files_get,
    .size = files_size,
    .remove = files_remove,
    .tidy = files_tidy,
    .list = files_list,
    .submit = threefs_submit,
};
