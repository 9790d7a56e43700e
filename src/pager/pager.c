#include "pager/pager.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/remove.h"
#include "pager/blob_links.h"
#include "pager/holder.h"
#include "pager/overdue.h"
#include "pager/volume_file.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { START_PATIENCE_MS = 30000, START_POLL_MS = 2, WATCH_INTERVAL_MS = 200 };

struct pager {
    struct pager_options options;
    struct session session; /* once there is a holder, only the mount and our end of the socket pair are open here */
    struct holder *holder;
    struct pager_stats at_open;
    int aborted_fd, unread_fd; /* readable when the connection is aborted, and while the kernel has a request for it */
    int stop_fd;
    pthread_t watcher;
};

static void drain(int socket) {
    char byte;
    while (recv(socket, &byte, 1, MSG_DONTWAIT) > 0) continue;
}

void pager_exit_if_aborted(const struct pager *pager) {
    if (fd_await(pager->aborted_fd, POLLIN, 0) <= 0) return;
    log_error("the pager's FUSE connection was aborted, so no image can be read; exiting");
    _exit(1);
}

/* Not the holder's job, since on_overdue needs the daemon's own descriptors. */
static void *watch(void *context) {
    struct pager *pager = context;
    const struct session *session = &pager->session;
    for (uint64_t reported_ns = 0;;) {
        struct pollfd watched[] = {{pager->stop_fd, POLLIN}, {session->fds[SESSION_DAEMON_END], POLLIN}};
        poll(watched, COUNT_OF(watched), overdue_is_possible(session) ? WATCH_INTERVAL_MS : -1);
        if (watched[0].revents) return NULL;
        drain(session->fds[SESSION_DAEMON_END]);
        pager_exit_if_aborted(pager);
        uint64_t now_ns = clock_monotonic_ns();
        if (now_ns - reported_ns < NS_PER_S) continue;
        if (overdue_report(session, &pager->options, fd_await(pager->unread_fd, POLLIN, 0) > 0)) reported_ns = now_ns;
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

/* An epoll descriptor does not keep open what it watches. */
static int watch_device(int *out, const struct session *session, uint32_t events, dsec_error *err) {
    *out = epoll_create1(EPOLL_CLOEXEC);
    if (*out < 0 || epoll_ctl(*out, EPOLL_CTL_ADD, session->fds[SESSION_DEVICE], &(struct epoll_event){events}) < 0)
        return error_errno(err, "watch /dev/fuse");
    return 0;
}

static int start(struct pager *pager, bool *resumed, dsec_error *err) {
    struct session *session = &pager->session;
    if (session_init(session, pager->options.state_dir, err) < 0 || connect_session(pager, resumed, err) < 0 ||
        watch_device(&pager->aborted_fd, session, EPOLLERR, err) < 0 ||
        watch_device(&pager->unread_fd, session, EPOLLIN, err) < 0)
        return error_code(err);
    struct pager_stats so_far;
    pager_read_stats(&so_far, pager);
    pager->at_open = so_far;
    pager->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (pager->stop_fd < 0) return error_errno(err, "make an eventfd");
    if (holder_start(&pager->holder, session, &pager->options, *resumed, err) < 0) return error_code(err);
    for (size_t i = 0; i < SESSION_FD_COUNT; i++)
        if (i != SESSION_MOUNT && i != SESSION_DAEMON_END) fd_close(&session->fds[i]);
    errno = pthread_create(&pager->watcher, NULL, watch, pager);
    return errno ? error_errno(err, "start a thread") : 0;
}

static void pager_free(struct pager *pager, bool in_use) {
    if (pager->holder) holder_stop(pager->holder, in_use);
    session_fini(&pager->session);
    fd_close(&pager->aborted_fd);
    fd_close(&pager->unread_fd);
    fd_close(&pager->stop_fd);
    free(pager);
}

int pager_open(struct pager **out, bool *resumed, const struct pager_options *options, dsec_error *err) {
    struct pager *pager = must_new(struct pager);
    *pager = (struct pager){.options = *options, .aborted_fd = -1, .unread_fd = -1, .stop_fd = -1};
    bool took_over = false;
    if (start(pager, &took_over, err) < 0) {
        pager_free(pager, took_over);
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

void pager_close(struct pager *pager, bool in_use) {
    if (!pager) return;
    eventfd_write(pager->stop_fd, 1);
    pthread_join(pager->watcher, NULL);
    pager_free(pager, in_use);
}

static int open_served(int *out, struct pager *pager, const struct blob_link *link, dsec_error *err) {
    if (await_pager(pager, err) < 0 || blob_link_make(pager->session.images_fd, link, err) < 0) return error_code(err);
    int fd = (int)TEMP_FAILURE_RETRY(openat(pager->session.fds[SESSION_MOUNT], link->name.hex, O_RDONLY | O_CLOEXEC));
    if (fd < 0) return error_errno(err, "open %s %s", link->is_volume ? "volume" : "the blob of layer", link->name.hex);
    *out = fd;
    return 0;
}

int pager_open_blob(int *out, struct pager *pager, const struct digest *layer, dsec_error *err) {
    return open_served(out, pager, &(struct blob_link){*layer}, err);
}

/* The blobs are open already, unless the pager has started anew since their layers were mounted. */
int pager_open_volume(int *out, struct pager *pager, const struct digest *name, dsec_error *err) {
    AUTO_VOLUME_FILE struct volume_file file = {0};
    if (volume_file_open(&file, pager->session.images_fd, name, err) < 0)
        return error_wrap(err, "volume %s", name->hex);
    for (const struct volume_extent *extent = file.extents; extent < file.extents + file.extent_count; extent++)
        if (volume_extent_is_paged(extent) &&
            blob_link_make(pager->session.images_fd, &(struct blob_link){extent->layer}, err) < 0)
            return error_code(err);
    return open_served(out, pager, &(struct blob_link){*name, .is_volume = true}, err);
}

void pager_drop(struct pager *pager, const struct digest *name) {
    blob_link_remove(pager->session.images_fd, name);
    session_order(&pager->session, ORDER_DROP, &(struct pager_stack){.layer_count = 1, .layers[0].digest = *name});
}

void pager_prefetch(struct pager *pager, const struct pager_stack *stack) {
    if (pager->options.cache_bytes > 0) session_order(&pager->session, ORDER_PREFETCH, stack);
}

void pager_publish(struct pager *pager, const struct pager_stack *stack) {
    if (pager->options.cache_bytes > 0) session_order(&pager->session, ORDER_PUBLISH, stack);
}

void pager_read_stats(struct pager_stats *out, struct pager *pager) {
    const struct shared *shared = pager->session.shared;
    const struct stall_clocks *clocks = pager->session.clocks;
    uint64_t now_ns = clock_monotonic_ns();
    *out = (struct pager_stats){.fetched_bytes = shared->fetched_bytes - pager->at_open.fetched_bytes,
                                .touched_bytes = shared->touched_bytes - pager->at_open.touched_bytes,
                                .cache_written_bytes = shared->cache_written_bytes - pager->at_open.cache_written_bytes,
                                .cache_bytes = shared->cache_bytes,
                                .cache_hits = shared->cache_hits - pager->at_open.cache_hits,
                                .cache_misses = shared->cache_misses - pager->at_open.cache_misses,
                                .waited_ns = stall_clock_ns(&clocks->fetching, now_ns) - pager->at_open.waited_ns,
                                .failing_ns = stall_clock_ns(&clocks->failing, now_ns) - pager->at_open.failing_ns};
}
