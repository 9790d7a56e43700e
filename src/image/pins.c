#include "image/pins.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "image/notices.h"

enum { RENEWAL_MS = NOTICE_LIFE_MS / 24, RETRY_MS = 30000 };

struct pins {
    struct repository *repository;
    pthread_t thread;
    bool has_thread;
    struct progress life; /* the thread's */
    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct key_set held; /* a key's flag says that a pin in the store has it */
    bool is_outdated;
};

struct pins *pins_new(struct repository *r) {
    struct pins *p = must_new(struct pins);
    *p = (struct pins){r, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .is_outdated = true};
    return p;
}

static void mark_outdated(struct pins *p) {
    p->is_outdated = true;
    pthread_cond_signal(&p->changed);
}

void pins_add(struct pins *p, const struct key_set *keys) {
    pthread_mutex_lock(&p->lock);
    KEY_SET_EACH (key, keys) key_set_add(&p->held, key->text)->count++;
    pthread_mutex_unlock(&p->lock);
}

void pins_drop(struct pins *p, const struct key_set *keys) {
    pthread_mutex_lock(&p->lock);
    KEY_SET_EACH (key, keys) {
        struct set_key *held = key_set_find(&p->held, key->text);
        if (--held->count > 0) continue;
        key_set_remove(&p->held, held);
        mark_outdated(p);
    }
    pthread_mutex_unlock(&p->lock);
}

/* The keys are held meanwhile, so that a renewal that removes this pin has them in its own. */
static int post(struct pins *p, bool all, dsec_error *err) {
    AUTO_KEY_SET struct key_set keys = {0};
    pthread_mutex_lock(&p->lock);
    KEY_SET_EACH (held, &p->held) {
        if (held->flag && !all) continue;
        held->count++;
        key_set_add(&keys, held->text);
    }
    if (all) p->is_outdated = false;
    pthread_mutex_unlock(&p->lock);
    if (!keys.first) return 0;
    int code = notice_post(NULL, p->repository, PINS_FOLDER, &keys, err);
    pthread_mutex_lock(&p->lock);
    KEY_SET_EACH (key, &keys) key_set_find(&p->held, key->text)->flag |= code == 0;
    if (code < 0) mark_outdated(p);
    pthread_mutex_unlock(&p->lock);
    pins_drop(p, &keys);
    return code;
}

int pins_post(struct pins *p, dsec_error *err) {
    return post(p, false, err);
}

/* The old pins go only when every node can see the new one. */
int pins_renew(struct pins *p, struct progress *progress, dsec_error *err) {
    AUTO_KEY_SET struct key_set old = {0};
    if (notices_list_removable(&old, p->repository, PINS_FOLDER, err) < 0 || post(p, true, err) < 0 ||
        (old.first && progress_pause(progress, store_settle_ms(p->repository->store), err) < 0))
        return error_code(err);
    return objects_remove(p->repository, &old, err);
}

static void *keep_renewing(void *argument) {
    struct pins *p = argument;
    uint64_t earliest_ns = 0, latest_ns = 0;
    pthread_mutex_lock(&p->lock);
    while (!p->life.abandoned) {
        uint64_t due_ns = p->is_outdated ? earliest_ns : latest_ns;
        if (clock_monotonic_ns() < due_ns) {
            condition_wait_until(&p->changed, &p->lock, due_ns);
            continue;
        }
        /* A node that holds much writes it out less often. */
        uint64_t rest_ms = key_set_size(&p->held);
        pthread_mutex_unlock(&p->lock);
        dsec_error err;
        int code = pins_renew(p, &p->life, &err);
        if (code < 0 && code != -ECANCELED) log_warning("renew the pins in the image store: %s", err.message);
        pthread_mutex_lock(&p->lock);
        p->is_outdated |= code < 0;
        earliest_ns = clock_monotonic_ns() + (code < 0 ? RETRY_MS : rest_ms) * NS_PER_MS;
        latest_ns = clock_monotonic_ns() + RENEWAL_MS * NS_PER_MS;
    }
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

void pins_start(struct pins *p) {
    if (pthread_create(&p->thread, NULL, keep_renewing, p) != 0) abort();
    p->has_thread = true;
}

void pins_free(struct pins *p) {
    if (!p) return;
    pthread_mutex_lock(&p->lock);
    p->life.abandoned = true;
    pthread_cond_signal(&p->changed);
    pthread_mutex_unlock(&p->lock);
    if (p->has_thread) pthread_join(p->thread, NULL);
    key_set_fini(&p->held);
    free(p);
}
