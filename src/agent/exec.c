#include "agent/exec.h"

#include "agent/incidents.h"
#include "agent/limits.h"
#include "agent/link.h"
#include "agent/place.h"
#include "agent/queueing.h"
#include "agent/reader.h"
#include "agent/shell_jobs.h"
#include "agent/stdio_plan.h"
#include "base/clock.h"
#include "base/memory.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

/* While a timeout runs, since it is blamed by its share of stalls. The kernel itself samples every two seconds. */
enum { STALL_SAMPLES = 256, STALL_SAMPLE_GAP_MIN_MS = 50 };
enum { RUNNING_MAX = 256, FINISHED_MAX = 64, COMMAND_SHOWN_MAX = 200 };
#define FINISHED_OUTPUT_MAX (16 * MIB)
/* Any reader holds back a command like `yes` for most of its time, in short pauses. Only a longer one is a stall, or
 * endless output would turn every timeout into the platform's fault. */
#define READER_STALL_NS (100 * NS_PER_MS)

/* Finished ones are in the order of finishing. */
static struct exec *execs;
static uint64_t last_id;
static size_t running_count;
static bool stopped;

static char *join_words(struct frame words) {
    size_t size = words.tail_size < COMMAND_SHOWN_MAX + 1 ? words.tail_size : COMMAND_SHOWN_MAX + 1;
    char *text = must_copy(words.tail, size ? size - 1 : 0);
    for (size_t i = 0; i + 1 < size; i++)
        if (text[i] == '\0') text[i] = ' ';
    return text;
}

static void arm_timeout(struct exec *exec) {
    exec->timeout.deadline_ns = MIN(exec->due_ns, clock_monotonic_ns() + exec->sample_gap_ns);
}

static void on_timeout(struct watch *watch, short ready) {
    (void)ready;
    struct exec *exec = CONTAINER_OF(watch, struct exec, timeout);
    if (clock_monotonic_ns() >= exec->due_ns) {
        struct usage *before = &exec->usage_before;
        /* Only a shell's leaf has threads that are not the command's. */
        uint64_t age_ns = exec->leaf && exec->leaf->exec_id ? UINT64_MAX / 2 : clock_monotonic_ns() - before->at_ns;
        if (exec->leaf && !place_is_guest())
            before->queued_us = queueing_floor_us(exec->leaf, age_ns, before->sandbox_cpu_us);
        exec_stop(exec, EXEC_TIMEOUT);
        return;
    }
    if (exec->leaf) usage_sample(exec->leaf);
    arm_timeout(exec);
}

int exec_new(struct exec **out, const struct wire_exec *request, const char *shell, struct frame words,
             dsec_error *err) {
    if (running_count == RUNNING_MAX)
        return error_set(err, -EAGAIN, "the sandbox is already running %d execs, which is the limit", RUNNING_MAX);
    struct exec *exec = must_new(struct exec);
    exec->id = ++last_id;
    exec->ticket = request->ticket;
    exec->flags = request->flags;
    exec->command = join_words(words);
    exec->shell = must_strdup(shell);
    for (int i = 0; i < 2; i++) ring_init(&exec->rings[i], request->output_limit);
    if (request->timeout_ms) {
        watch_start(&exec->timeout, -1, 0, on_timeout);
        exec->timeout_ns = request->timeout_ms * NS_PER_MS;
        exec->due_ns = clock_monotonic_ns() + exec->timeout_ns;
        uint64_t samples = place_is_guest() ? 1 : STALL_SAMPLES;
        exec->sample_gap_ns = MAX(request->timeout_ms / samples, STALL_SAMPLE_GAP_MIN_MS) * NS_PER_MS;
        arm_timeout(exec);
    }
    DL_APPEND(execs, exec);
    running_count++;
    *out = exec;
    return 0;
}

static void on_output(void *owner) {
    struct exec *exec = owner;
    readers_update(exec);
    if (exec->runner->on_output) exec->runner->on_output(exec);
}

static void stop_input(struct exec *exec) {
    watch_stop(&exec->input);
    buffer_fini(&exec->queued_input);
    buffer_fini(&exec->whole_input);
}

static void feed(struct exec *exec) {
    struct buffer *queue = &exec->queued_input;
    ssize_t size = buffer_size(queue) > 0 ? write(exec->input.fd, buffer_data(queue), buffer_size(queue)) : 0;
    if (size > 0) buffer_consume(queue, (size_t)size);
    exec->input.events = buffer_size(queue) > 0 ? POLLOUT : 0;
    if ((size < 0 && errno != EAGAIN) || (exec->input_ends && buffer_size(queue) == 0)) stop_input(exec);
}

static void on_input_writable(struct watch *watch, short ready) {
    struct exec *exec = CONTAINER_OF(watch, struct exec, input);
    /* A terminal that nobody holds reports a hang-up, yet neither takes input nor refuses it. */
    if (ready & POLLHUP)
        stop_input(exec);
    else
        feed(exec);
    readers_update(exec);
}

void exec_begin(struct exec *exec, struct leaf *leaf, struct outlet *const outlets[2], int take_input_fd) {
    exec->leaf = leaf;
    usage_read(&exec->usage_before, leaf);
    if (exec->timeout_ns && !place_is_guest()) exec->usage_before.sandbox_cpu_us = usage_sandbox_cpu_us();
    /* The preparations are not the command's time. */
    exec->due_ns = exec->usage_before.at_ns + exec->timeout_ns;
    for (int i = 0; i < 2; i++) {
        exec->outlets[i] = outlets[i];
        outlet_direct(outlets[i], &exec->rings[i], on_output, exec);
    }
    if (take_input_fd >= 0) watch_start(&exec->input, take_input_fd, 0, on_input_writable);
}

void exec_set_started(struct exec *exec, pid_t pid) {
    exec->started = true;
    exec->pid = pid;
    if (exec->flags & EXEC_FLAG_WHOLE_INPUT) {
        exec_write_input(exec, buffer_data(&exec->whole_input), buffer_size(&exec->whole_input));
        exec_close_input(exec);
        buffer_fini(&exec->whole_input);
    }
    readers_update(exec);
}

static void end_pause(struct exec *exec) {
    if (!exec->held_since_ns) return;
    uint64_t pause_ns = clock_monotonic_ns() - exec->held_since_ns;
    if (pause_ns >= READER_STALL_NS) exec->held_back_ns += pause_ns;
    exec->held_since_ns = 0;
}

void exec_hold_back(struct exec *exec, const bool hold[2]) {
    bool waits = false;
    for (int i = 0; i < 2; i++) {
        outlet_hold_back(exec->outlets[i], hold[i]);
        waits |= hold[i] && outlet_is_open(exec->outlets[i]);
    }
    if (!waits)
        end_pause(exec);
    else if (!exec->held_since_ns && !exec->result.wall_ns)
        exec->held_since_ns = clock_monotonic_ns();
}

void exec_stop_clock(struct exec *exec) {
    end_pause(exec);
    watch_stop(&exec->timeout);
    if (exec->leaf && !exec->result.wall_ns) exec->result.wall_ns = clock_monotonic_ns() - exec->usage_before.at_ns;
}

static void destroy(struct exec *exec) {
    DL_DELETE(execs, exec);
    for (int i = 0; i < 2; i++) ring_forget(&exec->rings[i]);
    free(exec->command);
    free(exec->shell);
    free(exec->detail);
    free(exec);
}

/* Newest first, so the oldest lose their output and then their result. One that is being read is left alone. */
static void evict_finished(struct exec *newest) {
    size_t count = 1, bytes = 0;
    for (struct exec *exec = newest->prev, *older; exec != newest; exec = older) {
        older = exec->prev;
        if (!exec_is_finished(exec) || exec->readers || exec->flags & (EXEC_FLAG_MAIN | EXEC_FLAG_KEEP)) continue;
        for (int i = 0; i < 2; i++) {
            bytes += exec->rings[i].end - exec->rings[i].start;
            if (bytes > FINISHED_OUTPUT_MAX) ring_forget(&exec->rings[i]);
        }
        if (++count > FINISHED_MAX) destroy(exec);
    }
}

static void conclude(struct exec *exec, const char *detail) {
    exec->detail = must_strdup(detail ? detail : "");
    exec->runner = NULL;
    exec->leaf = NULL;
    stop_input(exec);
    for (int i = 0; i < 2; i++) {
        exec->outlets[i] = NULL;
        exec->result.sizes[i] = exec->rings[i].end;
    }
    running_count--;
    DL_DELETE(execs, exec);
    DL_APPEND(execs, exec);
    limits_after_command(exec->rings, exec->flags & EXEC_FLAG_COLLECT);
    incidents_flush(); /* whoever has the result can then see what led to it */
    readers_update(exec);
    evict_finished(exec);
    if (exec->flags & EXEC_FLAG_MAIN && exec->started && !stopped) {
        execs_announce_main();
        execs_stop_all();
    }
}

static void set_outcome(struct wire_result *result, enum exec_cause cause, enum blame blame, int exit_code,
                        int signal) {
    result->cause = cause;
    result->blame = blame;
    result->exit_code = exit_code;
    result->signal = (uint32_t)signal;
}

/* Once we have begun to kill a command its status means nothing: a parent may see its child die, and exit with 0. */
static void set_stopped_outcome(struct wire_result *result, enum exec_cause cause) {
    if (cause == EXEC_TIMEOUT)
        set_outcome(result, cause, BLAME_WORKLOAD, STATUS_TIMEOUT, 0);
    else if (cause == EXEC_SANDBOX_ENDED)
        set_outcome(result, cause, BLAME_PLATFORM, STATUS_PLATFORM, 0); /* the daemon knows whose doing it was */
    else
        set_outcome(result, cause, BLAME_CALLER, STATUS_SIGNAL_BASE + SIGKILL, SIGKILL);
}

void exec_finish(struct exec *exec, int status) {
    struct wire_result *result = &exec->result;
    exec_stop_clock(exec);
    if (exec->stop_cause) {
        set_stopped_outcome(result, exec->stop_cause);
    } else if (WIFSIGNALED(status)) {
        int signal = WTERMSIG(status);
        enum blame blame = exec_was_sent(exec, signal) ? BLAME_CALLER : BLAME_WORKLOAD;
        set_outcome(result, EXEC_SIGNALED, blame, STATUS_SIGNAL_BASE + signal, signal);
    } else {
        set_outcome(result, EXEC_EXITED, BLAME_WORKLOAD, WEXITSTATUS(status), 0);
    }
    const char *detail = usage_judge(result, &exec->usage_before, exec->leaf, exec->held_back_ns);
    if (!detail && exec->has_survivors)
        detail = "a process outlasted SIGKILL: it is stuck in the kernel or held by a tracer";
    conclude(exec, detail);
}

void exec_fail_to_start(struct exec *exec, const struct spawn_failure *failure) {
    exec_stop_clock(exec);
    if (exec->stop_cause)
        set_stopped_outcome(&exec->result, exec->stop_cause);
    else
        set_outcome(&exec->result, EXEC_NOT_STARTED, failure->blame, failure->exit_code, 0);
    /* A start may take several processes, and the one that reports cannot tell who killed another. */
    bool may_be_ours = !exec->stop_cause && failure->blame == BLAME_WORKLOAD && exec->leaf;
    const char *excuse = may_be_ours ? usage_excuse_start(&exec->usage_before) : NULL;
    if (excuse) set_outcome(&exec->result, EXEC_NOT_STARTED, BLAME_PLATFORM, STATUS_PLATFORM, 0);
    conclude(exec, excuse ? excuse : failure->error.message);
}

struct wire_result exec_result(const struct exec *exec) {
    struct wire_result result = exec->result;
    if (result.wall_ns) result.ended_ago_ns = clock_monotonic_ns() - exec->usage_before.at_ns - result.wall_ns;
    return result;
}

/* A command whose clock has stopped has ended by itself, and only its output is still awaited. */
static bool can_be_stopped(const struct exec *exec) {
    return !exec_is_finished(exec) && !exec->stop_cause && !exec->result.wall_ns;
}

void exec_stop(struct exec *exec, enum exec_cause cause) {
    if (!can_be_stopped(exec)) return;
    exec->stop_cause = cause;
    exec->runner->kill(exec);
}

static void kill_leftovers(const struct exec *exec) {
    if (exec->flags & EXEC_FLAG_SHELL)
        shell_jobs_kill_leftovers(exec->id);
    else
        leaf_kill_leftovers(exec->id);
}

void exec_signal(struct exec *exec, int signal) {
    if (!can_be_stopped(exec)) {
        if (signal == SIGKILL) kill_leftovers(exec);
    } else if (signal == SIGKILL) {
        exec_stop(exec, EXEC_SIGNALED);
    } else {
        exec->signals_sent |= UINT64_C(1) << (signal - 1);
        exec->runner->signal(exec, signal);
    }
}

void exec_write_input(struct exec *exec, const void *data, size_t size) {
    if (!watch_is_active(&exec->input) || exec->input_ends) return;
    buffer_append(&exec->queued_input, data, size);
    if (size > 0) exec->input_mid_line = ((const char *)data)[size - 1] != '\n';
    feed(exec);
}

void exec_close_input(struct exec *exec) {
    /* A terminal has no end to close. Ctrl-D ends the line if one is begun, and only otherwise reads as end of file. */
    if (exec->flags & EXEC_FLAG_TERMINAL) exec_write_input(exec, "\4\4", exec->input_mid_line ? 2 : 1);
    exec->input_ends = true;
    if (watch_is_active(&exec->input)) feed(exec);
}

void exec_resize(struct exec *exec, struct wire_size size) {
    if (exec->flags & EXEC_FLAG_TERMINAL && outlet_is_open(exec->outlets[0]))
        stdio_resize(exec->outlets[0]->watch.fd, size);
}

struct exec *execs_find(uint64_t id) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, id, id);
    return exec;
}

struct exec *execs_find_ticket(uint64_t ticket) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, ticket, ticket);
    return exec;
}

struct exec *execs_first(void) {
    return execs;
}

void execs_stop_all(void) {
    stopped = true;
    clock_set_standing(false);
    struct exec *exec;
    DL_FOREACH (execs, exec)
        if (can_be_stopped(exec)) exec->stop_cause = EXEC_SANDBOX_ENDED;
    if (agent_place == PLACE_SERVICE) {
        leaves_kill_all();
        spawn_kill_all();
    } else {
        kill(-1, SIGKILL);
    }
}

bool execs_are_stopped(void) {
    return stopped;
}

static struct exec *find_main(void) {
    struct exec *exec = execs_find(1);
    return exec && exec->flags & EXEC_FLAG_MAIN ? exec : NULL;
}

bool execs_any_running(void) {
    return running_count > 0;
}

bool execs_any_unread(void) {
    const struct exec *exec;
    DL_FOREACH (execs, exec)
        if (exec->readers && exec_is_finished(exec) && exec->result.cause != EXEC_SANDBOX_ENDED) return true;
    return false;
}

bool execs_are_busy(void) {
    const struct exec *main_exec = find_main();
    return running_count > (main_exec && !exec_is_finished(main_exec));
}

void execs_announce_main(void) {
    const struct exec *exec = find_main();
    if (!exec || !exec->started || !exec_is_finished(exec)) return;
    AUTO_BUFFER struct buffer tail = {0};
    frame_add_text(&tail, exec->detail);
    const struct ring *ring = &exec->rings[0];
    uint64_t offset = ring->end - ring->start > MAIN_OUTPUT_MAX ? ring->end - MAIN_OUTPUT_MAX : ring->start;
    while (offset < ring->end) {
        const uint8_t *data;
        size_t size = ring_peek(&data, ring, offset, SIZE_MAX);
        buffer_append(&tail, data, size);
        offset += size;
    }
    struct wire_result result = exec_result(exec);
    link_send(&(struct frame){.type = FRAME_MAIN_ENDED, FRAME_FIXED(result), FRAME_TAIL(&tail)});
}
