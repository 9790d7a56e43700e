#include "resource/disk_watch.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/disk_account.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <utlist.h>

#define TICK_NS (100 * NS_PER_MS)
/* On a disk that is not changing and that nothing could fill meanwhile. */
#define IDLE_TICK_NS NS_PER_S
#define IDLE_AFTER_NS (5 * NS_PER_S)
#define IDLE_FREE_BYTES (16 * GIB)
#define SLICE_NS (2 * NS_PER_MS)
enum { SURVEYS_MAX = 32 };
/* After reading every sandbox's CPU time, and after a measurement in turn, it rests this many times as long. */
enum { ROLL_REST = 4, TURN_REST = 50 };

struct disk_ward {
    struct disk_site site;
    struct disk_account account;
    uint64_t cpu_us, surveyed_ns, cost_ns;
    bool has_run;     /* since its last measurement began */
    bool is_due;      /* it is in that list */
    bool has_turn;    /* for no other reason */
    bool was_over;    /* at its last measurement */
    bool is_reported; /* it is not looked at again */
    struct disk_survey *survey;
    struct disk_ward *prev, *next, *due_prev, *due_next, *leaving_next;
    atomic_bool is_removed;
};

struct disk_watch {
    int dir_fd, cgroups_fd;
    disk_watch_report report;
    void *context;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct disk_ward *coming, *leaving;
    bool is_closing, is_dormant;

    /* The thread's own. */
    struct disk_ward *wards, *due;
    struct disk_use available;
    struct disk_use lost, slack; /* since the last roll call; and the least that any ward had then */
    uint64_t cpu_us, changed_ns, next_roll_ns, next_turn_ns;
};

static void make_due(struct disk_watch *w, struct disk_ward *ward) {
    if (ward->is_due || ward->is_reported) return;
    ward->is_due = true;
    DL_APPEND2(w->due, ward, due_prev, due_next);
}

static void settle(struct disk_watch *w, struct disk_ward *ward) {
    disk_survey_free(ward->survey);
    ward->survey = NULL;
    if (ward->is_due) DL_DELETE2(w->due, ward, due_prev, due_next);
    ward->is_due = false;
}

static void review(struct disk_watch *w, struct disk_ward *ward) {
    if (ward->was_over || disk_account_is_suspect(&ward->account))
        make_due(w, ward);
    else if (!ward->is_reported)
        w->slack = disk_least(w->slack, disk_account_slack(&ward->account));
}

static void take_changes(struct disk_watch *w, struct disk_ward *coming, struct disk_ward *leaving) {
    for (struct disk_ward *ward = coming; ward; ward = ward->next) review(w, ward);
    DL_CONCAT(w->wards, coming);
    if (coming) w->cpu_us = 0; /* they may have run before the last roll call */
    for (struct disk_ward *ward; (ward = leaving); free(ward)) {
        leaving = ward->leaving_next;
        settle(w, ward);
        DL_DELETE(w->wards, ward);
    }
}

static void read_free_space(struct disk_watch *w, uint64_t now_ns) {
    struct statfs disk;
    if (fstatfs(w->dir_fd, &disk) < 0) return;
    /* XFS's free inodes follow its free blocks, so those in use are counted instead. */
    struct disk_use available = {disk.f_bfree * (uint64_t)disk.f_bsize, UINT64_MAX - (disk.f_files - disk.f_ffree)};
    struct disk_use lost = {disk_beyond(w->available.bytes, available.bytes),
                            disk_beyond(w->available.inodes, available.inodes)};
    if (lost.bytes || lost.inodes) w->changed_ns = now_ns;
    w->lost = disk_sum(w->lost, lost);
    w->available = available;
}

/* One that cannot be read is taken to have run. */
static bool has_run_since(uint64_t *cpu_us, int cgroups_fd, const char *name) {
    char path[128], text[KIB];
    snprintf(path, sizeof path, "%s/cpu.stat", name);
    if (file_read(text, sizeof text, cgroups_fd, path, NULL) < 0) return true;
    uint64_t before_us = *cpu_us;
    *cpu_us = text_statistic(text, "usage_usec ");
    return *cpu_us != before_us;
}

/* Charges the disk's loss to every ward that has run. Returns the one that has waited longest for its turn, if any. */
static struct disk_ward *call_roll(struct disk_watch *w) {
    bool any_has_run = has_run_since(&w->cpu_us, w->cgroups_fd, ".");
    struct disk_ward *ward, *oldest = NULL;
    w->slack = (struct disk_use){UINT64_MAX, UINT64_MAX};
    DL_FOREACH (w->wards, ward) {
        if (any_has_run && has_run_since(&ward->cpu_us, w->cgroups_fd, ward->site.cgroup)) {
            ward->has_run = true;
            ward->account.lost = disk_sum(ward->account.lost, w->lost);
        }
        review(w, ward);
        bool waits = ward->has_run && !ward->is_due && !ward->is_reported;
        if (waits && (!oldest || ward->surveyed_ns < oldest->surveyed_ns)) oldest = ward;
    }
    w->lost = (struct disk_use){0};
    return oldest;
}

static void tick(struct disk_watch *w, uint64_t now_ns) {
    read_free_space(w, now_ns);
    bool is_turn = now_ns >= w->next_turn_ns;
    if (!is_turn && (!disk_exceeds(w->lost, w->slack) || now_ns < w->next_roll_ns)) return;
    struct disk_ward *oldest = call_roll(w);
    uint64_t cost_ns = clock_monotonic_ns() - now_ns;
    w->next_roll_ns = now_ns + cost_ns * ROLL_REST;
    if (!is_turn) return;
    w->next_turn_ns = now_ns + MAX(cost_ns * TURN_REST, IDLE_TICK_NS);
    if (!oldest) return;
    oldest->has_turn = true;
    make_due(w, oldest);
}

/* A count of a changing tree can include files that never existed together, so it takes two to convict. */
static void conclude(struct disk_watch *w, struct disk_ward *ward, struct disk_use found) {
    bool is_over = disk_exceeds(found, ward->account.limit);
    ward->is_reported = is_over && ward->was_over;
    ward->was_over = is_over;
    ward->account.measured = found;
    if (ward->is_reported) w->report(w->context, &ward->site, found);
    if (ward->has_turn) w->next_turn_ns += ward->cost_ns * TURN_REST;
    ward->has_turn = false;
    review(w, ward);
}

static int begin_survey(struct disk_ward *ward, uint64_t now_ns, dsec_error *err) {
    ward->account.lost = (struct disk_use){0};
    ward->has_run = false;
    ward->surveyed_ns = now_ns;
    ward->cost_ns = 0;
    return disk_survey_begin(&ward->survey, &ward->site, ward->account.limit, err);
}

static void advance(struct disk_watch *w, struct disk_ward *ward) {
    uint64_t now_ns = clock_monotonic_ns();
    struct disk_use found = {0};
    dsec_error err;
    int code = ward->survey ? 0 : begin_survey(ward, now_ns, &err);
    if (code == 0) code = disk_survey_advance(&found, ward->survey, now_ns + SLICE_NS, &err);
    ward->cost_ns += clock_monotonic_ns() - now_ns;
    if (code > 0) return;
    settle(w, ward);
    if (code == 0) {
        conclude(w, ward, found);
    } else if (!ward->is_removed) {
        log_warning("measure the disk of sandbox %s: %s", ward->site.directory, err.message);
        ward->has_run = true;
    }
}

/* Those that began first stay at the front, so no more than SURVEYS_MAX are under way. */
static void advance_surveys(struct disk_watch *w) {
    struct disk_ward *ward = w->due;
    for (size_t count = 0; ward && count < SURVEYS_MAX; count++) {
        struct disk_ward *next = ward->due_next;
        advance(w, ward);
        ward = next;
    }
}

/* False once the watch is closing. */
static bool await_work(struct disk_watch *w, uint64_t deadline_ns) {
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};
    pthread_mutex_lock(&w->lock);
    w->is_dormant = !w->wards && !w->coming;
    while (w->is_dormant && !w->is_closing) pthread_cond_wait(&w->wake, &w->lock);
    if (w->wards && !w->due && !w->is_closing) pthread_cond_clockwait(&w->wake, &w->lock, CLOCK_MONOTONIC, &deadline);
    struct disk_ward *coming = w->coming, *leaving = w->leaving;
    w->coming = w->leaving = NULL;
    bool goes_on = !w->is_closing;
    pthread_mutex_unlock(&w->lock);
    take_changes(w, coming, leaving);
    return goes_on;
}

static void *run(void *argument) {
    struct disk_watch *w = argument;
    prctl(PR_SET_NAME, "disk-watch");
    for (uint64_t tick_ns = 0; await_work(w, tick_ns); advance_surveys(w)) {
        uint64_t now_ns = clock_monotonic_ns();
        if (now_ns < tick_ns) continue;
        tick(w, now_ns);
        bool is_idle = now_ns - w->changed_ns > IDLE_AFTER_NS && w->available.bytes > IDLE_FREE_BYTES;
        tick_ns = now_ns + (is_idle ? IDLE_TICK_NS : TICK_NS);
    }
    return NULL;
}

int disk_watch_open(struct disk_watch **out, int dir_fd, int cgroups_fd, disk_watch_report report, void *context,
                    dsec_error *err) {
    struct disk_watch *w = must_new(struct disk_watch);
    *w = (struct disk_watch){
        dir_fd, cgroups_fd, report, context, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    read_free_space(w, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&w->thread, NULL, run, w);
    int code = errno ? error_errno(err, "start the disk's watchdog") : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code < 0)
        free(w);
    else
        *out = w;
    return code;
}

void disk_watch_close(struct disk_watch *w) {
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->is_closing = true;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
    struct disk_ward *ward, *next;
    DL_FOREACH_SAFE (w->wards, ward, next) {
        settle(w, ward);
        free(ward);
    }
    free(w);
}

struct disk_ward *disk_watch_add(struct disk_watch *w, const struct disk_site *site, struct disk_use limit,
                                 bool is_new) {
    struct disk_ward *ward = must_new(struct disk_ward);
    *ward = (struct disk_ward){.site = *site, .account.limit = limit, .surveyed_ns = clock_monotonic_ns()};
    if (!is_new) ward->account.lost = disk_sum(limit, limit);
    pthread_mutex_lock(&w->lock);
    DL_APPEND(w->coming, ward);
    if (w->is_dormant) pthread_cond_signal(&w->wake);
    w->is_dormant = false;
    pthread_mutex_unlock(&w->lock);
    return ward;
}

void disk_watch_remove(struct disk_watch *w, struct disk_ward *take_ward) {
    take_ward->is_removed = true;
    pthread_mutex_lock(&w->lock);
    LL_PREPEND2(w->leaving, take_ward, leaving_next);
    pthread_mutex_unlock(&w->lock);
}
