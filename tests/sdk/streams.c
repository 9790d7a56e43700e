/* Live output, input, flow control and cancellation, for commands and ports. */
#include "support.h"

#include <signal.h>

static const dsec_exec *result_of_op(void) {
    dsec_event *done = next_event(DSEC_EVENT_DONE);
    if (done->error) stop_case(__FILE__, __LINE__, "the op failed", done->error->message);
    return done->exec;
}

static dsec_exec *attach(uint64_t exec_id) {
    dsec_exec *result;
    assert_ok(dsec_exec_attach(&result, client, sandbox, exec_id, NULL, &err));
    return hold(result);
}

/* Sends `size` bytes of noise to an echo while checking what comes back, up to the op's end. */
static void check_echo(dsec_op *op, size_t size) {
    const char *data = noise(size);
    size_t sent = 0, received = 0;
    for (bool over = false; !over;) {
        while (sent < size) {
            size_t piece = size - sent < DSEC_WRITE_MAX ? size - sent : DSEC_WRITE_MAX;
            int code = dsec_op_write(op, data + sent, piece, &err);
            if (code == -EAGAIN) break;
            assert_ok(code);
            sent += piece;
        }
        if (sent == size) assert_ok(dsec_op_close_input(op, &err));
        dsec_event *event;
        require(dsec_queue_next(&event, queue, PATIENCE_MS, &err) == 1 && !event->error);
        if (event->type == DSEC_EVENT_DATA) {
            require(event->offset == received && received + event->data.size <= size);
            require(memcmp(event->data.data, data + received, event->data.size) == 0);
            received += event->data.size;
        }
        over = event->type == DSEC_EVENT_DONE;
        dsec_free(event);
    }
    assert_int_equal(received, size);
    assert_refused(dsec_op_write(op, "x", 1, &err), EPIPE, "closed");
}

TEST(a_dialogue_is_live) {
    dsec_op *op = stream(NULL, "echo first; read x; echo got $x >&2; cat; exit 2", DSEC_EXEC_STDIN);
    expect_output("first\n");
    assert_refused(dsec_op_write(op, noise(DSEC_WRITE_MAX + 1), DSEC_WRITE_MAX + 1, &err), E2BIG, "at most");
    write_input(op, "it\n");
    dsec_event *event = next_event(DSEC_EVENT_DATA);
    assert_int_equal(event->stream, DSEC_STDERR);
    assert_int_equal(event->offset, 0);
    assert_ok(dsec_op_close_input(op, &err));
    const dsec_exec *r = result_of_op();
    assert_int_equal(r->exit_code, 2);
    assert_int_equal(r->out.size, 0);
    assert_false(r->truncated);
}

TEST(bulk_data_flows_both_ways_at_once) {
    check_echo(stream(NULL, "cat", DSEC_EXEC_STDIN), 20 << 20);
    assert_ok(dsec_queue_fd(queue, &err));
    check_echo(stream(NULL, "cat", DSEC_EXEC_STDIN), 20 << 20);
}

TEST(a_terminal_is_resized_before_later_input) {
    dsec_op *op = stream(NULL, "stty -echo; stty size; read; stty size", DSEC_EXEC_STDIN | DSEC_EXEC_TERMINAL);
    expect_output("24 80\r\n");
    assert_ok(dsec_exec_resize(op, 50, 132, &err));
    write_input(op, "\n");
    expect_output("50 132\r\n");
    assert_int_equal(result_of_op()->exit_code, 0);
}

TEST(cancelling_kills_the_command_unless_it_outlives) {
    uint64_t owned, outliving;
    dsec_op *op = stream(&outliving, "until [ -e /go ]; do sleep 0.01; done; echo alive", DSEC_EXEC_OUTLIVE);
    dsec_op_free(op);
    op = stream(&owned, "sleep 600", 0);
    assert_ok(dsec_op_cancel(op, &err));
    assert_failed(next_event(DSEC_EVENT_DONE), ECANCELED, "cancelled");
    assert_int_equal(attach(owned)->cause, DSEC_EXEC_CANCELLED);
    output_of("touch /go");
    assert_bytes(attach(outliving)->out, "alive\n");
}

TEST(a_later_attach_writes_to_a_detached_command) {
    uint64_t id = run("cat", OPTS(dsec_exec_opts, .flags = DSEC_EXEC_DETACH | DSEC_EXEC_STDIN))->id;
    dsec_op *op;
    assert_ok(
        dsec_exec_attach_async(&op, queue, NULL, sandbox, id, OPTS(dsec_attach_opts, .flags = DSEC_EXEC_STDIN), &err));
    write_input(op, "late");
    assert_ok(dsec_op_close_input(op, &err));
    assert_bytes(result_of_op()->out, "late");
}

TEST(a_gap_in_output_is_visible) {
    uint64_t id = run("head -c 100000 /dev/zero", OPTS(dsec_exec_opts, .output_limit = 4096))->id;
    assert_ok(dsec_exec_attach_async(NULL, queue, NULL, sandbox, id,
                                     OPTS(dsec_attach_opts, .flags = DSEC_EXEC_STREAM, .out_offset = 10), &err));
    assert_int_equal(next_event(DSEC_EVENT_STARTED)->exec->id, id);
    dsec_event *event = next_event(DSEC_EVENT_DATA);
    assert_int_equal(event->offset, 100000 - 4096);
    assert_int_equal(event->missed, event->offset - 10);
    for (size_t size = event->data.size; size < 4096; size += event->data.size) event = next_event(DSEC_EVENT_DATA);
    assert_true(result_of_op()->truncated);
}

TEST(an_interrupt_ends_the_command_and_not_the_shell) {
    assert_ok(dsec_shell_run_async(NULL, queue, NULL, sandbox, NULL, "x=kept; sh -c 'echo in; exec sleep 600'",
                                   OPTS(dsec_exec_opts, .flags = DSEC_EXEC_STREAM), &err));
    next_event(DSEC_EVENT_STARTED);
    expect_output("in\n");
    assert_refused(dsec_shell_run(NULL, client, sandbox, NULL, "true", NULL, &err), EBUSY, "");
    assert_ok(dsec_shell_signal(client, sandbox, NULL, SIGINT, &err));
    dsec_event *event;
    do require(dsec_queue_next(&event, queue, PATIENCE_MS, &err) == 1);
    while (((dsec_event *)hold(event))->type != DSEC_EVENT_DONE);
    assert_int_equal(event->exec->exit_code, 128 + SIGINT);
    assert_bytes(shell(NULL, "echo $x", NULL)->out, "kept\n");
}

/* How much the writer has written, once that has stopped changing. */
static unsigned long long written_when_stalled(void) {
    return strtoull(output_of("count() { sed -n 's/^wchar: //p' /proc/$(cat /writer)/io; }\n"
                              "until [ -s /writer ]; do sleep 0.01; done\n"
                              "until [ \"$last\" = $(count) ]; do last=$(count); sleep 0.2; done; echo $last"),
                    NULL, 10);
}

TEST(a_stalled_stream_holds_back_its_command_and_nothing_else) {
    enum { SIZE = 200000000, BUFFERED_MAX = 32 << 20 };
    dsec_op *op = stream(NULL, "echo $$ > /writer; exec head -c 200000000 /dev/zero", 0);
    assert_ok(dsec_queue_fd(queue, &err));
    assert_in_range(written_when_stalled(), 1, BUFFERED_MAX);

    assert_ok(dsec_op_pause(op, true, &err));
    int other;
    assert_ok(dsec_exec_run_async(NULL, queue, &other, sandbox, BASH("head -c 3000000 /dev/zero"), NULL, &err));
    size_t received = 0;
    for (bool over = false; !over;) {
        dsec_event *event;
        require(dsec_queue_next(&event, queue, PATIENCE_MS, &err) == 1 && !event->error && !event->missed);
        received += event->data.size;
        if (event->context == &other) {
            assert_int_equal(event->exec->out.size, 3000000);
            assert_in_range(written_when_stalled(), 1, BUFFERED_MAX);
            assert_in_range(received, 0, 8 << 20);
            assert_ok(dsec_op_pause(op, false, &err));
        }
        over = event->type == DSEC_EVENT_DONE && !event->context;
        dsec_free(event);
    }
    assert_int_equal(received, SIZE);
}

TEST(a_port_carries_data_and_each_end_of_file) {
    output_of("cat > /echo.py <<'END'\n"
              "import os, socket\n"
              "server = socket.create_server(('127.0.0.1', 7007))\n"
              "if os.fork(): os._exit(0)\n"
              "with server.accept()[0] as peer:\n"
              "    while data := peer.recv(65536): peer.sendall(data)\n"
              "with server.accept()[0] as peer:\n"
              "    peer.sendall(b'bye'); peer.shutdown(socket.SHUT_WR); peer.recv(1)\n"
              "END\n"
              "python3 /echo.py");
    dsec_op *op;
    assert_ok(dsec_port_connect_async(&op, queue, NULL, sandbox, 7007, &err));
    next_event(DSEC_EVENT_STARTED);
    check_echo(op, 5 << 20);
    assert_ok(dsec_port_connect_async(&op, queue, NULL, sandbox, 7007, &err));
    next_event(DSEC_EVENT_STARTED);
    expect_output("bye");
    next_event(DSEC_EVENT_EOF);
    assert_ok(dsec_op_close_input(op, &err));
    assert_null(next_event(DSEC_EVENT_DONE)->error);
    assert_ok(dsec_port_connect_async(NULL, queue, NULL, sandbox, 7008, &err));
    assert_failed(next_event(DSEC_EVENT_DONE), ECONNREFUSED, "7008");
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        QUEUE_CASE(a_dialogue_is_live),
        QUEUE_CASE(bulk_data_flows_both_ways_at_once),
        QUEUE_CASE(a_terminal_is_resized_before_later_input),
        QUEUE_CASE(cancelling_kills_the_command_unless_it_outlives),
        QUEUE_CASE(a_later_attach_writes_to_a_detached_command),
        QUEUE_CASE(a_gap_in_output_is_visible),
        QUEUE_CASE(an_interrupt_ends_the_command_and_not_the_shell),
        QUEUE_CASE(a_stalled_stream_holds_back_its_command_and_nothing_else),
        QUEUE_CASE(a_port_carries_data_and_each_end_of_file),
    };
    return RUN_CASES(cases, argc, argv);
}
