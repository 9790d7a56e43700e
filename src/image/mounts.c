#include "image/mounts.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "image/erofs_mount.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

struct layer_mount {
    struct digest digest;
    char *path;
    size_t holders;
    pthread_mutex_t mounting; /* guards is_mounted */
    bool is_mounted;
    UT_hash_handle hh;
};

struct mounts {
    char *directory;
    int userns_fd;
    pthread_mutex_t lock; /* guards what follows, and each layer's holders */
    struct layer_mount *layers;
    unsigned long next_number;
};

int mounts_new(struct mounts **out, const char *directory, dsec_error *err) {
    AUTO_FD int userns_fd = -1;
    if (erofs_idmap_new(&userns_fd, err) < 0) return error_wrap(err, "prepare the id map of layers");
    if (mount("dsec-layers", directory, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0)
        return error_errno(err, "mount a tmpfs on %s", directory);
    struct mounts *m = must_new(struct mounts);
    m->directory = must_strdup(directory);
    m->userns_fd = fd_move(&userns_fd);
    pthread_mutex_init(&m->lock, NULL);
    *out = m;
    return 0;
}

static void unmount(const char *path) {
    if (umount2(path, MNT_DETACH) < 0) log_warning("unmount %s: %s", path, strerrordesc_np(errno));
}

void mounts_free(struct mounts *m) {
    if (!m) return;
    assert(!m->layers);
    unmount(m->directory);
    fd_close(&m->userns_fd);
    pthread_mutex_destroy(&m->lock);
    free(m->directory);
    free(m);
}

static int attach(const struct mounts *m, const char *path, int file_fd, dsec_error *err) {
    AUTO_FD int mount_fd = -1;
    /* Kernels and filesystems differ in how they say that they cannot mount a file. A fault in the layer itself will
     * show again through the loop device. */
    int code = erofs_mount_file(&mount_fd, file_fd, m->userns_fd, NULL);
    if (code < 0) code = erofs_mount_loop(&mount_fd, file_fd, m->userns_fd, err);
    if (code < 0) return code;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) ||
        move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_errno(err, "attach it at %s", path);
    return 0;
}

static struct layer_mount *find_or_add(struct mounts *m, const struct digest *digest) {
    struct layer_mount *layer;
    HASH_FIND(hh, m->layers, digest, sizeof *digest, layer);
    if (layer) return layer;
    layer = must_new(struct layer_mount);
    layer->digest = *digest;
    /* Numbers keep an overlay's options short, and are never reused, so a new mount cannot meet one that is leaving. */
    if (asprintf(&layer->path, "%s/%lx", m->directory, m->next_number++) < 0) abort();
    pthread_mutex_init(&layer->mounting, NULL);
    HASH_ADD(hh, m->layers, digest, sizeof *digest, layer);
    return layer;
}

int mounts_hold(struct layer_mount **out, struct mounts *m, const struct digest *digest, int file_fd, dsec_error *err) {
    pthread_mutex_lock(&m->lock);
    struct layer_mount *layer = find_or_add(m, digest);
    layer->holders++;
    pthread_mutex_unlock(&m->lock);

    pthread_mutex_lock(&layer->mounting);
    int code = layer->is_mounted ? 0 : attach(m, layer->path, file_fd, err);
    layer->is_mounted = code == 0;
    pthread_mutex_unlock(&layer->mounting);
    if (code < 0) {
        mounts_drop(m, layer);
        return code;
    }
    *out = layer;
    return 0;
}

char *layer_mount_path(const struct layer_mount *layer) {
    return layer->path;
}

void mounts_drop(struct mounts *m, struct layer_mount *layer) {
    pthread_mutex_lock(&m->lock);
    bool was_last = --layer->holders == 0;
    if (was_last) HASH_DEL(m->layers, layer);
    pthread_mutex_unlock(&m->lock);
    if (!was_last) return;
    if (layer->is_mounted) unmount(layer->path);
    rmdir(layer->path);
    pthread_mutex_destroy(&layer->mounting);
    free(layer->path);
    free(layer);
}
