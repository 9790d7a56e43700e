#include "node/refill.h"

#include "base/log.h"
#include "base/memory.h"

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
    while (!r->paused && r->under_way < r->workers && refill_count(r) + r->under_way < r->wanted) {
        struct job *job = must_new(struct job);
        job->refill = r;
        r->under_way++;
        uv_queue_work(r->loop, &job->work, add_spare, on_added);
    }
}

void refill_set_paused(struct refill *r, bool paused) {
    r->paused = paused;
    add_more(r);
}

uint32_t refill_count(const struct refill *r) {
    return r->wanted ? r->ops->spare_count(r->backend) : 0;
}
