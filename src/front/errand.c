#include "front/errand.h"

#include "base/clock.h"
#include "base/memory.h"
#include "front/answers.h"
#include "front/standing.h"
#include "gossip/gossip.h"
#include "rpc/peers.h"

#include <utlist.h>

enum { PAUSE_MS = 200, PAUSED_MAX = 100000 };
#define PAUSED_BYTES_MAX (64 * MIB)

/* The errands that are paused. It exists only while there are any. */
struct pauses {
    uv_timer_t timer;
    struct front *front;
    struct errand *errands;
    size_t count, bytes;
    bool is_stepping;
};

static void on_pauses_closed(uv_handle_t *timer) {
    free(timer->data);
}

static void close_if_empty(struct pauses *pauses) {
    if (pauses->errands || pauses->is_stepping) return;
    pauses->front->pauses = NULL;
    uv_close((uv_handle_t *)&pauses->timer, on_pauses_closed);
}

static void unpause(struct errand *errand) {
    if (!errand->is_paused) return;
    struct pauses *pauses = errand->front->pauses;
    errand->is_paused = false;
    DL_DELETE(pauses->errands, errand);
    pauses->count--;
    pauses->bytes -= errand->request_size;
    close_if_empty(pauses);
}

/* One that pauses again goes to the back, and is not reached in this round. */
static void on_tick(uv_timer_t *timer) {
    struct pauses *pauses = timer->data;
    pauses->is_stepping = true;
    for (size_t left = pauses->count; left > 0 && pauses->errands; left--) {
        struct errand *errand = pauses->errands;
        unpause(errand);
        errand->kind->step(errand);
    }
    pauses->is_stepping = false;
    close_if_empty(pauses);
}

static struct pauses *pauses_of(struct front *front) {
    if (front->pauses) return front->pauses;
    struct pauses *pauses = must_new(struct pauses);
    pauses->front = front;
    uv_timer_init(front->loop, &pauses->timer);
    pauses->timer.data = pauses;
    uv_timer_start(&pauses->timer, on_tick, PAUSE_MS, PAUSE_MS);
    return front->pauses = pauses;
}

static void on_cancel(void *errand) {
    errand_fail(errand, &front_cancelled);
}

static const struct rpc_events call_events = {.on_cancel = on_cancel};

void errand_pause(struct errand *errand) {
    struct pauses *pauses = pauses_of(errand->front);
    if (pauses->count == PAUSED_MAX || pauses->bytes + errand->request_size > PAUSED_BYTES_MAX) {
        errand_fail(errand, &(dsec_error){-EAGAIN, "too many calls are waiting for news of other nodes"});
        return;
    }
    errand->is_paused = true;
    DL_APPEND(pauses->errands, errand);
    pauses->count++;
    pauses->bytes += errand->request_size;
    rpc_watch(errand->call, &call_events, errand);
}

static void on_response(void *owner, const void *response) {
    struct reply *reply = owner;
    if (!reply->message) reply->message = rpc_copy_message(response);
}

static void fail_as_silent(struct reply *reply) {
    reply->failure = must_new(dsec_error);
    standing_silent_error(reply->node, reply->failure);
}

/* A node that shuts down may end a call in any of three ways, and none is an answer. */
static void on_end(void *owner, const dsec_error *failure, bool was_sent) {
    (void)was_sent;
    struct reply *reply = owner;
    struct errand *errand = reply->errand;
    reply->call = NULL;
    if (!reply->message) {
        if (!failure || failure->code == -ENOTCONN || failure->code == -ECANCELED)
            fail_as_silent(reply);
        else
            reply->failure = must_copy(failure, sizeof *failure);
    }
    if (--errand->awaited == 0) errand->kind->step(errand);
}

void errand_ask(struct errand *errand, node_id node, const void *request) {
    static const struct peer_events events = {on_response, on_end};
    struct reply *reply = must_new(struct reply);
    *reply = (struct reply){.node = node, .errand = errand};
    DL_APPEND(errand->replies, reply);
    const struct member *member = gossip_find(errand->front->gossip, node);
    if (node != errand->front->self && (!member || !member_answers(member))) {
        fail_as_silent(reply);
        return;
    }
    errand->awaited++;
    reply->call = peers_call(errand->front->peers, &(struct peer_request){.node = node,
                                                                          .path = errand->kind->path,
                                                                          .caller = rpc_caller(errand->call),
                                                                          .request = request,
                                                                          .response = errand->kind->response,
                                                                          .timeout_ms = errand->kind->timeout_ms,
                                                                          .events = &events,
                                                                          .owner = reply});
}

void errand_await(struct errand *errand) {
    if (errand->awaited > 0)
        rpc_watch(errand->call, &call_events, errand);
    else
        errand->kind->step(errand);
}

void errand_clear_replies(struct errand *errand) {
    struct reply *reply, *next;
    DL_FOREACH_SAFE (errand->replies, reply, next) {
        if (reply->call) peer_cancel(reply->call);
        message_free(reply->message);
        free(reply->failure);
        free(reply);
    }
    errand->replies = NULL;
    errand->awaited = 0;
}

void *errand_new(const struct errand_kind *kind, struct rpc_call *call, const void *request, struct front *front) {
    struct errand *errand = must_calloc(1, kind->size);
    *errand = (struct errand){.kind = kind,
                              .front = front,
                              .call = call,
                              .request = rpc_copy_message(request),
                              .request_size = protobuf_c_message_get_packed_size(request),
                              .started_ms = clock_monotonic_ns() / NS_PER_MS};
    return errand;
}

uint64_t errand_age_ms(const struct errand *errand) {
    return clock_monotonic_ns() / NS_PER_MS - errand->started_ms;
}

void errand_free(struct errand *errand) {
    if (errand->kind->fini) errand->kind->fini(errand);
    unpause(errand);
    errand_clear_replies(errand);
    message_free(errand->request);
    free(errand);
}

void errand_reply(struct errand *errand, const void *response) {
    rpc_reply(errand->call, response);
    errand_free(errand);
}

void errand_fail(struct errand *errand, const dsec_error *failure) {
    rpc_finish(errand->call, failure);
    errand_free(errand);
}
