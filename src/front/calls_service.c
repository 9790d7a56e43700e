/* The service Calls, and Cluster.Run, which is the same call from another node. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/calls_private.h"

#include <dsec/internal/cluster.pb-c.h>
#include <sys/param.h>

enum { BACKLOG_MAX = 1 << 20, FRAGMENT_PATIENCE_MS = 60000 };

struct call_stream {
    struct calls *calls;
    struct rpc_call *call;
    bool is_from_peer;
    /* While its fragments come. */
    struct joiner joiner;
    struct reservation reservation;
    uv_timer_t *silence;
    /* Afterwards. */
    Dsec__V1__CallRequest *request;
    struct batch *batch;
};

static void free_timer(uv_handle_t *timer) {
    free(timer);
}

static void stop_joining(struct call_stream *s) {
    if (s->silence) uv_close((uv_handle_t *)s->silence, free_timer);
    calls_release(s->calls, &s->reservation);
    joiner_fini(&s->joiner);
    s->silence = NULL;
}

static void stream_free(struct call_stream *s) {
    if (s->batch) batch_cancel(s->batch);
    stop_joining(s);
    if (s->request) dsec__v1__call_request__free_unpacked(s->request, NULL);
    free(s);
}

static void finish(struct call_stream *s, const dsec_error *failure) {
    rpc_finish(s->call, failure);
    stream_free(s);
}

/* `carrier` is of the message's type, and points to `fragment`. The stream may be gone afterwards. */
static void send_cut(struct call_stream *s, const void *message, const void *carrier, Dsec__V1__Fragment *fragment,
                     bool is_last) {
    AUTO_CUTTER struct cutter cutter;
    dsec_error err;
    if (cutter_init(&cutter, message, &err) < 0) {
        error_prefix(&err, "send a result");
        finish(s, &err);
        return;
    }
    const void *tail = cutter_has_more(&cutter) ? carrier : message;
    while (cutter_next(fragment, &cutter) && cutter_has_more(&cutter)) rpc_send(s->call, carrier);
    if (is_last) {
        rpc_reply(s->call, tail);
        stream_free(s);
    } else {
        rpc_send(s->call, tail);
        if (rpc_backlog(s->call) > BACKLOG_MAX) batch_hold(s->batch, true);
    }
}

static void send_to_client(struct call_stream *s, const Dsec__V1__CallResponse *response, bool is_last) {
    Dsec__V1__CallResponse carrier = DSEC__V1__CALL_RESPONSE__INIT;
    Dsec__V1__Fragment fragment;
    carrier.fragment = &fragment;
    send_cut(s, response, &carrier, &fragment, is_last);
}

static Dsec__Internal__RunResponse news_of(const struct call_stream *s) {
    Dsec__Internal__RunResponse news = DSEC__INTERNAL__RUN_RESPONSE__INIT;
    news.is_running = s->batch && s->batch->running_count > 0;
    news.steps = calls_read_steps(&news.processors, s->calls);
    return news;
}

static void send_to_peer(struct call_stream *s, const Dsec__V1__CallResponse *response, bool is_last) {
    Dsec__Internal__RunResponse news = news_of(s), carrier = DSEC__INTERNAL__RUN_RESPONSE__INIT;
    Dsec__V1__Fragment fragment;
    news.response = (Dsec__V1__CallResponse *)response;
    carrier.fragment = &fragment;
    send_cut(s, &news, &carrier, &fragment, is_last);
}

static void send_news(void *owner) {
    struct call_stream *s = owner;
    if (s->calls->is_quiescent) return;
    Dsec__Internal__RunResponse news = news_of(s);
    rpc_send(s->call, &news);
}

static void on_response(void *owner, const Dsec__V1__CallResponse *response, bool is_last) {
    struct call_stream *s = owner;
    if (is_last) s->batch = NULL;
    if (s->calls->is_quiescent)
        finish(s, &front_shutting_down);
    else if (s->is_from_peer)
        send_to_peer(s, response, is_last);
    else
        send_to_client(s, response, is_last);
}

static void start(struct call_stream *s, Dsec__V1__CallRequest *take_request) {
    s->request = take_request;
    struct batch terms = {s->calls,
                          *rpc_caller(s->call),
                          s->request,
                          on_response,
                          s->is_from_peer ? send_news : NULL,
                          s,
                          .deadline_ns = rpc_deadline_ns(s->call)};
    dsec_error err;
    if (batch_open(&s->batch, &terms, &err) < 0)
        finish(s, &err);
    else if (s->is_from_peer)
        send_news(s);
    else
        rpc_read(s->call);
}

static void on_silence(uv_timer_t *timer) {
    finish(timer->data, &(dsec_error){-EINVAL, "no further fragment of the request came for a minute"});
}

/* Room for all of it is taken at once, or many requests that are half there could keep each other out. */
static int start_joining(struct call_stream *s, const Dsec__V1__Fragment *first, dsec_error *err) {
    size_t bytes = MIN(first->total_size, FRAGMENTED_BYTES_MAX);
    if (calls_reserve(&s->reservation, s->calls, rpc_caller(s->call)->project, bytes, err) < 0) return error_code(err);
    s->silence = must_new(uv_timer_t);
    uv_timer_init(s->calls->front->loop, s->silence);
    s->silence->data = s;
    return 0;
}

static void join(struct call_stream *s, const Dsec__V1__CallRequest *carrier) {
    ProtobufCMessage *whole;
    dsec_error err;
    if ((!s->silence && start_joining(s, carrier->fragment, &err) < 0) ||
        joiner_add(&whole, &s->joiner, carrier, &err) < 0) {
        finish(s, &err);
    } else if (whole) {
        stop_joining(s);
        start(s, (Dsec__V1__CallRequest *)whole);
    } else {
        uv_timer_start(s->silence, on_silence, FRAGMENT_PATIENCE_MS, 0);
        rpc_read(s->call);
    }
}

static void on_request(void *owner, const void *request) {
    struct call_stream *s = owner;
    if (rpc_was_cut_by_platform(s->call))
        finish(s, &front_shutting_down);
    else if (request && s->request)
        finish(s, &(dsec_error){-EINVAL, "a call takes only one request"});
    else if (request)
        join(s, request);
    else if (!s->request)
        finish(s, &(dsec_error){-EINVAL, "the call ended before the last fragment of its request"});
}

static void on_sent(void *owner) {
    struct call_stream *s = owner;
    if (s->batch && rpc_backlog(s->call) <= BACKLOG_MAX / 2) batch_hold(s->batch, false);
}

static void on_cancel(void *owner) {
    struct call_stream *s = owner;
    finish(s, rpc_was_cut_by_platform(s->call) ? &front_shutting_down : &front_cancelled);
}

static void serve(struct rpc_call *call, const Dsec__V1__CallRequest *request, struct calls *calls, bool is_from_peer) {
    static const struct rpc_events events = {on_request, on_sent, on_cancel};
    struct call_stream *s = must_new(struct call_stream);
    *s = (struct call_stream){calls, call, is_from_peer};
    rpc_watch(call, &events, s);
    if (request->fragment) {
        join(s, request);
    } else {
        rpc_keep_request(call);
        start(s, (Dsec__V1__CallRequest *)request);
    }
}

static void handle_call(struct rpc_call *call, const void *request, void *front) {
    serve(call, request, ((struct front *)front)->calls, false);
}

static void handle_run(struct rpc_call *call, const void *request, void *context) {
    const struct front *front = context;
    if (front->node)
        serve(call, request, front->calls, true);
    else
        rpc_fail(call, -ENODEV, "this daemon runs no calls");
}

static void handle_languages(struct rpc_call *call, const void *request, void *front) {
    (void)request;
    rpc_reply(call, languages_describe(((struct front *)front)->calls->parts.languages));
}

const struct rpc_method front_call_methods[] = {
    {"/dsec.v1.Calls/Call", &dsec__v1__call_request__descriptor, handle_call, .rights = RIGHT_CREATE | RIGHT_EXEC},
    {"/dsec.v1.Calls/Languages", &dsec__v1__languages_request__descriptor, handle_languages, .rights = RIGHT_EXEC},
    {RUN_PATH, &dsec__v1__call_request__descriptor, handle_run, .peers_only = true,
     .rights = RIGHT_CREATE | RIGHT_EXEC},
    {0},
};
