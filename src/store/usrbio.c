#include "store/usrbio.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "store/usrbio_api.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define VIRTUAL_FOLDER "/3fs-virt"

enum {
    PIECE_BYTES = 1 << 20, /* the usual chunk of 3FS, so the pieces of a long read go to different servers */
    PIECES_MAX = STORE_READ_MAX / PIECE_BYTES,
    DESCRIPTORS_MAX = 1 << 20,
    ANY_NUMA_NODE = -1,
};

static struct {
    usrbio_is_hf3fs *is_hf3fs;
    usrbio_iovcreate *iovcreate;
    usrbio_iovunlink *iovunlink;
    usrbio_iovdestroy *iovdestroy;
    usrbio_iorcreate4 *iorcreate4;
    usrbio_iordestroy *iordestroy;
    usrbio_reg_fd *reg_fd;
    usrbio_dereg_fd *dereg_fd;
    usrbio_prep_io *prep_io;
    usrbio_submit_ios *submit_ios;
    usrbio_wait_for_ios *wait_for_ios;
    dsec_error failure;
} library;

struct usrbio_channel {
    struct usrbio_memory memory;
    struct usrbio_ring ring;
    /* Opened before the ring was made, so it dies with the daemon that knows the ring. A new daemon would never
     * answer on it. */
    int witness_fd;
};

/* As it loads, the library makes a table with a slot for every descriptor up to the hard limit, which can be 2^30. */
static void lower_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_max <= DESCRIPTORS_MAX) return;
    limit.rlim_max = DESCRIPTORS_MAX;
    if (limit.rlim_cur > DESCRIPTORS_MAX) limit.rlim_cur = DESCRIPTORS_MAX;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* It is never unloaded: it has threads and descriptors of its own. */
static void load_library(void) {
    lower_descriptor_limit();
    void *handle = dlopen(USRBIO_LIBRARY, RTLD_NOW | RTLD_LOCAL);
#define FIND(name) (library.name = (usrbio_##name *)dlsym(handle, "hf3fs_" #name))
    if (!handle || !FIND(is_hf3fs) || !FIND(iovcreate) || !FIND(iovunlink) || !FIND(iovdestroy) || !FIND(iorcreate4) ||
        !FIND(iordestroy) || !FIND(reg_fd) || !FIND(dereg_fd) || !FIND(prep_io) || !FIND(submit_ios) ||
        !FIND(wait_for_ios))
        error_describe(&library.failure, -ENOTSUP, "%s", dlerror());
#undef FIND
}

/* The nearest folder above that has 3fs-virt. The library's own search throws a C++ exception if the path is gone. */
static int find_mount(char mount[USRBIO_MOUNT_MAX], const char *root, dsec_error *err) {
    char path[PATH_MAX], candidate[PATH_MAX + sizeof VIRTUAL_FOLDER];
    if (!realpath(root, path)) return error_errno(err, "resolve %s", root);
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        snprintf(candidate, sizeof candidate, "%s" VIRTUAL_FOLDER, path);
        if (access(candidate, F_OK) < 0) continue;
        if (text_copy(mount, USRBIO_MOUNT_MAX, path)) return 0;
        return error_set(err, -ENAMETOOLONG, "the path of the 3FS mount is over %d bytes", USRBIO_MOUNT_MAX - 1);
    }
    return error_set(err, -ENODEV, "%.300s is not in a 3FS mount", root);
}

/* The library holds a folder of the mount open, without close-on-exec, for as long as we live. */
static void seal_library_descriptor(const char *mount) {
    char wanted[USRBIO_MOUNT_MAX + 32], target[sizeof wanted];
    ssize_t length = snprintf(wanted, sizeof wanted, "%s" VIRTUAL_FOLDER "/iovs", mount);
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, "/proc/self/fd");
    for (struct dirent *entry; listing && (entry = directory_next(listing));) {
        uint64_t fd;
        if (readlinkat(dirfd(listing), entry->d_name, target, sizeof target) == length &&
            memcmp(target, wanted, (size_t)length) == 0 && text_to_number(&fd, entry->d_name, INT_MAX))
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
    }
}

static int share_memory(struct usrbio_channel *c, const char *mount, dsec_error *err) {
    int code = library.iovcreate(&c->memory, mount, STORE_READ_MAX, 0, ANY_NUMA_NODE);
    seal_library_descriptor(mount);
    if (code == 0) {
        library.iovunlink(&c->memory); /* or a crash would leave it in /dev/shm */
        /* With a batch size, a partial batch would wait forever. With flags, the ring would not be unregistered. */
        code = library.iorcreate4(&c->ring, mount, PIECES_MAX, true, 0, 0, ANY_NUMA_NODE, 0);
        if (code == 0) return 0;
        library.iovdestroy(&c->memory);
    }
    errno = -code;
    return error_errno(err, "share memory with the 3FS daemon of %s", mount);
}

int usrbio_open(struct usrbio_channel **out, const char *root, dsec_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char mount[USRBIO_MOUNT_MAX];
    if (find_mount(mount, root, err) < 0) return error_code(err);
    pthread_once(&once, load_library);
    if (library.failure.code < 0) return error_set(err, -ENOTSUP, "%s", library.failure.message);
    AUTO_FD int witness_fd = openat(AT_FDCWD, root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (witness_fd < 0) return error_errno(err, "open %s", root);
    if (!library.is_hf3fs(witness_fd)) return error_set(err, -ENODEV, "%.300s is not on 3FS", root);
    struct usrbio_channel *c = must_new(struct usrbio_channel);
    if (share_memory(c, mount, err) < 0) {
        free(c);
        return error_code(err);
    }
    c->witness_fd = fd_move(&witness_fd);
    *out = c;
    return 0;
}

void usrbio_close(struct usrbio_channel *c) {
    if (!c) return;
    library.iordestroy(&c->ring);
    library.iovdestroy(&c->memory);
    fd_close(&c->witness_fd);
    free(c);
}

static bool register_file(int fd) {
    int result = library.reg_fd(fd, 0);
    /* Deregistering does nothing once the daemon has died, so this number may still stand for an earlier file. */
    if (result == EINVAL) {
        library.dereg_fd(fd);
        result = library.reg_fd(fd, 0);
    }
    if (result > 0) return false;
    fcntl(-result, F_SETFD, FD_CLOEXEC);
    return true;
}

/* Nothing can be cancelled, so this waits for every piece, whatever became of the others, unless the daemon dies. */
static int await_pieces(struct usrbio_channel *c, int pending) {
    int code = 0;
    while (pending > 0) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        struct usrbio_completion completions[PIECES_MAX];
        int count = library.wait_for_ios(&c->ring, completions, pending, 1, &deadline);
        if (count < 0 || (count == 0 && !library.is_hf3fs(c->witness_fd))) return -ENOTCONN;
        for (int i = 0; i < count; i++) {
            if (completions[i].result < 0)
                code = -EIO;
            else if ((uint64_t)completions[i].result != *(const size_t *)completions[i].tag && !code)
                code = -ENODATA;
        }
        pending -= count;
    }
    return code;
}

int usrbio_read(struct usrbio_channel *c, int fd, const struct store_read *read) {
    if (!library.is_hf3fs(c->witness_fd)) return -ENOTCONN;
    if (!register_file(fd)) return -EIO;
    size_t sizes[PIECES_MAX], prepared = 0;
    int pieces = 0;
    while (prepared < read->size) {
        sizes[pieces] = read->size - prepared < PIECE_BYTES ? read->size - prepared : PIECE_BYTES;
        if (library.prep_io(&c->ring, &c->memory, true, c->memory.base + prepared, fd, read->offset + prepared,
                            sizes[pieces], &sizes[pieces]) < 0)
            break;
        prepared += sizes[pieces++];
    }
    library.submit_ios(&c->ring); /* only a wake-up: what is prepared runs even if this fails */
    int code = await_pieces(c, pieces);
    library.dereg_fd(fd);
    if (code < 0) return code;
    if (prepared < read->size) return -EIO;
    memcpy(read->into, c->memory.base, read->size);
    return 0;
}
