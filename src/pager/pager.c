#include "pager/pager.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/remove.h"
#include "pager/blob_links.h"
#include "pager/helper.h"
#include "pager/overdue.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_FILE "pager.log"
enum { START_PATIENCE_MS = 30000, START_POLL_MS = 2, FINISH_PATIENCE_MS = 3000, WATCH_INTERVAL_MS = 200 };

struct pager {
    struct pager_options options;
    struct session session;
    struct pager_stats at_open;
    int log_fd, stop_fd;
    struct helper keeper; /* the supervisor's, while it runs */
    pthread_t supervisor;
};

static void drain(int socket) {
    char byte;
    while (recv(socket, &byte, 1, MSG_DONTWAIT) > 0) continue;
}

/* The new keeper holds the session before the old helpers go, and takes up its role when they have. */
static int replace_helpers(struct pager *pager, dsec_error *err) {
    const struct pager_options *options = &pager->options;
    char keeper_path[PATH_MAX], pager_path[PATH_MAX], cache_bytes[24];
    snprintf(keeper_path, sizeof keeper_path, "%s/dsec-keeper", options->program_dir);
    snprintf(pager_path, sizeof pager_path, "%s/dsec-pager", options->program_dir);
    snprintf(cache_bytes, sizeof cache_bytes, "%" PRIu64, options->cache_bytes);
    if (access(pager_path, X_OK) < 0) return error_errno(err, "find %s", pager_path);
    char *const argv[ARG_COUNT + 1] = {keeper_path, pager_path, (char *)options->state_dir, (char *)options->store_url,
                                       cache_bytes};
    if (helper_start(&pager->keeper, argv, &pager->session, pager->log_fd, &options->home, err) < 0)
        return error_code(err);
    session_note_absence(&pager->session);
    return 0;
}

static void revive_keeper(struct pager *pager) {
    if (pager->keeper.pid) log_warning("the pager's keeper has died; starting another");
    helper_reap(&pager->keeper);
    session_note_absence(&pager->session);
    if (fd_await(pager->stop_fd, POLLIN, helper_back_off_ms(&pager->keeper)) > 0) return;
    dsec_error err;
    if (replace_helpers(pager, &err) < 0) log_error("restart the pager: %s", err.message);
}

static void *supervise(void *context) {
    struct pager *pager = context;
    const struct session *session = &pager->session;
    for (uint64_t reported_ns = 0;;) {
        struct pollfd watched[] = {{pager->stop_fd, POLLIN},
                                   {pager->keeper.pid ? pager->keeper.pidfd : -1, POLLIN},
                                   {session->fds[SESSION_DAEMON_END], POLLIN}};
        poll(watched, COUNT_OF(watched), !pager->keeper.pid || overdue_is_possible(session) ? WATCH_INTERVAL_MS : -1);
        if (watched[0].revents) return NULL;
        drain(session->fds[SESSION_DAEMON_END]);
        if (session_is_aborted(session)) {
            log_error("the pager's FUSE connection was aborted, so no image can be read; exiting");
            _exit(1);
        }
        if (!pager->keeper.pid || watched[1].revents) revive_keeper(pager);
        uint64_t now_ns = clock_monotonic_ns();
        if (now_ns - reported_ns >= NS_PER_S && overdue_report(session, &pager->options)) reported_ns = now_ns;
    }
}

/* A request to a pager that is not there would wait without a limit. */
static int await_pager(const struct pager *pager, dsec_error *err) {
    for (int waited_ms = 0; pager->session.shared->down_since_ns; waited_ms += START_POLL_MS) {
        if (waited_ms >= START_PATIENCE_MS)
            return error_set(err, -EIO, "the pager does not start; see the daemon's log");
        poll(NULL, 0, START_POLL_MS);
    }
    return 0;
}

/* The helpers outlive the daemon, and whoever reads a pipe from it would wait for them too. */
static int open_log(struct pager *pager, dsec_error *err) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && !S_ISFIFO(status.st_mode))
        pager->log_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    else
        pager->log_fd = openat(pager->session.images_fd, LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return pager->log_fd < 0 ? error_errno(err, "open the pager's log") : 0;
}

static int connect_session(struct pager *pager, bool *resumed, dsec_error *err) {
    struct session *session = &pager->session;
    int code = session_take_over(session, err);
    *resumed = code == 0;
    if (*resumed) {
        drain(session->fds[SESSION_PAGER_END]); /* the last daemon may have died just after ORDER_FINISH */
        return 0;
    }
    if (code != -ESRCH) log_warning("cannot take over from the last pager: %s", err->message);
    const struct pager_home *home = &pager->options.home;
    if (home->sweep(home->context, 0, err) < 0 || remove_tree(session->images_fd, BLOB_LINKS_FOLDER, err) < 0)
        return error_code(err);
    return session_create(session, err);
}

static int start(struct pager *pager, bool *resumed, dsec_error *err) {
    if (session_init(&pager->session, pager->options.state_dir, err) < 0 || open_log(pager, err) < 0 ||
        connect_session(pager, resumed, err) < 0)
        return error_code(err);
    struct pager_stats so_far;
    pager_read_stats(&so_far, pager);
    pager->at_open = so_far;
    pager->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (pager->stop_fd < 0) return error_errno(err, "make an eventfd");
    if (replace_helpers(pager, err) < 0) return error_code(err);
    errno = pthread_create(&pager->supervisor, NULL, supervise, pager);
    return errno ? error_errno(err, "start a thread") : 0;
}

static void end_helpers(struct pager *pager) {
    dsec_error err;
    if (pager->options.home.sweep(pager->options.home.context, 0, &err) < 0)
        log_warning("end the pager: %s", err.message);
    helper_reap(&pager->keeper);
    session_end(&pager->session);
    remove_tree(pager->session.images_fd, BLOB_LINKS_FOLDER, &err);
}

static void pager_free(struct pager *pager) {
    if (pager->keeper.pid) fd_close(&pager->keeper.pidfd);
    session_fini(&pager->session);
    fd_close(&pager->log_fd);
    fd_close(&pager->stop_fd);
    free(pager);
}

int pager_open(struct pager **out, bool *resumed, const struct pager_options *options, dsec_error *err) {
    struct pager *pager = must_new(struct pager);
    *pager = (struct pager){.options = *options, .log_fd = -1, .stop_fd = -1};
    bool took_over = false;
    if (start(pager, &took_over, err) < 0) {
        if (!took_over && pager->keeper.pid) end_helpers(pager);
        pager_free(pager);
        return error_wrap(err, "start the pager");
    }
    if (await_pager(pager, err) < 0) {
        pager_close(pager, took_over);
        return error_code(err);
    }
    *out = pager;
    *resumed = took_over;
    return 0;
}

/* No order is needed for reads to be right, so one that finds the queue full is dropped. */
static void send_order(struct pager *pager, enum order_kind kind, const struct pager_stack *stack) {
    assert(stack->image_count <= PAGER_STACK_IMAGES_MAX && stack->layer_count <= PAGER_STACK_LAYERS_MAX);
    struct order order = {.kind = kind};
    size_t size = offsetof(struct pager_stack, layers) + stack->layer_count * sizeof *stack->layers;
    memcpy(&order.stack, stack, size);
    fd_send(pager->session.fds[SESSION_DAEMON_END], &order, offsetof(struct order, stack) + size, NULL, 0);
}

void pager_close(struct pager *pager, bool in_use) {
    if (!pager) return;
    eventfd_write(pager->stop_fd, 1);
    pthread_join(pager->supervisor, NULL);
    if (!in_use) {
        send_order(pager, ORDER_FINISH, &(struct pager_stack){0});
        if (pager->keeper.pid) fd_await(pager->keeper.pidfd, POLLIN, FINISH_PATIENCE_MS);
        end_helpers(pager);
    }
    pager_free(pager);
}

int pager_open_blob(int *out, struct pager *pager, const struct digest *layer, dsec_error *err) {
    if (await_pager(pager, err) < 0 || blob_link_make(pager->session.images_fd, layer, err) < 0) return error_code(err);
    int fd = (int)TEMP_FAILURE_RETRY(openat(pager->session.fds[SESSION_MOUNT], layer->hex, O_RDONLY | O_CLOEXEC));
    if (fd < 0) return error_errno(err, "open the blob of layer %s", layer->hex);
    *out = fd;
    return 0;
}

void pager_drop_blob(struct pager *pager, const struct digest *layer) {
    blob_link_remove(pager->session.images_fd, layer);
    send_order(pager, ORDER_DROP, &(struct pager_stack){.layer_count = 1, .layers[0].digest = *layer});
}

void pager_prefetch(struct pager *pager, const struct pager_stack *stack) {
    if (pager->options.cache_bytes > 0) send_order(pager, ORDER_PREFETCH, stack);
}

void pager_publish(struct pager *pager, const struct pager_stack *stack) {
    if (pager->options.cache_bytes > 0) send_order(pager, ORDER_PUBLISH, stack);
}

void pager_read_stats(struct pager_stats *out, struct pager *pager) {
    const struct shared *shared = pager->session.shared;
    *out = (struct pager_stats){.fetched_bytes = shared->fetched_bytes - pager->at_open.fetched_bytes,
                                .touched_bytes = shared->touched_bytes - pager->at_open.touched_bytes,
                                .cache_written_bytes = shared->cache_written_bytes - pager->at_open.cache_written_bytes,
                                .cache_bytes = shared->cache_bytes};
}
