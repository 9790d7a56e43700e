/* Choosing between several addresses.
 *
 * A request is held until an address has just shown life, by a response to anyone or by answering a health check. So
 * any call can pass over a dead or frozen address without having been sent there. An address that has calls in progress
 * and has gone quiet is checked too, and is given up only in favour of one that answers.
 *
 * gRPC's keepalive cannot do this. Its timer runs while the program is not polling, and it closes the connection, which
 * kills the commands on it. */
#include "rpc/client_private.h"

#include "base/clock.h"
#include "base/memory.h"
#include "rpc/handoff.h"

#include <grpc/health/v1/health.pb-c.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    TRUST_MS = 250,       /* how long a sign of life spares a new call the check */
    HEAD_START_MS = 250,  /* before the next address is asked too */
    LOYALTY_MS = 1000,    /* the same, for an address that has been working */
    QUIET_MS = 1000,      /* before an address with calls in progress is checked */
    SILENCE_MS = 2000,    /* before those calls may move */
    PROBE_MAX_MS = 10000, /* before a check has failed */
    PROBE_TICK_MS = 50,
    WATCH_TICK_MS = 500,
    AWAY_MS = 200, /* a longer gap between ticks is the program's doing, and is not held against an address */
};

/* A loop's health checks of one address. */
struct probe {
    struct probe *next;
    struct rpc_loop *loop;
    size_t address;
    struct rpc_stream *stream; /* NULL between checks */
    bool is_serving;
    uint64_t waited_ns, counted_ns;
    uint64_t answered_ns, failed_ns; /* 0 for never */
    dsec_error failure;
    uint64_t judged_ns; /* the tick that `is_forsaken` is for */
    bool is_forsaken;
};

static const dsec_error unwanted = {-ECANCELED, "the call is no longer needed"};

static const char *address_of(const struct probe *p) {
    return p->loop->failover.channel->addresses[p->address].text;
}

static void on_probe_response(void *owner, ProtobufCMessage *take_response) {
    struct probe *p = owner;
    const Grpc__Health__V1__HealthCheckResponse *health = (void *)take_response;
    p->is_serving = health->status == GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
    protobuf_c_message_free_unpacked(take_response, NULL);
    p->stream->connection->heard_ns = p->is_serving ? p->answered_ns = clock_monotonic_ns() : 0;
    failover_schedule(p->loop, 0);
}

static void on_probe_end(void *owner, const dsec_error *failure, bool was_held) {
    (void)was_held;
    struct probe *p = owner;
    p->stream = NULL;
    failover_schedule(p->loop, 0);
    if (p->is_serving) return;
    p->failed_ns = clock_monotonic_ns();
    if (failure)
        p->failure = *failure;
    else
        error_describe(&p->failure, -ENOTCONN, "the daemon at %.300s is not serving", address_of(p));
}

static void ignore_sent(void *owner) {
    (void)owner;
}

static void probe_start(struct probe *p) {
    static const struct rpc_remote_method check = {"/grpc.health.v1.Health/Check",
                                                   &grpc__health__v1__health_check_response__descriptor};
    static const struct rpc_stream_events events = {on_probe_response, ignore_sent, on_probe_end};
    Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    struct rpc_stream_start start = {.method = &check, .request = &request, .events = &events, .owner = p};
    struct rpc_stream *s = NULL;
    p->is_serving = false;
    p->waited_ns = 0;
    p->counted_ns = clock_monotonic_ns();
    if (stream_new(&s, p->loop, p->loop->failover.channel, &start, &p->failure) == 0 &&
        stream_launch(s, p->address, &p->failure) == 0) {
        p->stream = s;
        return;
    }
    if (s) stream_discard(s);
    p->failed_ns = p->counted_ns;
}

static void probe_count_time(struct probe *p, uint64_t now_ns) {
    p->waited_ns += MIN(now_ns - p->counted_ns, AWAY_MS * NS_PER_MS);
    p->counted_ns = now_ns;
    if (p->waited_ns < PROBE_MAX_MS * NS_PER_MS) return;
    dsec_error why;
    error_describe(&why, -ENOTCONN, "the daemon at %.300s has been silent for %d s", address_of(p),
                   PROBE_MAX_MS / 1000);
    rpc_stream_cancel(p->stream, &why);
}

/* NULL without memory. */
static struct probe *probe_of(struct rpc_loop *loop, size_t address) {
    struct probe *p;
    LL_SEARCH_SCALAR(loop->failover.probes, p, address, address);
    if (p) return p;
    p = malloc(sizeof *p);
    if (!p) return NULL;
    *p = (struct probe){.loop = loop, .address = address};
    LL_APPEND(loop->failover.probes, p);
    return p;
}

static bool is_within(uint64_t event_ns, uint64_t margin_ms, uint64_t time_ns) {
    return event_ns && event_ns + margin_ms * NS_PER_MS >= time_ns;
}

/* Looks among `count` addresses, from `first` on, for one that has answered since about `since_ns`, and sends the
 * checks that are due. -EINPROGRESS if it is too early to say, and -ENOTCONN if each has failed since then. */
static int choose(size_t *out, struct rpc_loop *loop, size_t first, size_t count, uint64_t since_ns) {
    struct rpc_channel *channel = loop->failover.channel;
    int code = -ENOTCONN;
    for (size_t i = 0; i < count; i++) {
        size_t address = *out = (first + i) % channel->count;
        uint64_t heard_ns = connection_heard_ns(&channel->addresses[address]);
        if (is_within(heard_ns, TRUST_MS, since_ns)) return 0;
        struct probe *p = probe_of(loop, address);
        if (!p) return -ENOMEM;
        if (is_within(p->answered_ns, 0, since_ns) && p->answered_ns > p->failed_ns) return 0;
        if (!p->stream && !is_within(p->failed_ns, 0, since_ns)) probe_start(p);
        if (is_within(p->failed_ns, 0, since_ns)) continue;
        code = -EINPROGRESS;
        if (p->waited_ns < (heard_ns ? LOYALTY_MS : HEAD_START_MS) * NS_PER_MS) break;
    }
    return code;
}

static int describe_failures(const struct failover *f, dsec_error *err) {
    error_describe(err, -ENOTCONN, "none of the %zu addresses answers", f->channel->count);
    const struct probe *p;
    LL_FOREACH (f->probes, p) {
        size_t used = strlen(err->message);
        if (snprintf(err->message + used, sizeof err->message - used, "; %s", p->failure.message) < 0) break;
    }
    return -ENOTCONN;
}

/* Launches a held stream if it can. Fails with -EINPROGRESS while there is hope. */
static int place(struct rpc_stream *s, dsec_error *err) {
    struct failover *f = &s->loop->failover;
    size_t in_use = s->channel->in_use, address = in_use;
    int code = choose(&address, s->loop, in_use + s->detour, s->channel->count, s->opened_ns);
    if (code == -ENOTCONN) return describe_failures(f, err);
    if (code == -ENOMEM) return error_set(err, code, "out of memory");
    s->address = in_use;
    if (code == 0) code = stream_launch(s, address, err);
    struct probe *p = code == -ENOTCONN ? probe_of(s->loop, address) : NULL;
    if (p) { /* it has only just gone */
        p->failure = *err;
        p->failed_ns = clock_monotonic_ns();
        return -EINPROGRESS;
    }
    if (code < 0) return code;
    if (s->detour == 0) atomic_compare_exchange_strong(&s->channel->in_use, &in_use, address);
    stream_move(s, &f->watched);
    return 0;
}

void failover_admit(struct rpc_stream *s) {
    struct failover *f = &s->loop->failover;
    f->channel = s->channel;
    stream_move(s, &f->held);
    dsec_error failure; /* the tick finds it again, and may call back */
    int code = place(s, &failure);
    uint64_t delay_ms = code == 0 ? WATCH_TICK_MS : code == -EINPROGRESS ? PROBE_TICK_MS : 0;
    failover_schedule(s->loop, s->opened_ns + delay_ms * NS_PER_MS);
}

static void tend_held(struct rpc_stream *s, uint64_t now_ns) {
    dsec_error failure = s->cancellation;
    int code = failure.code ? failure.code : place(s, &failure);
    if (code == -EINPROGRESS && !failure.code) {
        if (s->timeout_ms == 0 || is_within(s->opened_ns, s->timeout_ms, now_ns)) return;
        code = stream_describe_timeout(s, &failure);
    }
    if (code == 0) return;
    const struct rpc_stream_events *events = s->events;
    void *owner = s->owner;
    stream_discard(s);
    events->on_end(owner, &failure, true);
}

/* Whether the address is silent while another answers. New calls then go there. */
static bool judge(struct probe *p, uint64_t now_ns) {
    struct rpc_channel *channel = p->loop->failover.channel;
    uint64_t heard_ns = connection_heard_ns(&channel->addresses[p->address]);
    if (is_within(MAX(heard_ns, p->answered_ns), QUIET_MS, now_ns)) return false;
    if (!p->stream && !is_within(p->failed_ns, QUIET_MS, now_ns)) probe_start(p);
    if (p->stream && p->waited_ns < SILENCE_MS * NS_PER_MS) return false;
    size_t silent = p->address, other = silent;
    if (choose(&other, p->loop, silent + 1, channel->count - 1, now_ns - QUIET_MS * NS_PER_MS) < 0) return false;
    atomic_compare_exchange_strong(&channel->in_use, &silent, other);
    return true;
}

static void tend_watched(struct rpc_stream *s, uint64_t now_ns) {
    if (s->cancellation.code || is_within(s->connection->heard_ns, QUIET_MS, now_ns)) return;
    struct probe *p = probe_of(s->loop, s->address);
    if (!p) return;
    if (p->judged_ns != now_ns) p->is_forsaken = judge(p, now_ns);
    p->judged_ns = now_ns;
    if (!p->is_forsaken) return;
    dsec_error why;
    error_describe(&why, -ENOTCONN, "the daemon at %.300s has fallen silent", address_of(p));
    s->events->on_silence(s->owner, &why);
}

uint64_t rpc_loop_prepare(struct rpc_loop *loop) {
    loop->failover.is_asleep = true;
    return loop->failover.due_ns;
}

void rpc_loop_tick(struct rpc_loop *loop) {
    struct failover *f = &loop->failover;
    f->is_asleep = false;
    if (f->due_ns == RPC_FOREVER) return;
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < f->due_ns) return;
    f->due_ns = RPC_FOREVER;
    struct probe *p;
    LL_FOREACH (f->probes, p)
        if (p->stream) probe_count_time(p, now_ns);
    struct rpc_stream *s, *next;
    DL_FOREACH_SAFE (f->watched, s, next) tend_watched(s, now_ns);
    DL_FOREACH_SAFE (f->held, s, next) tend_held(s, now_ns);
    bool is_probing = f->held;
    LL_FOREACH (f->probes, p) is_probing |= p->stream != NULL;
    if (is_probing || f->watched)
        failover_schedule(loop, now_ns + (is_probing ? PROBE_TICK_MS : WATCH_TICK_MS) * NS_PER_MS);
}

/* gRPC's C interface has no way to wake a completion queue but to complete a batch, here an empty one. */
static void ring_bell(struct rpc_loop *loop) {
    struct failover *f = &loop->failover;
    if (!f->bell_call) {
        grpc_channel *nowhere = grpc_lame_client_channel_create("bell", GRPC_STATUS_UNAVAILABLE, "");
        f->bell_call = grpc_channel_create_call(nowhere, NULL, GRPC_PROPAGATE_DEFAULTS, loop->completions,
                                                grpc_slice_from_static_string("/bell"), NULL,
                                                gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        grpc_channel_destroy(nowhere);
    }
    f->bell.pending = true;
    loop->streams++;
    HANDOFF_GIVE(&f->bell);
    grpc_call_start_batch(f->bell_call, NULL, 0, &f->bell, NULL);
}

void failover_on_bell(struct rpc_step *bell) {
    CONTAINER_OF(bell, struct rpc_loop, failover.bell)->streams--;
}

void failover_schedule(struct rpc_loop *loop, uint64_t due_ns) {
    struct failover *f = &loop->failover;
    if (due_ns >= f->due_ns) return;
    f->due_ns = due_ns;
    if (f->is_asleep && !f->bell.pending && !loop->closed) ring_bell(loop);
}

static void ignore_response(void *owner, ProtobufCMessage *take_response) {
    (void)owner;
    protobuf_c_message_free_unpacked(take_response, NULL);
}

static void ignore_end(void *owner, const dsec_error *failure, bool was_held) {
    (void)was_held;
    (void)owner;
    (void)failure;
}

void rpc_stream_park(struct rpc_stream *s) {
    static const struct rpc_stream_events events = {ignore_response, ignore_sent, ignore_end};
    s->events = &events;
    stream_move(s, &s->loop->failover.parked);
}

void rpc_loop_drop_parked(struct rpc_loop *loop, const void *owner) {
    struct rpc_stream *s;
    DL_FOREACH (loop->failover.parked, s)
        if (s->owner == owner) rpc_stream_cancel(s, &unwanted);
}

void failover_close(struct failover *f) {
    struct probe *p;
    LL_FOREACH (f->probes, p)
        if (p->stream) rpc_stream_cancel(p->stream, &unwanted);
    struct rpc_stream *s;
    DL_FOREACH (f->parked, s) rpc_stream_cancel(s, &unwanted);
}

void failover_fini(struct failover *f) {
    if (f->bell_call) grpc_call_unref(f->bell_call);
    struct probe *p, *next;
    LL_FOREACH_SAFE (f->probes, p, next) free(p);
}
