/* What an agent sends, through the daemon's link. The first byte says whether it is a guest's, and in what pieces. */
#include "base/text.h"
#include "fuzz/fuzz.h"
#include "node/link.h"
#include "node/result.h"

#include <sys/param.h>
#include <sys/socket.h>

static struct link *agent;

static void examine(struct frame *frame) {
    struct wire_result wire;
    dsec_error text;
    if (frame->type == FRAME_FAILED) {
        frame_failure(&text, frame);
        assert(text.code < 0);
    } else {
        frame_next_text(text.message, sizeof text.message, frame);
    }
    assert(text_is_clean(text.message, strlen(text.message)));
    if (!result_of_frame(&wire, frame)) return;
    Dsec__V1__ExecResult result;
    result_describe(&result, wire, text.message);
    assert(result.cause && result.blame);
    assert(result.exit_code != 0 || result.cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_EXITED);
}

static void on_frame(struct channel *channel, struct frame *frame) {
    assert(!channel->link == frame_is_last(frame));
    examine(frame);
}

static void on_event(void *owner, struct frame *frame) {
    (void)owner;
    examine(frame);
}

static void on_broken(void *owner, enum link_fault fault, const char *reason) {
    (void)owner, (void)fault;
    assert(*reason);
    link_close(agent);
    agent = NULL;
}

static void on_held(void *owner, const dsec_error *failure) {
    (void)owner, (void)failure;
}

static void on_idle(uv_idle_t *idle) {
    (void)idle;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct link_events events = {on_event, on_broken, .on_held = on_held};
    static const struct channel_events channel_events = {on_frame, NULL, channel_ignore_loss};
    static const uint16_t requests[] = {FRAME_EXEC, FRAME_CONNECT, FRAME_STATUS};
    static uv_loop_t loop;
    static uv_idle_t idle; /* a link alone does not keep the loop alive */
    if (!idle.loop && uv_loop_init(&loop) == 0 && uv_idle_init(&loop, &idle) == 0) uv_idle_start(&idle, on_idle);
    int ends[2];
    if (size == 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) return 0;
    agent = *data & 1 ? link_new_guest(&loop, &events, NULL) : link_new(&loop, ends[0], &events, NULL);
    if ((*data & 1) && link_attach(agent, ends[0])) link_proceed(agent);
    struct channel channels[COUNT_OF(requests)] = {0};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        channel_open(&channels[i], agent, (struct frame){.type = requests[i]}, &channel_events);
    for (size_t at = 1, piece = 1 + *data; at < size && agent; at += piece) {
        fd_write_all(ends[1], data + at, MIN(piece, size - at));
        uv_run(&loop, UV_RUN_NOWAIT);
    }
    link_close(agent);
    uv_run(&loop, UV_RUN_NOWAIT);
    for (size_t i = 0; i < COUNT_OF(channels); i++) assert(!channels[i].link);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
