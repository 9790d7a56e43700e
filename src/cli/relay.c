#include "cli/relay.h"

#include "base/clock.h"
#include "cli/allocate.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* When a signal interrupts a write, how long we wait for a reader who takes nothing before we die of it too. */
enum { STALLED_READER_MS = 1000 };
/* After the escape, how long what was typed before it may take to arrive. */
enum { LEAVING_MS = 1000 };

static bool is_over(const struct relay *r) {
    return r->done || r->gave_up || r->fatal_signal || r->failure.code < 0;
}

static void fail(struct relay *r, const char *doing) {
    r->failure.code = -errno;
    snprintf(r->failure.message, sizeof r->failure.message, "%s: %s", doing, strerror(errno));
}

static void send_size(struct relay *r) {
    uint32_t rows, columns;
    if (r->has_terminal && terminal_size(&rows, &columns)) dsec_exec_resize(r->op, rows, columns, NULL);
}

/* A command that has just ended needs no signal. If it cannot be passed on for another reason, we leave. */
static bool pass_on(struct relay *r, int number) {
    if ((number != SIGINT && number != SIGTERM) || !r->signalled_sandbox || r->exec_id == 0) return false;
    int code = dsec_exec_signal(r->client, r->signalled_sandbox, r->exec_id, number, NULL);
    return code == 0 || code == -ESRCH || code == -ESHUTDOWN;
}

/* Returns whether one was passed on. */
static bool handle_signals(struct relay *r) {
    bool passed = false;
    for (int number; !is_over(r) && (number = signals_take());) {
        if (number == SIGWINCH) {
            send_size(r);
        } else if (pass_on(r, number)) {
            r->passed_signal = number;
            passed = true;
        } else {
            r->fatal_signal = number;
        }
    }
    return passed;
}

static void write_out(struct relay *r, int fd, dsec_bytes bytes) {
    for (bool must_wait = false, signalled = false; bytes.size > 0 && !is_over(r); signalled |= handle_signals(r)) {
        if (must_wait || signalled) {
            int ready = signals_poll(&(struct pollfd){fd, POLLOUT}, 1, signalled ? STALLED_READER_MS : -1);
            if (ready == 0) r->fatal_signal = r->passed_signal;
            if (ready <= 0) continue;
        }
        /* Once a signal has come, no more than poll has promised room for. */
        ssize_t n = signals_write(fd, bytes.data, signalled && bytes.size > PIPE_BUF ? PIPE_BUF : bytes.size);
        must_wait = n < 0 && errno == EAGAIN;
        if (n >= 0)
            bytes = (dsec_bytes){bytes.data + n, bytes.size - (size_t)n};
        else if (errno == EPIPE)
            r->fatal_signal = SIGPIPE;
        else if (errno != EINTR && errno != EAGAIN)
            fail(r, fd == STDOUT_FILENO ? "write to stdout" : "write to stderr");
    }
}

static void end_input(struct relay *r) {
    r->sends_stdin = r->lingers = false;
    dsec_op_close_input(r->op, NULL);
}

static void offer_input(struct relay *r) {
    dsec_error err;
    int code = dsec_op_write(r->op, r->input, r->input_size, &err);
    r->stdin_waits = code == -EAGAIN;
    if (code == -EPIPE)
        r->sends_stdin = false;
    else if (code < 0 && code != -EAGAIN)
        r->failure = err;
    if (r->leave_at_ns && !r->stdin_waits) end_input(r);
}

static void read_input(struct relay *r) {
    ssize_t n = read(STDIN_FILENO, r->input, DSEC_WRITE_MAX);
    r->input_size = n > 0 ? (size_t)n : 0;
    const char *escape = r->escape ? memchr(r->input, r->escape, r->input_size) : NULL;
    if (escape) {
        r->input_size = (size_t)(escape - r->input);
        r->leave_at_ns = clock_monotonic_ns() + LEAVING_MS * NS_PER_MS;
        offer_input(r);
    } else if (n > 0) {
        offer_input(r);
    } else if (n == 0 && r->linger_ms != 0) {
        r->sends_stdin = false;
        r->lingers = true;
    } else if (n == 0) {
        end_input(r);
    } else if (errno != EAGAIN && errno != EINTR) {
        fail(r, "read stdin");
    }
}

/* Our reader learns that the port has closed, while what we send may still be wanted. A person has no more to send. */
static void pass_on_end_of_file(struct relay *r) {
    shutdown(STDOUT_FILENO, SHUT_WR); /* it may be one socket with stdin, which closing would leave open */
    int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null_fd < 0 || dup2(null_fd, STDOUT_FILENO) < 0) fail(r, "close stdout");
    if (null_fd >= 0) close(null_fd);
    if (isatty(STDIN_FILENO)) end_input(r);
}

static void handle_event(struct relay *r, dsec_event *take_event) {
    if (take_event->type == DSEC_EVENT_DONE && !take_event->error) {
        r->done = take_event;
        return;
    }
    AUTO_RESULT dsec_event *event = take_event;
    if (event->type == DSEC_EVENT_DONE) r->failure = *event->error;
    if (event->type == DSEC_EVENT_STARTED) r->has_started = true;
    if (event->type == DSEC_EVENT_STARTED && event->exec) r->exec_id = event->exec->id;
    if (event->type == DSEC_EVENT_DATA)
        write_out(r, event->stream == DSEC_STDERR ? STDERR_FILENO : STDOUT_FILENO, event->data);
    if (event->type == DSEC_EVENT_WRITABLE && r->stdin_waits) offer_input(r);
    if (event->type == DSEC_EVENT_EOF) pass_on_end_of_file(r);
}

static int patience_ms(const struct relay *r) {
    if (r->leave_at_ns) return LEAVING_MS;
    return r->lingers && r->has_started ? r->linger_ms : -1;
}

/* One event at a time, so that a flood of output starves neither stdin nor signals. */
static void step(struct relay *r, int queue_fd) {
    struct pollfd fds[] = {{queue_fd, POLLIN}, {r->sends_stdin && !r->stdin_waits ? STDIN_FILENO : -1, POLLIN}};
    int ready = signals_poll(fds, COUNT_OF(fds), patience_ms(r));
    if (ready < 0 && errno != EINTR) fail(r, "wait");
    if (ready == 0 && r->lingers) end_input(r);
    if (fds[1].revents) read_input(r);
    dsec_event *event;
    if (!is_over(r) && dsec_queue_next(&event, r->queue, 0, &r->failure) > 0) handle_event(r, event);
    handle_signals(r);
    r->gave_up = r->leave_at_ns && clock_monotonic_ns() >= r->leave_at_ns;
}

int relay_begin(struct relay *r, const struct invocation *call) {
    *r = (struct relay){
        .client = call->client, .sends_stdin = call->options.interactive, .has_terminal = call->options.terminal};
    if (r->sends_stdin && call->options.key && isatty(STDIN_FILENO)) {
        r->failure =
            (dsec_error){-EINVAL, "with --key a command starts once its stdin has ended, so -i cannot read a terminal"};
        return r->failure.code;
    }
    return dsec_queue_new(&r->queue, call->client, &r->failure);
}

void relay_follow(struct relay *r) {
    int queue_fd = is_over(r) ? -1 : dsec_queue_fd(r->queue, &r->failure);
    if (queue_fd >= 0) {
        r->input = allocate(DSEC_WRITE_MAX);
        if (r->sends_stdin && (r->has_terminal || r->escape)) terminal_make_raw();
        send_size(r);
        while (!is_over(r)) step(r, queue_fd);
        terminal_restore();
        free(r->input);
    }
    dsec_queue_free(r->queue);
}

int relay_check(const struct relay *r, const struct invocation *call) {
    if (r->fatal_signal) signals_die(r->fatal_signal);
    return r->failure.code < 0 ? verb_failed(call, &r->failure) : 0;
}
