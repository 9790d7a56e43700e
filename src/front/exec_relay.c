#include "front/exec_relay.h"

#include "front/relay.h"
#include "node/command_rules.h"

#include <inttypes.h>

enum { MAIN_EXEC_ID = 1 };

struct exec_relay {
    struct relay relay;
    struct exec_answer answer;
    struct exec_sequel *sequel;
    bool attaches, reads_main, has_recorded_attach;
    uint64_t exec_id; /* once it is known */
};

int terminal_size_check(struct wire_size *out, const Dsec__V1__TerminalSize *size, dsec_error *err) {
    if (size->rows > UINT16_MAX || size->columns > UINT16_MAX)
        return error_set(err, -EINVAL, "a terminal has at most %d rows and columns", UINT16_MAX);
    *out = (struct wire_size){(uint16_t)size->rows, (uint16_t)size->columns};
    return 0;
}

/* An attach that only reads changes nothing, and gets no entry. */
static struct entry *entry_for_input(struct exec_relay *exec) {
    struct relay *relay = &exec->relay;
    if (!exec->attaches || exec->has_recorded_attach || exec->sequel) return relay->entry;
    exec->has_recorded_attach = true;
    Dsec__V1__ExecAttach attach = DSEC__V1__EXEC_ATTACH__INIT;
    attach.exec_id = exec->exec_id;
    return relay->entry = entry_begin(relay->front->journal, relay->sandbox, JOURNAL_CALL(ATTACH, attach, &attach));
}

static void record_signal(const struct exec_relay *exec, uint32_t number) {
    Dsec__V1__SignalRequest signal = DSEC__V1__SIGNAL_REQUEST__INIT;
    signal.exec_id = exec->exec_id;
    signal.signal = number;
    struct entry *entry =
        entry_begin(exec->relay.front->journal, exec->relay.sandbox, JOURNAL_CALL(SIGNAL, signal, &signal));
    entry_observe(entry, &(struct frame){.type = FRAME_DONE});
    entry_release(entry, false);
}

static int on_request(struct relay *relay, const void *message, dsec_error *err) {
    const Dsec__V1__ExecRequest *request = message;
    struct exec_relay *exec = (struct exec_relay *)relay;
    struct channel *channel = &relay->channel;
    struct wire_size size;
    switch (request->request_case) {
    case DSEC__V1__EXEC_REQUEST__REQUEST_INPUT:
        entry_add_input(entry_for_input(exec), request->input);
        channel_send(channel,
                     (struct frame){.type = FRAME_DATA, .tail = request->input.data, .tail_size = request->input.len});
        return 0;
    case DSEC__V1__EXEC_REQUEST__REQUEST_CLOSE_STDIN:
        if (!request->close_stdin) return 0;
        entry_close_input(entry_for_input(exec));
        channel_send(channel, (struct frame){.type = FRAME_END});
        return 0;
    case DSEC__V1__EXEC_REQUEST__REQUEST_RESIZE:
        if (terminal_size_check(&size, request->resize, err) < 0) return error_code(err);
        channel_send(channel, (struct frame){.type = FRAME_RESIZE, FRAME_FIXED(size)});
        return 0;
    case DSEC__V1__EXEC_REQUEST__REQUEST_SIGNAL: {
        if (signal_check(request->signal, err) < 0) return error_code(err);
        record_signal(exec, request->signal);
        struct wire_signal signal = {.signal = request->signal};
        channel_send(channel, (struct frame){.type = FRAME_SIGNAL, FRAME_FIXED(signal)});
        return 0;
    }
    case DSEC__V1__EXEC_REQUEST__REQUEST_DETACH:
        if (exec->sequel) return error_set(err, -EINVAL, "a call with a key cannot detach later; cancel it instead");
        if (!request->detach) return 0;
        exec->answer.detaches = true;
        channel_send(channel, (struct frame){.type = FRAME_LEAVE});
        return 0;
    default:
        return error_set(err, -EINVAL,
                         "after its first request, an exec takes input, close_stdin, resize, signal or detach");
    }
}

static void conclude(struct exec_relay *exec, Dsec__V1__ExecResult *result) {
    struct exec_sequel *sequel = exec->sequel;
    exec->sequel = NULL;
    sandbox_count_exec(exec->relay.sandbox, result);
    if (sequel)
        sequel->take_over(sequel, &exec->answer, result);
    else
        exec_answer_result(&exec->answer, result);
}

static void on_frame(struct relay *relay, struct frame *frame) {
    struct exec_relay *exec = (struct exec_relay *)relay;
    struct exec_answer *answer = &exec->answer;
    if (frame->type == FRAME_STARTED && !answer->started) {
        struct wire_started started;
        frame_fixed(&started, sizeof started, frame);
        exec->exec_id = started.exec_id;
        exec_answer_started(answer, started);
    } else if (frame->type == FRAME_OUTPUT) {
        struct wire_output output;
        frame_fixed(&output, sizeof output, frame);
        exec_answer_output(answer, output, frame->tail, frame->tail_size);
    } else if (frame->type == FRAME_DONE && answer->detaches && answer->started) {
        rpc_finish(relay->call, NULL);
    } else if (frame_is_last(frame)) {
        struct wire_result wire = {0};
        if (frame->type == FRAME_RESULT) frame_fixed(&wire, sizeof wire, frame);
        struct exec_result result;
        exec_result_fill(&result, wire, frame, relay->sandbox);
        conclude(exec, &result.message);
    }
}

/* The ending keeps the main command's result and the end of its output, all of which is stdout. */
static void replay_main(struct exec_answer *answer, const Dsec__V1__Ending *ending) {
    Dsec__V1__ExecResult result = *ending->main_result;
    uint64_t size = result.stdout_bytes, kept_from = size - ending->main_output.len;
    if (answer->offsets[0] > size || answer->offsets[1] > 0) {
        rpc_fail(answer->call, -EINVAL, "an offset is past the %" PRIu64 " bytes of stdout and 0 of stderr", size);
        return;
    }
    if (!answer->started) exec_answer_started(answer, (struct wire_started){.exec_id = MAIN_EXEC_ID});
    uint64_t from = answer->offsets[0] > kept_from ? answer->offsets[0] : kept_from;
    if (from < size)
        exec_answer_output(answer, (struct wire_output){.offset = from}, ending->main_output.data + (from - kept_from),
                           size - from);
    result.truncated = answer->missed_output || answer->offsets[0] < size;
    exec_answer_result(answer, &result);
}

static void on_ended(struct relay *relay) {
    struct exec_relay *exec = (struct exec_relay *)relay;
    const Dsec__V1__Ending *ending = sandbox_ending(relay->sandbox);
    if (exec->reads_main && ending && ending->main_result) {
        replay_main(&exec->answer, ending);
        return;
    }
    struct exec_result result;
    exec_result_of_loss(&result, exec->answer.offsets, exec->answer.started || exec->attaches, relay->sandbox);
    conclude(exec, &result.message);
}

static void fini(struct relay *relay) {
    struct exec_relay *exec = (struct exec_relay *)relay;
    if (exec->sequel) exec->sequel->take_over(exec->sequel, &exec->answer, NULL);
}

static const struct relay_ops ops = {sizeof(struct exec_relay), on_request, on_frame, on_ended, fini};

void exec_relay_start(struct rpc_call *call, struct front *front, const Dsec__V1__ExecStart *start,
                      struct exec_order *order, struct exec_sequel *sequel) {
    struct exec_relay *exec = relay_new(call, &ops);
    exec->answer = (struct exec_answer){call, start->detach, start->collect};
    exec->sequel = sequel;
    exec->relay.cancels_exec = !start->detach && !start->outlive_client && !sequel;
    if (!sequel) {
        relay_record(&exec->relay, front, start->sandbox_id, JOURNAL_CALL(EXEC, exec, (Dsec__V1__ExecStart *)start));
        order->fixed.ticket = entry_ticket(exec->relay.entry);
    }
    relay_open(&exec->relay, front, start->sandbox_id,
               (struct frame){.type = FRAME_EXEC, FRAME_FIXED(order->fixed), FRAME_TAIL(&order->tail)});
}

void exec_relay_attach(struct rpc_call *call, struct front *front, const Dsec__V1__ExecAttach *attach,
                       struct wire_ticket ticket, struct exec_sequel *sequel) {
    struct wire_attach request = {attach->exec_id, {attach->stdout_offset, attach->stderr_offset},
                                  attach->collect, attach->kill_on_disconnect,
                                  ticket,          attach->so_far};
    struct exec_relay *exec = relay_new(call, &ops);
    exec->answer = (struct exec_answer){call, attach->so_far, attach->collect,
                                        .offsets = {attach->stdout_offset, attach->stderr_offset}};
    exec->sequel = sequel;
    exec->attaches = true;
    exec->exec_id = attach->exec_id;
    exec->reads_main = attach->exec_id == MAIN_EXEC_ID && !sequel;
    exec->relay.cancels_exec = attach->kill_on_disconnect;
    relay_open(&exec->relay, front, attach->sandbox_id, (struct frame){.type = FRAME_ATTACH, FRAME_FIXED(request)});
}
