#include "image/legacy.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/remove.h"
#include "image/repository.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MANIFEST_BYTES_MAX MIB

struct legacy {
    int layers_fd, names_fd, staging_fd; /* the first two are -1 on a node that never had format 1 */
    pthread_mutex_t removal;
};

/* The entry in layers/ goes before the image's own link, so that a crash in between leaves no orphan. */
static void discard(const struct legacy *l, const char *staged) {
    AUTO_DIR DIR *listing = directory_list(l->staging_fd, staged);
    for (struct dirent *entry; listing && (entry = directory_next(listing));) {
        struct stat own, stored;
        if (fstatat(l->layers_fd, entry->d_name, &stored, AT_SYMLINK_NOFOLLOW) < 0 ||
            fstatat(dirfd(listing), entry->d_name, &own, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (stored.st_nlink == (own.st_ino == stored.st_ino ? 2 : 1)) unlinkat(l->layers_fd, entry->d_name, 0);
    }
    dsec_error err;
    if (remove_tree(l->staging_fd, staged, &err) < 0) log_warning("clear away images/staging: %s", err.message);
}

struct legacy *legacy_open(int images_fd, int staging_fd) {
    struct legacy *l = must_new(struct legacy);
    *l = (struct legacy){openat(images_fd, "layers", O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                         openat(images_fd, "names", O_RDONLY | O_DIRECTORY | O_CLOEXEC), staging_fd,
                         PTHREAD_MUTEX_INITIALIZER};
    AUTO_DIR DIR *listing = directory_list(staging_fd, ".");
    for (struct dirent *entry; listing && (entry = directory_next(listing));) discard(l, entry->d_name);
    return l;
}

void legacy_close(struct legacy *l) {
    if (!l) return;
    fd_close(&l->layers_fd);
    fd_close(&l->names_fd);
    free(l);
}

int legacy_find(struct manifest **out, struct legacy *l, const char *folder, dsec_error *err) {
    if (l->names_fd < 0) return -ENOENT;
    AUTO_FD int fd = openat(l->names_fd, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) return -ENOENT;
    AUTO_FREE char *text = must_realloc(NULL, MANIFEST_BYTES_MAX);
    ssize_t size = fd < 0 ? error_errno(err, "open it") : file_read(text, MANIFEST_BYTES_MAX, fd, "manifest.json", err);
    return size < 0 ? fault_not_of_request(err) : manifest_parse(out, text, (size_t)size, err);
}

int legacy_remove(struct legacy *l, const char *folder, dsec_error *err) {
    if (l->names_fd < 0) return -ENOENT;
    char staged[17];
    random_hex(staged, sizeof staged - 1);
    pthread_mutex_lock(&l->removal);
    int code = renameat(l->names_fd, folder, l->staging_fd, staged) < 0 || fsync(l->names_fd) < 0
                   ? error_errno(err, "remove the image")
                   : 0;
    if (code == 0) discard(l, staged);
    pthread_mutex_unlock(&l->removal);
    return code == 0 || code == -ENOENT ? code : fault_not_of_request(err);
}

int legacy_open_layer(int *out, struct legacy *l, const char *folder, const struct manifest_layer *layer,
                      dsec_error *err) {
    AUTO_FD int fd = openat(l->names_fd, object_key(folder, layer->digest.hex).text, O_RDONLY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) return error_errno(err, "open it");
    /* EROFS would mount a short file, and the workload would meet the fault as its own. */
    if ((uint64_t)st.st_size != layer->info.size_bytes)
        return error_set(err, -EBADMSG, "its file has the wrong size; import the image again");
    *out = fd_move(&fd);
    return 0;
}

int legacy_list(struct key_set *folders, struct legacy *l, dsec_error *err) {
    if (l->names_fd < 0) return 0;
    AUTO_DIR DIR *listing = directory_list(l->names_fd, ".");
    for (struct dirent *entry; listing && (entry = directory_next(listing));) key_set_add(folders, entry->d_name);
    return errno ? error_errno(err, "list the images") : 0;
}
