/* An exec with a key. It gathers its input, takes its turn, and follows the command if that is still to run or is
 * running. Its result always comes from the journal, so that every repeat gets the same. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/exec_relay.h"
#include "journal/keys.h"
#include "node/result.h"

#include <sys/param.h>

/* It goes to the agent in one frame with the command, so that the command gets all of it or never starts. */
#define INPUT_MAX (4 * MIB)
#define ORDER_MAX (FRAME_MAX - KIB)
#define BACKLOG_MAX (256 * KIB)

struct keyed_exec {
    struct exec_answer answer;
    struct front *front;
    struct sandbox *sandbox;
    Dsec__V1__ExecStart *start;
    struct exec_order order;
    struct keyed_request request;
    struct turn *turn;
    struct exec_sequel sequel;
    Dsec__V1__ExecResult *result; /* the agent's, and then the journal's */
    struct journal_cursor cursor;
    bool awaits_input, awaits_room, is_reading, is_cancelled;
};

static void destroy(struct keyed_exec *k) {
    turn_cancel(k->turn);
    sandbox_unref(k->sandbox);
    dsec__v1__exec_start__free_unpacked(k->start, NULL);
    buffer_fini(&k->order.tail);
    free(k->result);
    free(k);
}

static void finish(struct keyed_exec *k, const dsec_error *failure) {
    rpc_finish(k->answer.call, failure);
    destroy(k);
}

static void send_result(struct keyed_exec *k) {
    Dsec__V1__ExecResult *result = k->result;
    const uint64_t *offsets = k->answer.offsets;
    result->truncated |=
        k->answer.missed_output || offsets[0] < result->stdout_bytes || offsets[1] < result->stderr_bytes;
    result->stdout_bytes = MAX(result->stdout_bytes, offsets[0]);
    result->stderr_bytes = MAX(result->stderr_bytes, offsets[1]);
    exec_answer_result(&k->answer, result);
    destroy(k);
}

static void send_unseen(struct exec_answer *answer, const Dsec__V1__ExecOutput *output) {
    int stream = output->stream == DSEC__V1__OUTPUT_STREAM__OUTPUT_STREAM_STDERR;
    uint64_t from = MAX(output->offset, answer->offsets[stream]), end = output->offset + output->data.len;
    if (from < end)
        exec_answer_output(answer, (struct wire_output){(uint64_t)stream, from},
                           output->data.data + (from - output->offset), end - from);
}

static void send_recorded(struct keyed_exec *k);

static void on_page(void *owner, const struct journal_page *page, const struct journal_cursor *cursor,
                    const dsec_error *failure) {
    struct keyed_exec *k = owner;
    k->is_reading = false;
    if (failure || k->is_cancelled) {
        finish(k, failure ? failure : &front_cancelled);
        return;
    }
    k->cursor = *cursor;
    for (size_t i = 0; i < page->count; i++)
        for (size_t j = 0; j < page->messages[i]->n_pieces; j++) {
            const Dsec__V1__JournalPiece *piece = page->messages[i]->pieces[j];
            if (piece->piece_case == DSEC__V1__JOURNAL_PIECE__PIECE_OUTPUT) send_unseen(&k->answer, piece->output);
        }
    send_recorded(k);
}

static void send_recorded(struct keyed_exec *k) {
    const uint64_t *offsets = k->answer.offsets;
    if (k->cursor.is_over || (offsets[0] >= k->result->stdout_bytes && offsets[1] >= k->result->stderr_bytes)) {
        send_result(k);
        return;
    }
    k->awaits_room = rpc_backlog(k->answer.call) >= BACKLOG_MAX;
    if (k->awaits_room) return;
    dsec_error err;
    k->is_reading = true;
    if (journal_read(k->front->journal, k->start->sandbox_id, &k->cursor, on_page, k, &err) < 0) finish(k, &err);
}

static void on_recorded(void *owner, const struct key_record *record) {
    struct keyed_exec *k = owner;
    const Dsec__V1__JournalOutcome *outcome = record->outcome;
    k->turn = NULL;
    if (!outcome->result && k->result) {
        send_result(k);
        return;
    }
    if (!outcome->result) {
        dsec_error err;
        recorded_failure(&err, outcome);
        finish(k, &err);
        return;
    }
    if (outcome->started && !k->answer.started)
        exec_answer_started(&k->answer, (struct wire_started){outcome->started->exec_id, outcome->started->pid});
    if (k->answer.detaches && k->answer.started) {
        finish(k, NULL);
        return;
    }
    free(k->result);
    k->result = result_copy(outcome->result);
    k->cursor = record->output;
    send_recorded(k);
}

/* A result that the agent has given is true, whatever has become of the record. */
static void on_failure(void *owner, const dsec_error *failure) {
    struct keyed_exec *k = owner;
    k->turn = NULL;
    if (!k->result && failure->code == -ESHUTDOWN && sandbox_ending(k->sandbox)) {
        struct exec_result result;
        exec_result_of_loss(&result, k->answer.offsets, false, k->sandbox);
        k->result = result_copy(&result.message);
    }
    if (k->result)
        send_result(k);
    else
        finish(k, failure);
}

static void on_start(void *owner, struct entry *entry) {
    struct keyed_exec *k = owner;
    k->turn = NULL;
    k->order.fixed.ticket = entry_ticket(entry);
    k->order.fixed.flags |= EXEC_FLAG_KEEP;
    struct exec_order order = k->order;
    k->order.tail = (struct buffer){0};
    exec_relay_start(k->answer.call, k->front, k->start, &order, &k->sequel);
    buffer_fini(&order.tail);
}

static void on_running(void *owner, struct wire_ticket ticket, struct wire_started started) {
    struct keyed_exec *k = owner;
    k->turn = NULL;
    if (k->answer.detaches) {
        exec_answer_started(&k->answer, started);
        finish(k, NULL);
        return;
    }
    Dsec__V1__ExecAttach attach = DSEC__V1__EXEC_ATTACH__INIT;
    attach.sandbox_id = k->start->sandbox_id;
    attach.exec_id = started.exec_id;
    attach.collect = k->answer.collects;
    exec_relay_attach(k->answer.call, k->front, &attach, ticket, &k->sequel);
}

/* How the answers are to be delivered is no part of a request, and nor is the size of the caller's window. */
static void digest_request(struct digest *out, const Dsec__V1__ExecStart *given, const struct exec_order *order,
                           ProtobufCBinaryData input) {
    Dsec__V1__ExecStart start = *given;
    Dsec__V1__TerminalSize terminal = DSEC__V1__TERMINAL_SIZE__INIT;
    Dsec__V1__ShellCommand shell;
    start.detach = start.outlive_client = start.collect = false;
    start.output_limit = order->fixed.output_limit;
    if (start.terminal) start.terminal = &terminal;
    if (start.shell) {
        shell = *start.shell;
        shell_name_check((const char **)&shell.name, NULL);
        start.shell = &shell;
    }
    AUTO_BUFFER struct buffer bytes = {0};
    buffer_append(&bytes, &(uint64_t){input.len}, sizeof(uint64_t));
    buffer_append(&bytes, input.data, input.len);
    message_append(&bytes, JOURNAL_CALL(EXEC, exec, &start));
    digest_of_bytes(out, buffer_data(&bytes), buffer_size(&bytes));
}

static void take_turn(struct keyed_exec *k, const struct turn_events *events) {
    dsec_error err;
    if (turn_begin(&k->turn, k->front->journal, k->sandbox, &k->request, events, k, &err) < 0) on_failure(k, &err);
}

static void on_complete(struct keyed_exec *k) {
    static const struct turn_events events = {on_start, on_running, on_recorded, on_failure};
    const struct buffer *tail = &k->order.tail;
    size_t input_size = k->order.fixed.input_size;
    k->awaits_input = false;
    k->request = (struct keyed_request){k->start->key, .call = *JOURNAL_CALL(EXEC, exec, k->start),
                                        .input = {input_size, buffer_data(tail) + buffer_size(tail) - input_size}};
    digest_request(&k->request.digest, k->start, &k->order, k->request.input);
    take_turn(k, &events);
}

static int gather(struct keyed_exec *k, const Dsec__V1__ExecRequest *request, dsec_error *err) {
    if (!request) return error_set(err, -EINVAL, "the stream of a command with a key ended before close_stdin");
    if (request->request_case == DSEC__V1__EXEC_REQUEST__REQUEST_RESIZE)
        return terminal_size_check(&k->order.fixed.size, request->resize, err);
    if (request->request_case == DSEC__V1__EXEC_REQUEST__REQUEST_CLOSE_STDIN) return request->close_stdin;
    if (request->request_case != DSEC__V1__EXEC_REQUEST__REQUEST_INPUT)
        return error_set(err, -EINVAL, "until close_stdin, a command with a key takes only input and resize");
    k->order.fixed.input_size += request->input.len;
    if (k->order.fixed.input_size > INPUT_MAX || buffer_size(&k->order.tail) + request->input.len > ORDER_MAX)
        return error_set(err, -E2BIG,
                         "the stdin of a command with a key is at most 4 MiB, and under 5 MiB with the command; upload "
                         "more as a file");
    buffer_append(&k->order.tail, request->input.data, request->input.len);
    return 0;
}

static void on_request(void *owner, const void *request) {
    struct keyed_exec *k = owner;
    if (!k->awaits_input) return;
    dsec_error err;
    int code = gather(k, request, &err);
    if (code < 0)
        finish(k, &err);
    else if (code > 0)
        on_complete(k);
    else
        rpc_read(k->answer.call);
}

static void on_sent(void *owner) {
    struct keyed_exec *k = owner;
    if (k->awaits_room) send_recorded(k);
}

static void on_cancel(void *owner) {
    struct keyed_exec *k = owner;
    k->is_cancelled = true;
    if (!k->is_reading) finish(k, &front_cancelled);
}

static const struct rpc_events call_events = {on_request, on_sent, on_cancel};

static void take_over(struct exec_sequel *sequel, const struct exec_answer *answer,
                      const Dsec__V1__ExecResult *result) {
    static const struct turn_events events = {.on_recorded = on_recorded, .on_failure = on_failure};
    struct keyed_exec *k = CONTAINER_OF(sequel, struct keyed_exec, sequel);
    if (!result) {
        destroy(k);
        return;
    }
    k->answer = *answer;
    /* A relay that was cut off cannot say how the command ended. */
    if (result->cause != DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SANDBOX_ENDED) k->result = result_copy(result);
    rpc_watch(answer->call, &call_events, k);
    take_turn(k, &events);
}

void exec_start_keyed(struct rpc_call *call, struct front *front, const Dsec__V1__ExecStart *start,
                      struct exec_order *order) {
    struct keyed_exec *k = must_new(struct keyed_exec);
    *k = (struct keyed_exec){{call, start->detach, start->collect},
                             front,
                             .start = rpc_copy_message(start),
                             .order = *order,
                             .sequel = {take_over}};
    order->tail = (struct buffer){0};
    dsec_error err;
    if (key_check(start->key, &err) < 0 || node_find(&k->sandbox, front->node, start->sandbox_id, &err) < 0) {
        finish(k, &err);
        return;
    }
    sandbox_ref(k->sandbox);
    rpc_watch(call, &call_events, k);
    k->awaits_input = start->open_stdin && !start->detach;
    if (!k->awaits_input) {
        on_complete(k);
        return;
    }
    k->order.fixed.flags |= EXEC_FLAG_WHOLE_INPUT;
    rpc_read(call);
}
