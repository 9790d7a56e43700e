#include "image/images.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "image/catalog.h"
#include "image/import.h"
#include "image/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <uthash.h>

/* An image that has been asked for. The first to ask loads it, and the others wait for that. */
struct loaded_image {
    struct image image;
    struct manifest manifest;
    struct layer_mount **layers;
    char *name;
    size_t holders; /* the table is one */
    bool is_loading, is_in_table;
    dsec_error failure;
    UT_hash_handle hh;
};

struct images {
    struct catalog catalog;
    struct mounts *mounts;
    pthread_mutex_t change_lock; /* for the catalog's exclusive calls; acquiring never takes it */
    pthread_mutex_t table_lock;  /* never held over a system call */
    pthread_cond_t load_ended;
    struct loaded_image *table;
};

int images_open(struct images **out, const char *state_dir, dsec_error *err) {
    if (strpbrk(state_dir, ":,\\"))
        return error_set(err, -EINVAL,
                         "the state directory %s has ':', ',' or '\\' in its path, which overlayfs "
                         "takes for separators",
                         state_dir);
    char directory[PATH_MAX], mount_points[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s/images", state_dir) >= PATH_MAX ||
        snprintf(mount_points, sizeof mount_points, "%s/images/mnt", state_dir) >= PATH_MAX)
        return error_set(err, -ENAMETOOLONG, "the state directory's path is too long");
    struct catalog catalog;
    struct mounts *mounts;
    int code = directory_make_all(mount_points, 0700, (uid_t)-1, (gid_t)-1, err);
    if (code == 0) code = catalog_open(&catalog, directory, err);
    if (code < 0) return code;
    code = mounts_new(&mounts, mount_points, err);
    if (code < 0) {
        catalog_close(&catalog);
        return code;
    }
    struct images *images = must_new(struct images);
    images->catalog = catalog;
    images->mounts = mounts;
    pthread_mutex_init(&images->change_lock, NULL);
    pthread_mutex_init(&images->table_lock, NULL);
    pthread_cond_init(&images->load_ended, NULL);
    *out = images;
    return 0;
}

static void drop(struct images *images, struct loaded_image *loaded) {
    pthread_mutex_lock(&images->table_lock);
    bool was_last = --loaded->holders == 0;
    pthread_mutex_unlock(&images->table_lock);
    if (!was_last) return;
    for (size_t i = 0; i < loaded->image.layer_count; i++) mounts_drop(images->mounts, loaded->layers[i]);
    manifest_fini(&loaded->manifest);
    free(loaded->image.layer_paths);
    free(loaded->layers);
    free(loaded->name);
    free(loaded);
}

/* Makes the next acquire read the disk again. On return nobody is still reading the image's old directory. */
static void forget(struct images *images, const char *name) {
    struct loaded_image *loaded;
    pthread_mutex_lock(&images->table_lock);
    HASH_FIND_STR(images->table, name, loaded);
    if (loaded) {
        HASH_DEL(images->table, loaded);
        loaded->is_in_table = false;
        while (loaded->is_loading) pthread_cond_wait(&images->load_ended, &images->table_lock);
    }
    pthread_mutex_unlock(&images->table_lock);
    if (loaded) drop(images, loaded);
}

void images_close(struct images *images) {
    if (!images) return;
    while (images->table) forget(images, images->table->name);
    mounts_free(images->mounts);
    catalog_close(&images->catalog);
    pthread_mutex_destroy(&images->change_lock);
    pthread_mutex_destroy(&images->table_lock);
    pthread_cond_destroy(&images->load_ended);
    free(images);
}

static int hold_layer(struct layer_mount **out, struct images *images, int dir_fd, const struct manifest_layer *layer,
                      dsec_error *err) {
    AUTO_FD int fd = openat(dir_fd, layer->digest.hex, O_RDONLY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) return error_errno(err, "open it");
    /* EROFS would mount a short file, and the workload would meet the fault as its own. */
    if ((uint64_t)st.st_size != layer->size_bytes)
        return error_set(err, -EIO, "its file has the wrong size; remove the image and import it again");
    return mounts_hold(out, images->mounts, &layer->digest, fd, err);
}

static int load(struct images *images, struct loaded_image *loaded, dsec_error *err) {
    AUTO_FD int dir_fd = -1;
    const struct manifest *m = &loaded->manifest;
    int code = catalog_find(&loaded->manifest, &dir_fd, &images->catalog, loaded->name, err);
    if (code < 0) return code;
    loaded->layers = must_calloc(m->layer_count, sizeof *loaded->layers);
    loaded->image = (struct image){.info = m->info, .layer_paths = must_calloc(m->layer_count, sizeof(char *))};
    for (size_t i = 0; i < m->layer_count; i++) {
        if (hold_layer(&loaded->layers[i], images, dir_fd, &m->layers[i], err) < 0) {
            /* The fault is the node's. These two codes would blame the request. */
            if (err->code == -ENOENT || err->code == -EINVAL) err->code = -EIO;
            return error_wrap(err, "image %s: layer %.12s", loaded->name, m->layers[i].digest.hex);
        }
        loaded->image.layer_paths[loaded->image.layer_count++] = layer_mount_path(loaded->layers[i]);
    }
    return 0;
}

/* Called and returns with table_lock, which it gives up meanwhile. A failure is not remembered. */
static struct loaded_image *add_and_load(struct images *images, const char *name) {
    struct loaded_image *loaded = must_new(struct loaded_image);
    *loaded = (struct loaded_image){.name = must_strdup(name), .holders = 2, .is_loading = true, .is_in_table = true};
    HASH_ADD_KEYPTR(hh, images->table, loaded->name, strlen(loaded->name), loaded);
    pthread_mutex_unlock(&images->table_lock);
    int code = load(images, loaded, &loaded->failure);
    pthread_mutex_lock(&images->table_lock);
    if (code < 0 && loaded->is_in_table) {
        HASH_DEL(images->table, loaded);
        loaded->holders--;
    }
    loaded->is_loading = false;
    pthread_cond_broadcast(&images->load_ended);
    return loaded;
}

int images_acquire(const struct image **out, struct images *images, const char *name, dsec_error *err) {
    int code = image_name_check(name, err);
    if (code < 0) return code;
    struct loaded_image *loaded;
    pthread_mutex_lock(&images->table_lock);
    HASH_FIND_STR(images->table, name, loaded);
    if (loaded)
        loaded->holders++;
    else
        loaded = add_and_load(images, name);
    while (loaded->is_loading) pthread_cond_wait(&images->load_ended, &images->table_lock);
    pthread_mutex_unlock(&images->table_lock);
    if (loaded->failure.code < 0) {
        code = error_set(err, loaded->failure.code, "%s", loaded->failure.message);
        drop(images, loaded);
        return code;
    }
    *out = &loaded->image;
    return 0;
}

void images_release(struct images *images, const struct image *image) {
    if (image) drop(images, CONTAINER_OF(image, struct loaded_image, image));
}

/* After a name has changed on disk, and before the files that it used to mean are discarded. */
static int settle_change(struct images *images, const char *name, dsec_error *err) {
    forget(images, name);
    return catalog_sync(&images->catalog, err);
}

int images_import(struct image_info **out, struct images *images, const char *name, const struct image_config *config,
                  int tar_fd, const atomic_bool *abandoned, dsec_error *err) {
    struct workspace workspace = {.fd = -1};
    int code = image_name_check(name, err);
    if (code == 0) code = image_config_check(config, err);
    if (code == 0) code = workspace_new(&workspace, &images->catalog, err);
    if (code < 0) return code;
    AUTO_MANIFEST struct manifest manifest = {0};
    struct manifest_layer layer;
    code = import_layer(&layer, workspace.fd, tar_fd, abandoned, err);
    if (code == 0) manifest_init(&manifest, name, config, clock_unix_ms(), &layer, 1);

    pthread_mutex_lock(&images->change_lock);
    if (*abandoned) code = error_set(err, -ECANCELED, "the import was abandoned");
    if (code == 0) code = catalog_publish(&images->catalog, &workspace, &manifest, err);
    if (code == 0) code = settle_change(images, name, err);
    workspace_discard(&workspace, &images->catalog);
    pthread_mutex_unlock(&images->change_lock);
    if (code == 0) *out = manifest_into_info(&manifest);
    return code;
}

int images_remove(struct images *images, const char *name, dsec_error *err) {
    int code = image_name_check(name, err);
    if (code < 0) return code;
    struct workspace workspace;
    pthread_mutex_lock(&images->change_lock);
    code = catalog_withdraw(&workspace, &images->catalog, name, err);
    if (code == 0) {
        code = settle_change(images, name, err);
        workspace_discard(&workspace, &images->catalog);
    }
    pthread_mutex_unlock(&images->change_lock);
    return code;
}

static int read_infos(struct image_info **infos, const struct catalog *catalog, char **names, size_t count,
                      dsec_error *err) {
    for (size_t i = 0; i < count; i++) {
        AUTO_FD int dir_fd = -1;
        struct manifest manifest;
        int code = catalog_find(&manifest, &dir_fd, catalog, names[i], err);
        if (code < 0) return code;
        infos[i] = manifest_into_info(&manifest);
    }
    return 0;
}

int images_list(struct image_info ***out, size_t *count, struct images *images, const char *after, size_t limit,
                dsec_error *err) {
    AUTO_FREE char **names = NULL;
    size_t found = 0;
    /* A name that is being replaced can slip past a concurrent reading of its directory. */
    pthread_mutex_lock(&images->change_lock);
    int code = catalog_names(&names, &found, &images->catalog, after, limit, err);
    struct image_info **infos = must_calloc(found, sizeof *infos);
    if (code == 0) code = read_infos(infos, &images->catalog, names, found, err);
    pthread_mutex_unlock(&images->change_lock);
    for (size_t i = 0; i < found; i++) {
        free(names[i]);
        if (code < 0) image_info_free(infos[i]);
    }
    if (code < 0) {
        free(infos);
        return code;
    }
    *out = infos;
    *count = found;
    return 0;
}
