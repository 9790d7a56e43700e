#include "store/files.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/room.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Tells a store from the empty directory that an absent mount leaves. */
#define MARKER ".dsec-store"
#define INCOMING ".incoming"

enum { ROOT_MAX = PATH_MAX - STORE_KEY_MAX - 1, ABANDONED_AFTER_S = 3600, PLACING_TRIES = 100 };

static int contract_code(int code) {
    if (code == -EACCES || code == -EPERM || code == -EROFS) return -EACCES;
    return code == -ENOSPC || code == -EDQUOT ? -ENOSPC : -EIO;
}

/* As error_errno, with one of the codes of store.h. Never -ENOENT, which takes proof. */
#define store_errno(err, ...) ((err)->code = contract_code(error_errno(err, __VA_ARGS__)))

static int no_such_object(const char *key, dsec_error *err) {
    return error_set(err, -ENOENT, "the store has no %.400s", key);
}

static bool is_absence(int number) {
    return number == ENOENT || number == ENOTDIR;
}

int files_init(struct file_store *store, const char *path, dsec_error *err) {
    if (!*path) return error_set(err, -EINVAL, "the store's URL has no path");
    AUTO_FREE char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    if (*path != '/' && !here) return error_errno(err, "find the store %s from the working directory", path);
    char root[ROOT_MAX];
    if (snprintf(root, sizeof root, "%s%s%s", here ? here : "", here ? "/" : "", path) >= ROOT_MAX)
        return error_set(err, -EINVAL, "the store's path is longer than %d bytes", ROOT_MAX - 1);
    store->root = must_strdup(root);
    return 0;
}

void files_fini(struct file_store *store) {
    free(store->root);
}

/* A call does everything beneath this one descriptor, so a root that comes or goes meanwhile cannot mislead it. */
static int open_root(int *out, const struct store *store, dsec_error *err) {
    const char *root = ((const struct file_store *)store)->root;
    AUTO_FD int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return store_errno(err, "the store is unavailable: open %s", root);
    struct stat st;
    if (fstatat(fd, MARKER, &st, 0) < 0) {
        if (errno != ENOENT) return store_errno(err, "the store is unavailable: look at %s/" MARKER, root);
        return error_set(err, -EIO, "the store is unavailable: %.300s has no " MARKER "; is it mounted?", root);
    }
    *out = fd_move(&fd);
    return 0;
}

/* Some network filesystems cannot sync a directory, and have no need to. */
static int sync_directory(int dir_fd, const char *path) {
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -1 : 0;
}

int files_create(struct store *store, dsec_error *err) {
    const char *root = ((struct file_store *)store)->root;
    if (directory_make_all(root, 0700, (uid_t)-1, (gid_t)-1, err) < 0) return err->code = contract_code(err->code);
    AUTO_FD int root_fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0) return store_errno(err, "open the store %s", root);
    /* A node that may only read the store can still join it. */
    if (faccessat(root_fd, MARKER, F_OK, 0) == 0) return 0;
    AUTO_FD int fd = openat(root_fd, MARKER, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 || fsync(fd) < 0 || sync_directory(root_fd, ".") < 0 || sync_directory(root_fd, "..") < 0)
        return store_errno(err, "create the store %s", root);
    return 0;
}

static int check_room(int root_fd, size_t size, dsec_error *err) {
    return room_check(root_fd, size, err) < 0 ? err->code = contract_code(err->code) : 0;
}

static int write_durably(int root_fd, const char *path, const void *data, size_t size) {
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    AUTO_FD int fd = openat(root_fd, path, flags, 0644);
    if (fd < 0 && errno == ENOENT && (mkdirat(root_fd, INCOMING, 0755) == 0 || errno == EEXIST))
        fd = openat(root_fd, path, flags, 0644);
    if (fd < 0 || fd_write_all(fd, data, size) < 0 || fsync(fd) < 0) return -1;
    return close(fd_move(&fd)); /* a network filesystem may report a lost write only here */
}

static int make_folders(int root_fd, const char *key) {
    char path[STORE_KEY_MAX];
    for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
        text_copy(path, (size_t)(slash - key) + 1, key);
        if (mkdirat(root_fd, path, 0755) < 0 && errno != EEXIST) return -1;
    }
    return 0;
}

/* A removal may take an empty folder away between any two of these steps. */
static int place(int root_fd, const char *temporary, const char *key) {
    for (int tries = 0; renameat(root_fd, temporary, root_fd, key) < 0; tries++) {
        if (errno != ENOENT || tries == PLACING_TRIES) return -1;
        if (make_folders(root_fd, key) < 0 && errno != ENOENT) return -1;
    }
    return 0;
}

/* All of them, since the put that made one may not have synced its parent yet. */
static int sync_folders(int root_fd, const char *key) {
    char path[STORE_KEY_MAX];
    text_copy(path, sizeof path, key);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (sync_directory(root_fd, path) < 0 && errno != ENOENT) return -1;
    }
    return sync_directory(root_fd, ".");
}

int files_put(struct store *store, const char *key, const void *data, size_t size, dsec_error *err) {
    AUTO_FD int root_fd = -1;
    if (open_root(&root_fd, store, err) < 0 || check_room(root_fd, size, err) < 0) return error_code(err);
    char temporary[sizeof INCOMING + 33] = INCOMING "/";
    random_hex(temporary + sizeof INCOMING, 32);
    if (write_durably(root_fd, temporary, data, size) < 0 || place(root_fd, temporary, key) < 0) {
        int code = store_errno(err, "write %s to the store", key);
        unlinkat(root_fd, temporary, 0);
        return code;
    }
    return sync_folders(root_fd, key) < 0 ? store_errno(err, "sync the folder of %s in the store", key) : 0;
}

static int open_object(int *out, const struct store *store, const char *key, dsec_error *err) {
    AUTO_FD int root_fd = -1;
    if (open_root(&root_fd, store, err) < 0) return error_code(err);
    int fd = openat(root_fd, key, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return is_absence(errno) ? no_such_object(key, err) : store_errno(err, "open %s in the store", key);
    *out = fd;
    return 0;
}

/* A network filesystem may remember for half a minute a name that another node has removed, so this asks the server
 * about the file. On a local one the file was removed or replaced just now, and a second look settles which. */
static int open_current(int *out, uint64_t *size, const struct store *store, const char *key, dsec_error *err) {
    for (int looks = 0; looks < 3; looks++) {
        AUTO_FD int fd = -1;
        if (open_object(&fd, store, key, err) < 0) return error_code(err);
        struct statx st;
        if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_TYPE | STATX_NLINK | STATX_SIZE, &st) < 0)
            return store_errno(err, "look at %s in the store", key);
        if (!S_ISREG(st.stx_mode)) return no_such_object(key, err);
        if (st.stx_nlink == 0) continue;
        *size = st.stx_size;
        *out = fd_move(&fd);
        return 0;
    }
    return error_set(err, -EIO, "this node's view of %.300s in the store is out of date", key);
}

int files_get(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err) {
    AUTO_FD int fd = -1;
    uint64_t size = 0;
    if (open_current(&fd, &size, store, key, err) < 0) return error_code(err);
    if (size > max_bytes) return error_set(err, -EFBIG, "%.300s in the store is over %zu bytes", key, max_bytes);
    ssize_t got = fd_read_all(fd, buffer_reserve(out, size), size);
    if (got < 0) return store_errno(err, "read %s from the store", key);
    if ((uint64_t)got < size) return error_set(err, -EIO, "%.300s in the store ended before its size", key);
    buffer_commit(out, size);
    return 0;
}

int files_size(uint64_t *out, struct store *store, const char *key, dsec_error *err) {
    AUTO_FD int fd = -1;
    return open_current(&fd, out, store, key, err);
}

int files_remove(struct store *store, const char *key, dsec_error *err) {
    AUTO_FD int root_fd = -1;
    if (open_root(&root_fd, store, err) < 0) return error_code(err);
    if (unlinkat(root_fd, key, 0) < 0 && !is_absence(errno) && errno != EISDIR)
        return store_errno(err, "remove %s from the store", key);
    /* The top folders are few and soon needed again, so they stay. */
    char path[STORE_KEY_MAX];
    text_copy(path, sizeof path, key);
    for (char *slash; (slash = strrchr(path, '/')) != strchr(path, '/');) {
        *slash = '\0';
        if (unlinkat(root_fd, path, AT_REMOVEDIR) < 0 && errno != ENOENT) break;
    }
    return 0;
}

int files_tidy(struct store *store, dsec_error *err) {
    AUTO_FD int root_fd = -1;
    if (open_root(&root_fd, store, err) < 0) return error_code(err);
    AUTO_DIR DIR *listing = directory_list(root_fd, INCOMING);
    if (!listing) return errno == ENOENT ? 0 : store_errno(err, "list the store's unfinished files");
    for (struct dirent *entry; (entry = directory_next(listing));) {
        struct stat st;
        if (fstatat(dirfd(listing), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode) ||
            st.st_mtime > time(NULL) - ABANDONED_AFTER_S)
            continue;
        if (unlinkat(dirfd(listing), entry->d_name, 0) < 0 && errno != ENOENT)
            return store_errno(err, "remove " INCOMING "/%s from the store", entry->d_name);
    }
    return errno ? store_errno(err, "list the store's unfinished files") : 0;
}

int files_list(struct store_listing *out, struct store *store, const char *folder, dsec_error *err) {
    AUTO_FD int root_fd = -1;
    if (open_root(&root_fd, store, err) < 0) return error_code(err);
    /* The dot follows a folder that is a link to another disk, as reads do. It must not pass for empty. */
    char path[STORE_KEY_MAX + 2];
    snprintf(path, sizeof path, "%s%s.", folder, *folder ? "/" : "");
    AUTO_DIR DIR *listing = directory_list(root_fd, path);
    if (!listing) return is_absence(errno) ? 0 : store_errno(err, "list %s in the store", folder);
    for (struct dirent *entry; (entry = directory_next(listing));)
        store_listing_add(out, entry->d_name, strlen(entry->d_name));
    return errno ? store_errno(err, "list %s in the store", folder) : 0;
}

int files_read_open(int *out, const struct file_store *store, struct store_read *read) {
    return open_object(out, &store->base, read->key, &read->failure);
}

int files_read_from(int fd, struct store_read *read) {
    dsec_error *err = &read->failure;
    for (size_t done = 0; done < read->size;) {
        ssize_t got = pread(fd, (char *)read->into + done, read->size - done, (off_t)(read->offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0 && errno == EISDIR) return no_such_object(read->key, err);
        if (got < 0) return store_errno(err, "read %s from the store", read->key);
        if (got == 0)
            return error_set(err, -ENODATA, "%.300s in the store ends before byte %" PRIu64, read->key,
                             read->offset + read->size);
        done += (size_t)got;
    }
    return 0;
}
