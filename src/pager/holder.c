#include "pager/holder.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/remove.h"
#include "pager/blob_links.h"
#include "pager/helper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_FILE "pager.log"
enum { FINISH_PATIENCE_MS = 3000 };

struct holder {
    const struct pager_options *options;
    struct session session;
    int log_fd;
    int stop_fd; /* in both tables */
    struct helper keeper;
    _Atomic bool in_use;
    pthread_t thread;
    sem_t started;
    dsec_error start_failure; /* code 0 if there is none */
};

/* The helpers outlive the daemon, and whoever reads a pipe from it would wait for them too. */
static int open_log(struct holder *holder, dsec_error *err) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && !S_ISFIFO(status.st_mode))
        holder->log_fd = STDERR_FILENO;
    else
        holder->log_fd = openat(holder->session.images_fd, LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return holder->log_fd < 0 ? error_errno(err, "open the pager's log") : 0;
}

static void note_absence(const struct holder *holder) {
    session_note_absence(&holder->session);
    session_nudge(&holder->session);
}

/* The new keeper holds the session before the old helpers go, and takes up its role when they have. */
static int replace_helpers(struct holder *holder, dsec_error *err) {
    const struct pager_options *options = holder->options;
    char keeper_path[PATH_MAX], pager_path[PATH_MAX], cache_bytes[24];
    snprintf(keeper_path, sizeof keeper_path, "%s/dsec-keeper", options->program_dir);
    snprintf(pager_path, sizeof pager_path, "%s/dsec-pager", options->program_dir);
    snprintf(cache_bytes, sizeof cache_bytes, "%" PRIu64, options->cache_bytes);
    if (access(pager_path, X_OK) < 0) return error_errno(err, "find %s", pager_path);
    char *const argv[ARG_COUNT + 1] = {keeper_path, pager_path, (char *)options->state_dir, (char *)options->store_url,
                                       cache_bytes};
    if (helper_start(&holder->keeper, argv, &holder->session, holder->log_fd, &options->home, err) < 0)
        return error_code(err);
    note_absence(holder);
    return 0;
}

static void revive_keeper(struct holder *holder) {
    if (holder->keeper.pid) log_warning("the pager's keeper has died; starting another");
    helper_reap(&holder->keeper);
    note_absence(holder);
    if (fd_await(holder->stop_fd, POLLIN, helper_back_off_ms(&holder->keeper)) > 0) return;
    dsec_error err;
    if (replace_helpers(holder, &err) < 0) log_error("restart the pager: %s", err.message);
}

static void supervise(struct holder *holder) {
    for (;;) {
        struct pollfd watched[] = {{holder->stop_fd, POLLIN}, {holder->keeper.pid ? holder->keeper.pidfd : -1, POLLIN}};
        poll(watched, COUNT_OF(watched), holder->keeper.pid ? -1 : 0);
        if (watched[0].revents) return;
        if (!holder->keeper.pid || watched[1].revents) revive_keeper(holder);
    }
}

static void end_helpers(struct holder *holder) {
    session_order(&holder->session, ORDER_FINISH, &(struct pager_stack){0});
    if (holder->keeper.pid) fd_await(holder->keeper.pidfd, POLLIN, FINISH_PATIENCE_MS);
    const struct pager_home *home = &holder->options->home;
    dsec_error err;
    if (home->sweep(home->context, 0, &err) < 0) log_warning("end the pager: %s", err.message);
    helper_reap(&holder->keeper);
    session_end(&holder->session);
    remove_tree(holder->session.images_fd, BLOB_LINKS_FOLDER, &err);
}

static void *hold(void *context) {
    struct holder *holder = context;
    dsec_error *err = &holder->start_failure;
    /* A handler would write to a descriptor of the other table. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (unshare(CLONE_FILES | CLONE_FS | CLONE_NEWNS) < 0) {
        error_errno(err, "give a thread its own descriptors and mounts");
        sem_post(&holder->started);
        return NULL;
    }
    bool has_started = open_log(holder, err) == 0 && replace_helpers(holder, err) == 0;
    if (has_started) err->code = 0;
    sem_post(&holder->started);
    if (has_started) supervise(holder);
    if (!holder->in_use) end_helpers(holder);
    /* pthread_join returns before the kernel would close them. */
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    return NULL;
}

static void holder_free(struct holder *holder) {
    fd_close(&holder->stop_fd);
    sem_destroy(&holder->started);
    free(holder);
}

int holder_start(struct holder **out, const struct session *session, const struct pager_options *options, bool in_use,
                 dsec_error *err) {
    struct holder *holder = must_new(struct holder);
    *holder = (struct holder){options, *session, .stop_fd = eventfd(0, EFD_CLOEXEC), .in_use = in_use};
    sem_init(&holder->started, 0, 0);
    if (holder->stop_fd >= 0) errno = pthread_create(&holder->thread, NULL, hold, holder);
    if (errno) {
        int code = error_errno(err, "start a thread");
        holder_free(holder);
        return code;
    }
    TEMP_FAILURE_RETRY(sem_wait(&holder->started));
    if (holder->start_failure.code < 0) {
        int code = error_set(err, holder->start_failure.code, "%s", holder->start_failure.message);
        holder_stop(holder, in_use);
        return code;
    }
    *out = holder;
    return 0;
}

void holder_stop(struct holder *take_holder, bool in_use) {
    take_holder->in_use = in_use;
    eventfd_write(take_holder->stop_fd, 1);
    pthread_join(take_holder->thread, NULL);
    holder_free(take_holder);
}
