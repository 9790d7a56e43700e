#include "image/catalog.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/remove.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct file_name {
    char text[IMAGE_NAME_MAX + 1];
};

static struct file_name respell(const char *name, char from, char to) {
    struct file_name spelled;
    text_copy(spelled.text, sizeof spelled.text, name);
    for (char *at = spelled.text; (at = strchr(at, from));) *at = to;
    return spelled;
}

static struct file_name file_name_of(const char *image_name) {
    return respell(image_name, '/', '+');
}

static int no_such_image(const char *name, dsec_error *err) {
    return error_set(err, -ENOENT, "no image is named %s", name);
}

/* The entry in layers/ goes before the workspace's own link, so that a crash in between leaves no orphan. */
static void drop_unshared_layers(const struct catalog *c, const char *workspace) {
    AUTO_DIR DIR *listing = directory_list(c->staging_fd, workspace);
    for (struct dirent *entry; listing && (entry = directory_next(listing));) {
        struct stat own, stored;
        if (fstatat(c->layers_fd, entry->d_name, &stored, AT_SYMLINK_NOFOLLOW) < 0 ||
            fstatat(dirfd(listing), entry->d_name, &own, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (stored.st_nlink == (own.st_ino == stored.st_ino ? 2 : 1)) unlinkat(c->layers_fd, entry->d_name, 0);
    }
}

static void discard(const struct catalog *c, const char *workspace) {
    dsec_error err;
    drop_unshared_layers(c, workspace);
    if (remove_tree(c->staging_fd, workspace, &err) < 0) log_warning("clear images/staging: %s", err.message);
}

static int check_format(int dir_fd, dsec_error *err) {
    char text[32];
    ssize_t length = file_read(text, sizeof text, dir_fd, "format", err);
    if (length == -ENOENT) {
        snprintf(text, sizeof text, "%d\n", IMAGE_FORMAT);
        return file_replace(dir_fd, "format", text, strlen(text), 0600, err);
    }
    if (length < 0) return (int)length;
    text[strcspn(text, "\n")] = '\0';
    uint64_t format;
    if (!text_to_number(&format, text, INT32_MAX)) return error_set(err, -EIO, "its file `format` is damaged");
    if (format != IMAGE_FORMAT)
        return error_set(err, -ENOTSUP, "it has format %s, and this dsecd reads only format %d", text, IMAGE_FORMAT);
    return 0;
}

static int open_parts(struct catalog *c, const char *directory, dsec_error *err) {
    AUTO_FD int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open it");
    int code = check_format(fd, err);
    if (code == 0) code = directory_ensure(&c->layers_fd, fd, "layers", 0700, err);
    if (code == 0) code = directory_ensure(&c->names_fd, fd, "names", 0700, err);
    if (code == 0) code = directory_ensure(&c->staging_fd, fd, "staging", 0700, err);
    if (code < 0) return code;
    AUTO_DIR DIR *listing = directory_list(c->staging_fd, ".");
    if (!listing) return error_errno(err, "list staging");
    for (struct dirent *entry; (entry = directory_next(listing));) discard(c, entry->d_name);
    return 0;
}

int catalog_open(struct catalog *c, const char *directory, dsec_error *err) {
    *c = (struct catalog){-1, -1, -1};
    if (open_parts(c, directory, err) == 0) return 0;
    catalog_close(c);
    return error_wrap(err, "image store %s", directory);
}

void catalog_close(struct catalog *c) {
    fd_close(&c->layers_fd);
    fd_close(&c->names_fd);
    fd_close(&c->staging_fd);
}

static void workspace_name(struct workspace *w) {
    random_hex(w->name, sizeof w->name - 1);
    w->fd = -1;
}

int workspace_new(struct workspace *out, const struct catalog *c, dsec_error *err) {
    workspace_name(out);
    int code = directory_ensure(&out->fd, c->staging_fd, out->name, 0700, err);
    if (code < 0) unlinkat(c->staging_fd, out->name, AT_REMOVEDIR);
    return code;
}

void workspace_discard(struct workspace *w, const struct catalog *c) {
    fd_close(&w->fd);
    discard(c, w->name);
}

/* Enters the workspace's layer in layers/, or swaps it for the equal one that is there. */
static int share_layer(const struct catalog *c, const struct workspace *w, const char *hex) {
    if (linkat(w->fd, hex, c->layers_fd, hex, 0) == 0) return fsync(c->layers_fd);
    if (errno != EEXIST) return -1;
    /* A file can have only so many links, 65,000 on ext4. Beyond that an image keeps its own copy. */
    if (linkat(c->layers_fd, hex, w->fd, "shared", 0) < 0) return errno == EMLINK ? 0 : -1;
    return renameat(w->fd, "shared", w->fd, hex);
}

int catalog_publish(const struct catalog *c, struct workspace *w, const struct manifest *m, dsec_error *err) {
    for (size_t i = 0; i < m->layer_count; i++)
        if (share_layer(c, w, m->layers[i].digest.hex) < 0) return error_errno(err, "store the layer");
    int code = manifest_write(m, w->fd, err);
    if (code < 0) return code;
    struct file_name file = file_name_of(m->info.name);
    if (renameat2(c->staging_fd, w->name, c->names_fd, file.text, RENAME_NOREPLACE) < 0 &&
        (errno != EEXIST || renameat2(c->staging_fd, w->name, c->names_fd, file.text, RENAME_EXCHANGE) < 0))
        return error_errno(err, "name the image");
    fd_close(&w->fd);
    return 0;
}

int catalog_withdraw(struct workspace *out, const struct catalog *c, const char *name, dsec_error *err) {
    workspace_name(out);
    if (renameat(c->names_fd, file_name_of(name).text, c->staging_fd, out->name) == 0) return 0;
    return errno == ENOENT ? no_such_image(name, err) : error_errno(err, "remove image %s", name);
}

int catalog_sync(const struct catalog *c, dsec_error *err) {
    return fsync(c->names_fd) < 0 ? error_errno(err, "sync the list of images") : 0;
}

int catalog_find(struct manifest *out, int *dir_fd, const struct catalog *c, const char *name, dsec_error *err) {
    AUTO_FD int fd = openat(c->names_fd, file_name_of(name).text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT ? no_such_image(name, err) : error_errno(err, "open image %s", name);
    if (manifest_read(out, fd, err) < 0) {
        if (err->code == -ENOENT) err->code = -EIO;
        return error_wrap(err, "image %s", name);
    }
    *dir_fd = fd_move(&fd);
    return 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void keep_first(char **names, size_t *count, size_t limit) {
    qsort(names, *count, sizeof *names, compare_names);
    while (*count > limit) free(names[--*count]);
}

int catalog_names(char ***out, size_t *count, const struct catalog *c, const char *after, size_t limit,
                  dsec_error *err) {
    AUTO_DIR DIR *listing = directory_list(c->names_fd, ".");
    if (!listing) return error_errno(err, "list the images");
    /* Memory follows the page, not the store: whenever twice a page has gathered, the later half is dropped. */
    AUTO_FREE char **names = must_calloc(2 * limit + 1, sizeof *names);
    size_t held = 0;
    for (struct dirent *entry; (entry = directory_next(listing));) {
        struct file_name name = respell(entry->d_name, '+', '/');
        if (strcmp(name.text, after) <= 0 || image_name_check(name.text, NULL) < 0) continue;
        names[held++] = must_strdup(name.text);
        if (held > 2 * limit) keep_first(names, &held, limit);
    }
    int code = errno ? error_errno(err, "list the images") : 0;
    keep_first(names, &held, code < 0 ? 0 : limit);
    if (code < 0) return code;
    *out = must_copy(names, held * sizeof *names);
    *count = held;
    return 0;
}
