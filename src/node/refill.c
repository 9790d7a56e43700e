#include "node/refill.h"

#include "base/log.h"
#include "base/memory.h"

/* While creates keep coming the CPU is theirs, until only this fraction of the spares is left. */
enum { LULL_MS = 50, LOW_WATER_DIVISOR = 8 };

struct job {
    uv_work_t work;
    struct refill *refill;
    dsec_error failure;
};

static void add_spare(uv_work_t *work) {
    struct job *job = CONTAINER_OF(work, struct job, work);
    job->failure.code = job->refill->ops->add_spare(job->refill->backend, &job->failure);
}

static void add_more(struct refill *r);

static void on_added(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct job *job = CONTAINER_OF(work, struct job, work);
    struct refill *r = job->refill;
    r->under_way--;
    if (job->failure.code && !r->failing) log_warning("prepare a spare sandbox: %s", job->failure.message);
    r->failing = job->failure.code != 0;
    /* After a failure, such as a full disk, the next try comes only with the next start. */
    if (!r->failing) add_more(r);
}

static void add_more(struct refill *r) {
    uint32_t goal = uv_is_active((uv_handle_t *)&r->lull) ? r->wanted / LOW_WATER_DIVISOR : r->wanted;
    while (!r->paused && r->under_way < r->workers && refill_count(r) + r->under_way < goal) {
        struct job *job = must_new(struct job);
        job->refill = r;
        r->under_way++;
        uv_queue_work(r->lull.loop, &job->work, add_spare, on_added);
    }
}

void refill_init(struct refill *r, uv_loop_t *loop, const struct backend_ops *ops, struct backend *backend,
                 uint32_t wanted, uint32_t workers) {
    *r = (struct refill){.ops = ops, .backend = backend, .wanted = ops->add_spare ? wanted : 0, .workers = workers};
    uv_timer_init(loop, &r->lull);
    uv_unref((uv_handle_t *)&r->lull);
}

void refill_fini(struct refill *r) {
    uv_close((uv_handle_t *)&r->lull, NULL);
}

static void on_lull(uv_timer_t *timer) {
    add_more(CONTAINER_OF(timer, struct refill, lull));
}

void refill_set_paused(struct refill *r, bool paused) {
    if (r->paused && !paused) uv_timer_start(&r->lull, on_lull, LULL_MS, 0);
    r->paused = paused;
    add_more(r);
}

uint32_t refill_count(const struct refill *r) {
    return r->wanted ? r->ops->spare_count(r->backend) : 0;
}
