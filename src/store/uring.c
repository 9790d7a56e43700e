#include "store/uring.h"

#include "base/fd.h"
#include "base/memory.h"
#include "store/thread.h"

#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

/* An idle thread ends, since the last kernel worker that served it would wake every five seconds while it lives. */
enum { LINGER_MS = 2000, RETRY_MS = 10, SLOTS = READS_AT_ONCE + 1 };

/* A read is a chain of three requests, which share a slot in the ring's own table of files. */
enum step { STEP_OPEN, STEP_READ, STEP_CLOSE, STEP_COUNT };

struct uring {
    const char *root;
    struct readers *fallback;
    pthread_mutex_t lock;
    pthread_cond_t ended;
    struct store_read *queue;
    int wake_fd; /* open while the thread takes reads */
    size_t threads;
    bool unavailable, closing;
};

/* What the thread owns. */
struct engine {
    struct io_uring ring;
    struct slot {
        struct store_read *read;
        char *path;
        unsigned steps_left; /* 0 when free */
        bool has_opened;     /* otherwise the slot could still hold an earlier read's file */
    } slots[SLOTS];
    size_t slots_used;
};

static int engine_init(struct engine *e) {
    struct io_uring_params params = {0};
    int code = io_uring_queue_init_params(SLOTS * STEP_COUNT, &e->ring, &params);
    if (code < 0) return code;
    int files[SLOTS];
    for (size_t i = 0; i < SLOTS; i++) files[i] = -1;
    /* The default is four workers for each CPU, which a few hanging reads would use up. */
    unsigned workers[2] = {SLOTS, SLOTS};
    /* Before Linux 5.17 a request cannot use the file that the one before it opens. */
    code = params.features & IORING_FEAT_LINKED_FILE ? io_uring_register_files(&e->ring, files, SLOTS) : -ENOSYS;
    if (code == 0) code = io_uring_register_iowq_max_workers(&e->ring, workers);
    if (code < 0) io_uring_queue_exit(&e->ring);
    return code;
}

/* Every step goes to a worker of the kernel's: on a network filesystem any of them can block despite being asked not
 * to. The links are hard so that the file is closed even after a short read. */
static void finish_request(struct io_uring_sqe *sqe, unsigned index, enum step step, unsigned flags) {
    io_uring_sqe_set_flags(sqe, flags | IOSQE_ASYNC | (step == STEP_CLOSE ? 0 : IOSQE_IO_HARDLINK));
    io_uring_sqe_set_data64(sqe, (uint64_t)index * STEP_COUNT + step);
}

static void engine_start(struct engine *e, const char *root, struct store_read *read) {
    unsigned index = 0;
    while (e->slots[index].steps_left > 0) index++;
    size_t size = strlen(root) + strlen(read->key) + 2;
    struct slot *slot = &e->slots[index];
    *slot = (struct slot){.read = read, .path = must_calloc(size, 1), .steps_left = STEP_COUNT};
    snprintf(slot->path, size, "%s/%s", root, read->key);
    e->slots_used++;

    struct io_uring_sqe *sqe = io_uring_get_sqe(&e->ring);
    io_uring_prep_openat_direct(sqe, AT_FDCWD, slot->path, O_RDONLY, 0, index);
    finish_request(sqe, index, STEP_OPEN, 0);
    sqe = io_uring_get_sqe(&e->ring);
    io_uring_prep_read(sqe, (int)index, read->into, (unsigned)read->size, read->offset);
    finish_request(sqe, index, STEP_READ, IOSQE_FIXED_FILE);
    sqe = io_uring_get_sqe(&e->ring);
    io_uring_prep_close_direct(sqe, index);
    finish_request(sqe, index, STEP_CLOSE, 0);
}

static void engine_reap(struct engine *e, struct readers *fallback) {
    for (struct io_uring_cqe *cqe; io_uring_peek_cqe(&e->ring, &cqe) == 0;) {
        struct slot *slot = &e->slots[cqe->user_data / STEP_COUNT];
        enum step step = cqe->user_data % STEP_COUNT;
        int result = cqe->res;
        io_uring_cqe_seen(&e->ring, cqe);
        if (step == STEP_OPEN) {
            slot->has_opened = result >= 0;
        } else if (step == STEP_READ) {
            if (slot->has_opened && result == (int)slot->read->size)
                slot->read->done(slot->read);
            else
                readers_submit(fallback, slot->read);
        }
        if (--slot->steps_left > 0) continue;
        free(slot->path);
        e->slots_used--;
    }
}

/* Returns false if the thread should end, after which new reads start another. */
static bool take_reads(struct uring *u, struct engine *e, bool has_lingered) {
    pthread_mutex_lock(&u->lock);
    while (u->queue && e->slots_used < SLOTS) {
        struct store_read *read = u->queue;
        DL_DELETE(u->queue, read);
        engine_start(e, u->root, read);
    }
    bool goes_on = e->slots_used > 0 || !(has_lingered || u->closing);
    if (!goes_on) fd_close(&u->wake_fd);
    pthread_mutex_unlock(&u->lock);
    return goes_on;
}

static void serve(struct uring *u, struct engine *e) {
    for (bool has_lingered = false; take_reads(u, e, has_lingered);) {
        io_uring_submit(&e->ring);
        /* The kernel leaves requests in the ring when it is short of memory. */
        int timeout_ms = io_uring_sq_ready(&e->ring) ? RETRY_MS : e->slots_used ? -1 : LINGER_MS;
        struct pollfd watched[] = {{u->wake_fd, POLLIN}, {e->ring.ring_fd, POLLIN}};
        has_lingered = poll(watched, COUNT_OF(watched), timeout_ms) == 0;
        eventfd_t count;
        if (watched[0].revents) eventfd_read(u->wake_fd, &count);
        engine_reap(e, u->fallback);
    }
}

static void fall_back(struct uring *u, int code) {
    pthread_mutex_lock(&u->lock);
    u->unavailable = code != -EMFILE && code != -ENFILE;
    fd_close(&u->wake_fd);
    while (u->queue) {
        struct store_read *read = u->queue;
        DL_DELETE(u->queue, read);
        readers_submit(u->fallback, read);
    }
    pthread_mutex_unlock(&u->lock);
}

static void *run_ring(void *argument) {
    struct uring *u = argument;
    struct engine engine = {0};
    int code = engine_init(&engine);
    if (code == 0) {
        serve(u, &engine);
        io_uring_queue_exit(&engine.ring);
    } else {
        fall_back(u, code);
    }
    pthread_mutex_lock(&u->lock);
    u->threads--;
    pthread_cond_signal(&u->ended);
    pthread_mutex_unlock(&u->lock);
    return NULL;
}

struct uring *uring_new(const char *root, struct readers *fallback) {
    struct uring *u = must_new(struct uring);
    *u = (struct uring){.root = root,
                        .fallback = fallback,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .ended = PTHREAD_COND_INITIALIZER,
                        .wake_fd = -1};
    return u;
}

void uring_submit(struct uring *u, struct store_read *read) {
    pthread_mutex_lock(&u->lock);
    if (u->wake_fd < 0 && !u->unavailable) {
        u->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (u->wake_fd >= 0 && thread_start("store-ring", run_ring, u))
            u->threads++;
        else
            fd_close(&u->wake_fd);
    }
    if (u->wake_fd >= 0 && read->failure.code == 0) {
        DL_APPEND(u->queue, read);
        eventfd_write(u->wake_fd, 1);
    } else {
        readers_submit(u->fallback, read);
    }
    pthread_mutex_unlock(&u->lock);
}

void uring_free(struct uring *u) {
    if (!u) return;
    pthread_mutex_lock(&u->lock);
    u->closing = true;
    if (u->wake_fd >= 0) eventfd_write(u->wake_fd, 1);
    while (u->threads > 0) pthread_cond_wait(&u->ended, &u->lock);
    pthread_mutex_unlock(&u->lock);
    pthread_cond_destroy(&u->ended);
    pthread_mutex_destroy(&u->lock);
    free(u);
}
