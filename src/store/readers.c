#include "store/readers.h"

#include "base/clock.h"
#include "base/memory.h"
#include "store/thread.h"

#include <utlist.h>

struct readers {
    struct readers_options options;
    pthread_mutex_t lock;
    pthread_cond_t work, ended;
    struct store_read *queue;
    size_t queued, threads, busy;
    bool closing;
};

/* With the lock held. NULL once the thread has had nothing to do for its time. */
static struct store_read *await_read(struct readers *r) {
    uint64_t deadline_ns = clock_monotonic_ns() + r->options.linger_ms * NS_PER_MS;
    while (!r->queue && !r->closing && thread_wait(&r->work, &r->lock, deadline_ns)) continue;
    struct store_read *read = r->queue;
    if (!read) return NULL;
    DL_DELETE(r->queue, read);
    r->queued--;
    return read;
}

static void *run_reader(void *argument) {
    struct readers *r = argument;
    void *kept = NULL;
    pthread_mutex_lock(&r->lock);
    for (;;) {
        struct store_read *read = await_read(r);
        if (!read && !kept) {
            if (r->threads > 1 || r->closing) break;
            /* The last thread stays, asleep, so that a read is served even when no other can be started. */
            pthread_cond_wait(&r->work, &r->lock);
            continue;
        }
        r->busy++;
        pthread_mutex_unlock(&r->lock);
        if (!read) {
            r->options.release(r->options.context, kept);
            kept = NULL;
        } else if (read->failure.code == 0) {
            r->options.serve(r->options.context, &kept, read);
        }
        /* Free from here on, so that a caller who reads one after another needs only one thread. */
        pthread_mutex_lock(&r->lock);
        r->busy--;
        if (!read) continue;
        pthread_mutex_unlock(&r->lock);
        read->done(read);
        pthread_mutex_lock(&r->lock);
    }
    r->threads--;
    pthread_cond_signal(&r->ended);
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

int readers_new(struct readers **out, const struct readers_options *options, dsec_error *err) {
    struct readers *r = must_new(struct readers);
    *r = (struct readers){.options = *options,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .work = PTHREAD_COND_INITIALIZER,
                          .ended = PTHREAD_COND_INITIALIZER,
                          .threads = 1};
    if (!thread_start("store-read", run_reader, r)) {
        free(r);
        return error_set(err, -EAGAIN, "cannot start a thread to read the store");
    }
    *out = r;
    return 0;
}

void readers_submit(struct readers *r, struct store_read *read) {
    pthread_mutex_lock(&r->lock);
    DL_APPEND(r->queue, read);
    r->queued++;
    /* One beyond the limit, so that with that many hanging a read still gets through. */
    if (r->queued + r->busy > r->threads && r->threads <= READS_AT_ONCE && thread_start("store-read", run_reader, r))
        r->threads++;
    pthread_cond_signal(&r->work);
    pthread_mutex_unlock(&r->lock);
}

void readers_free(struct readers *r) {
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    r->closing = true;
    pthread_cond_broadcast(&r->work);
    while (r->threads > 0) pthread_cond_wait(&r->ended, &r->lock);
    pthread_mutex_unlock(&r->lock);
    pthread_cond_destroy(&r->work);
    pthread_cond_destroy(&r->ended);
    pthread_mutex_destroy(&r->lock);
    free(r);
}
