#include "net/netd_client.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/netd_process.h"
#include "net/netd_resolvers.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uthash.h>

enum { FLUSH_PATIENCE_MS = 1000, SETTLED_MS = 5000, FREE_RESTARTS = 3, BACK_OFF_MS = 50, BACK_OFF_DOUBLINGS = 5 };
enum { READ_BYTES = 64 * KIB, NOTE_EVERY_MS = 1000, REASON_SIZE = 512 };

struct known_endpoint {
    uint32_t address;
    char *id;
    struct policy *policy;
    struct buffer membership; /* the end of its NETD_PUT's tail */
    UT_hash_handle hh;
};

struct netd {
    const struct net_host *host;
    struct netd_settings settings;
    char *services;
    int router_fd;
    pthread_t thread; /* runs once there is a router */

    /* Held across a write, which can block, so the reading of answers does not need it. It is taken first. */
    pthread_mutex_t sending;
    struct known_endpoint *endpoints;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int link; /* or -1 while the process is down. Changing it takes both locks. */
    bool is_closing, has_tried, has_run;
    dsec_error failure;
    uint64_t asked, answered;
    int64_t heard_unix_ms;    /* all that happened before then has been reported */
    uint64_t silent_since_ns; /* or 0 */
};

static struct timespec deadline_in(uint64_t ms) {
    uint64_t ns = clock_monotonic_ns() + ms * NS_PER_MS;
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

static bool await_change(struct netd *netd, const struct timespec *deadline) {
    return pthread_cond_clockwait(&netd->changed, &netd->lock, CLOCK_MONOTONIC, deadline) == 0;
}

static void report_outage(struct netd *netd, const char *reason) {
    pthread_mutex_lock(&netd->lock);
    int64_t from = netd->heard_unix_ms;
    pthread_mutex_unlock(&netd->lock);
    if (from) netd->host->on_fault(netd->host->context, NULL, from, clock_unix_ms(), reason);
}

/* With `sending` held. A process that misses a frame is replaced, since it would go on with the wrong rules. */
static void send_frame(struct netd *netd, const struct frame *frame) {
    if (netd->link < 0) return;
    AUTO_BUFFER struct buffer bytes = {0};
    frame_append(&bytes, frame);
    while (buffer_size(&bytes) > 0) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(netd->link, buffer_data(&bytes), buffer_size(&bytes), MSG_NOSIGNAL));
        if (sent < 0) {
            shutdown(netd->link, SHUT_RDWR);
            return;
        }
        buffer_consume(&bytes, (size_t)sent);
    }
}

static void send_endpoint(struct netd *netd, const struct known_endpoint *known) {
    AUTO_BUFFER struct buffer tail = {0};
    frame_add_text(&tail, known->id);
    frame_add_text(&tail, policy_text(known->policy));
    buffer_append(&tail, buffer_data(&known->membership), buffer_size(&known->membership));
    struct netd_endpoint fixed = {known->address};
    send_frame(netd, &(struct frame){.type = NETD_PUT, FRAME_FIXED(fixed), FRAME_TAIL(&tail)});
}

/* With `sending` held. Returns the serial to wait for, or 0 if the process is down. */
static uint64_t send_flush(struct netd *netd) {
    if (netd->link < 0) return 0;
    pthread_mutex_lock(&netd->lock);
    struct netd_flush fixed = {++netd->asked};
    pthread_mutex_unlock(&netd->lock);
    send_frame(netd, &(struct frame){.type = NETD_FLUSH, FRAME_FIXED(fixed)});
    return fixed.serial;
}

/* Takes the connection into use, or with -1 lets go of the last. */
static void set_link(struct netd *netd, int link, bool follows_another) {
    pthread_mutex_lock(&netd->sending);
    pthread_mutex_lock(&netd->lock);
    fd_close(&netd->link);
    netd->link = link;
    netd->answered = netd->asked;
    netd->silent_since_ns = 0;
    if (link >= 0) {
        netd->has_tried = netd->has_run = true;
        if (netd->is_closing) shutdown(link, SHUT_RDWR);
    }
    pthread_cond_broadcast(&netd->changed);
    pthread_mutex_unlock(&netd->lock);

    send_frame(netd, &(struct frame){.type = NETD_SETTINGS,
                                     FRAME_FIXED(netd->settings),
                                     .tail = netd->services,
                                     .tail_size = strlen(netd->services) + 1});
    if (link >= 0)
        for (struct known_endpoint *known = netd->endpoints; known; known = known->hh.next) send_endpoint(netd, known);
    struct netd_synced synced = {follows_another};
    send_frame(netd, &(struct frame){.type = NETD_SYNCED, FRAME_FIXED(synced)});
    send_flush(netd);
    pthread_mutex_unlock(&netd->sending);
}

static void take_answer(struct netd *netd, const struct frame *frame) {
    struct netd_flush flush;
    frame_fixed(&flush, sizeof flush, frame);
    int64_t now = clock_unix_ms();
    pthread_mutex_lock(&netd->lock);
    bool is_due = now / NOTE_EVERY_MS != netd->heard_unix_ms / NOTE_EVERY_MS;
    if (flush.serial <= netd->asked) netd->answered = flush.serial;
    netd->heard_unix_ms = now;
    netd->silent_since_ns = 0;
    pthread_cond_broadcast(&netd->changed);
    pthread_mutex_unlock(&netd->lock);
    if (is_due) netd_process_note_heard(netd->host->state_fd, now);
}

/* The process reads what sandboxes send, so its frames get no more trust than they need. */
static void take_report(const struct net_host *host, struct frame *frame) {
    const char *id = frame_next_string(frame);
    const char *words = frame_next_string(frame);
    if (!id || !words) return;
    if (frame->type == NETD_INCIDENT) {
        struct netd_incident incident;
        frame_fixed(&incident, sizeof incident, frame);
        if (incident.kind > 0 && incident.kind < INCIDENT_KIND_END && strlen(words) < INCIDENT_SUBJECT_SIZE)
            host->on_incident(host->context, id, incident.kind, words, incident.count);
    } else {
        struct netd_fault fault;
        frame_fixed(&fault, sizeof fault, frame);
        char reason[REASON_SIZE];
        text_copy(reason, sizeof reason, words);
        text_scrub(reason);
        host->on_fault(host->context, *id ? id : NULL, fault.from_unix_ms, fault.to_unix_ms, reason);
    }
}

static void read_to_end(struct netd *netd, int link) {
    AUTO_BUFFER struct buffer input = {0};
    for (;;) {
        ssize_t size = recv(link, buffer_reserve(&input, READ_BYTES), READ_BYTES, 0);
        if (size < 0 && errno == EINTR) continue;
        if (size <= 0) return;
        buffer_commit(&input, (size_t)size);
        struct frame frame;
        while ((size = frame_parse(&frame, buffer_data(&input), buffer_size(&input))) > 0) {
            if (frame.type == NETD_FLUSHED) take_answer(netd, &frame);
            if (frame.type == NETD_INCIDENT || frame.type == NETD_FAULT) take_report(netd->host, &frame);
            buffer_consume(&input, (size_t)size);
        }
        if (size < 0) return;
    }
}

/* Returns false if the daemon is closing. */
static bool rest(struct netd *netd, uint64_t ms) {
    struct timespec deadline = deadline_in(ms);
    pthread_mutex_lock(&netd->lock);
    while (!netd->is_closing && ms > 0 && await_change(netd, &deadline)) continue;
    bool goes_on = !netd->is_closing;
    pthread_mutex_unlock(&netd->lock);
    return goes_on;
}

static void serve(struct netd *netd, int link, bool is_new) {
    AUTO_FD int pidfd = netd_process_find(netd->host->state_fd);
    setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, sizeof(struct timeval));
    bool follows_another = is_new && netd->heard_unix_ms;
    if (follows_another) report_outage(netd, "dsec-netd was not running");
    if (!netd->heard_unix_ms) {
        pthread_mutex_lock(&netd->lock);
        netd->heard_unix_ms = clock_unix_ms();
        pthread_mutex_unlock(&netd->lock);
        netd_process_note_heard(netd->host->state_fd, netd->heard_unix_ms);
    }
    set_link(netd, link, follows_another);
    read_to_end(netd, link);
    if (rest(netd, 0)) {
        log_warning("dsec-netd has died or does not answer; starting another");
        netd_process_end(&pidfd);
        report_outage(netd, "dsec-netd died");
    }
    set_link(netd, -1, false);
}

static void note_failure(struct netd *netd, const dsec_error *err) {
    pthread_mutex_lock(&netd->lock);
    if (strcmp(netd->failure.message, err->message) != 0) log_error("start dsec-netd: %s", err->message);
    netd->failure = *err;
    netd->has_tried = true;
    pthread_cond_broadcast(&netd->changed);
    pthread_mutex_unlock(&netd->lock);
}

static uint64_t back_off_ms(uint32_t early_deaths) {
    if (early_deaths <= FREE_RESTARTS) return 0;
    uint32_t doublings = early_deaths - FREE_RESTARTS - 1;
    return (uint64_t)BACK_OFF_MS << (doublings < BACK_OFF_DOUBLINGS ? doublings : BACK_OFF_DOUBLINGS);
}

static void *supervise(void *context) {
    struct netd *netd = context;
    dsec_error err;
    int link;
    if (netd_process_adopt(&link, netd->host, netd->router_fd, &err) == 0)
        serve(netd, link, false);
    else if (netd->heard_unix_ms)
        log_info("starting a new dsec-netd: %s", err.message);
    for (uint32_t early_deaths = 0; rest(netd, back_off_ms(early_deaths));) {
        uint64_t started_ns = clock_monotonic_ns();
        if (netd_process_start(&link, netd->host, netd->router_fd, &err) == 0)
            serve(netd, link, true);
        else
            note_failure(netd, &err);
        early_deaths = clock_monotonic_ns() - started_ns < SETTLED_MS * NS_PER_MS ? early_deaths + 1 : 0;
    }
    return NULL;
}

int netd_open(struct netd **out, const struct net_host *host, const char *services, dsec_error *err) {
    struct netd_settings settings;
    if (netd_resolvers_parse(&settings, host->settings.resolvers, err) < 0) return error_code(err);
    if (services && strlen(services) > FRAME_MAX - KIB)
        return error_set(err, -EINVAL, "the services and their certificates take more than %d MiB", FRAME_MAX >> 20);
    struct netd *netd = *out = must_new(struct netd);
    *netd = (struct netd){.host = host,
                          .settings = settings,
                          .services = must_strdup(services ? services : ""),
                          .router_fd = -1,
                          .sending = PTHREAD_MUTEX_INITIALIZER,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .link = -1,
                          .heard_unix_ms = netd_process_last_heard(host->state_fd)};
    return 0;
}

static void forget(struct netd *netd, struct known_endpoint *known) {
    HASH_DEL(netd->endpoints, known);
    policy_unref(known->policy);
    buffer_fini(&known->membership);
    free(known->id);
    free(known);
}

void netd_close(struct netd *netd) {
    if (!netd) return;
    pthread_mutex_lock(&netd->lock);
    netd->is_closing = true;
    if (netd->link >= 0) shutdown(netd->link, SHUT_RDWR);
    pthread_cond_broadcast(&netd->changed);
    pthread_mutex_unlock(&netd->lock);
    if (netd->router_fd >= 0) pthread_join(netd->thread, NULL);
    struct known_endpoint *known, *next;
    HASH_ITER (hh, netd->endpoints, known, next) forget(netd, known);
    fd_close(&netd->router_fd);
    free(netd->services);
    free(netd);
}

int netd_purge(int state_fd, dsec_error *err) {
    return netd_process_purge(state_fd, err);
}

void netd_close_range(struct netd *netd, struct address_range range) {
    struct netd_range closed = {range.address, prefix_mask(range.prefix_length)};
    struct netd_range *slot = netd->settings.closed;
    while (slot->mask && memcmp(slot, &closed, sizeof closed) != 0) {
        slot++;
        assert(slot < netd->settings.closed + NETD_CLOSED_MAX);
    }
    *slot = closed;
}

static int start_thread(struct netd *netd, int router_fd, dsec_error *err) {
    netd->router_fd = fcntl(router_fd, F_DUPFD_CLOEXEC, 0);
    if (netd->router_fd >= 0 && (errno = pthread_create(&netd->thread, NULL, supervise, netd)) == 0) return 0;
    fd_close(&netd->router_fd);
    return error_errno(err, "start dsec-netd");
}

int netd_start(struct netd *netd, int router_fd, dsec_error *err) {
    pthread_mutex_lock(&netd->lock);
    int code = netd->router_fd < 0 ? start_thread(netd, router_fd, err) : 0;
    while (code == 0 && !netd->has_tried) pthread_cond_wait(&netd->changed, &netd->lock);
    if (code == 0 && !netd->has_run)
        code = error_set(err, netd->failure.code, "start dsec-netd: %s", netd->failure.message);
    pthread_mutex_unlock(&netd->lock);
    return code;
}

static struct known_endpoint *find(struct netd *netd, uint32_t address) {
    struct known_endpoint *known;
    HASH_FIND(hh, netd->endpoints, &address, sizeof address, known);
    return known;
}

void netd_put(struct netd *netd, uint32_t address, const struct endpoint_plan *plan) {
    struct known_endpoint *known = must_new(struct known_endpoint);
    *known = (struct known_endpoint){address, must_strdup(plan->id), policy_ref(plan->policy)};
    frame_add_text(&known->membership, plan->group ? plan->group : "");
    for (size_t i = 0; i < plan->name_count; i++) frame_add_text(&known->membership, plan->names[i]);
    pthread_mutex_lock(&netd->sending);
    struct known_endpoint *earlier = find(netd, address);
    if (earlier) forget(netd, earlier);
    HASH_ADD(hh, netd->endpoints, address, sizeof address, known);
    send_endpoint(netd, known);
    pthread_mutex_unlock(&netd->sending);
}

void netd_remove(struct netd *netd, uint32_t address) {
    struct netd_endpoint fixed = {address};
    pthread_mutex_lock(&netd->sending);
    struct known_endpoint *known = find(netd, address);
    if (known) forget(netd, known);
    send_frame(netd, &(struct frame){.type = NETD_REMOVE, FRAME_FIXED(fixed)});
    pthread_mutex_unlock(&netd->sending);
}

/* The end of the process also counts as an answer, once it has been reported. */
static bool await_answer(struct netd *netd, uint64_t serial, const struct timespec *deadline) {
    pthread_mutex_lock(&netd->lock);
    while (netd->answered < serial && await_change(netd, deadline)) continue;
    bool has_come = netd->answered >= serial;
    pthread_mutex_unlock(&netd->lock);
    return has_come;
}

/* Has the process replaced once it has been silent for that long. */
static void note_silence(struct netd *netd, uint64_t patience_ms) {
    uint64_t now = clock_monotonic_ns();
    pthread_mutex_lock(&netd->lock);
    if (!netd->silent_since_ns) netd->silent_since_ns = now;
    if (netd->link >= 0 && now - netd->silent_since_ns >= patience_ms * NS_PER_MS) shutdown(netd->link, SHUT_RDWR);
    pthread_mutex_unlock(&netd->lock);
}

void netd_set_policy(struct netd *netd, uint32_t address, struct policy *policy) {
    uint64_t serial = 0;
    pthread_mutex_lock(&netd->sending);
    struct known_endpoint *known = find(netd, address);
    if (known) {
        struct policy *earlier = known->policy;
        known->policy = policy_ref(policy);
        policy_unref(earlier);
        send_endpoint(netd, known);
        serial = send_flush(netd);
    }
    pthread_mutex_unlock(&netd->sending);
    struct timespec deadline = deadline_in(NETD_PATIENCE_MS);
    if (await_answer(netd, serial, &deadline)) return;
    /* Its end cuts them too. */
    note_silence(netd, 0);
    deadline = deadline_in(NETD_PATIENCE_MS);
    await_answer(netd, serial, &deadline);
}

void netd_flush(struct netd *netd) {
    pthread_mutex_lock(&netd->lock);
    bool is_wanted = netd->router_fd >= 0;
    pthread_mutex_unlock(&netd->lock);
    if (!is_wanted) return;
    struct timespec deadline = deadline_in(FLUSH_PATIENCE_MS);
    if (pthread_mutex_clocklock(&netd->sending, CLOCK_MONOTONIC, &deadline) == 0) {
        uint64_t serial = send_flush(netd);
        pthread_mutex_unlock(&netd->sending);
        if (!serial) {
            report_outage(netd, "dsec-netd is not running");
            return;
        }
        if (await_answer(netd, serial, &deadline)) return;
    }
    report_outage(netd, "dsec-netd does not answer");
    note_silence(netd, NETD_PATIENCE_MS);
}
