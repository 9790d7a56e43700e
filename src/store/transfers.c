#include "store/transfers.h"

#include "base/memory.h"
#include "store/readers.h"
#include "store/thread.h"

#include <limits.h>
#include <stdatomic.h>
#include <utlist.h>

/* Each takes a connection. There is room for the blocking calls beside a full load of hanging reads. */
enum { RUNNING_MAX = READS_AT_ONCE + 64, IDLE_CONNECTIONS_MAX = 64 };

struct transfers {
    CURLM *multi;
    pthread_mutex_t lock;
    pthread_cond_t ended;
    struct transfer *queue;
    bool closing, has_ended;
    atomic_bool interrupted;
    struct transfer *running; /* the thread's own */
    size_t running_count;
};

static void finish(struct transfers *t, struct transfer *transfer, CURLcode result) {
    curl_multi_remove_handle(t->multi, transfer->easy);
    DL_DELETE(t->running, transfer);
    t->running_count--;
    transfer->done(transfer, result);
}

static void start_queued(struct transfers *t) {
    while (t->running_count < RUNNING_MAX) {
        pthread_mutex_lock(&t->lock);
        struct transfer *transfer = t->queue;
        if (transfer) DL_DELETE(t->queue, transfer);
        pthread_mutex_unlock(&t->lock);
        if (!transfer) return;
        if (!transfer->easy || t->interrupted) {
            transfer->done(transfer, CURLE_ABORTED_BY_CALLBACK);
        } else if (curl_easy_setopt(transfer->easy, CURLOPT_PRIVATE, transfer) != CURLE_OK ||
                   curl_multi_add_handle(t->multi, transfer->easy) != CURLM_OK) {
            transfer->done(transfer, CURLE_OUT_OF_MEMORY);
        } else {
            DL_APPEND(t->running, transfer);
            t->running_count++;
        }
    }
}

static void advance(struct transfers *t) {
    int count;
    CURLMcode fault = curl_multi_perform(t->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(t->multi, &count));) {
        char *transfer = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (message->msg == CURLMSG_DONE) finish(t, (struct transfer *)transfer, message->data.result);
    }
    while (t->running && (t->interrupted || fault != CURLM_OK))
        finish(t, t->running, t->interrupted ? CURLE_ABORTED_BY_CALLBACK : CURLE_OUT_OF_MEMORY);
}

static void *run_transfers(void *argument) {
    struct transfers *t = argument;
    for (;;) {
        start_queued(t);
        advance(t);
        pthread_mutex_lock(&t->lock);
        if (t->closing && !t->queue && !t->running) break;
        bool can_start = t->queue && t->running_count < RUNNING_MAX;
        pthread_mutex_unlock(&t->lock);
        /* libcurl shortens the wait to its own next deadline. */
        if (!can_start) curl_multi_poll(t->multi, NULL, 0, INT_MAX, NULL);
    }
    t->has_ended = true;
    pthread_cond_signal(&t->ended);
    pthread_mutex_unlock(&t->lock);
    return NULL;
}

int transfers_new(struct transfers **out, dsec_error *err) {
    struct transfers *t = must_new(struct transfers);
    *t = (struct transfers){
        .multi = curl_multi_init(), .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    /* A first wake-up shows that libcurl got the descriptors for it. */
    if (!t->multi || curl_multi_setopt(t->multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX) != CURLM_OK ||
        curl_multi_wakeup(t->multi) != CURLM_OK || !thread_start("store-s3", run_transfers, t)) {
        curl_multi_cleanup(t->multi);
        free(t);
        return error_set(err, -EAGAIN, "cannot start a thread to reach the store");
    }
    *out = t;
    return 0;
}

/* With the lock held throughout, since the callback may lead to transfers_free before this has returned. */
void transfers_submit(struct transfers *t, struct transfer *transfer) {
    pthread_mutex_lock(&t->lock);
    DL_APPEND(t->queue, transfer);
    curl_multi_wakeup(t->multi);
    pthread_mutex_unlock(&t->lock);
}

void transfers_interrupt(struct transfers *t) {
    t->interrupted = true;
    curl_multi_wakeup(t->multi);
}

void transfers_free(struct transfers *t) {
    if (!t) return;
    pthread_mutex_lock(&t->lock);
    t->closing = true;
    curl_multi_wakeup(t->multi);
    while (!t->has_ended) pthread_cond_wait(&t->ended, &t->lock);
    pthread_mutex_unlock(&t->lock);
    curl_multi_cleanup(t->multi);
    pthread_cond_destroy(&t->ended);
    pthread_mutex_destroy(&t->lock);
    free(t);
}
