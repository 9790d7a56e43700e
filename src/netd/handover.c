#include "netd/handover.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/netd_contact.h"
#include "netd/dial.h"
#include "netd/http.h"
#include "netd/sockets.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/param.h>
#include <unistd.h>

enum { THROTTLE_MS = 10 };

struct session;

/* On its thread's stack. `serve` runs on the loop, and leads to one call of `answer`. */
struct call {
    void (*serve)(struct session *session, const struct call *call);
    const char *name, *text;
    uint32_t *addresses;
    enum incident_kind kind;
    int64_t from_unix_ms;
};

struct session {
    /* These do not change while the thread runs. */
    int fd;
    struct destination to;
    struct mirrors *mirrors; /* NULL for the relay */

    struct task task;
    const struct call *call; /* the thread waits for its answer */
    int result;
    sem_t answered;

    /* The loop's alone. Once the activity has been cut, every call fails. */
    struct activity activity;
    bool is_serving; /* the call */
    struct timer throttle;
    struct dial dial;
    struct route_search search;
    struct lookup lookup;
    bool has_passage;
    struct passage passage;
    char *service, *path;
};

static struct services *services;
static struct mirrors *mirrors; /* owns them */

void handover_set_services(const char *text) {
    dsec_error err;
    mirrors_unref(mirrors);
    services = NULL;
    if (*text && services_from_text(&services, text, &err) < 0) {
        log_error("dsec-netd cannot read the services: %s", err.message);
        _exit(1); /* and the daemon starts one that is its own match */
    }
    mirrors = mirrors_new(services);
}

const struct services *handover_services(void) {
    return services;
}

static void answer(struct session *session, int result) {
    session->is_serving = false;
    session->result = result;
    sem_post(&session->answered);
}

static void on_call(struct task *task) {
    struct session *session = CONTAINER_OF(task, struct session, task);
    session->is_serving = true;
    if (session->activity.tenant)
        session->call->serve(session, session->call);
    else
        answer(session, -ECANCELED);
}

static int ask(struct session *session, const struct call *call) {
    session->call = call;
    loop_post(&session->task, on_call);
    while (sem_wait(&session->answered) < 0) continue;
    return session->result;
}

static void on_throttled(struct timer *timer) {
    struct session *session = CONTAINER_OF(timer, struct session, throttle);
    session->call->serve(session, session->call);
}

/* Requests that come too fast are slowed, since a refusal would say that the rules forbid them. */
static bool may_request(struct session *session) {
    if (tenant_spend(session->activity.tenant, ALLOWANCE_REQUESTS)) return true;
    timer_start(&session->throttle, THROTTLE_MS, on_throttled);
    return false;
}

static struct destination destination_for(const struct session *session, const struct call *call) {
    struct destination to = session->to;
    to.name = call->name ? call->name : "";
    return to;
}

static void on_admission(struct route_search *search) {
    struct session *session = CONTAINER_OF(search, struct session, search);
    if (search->verdict == ROUTE_FOUND) {
        session->has_passage = true;
        session->passage = search->passage;
    }
    answer(session, search->verdict == ROUTE_DENIED ? -EACCES : 0);
}

static void serve_admit(struct session *session, const struct call *call) {
    if (!may_request(session)) return;
    struct destination to = destination_for(session, call);
    /* Had new rules closed it, the connection would have been cut. */
    if (session->has_passage && session->passage.is_proven && strcmp(session->passage.name, to.name) == 0)
        answer(session, 0);
    else
        route_find(&session->search, session->activity.tenant, &to, on_admission);
}

static bool admit(void *context, const char *name) {
    return ask(context, &(struct call){serve_admit, name}) == 0;
}

static void on_dialled(struct dial *dial, int take_fd) {
    struct session *session = CONTAINER_OF(dial, struct session, dial);
    if (take_fd >= 0) {
        session->has_passage = true;
        session->passage = dial->search.passage;
    }
    answer(session, take_fd);
}

static void serve_dial(struct session *session, const struct call *call) {
    struct destination to = destination_for(session, call);
    dial_start(&session->dial, session->activity.tenant, &to, on_dialled);
}

static int dial(void *context, const char *name) {
    return ask(context, &(struct call){serve_dial, name});
}

static void forget_request(struct session *session) {
    free(session->service);
    free(session->path);
    session->service = session->path = NULL;
}

static void serve_admit_service(struct session *session, const struct call *call) {
    if (!may_request(session)) return;
    forget_request(session);
    bool is_allowed = policy_allows_service(tenant_policy(session->activity.tenant), call->name, call->text);
    if (is_allowed) {
        session->service = must_strdup(call->name);
        session->path = call->text ? must_strdup(call->text) : NULL;
    }
    answer(session, is_allowed ? 0 : -EACCES);
}

static bool admit_service(void *context, const char *service, const char *path) {
    return ask(context, &(struct call){serve_admit_service, service, path}) == 0;
}

static void on_resolved(struct lookup *lookup, const struct resolution *resolution) {
    struct session *session = CONTAINER_OF(lookup, struct session, lookup);
    size_t count = MIN(resolution->count, HTTP_ADDRESSES_MAX);
    memcpy(session->call->addresses, resolution->addresses, count * sizeof *resolution->addresses);
    int failure = resolution->status == RESOLVED || resolution->status == RESOLVED_NO_SUCH_NAME ? -ENOENT : -EIO;
    answer(session, count > 0 ? (int)count : failure);
}

static void serve_resolve(struct session *session, const struct call *call) {
    struct resolution resolution;
    if (lookup_start(&resolution, &session->lookup, session->activity.tenant, call->name, BLAME_ALWAYS, on_resolved))
        on_resolved(&session->lookup, &resolution);
}

static int resolve(void *context, const char *name, uint32_t addresses[HTTP_ADDRESSES_MAX]) {
    return ask(context, &(struct call){serve_resolve, name, .addresses = addresses});
}

static void serve_incident(struct session *session, const struct call *call) {
    tenant_incident(session->activity.tenant, call->kind, call->text);
    answer(session, 0);
}

static void on_incident(void *context, enum incident_kind kind, const char *subject) {
    ask(context, &(struct call){serve_incident, .text = subject, .kind = kind});
}

static void serve_fault(struct session *session, const struct call *call) {
    tenant_fault(session->activity.tenant, call->from_unix_ms, "%s", call->text);
    answer(session, 0);
}

static void on_fault(void *context, int64_t from_unix_ms, const char *reason) {
    ask(context, &(struct call){serve_fault, .text = reason, .from_unix_ms = from_unix_ms});
}

static void on_finished(struct task *task) {
    struct session *session = CONTAINER_OF(task, struct session, task);
    activity_detach(&session->activity);
    socket_finish(&session->fd);
    mirrors_unref(session->mirrors);
    forget_request(session);
    sem_destroy(&session->answered);
    free(session);
}

static void *run(void *context) {
    struct session *session = context;
    struct http_hooks hooks = {.admit = admit,
                               .dial = dial,
                               .admit_service = admit_service,
                               .resolve = resolve,
                               .on_incident = on_incident,
                               .on_fault = on_fault,
                               .context = session};
    if (session->mirrors)
        http_serve(session->fd, session->mirrors, &hooks);
    else
        http_relay(session->fd, session->to.address, session->to.port, &hooks);
    loop_post(&session->task, on_finished);
    return NULL;
}

static void cut(struct activity *activity) {
    struct session *session = CONTAINER_OF(activity, struct session, activity);
    socket_sever(session->fd);
    timer_stop(&session->throttle);
    dial_cancel(&session->dial);
    route_cancel(&session->search);
    lookup_cancel(&session->lookup);
    activity_detach(activity);
    if (session->is_serving) answer(session, -ECANCELED);
}

static bool is_allowed(struct activity *activity) {
    struct session *session = CONTAINER_OF(activity, struct session, activity);
    if (session->service)
        return policy_allows_service(tenant_policy(activity->tenant), session->service, session->path);
    return !session->has_passage || route_holds(activity->tenant, &session->passage);
}

static const struct activity_ops ops = {ACTIVITY_THREAD, cut, is_allowed};

static int start_thread(struct session *session) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HTTP_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    int failure = pthread_create(&thread, &attributes, run, session);
    pthread_attr_destroy(&attributes);
    return -failure;
}

static void start(struct tenant *tenant, int take_fd, const struct destination *to, struct mirrors *shared) {
    AUTO_FD int fd = take_fd;
    if (!tenant_has_room(tenant, ACTIVITY_THREAD)) return;
    struct session *session = must_new(struct session);
    session->fd = fd_move(&fd);
    session->to = *to;
    session->mirrors = shared ? mirrors_ref(shared) : NULL;
    sem_init(&session->answered, 0, 0);
    activity_attach(&session->activity, tenant, &ops);
    int code = start_thread(session);
    if (code == 0) return;
    tenant_fault(tenant, clock_unix_ms(), "dsec-netd cannot start a thread: %s", strerror(-code));
    fd_close(&session->fd);
    on_finished(&session->task);
}

void handover_relay(struct tenant *tenant, int take_fd, const struct destination *to) {
    start(tenant, take_fd, to, NULL);
}

static bool has_a_service(struct tenant *tenant) {
    size_t count;
    const struct rule *rules = policy_rules(tenant_policy(tenant), &count);
    for (size_t i = 0; i < count; i++)
        if (rules[i].target == RULE_SERVICE && !rules[i].denies) return true;
    return false;
}

void handover_service(struct tenant *tenant, int take_fd) {
    AUTO_FD int fd = take_fd;
    struct destination to = {NETD_ADDRESS, .protocol = IPPROTO_TCP, .port = NETD_SERVICE_PORT};
    if (has_a_service(tenant))
        start(tenant, fd_move(&fd), &to, mirrors);
    else
        tenant_refused(tenant, &to);
}
