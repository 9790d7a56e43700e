#include "backends/fncall/steward/supervise.h"

#include "agent/cpu_times.h"
#include "agent/image_read.h"
#include "agent/meminfo.h"
#include "agent/schedstat.h"
#include "backends/fncall/steward/incidents.h"
#include "backends/fncall/steward/uplink.h"
#include "base/clock.h"
#include "base/memory.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)
/* Longer than the kernel's tick, by which a running process's CPU time lags. */
#define TICK_NS (12 * NS_PER_MS)
#define TICK_MAX_NS (100 * NS_PER_MS)
/* As in a container, for background processes that still hold the output. */
#define OUTPUT_GRACE_NS (200 * NS_PER_MS)
#define DYING_PATIENCE_NS (10 * NS_PER_S)
/* A step can block the steward, by holding the lock of its own stdout in splice. The warden then ends the worker. */
#define ALARM_SLACK_NS (2 * NS_PER_S)
/* A step that has not had its time after this many times its timeout, and a little more, is given up. */
#define PATIENCE_EXTRA_NS (3 * NS_PER_S)
enum { PATIENCE_FACTOR = 4 };

enum { WATCH_STDOUT, WATCH_STDERR, WATCH_FORKER, WATCH_COUNT };

struct watch_over {
    struct verdict *verdict;
    const struct setting *setting;
    const struct wire_step *step;
    struct pollfd fds[WATCH_COUNT];
    struct wire_result so_far; /* at the last look */
    struct thread_waits waits;
    uint64_t steward_queued_ns, bytes_at_look;
    bool is_asleep, was_starved;
};

static uint64_t beyond(uint64_t value, uint64_t floor) {
    return value > floor ? value - floor : 0;
}

static void set_alarm(const struct setting *setting, uint64_t after_ns) {
    struct itimerspec alarm = {.it_value = {(time_t)(after_ns / NS_PER_S), (long)(after_ns % NS_PER_S)}};
    timerfd_settime(setting->alarm_fd, 0, &alarm, NULL);
}

void supervise_prepare(struct setting *setting) {
    setting->refusals = processes_refused();
    setting->thread = thread_sample(setting->host_proc_fd, setting->process.pid);
    setting->steward_queued_ns = schedstat_read(setting->host_proc_fd, getpid()).queued_ns;
    usage_read(&setting->usage, &setting->leaf);
}

void verdict_set_limit(struct verdict *verdict, enum exec_cause cause, const char *detail) {
    struct wire_result *result = &verdict->ended.result;
    verdict->limits_reached |= 1U << cause;
    if (cause == EXEC_OUTPUT_LIMIT) result->flags |= RESULT_TRUNCATED;
    if (result->cause != 0 && result->cause != EXEC_EXITED && result->cause != EXEC_SIGNALED) return;
    result->cause = cause;
    result->signal = cause == EXEC_TIMEOUT ? 0 : SIGKILL;
    result->exit_code = cause == EXEC_TIMEOUT ? STATUS_TIMEOUT : STATUS_SIGNAL_BASE + SIGKILL;
    error_describe(&verdict->detail, 0, "%s", detail);
}

void verdict_note_limits(const struct verdict *verdict, const struct root *root) {
    uint32_t reached = verdict->ended.result.blame == BLAME_WORKLOAD ? verdict->limits_reached : 0;
    if (reached & 1U << EXEC_OUT_OF_MEMORY) step_incidents_add_limit("memory");
    if (reached & 1U << EXEC_PROCESS_LIMIT) step_incidents_add_limit("processes");
    if (reached & 1U << EXEC_OUTPUT_LIMIT) step_incidents_add_limit("output");
    if (reached & 1U << EXEC_DISK_FULL) step_incidents_add_limit(root_is_out_of_inodes(root) ? "inodes" : "disk");
}

/* Returns whether there may be more at once. */
static bool read_output(struct watch_over *w, int stream) {
    struct buffer *kept = &w->verdict->output[stream];
    uint64_t *sizes = w->verdict->ended.result.sizes;
    ssize_t size = w->fds[stream].fd < 0 ? 0 : read(w->fds[stream].fd, buffer_reserve(kept, READ_SIZE), READ_SIZE);
    if (size == 0) w->fds[stream].fd = -1;
    if (size <= 0) return false;
    uint64_t room = beyond(w->step->output_bytes, sizes[0] + sizes[1]);
    buffer_commit(kept, MIN((uint64_t)size, room));
    sizes[stream] += (uint64_t)size;
    if ((uint64_t)size > room) verdict_set_limit(w->verdict, EXEC_OUTPUT_LIMIT, "its output went beyond the limit");
    return true;
}

/* The thread's own waits include those for the step's limit on CPU. */
static uint64_t stalled_ns(const struct watch_over *w, const struct wire_result *result) {
    return MAX(w->step->limits.millicpus ? 0 : thread_waits_total_ns(&w->waits), result->stalled_ns);
}

static void check_limits(struct watch_over *w, uint32_t oom_kills) {
    if (processes_refused() != w->setting->refusals)
        verdict_set_limit(w->verdict, EXEC_PROCESS_LIMIT, "it reached its limit on processes and threads");
    if (oom_kills > 0) verdict_set_limit(w->verdict, EXEC_OUT_OF_MEMORY, "it reached its limit on memory");
    if (root_is_full(&w->setting->root)) verdict_set_limit(w->verdict, EXEC_DISK_FULL, "it filled its scratch disk");
}

static void note_sleep(struct watch_over *w, const struct wire_result *now) {
    uint64_t interval_ns = now->wall_ns - w->so_far.wall_ns;
    if (interval_ns < TICK_NS) return;
    uint64_t wanted_ns = beyond(now->cpu_ns + now->stalled_ns, w->so_far.cpu_ns + w->so_far.stalled_ns);
    struct wire_sleep sleep = {wanted_ns < interval_ns / 4};
    if (sleep.is_asleep != w->is_asleep) uplink_send((struct frame){.type = FRAME_SLEEP, FRAME_FIXED(sleep)});
    w->is_asleep = sleep.is_asleep;
}

/* Since the last look. A step that writes much sleeps on a full pipe while the steward waits for a processor. */
static uint64_t held_back_ns(struct watch_over *w) {
    const uint64_t *sizes = w->verdict->ended.result.sizes;
    uint64_t before_ns = w->steward_queued_ns, bytes = sizes[0] + sizes[1] - w->bytes_at_look;
    w->steward_queued_ns = schedstat_read(w->setting->host_proc_fd, getpid()).queued_ns;
    w->bytes_at_look += bytes;
    return bytes >= READ_SIZE ? beyond(w->steward_queued_ns, before_ns) : 0;
}

/* Returns when to look again. */
static uint64_t look(struct watch_over *w) {
    const struct setting *setting = w->setting;
    uint64_t now_ns = clock_monotonic_ns(), timeout_ns = w->step->timeout_ms * NS_PER_MS;
    struct wire_result now = {.wall_ns = now_ns - setting->usage.at_ns};
    usage_judge(&now, &setting->usage, &setting->leaf, 0);
    struct thread_sample thread = thread_sample(setting->host_proc_fd, setting->process.pid);
    thread_waits_add(&w->waits, thread, held_back_ns(w), now.wall_ns, now.cpu_ns);
    now.stalled_ns = stalled_ns(w, &now);
    check_limits(w, now.oom_kills);
    uint64_t left_ns = beyond(timeout_ns + now.stalled_ns, now.wall_ns);
    w->was_starved = left_ns > 0 && now.wall_ns > timeout_ns * PATIENCE_FACTOR + PATIENCE_EXTRA_NS;
    if (left_ns == 0 || w->was_starved) verdict_set_limit(w->verdict, EXEC_TIMEOUT, "");
    set_alarm(setting, left_ns + ALARM_SLACK_NS);
    note_sleep(w, &now);
    meminfo_refresh();
    cpu_times_refresh();
    w->so_far = now;
    uint64_t tick_ns = MIN(TICK_NS + now.wall_ns / 100, TICK_MAX_NS);
    return now_ns + MIN(left_ns + NS_PER_MS / 2, tick_ns);
}

static void read_ready_output(struct watch_over *w) {
    for (int stream = WATCH_STDOUT; stream <= WATCH_STDERR; stream++)
        if (w->fds[stream].revents) read_output(w, stream);
}

static void await_end_or_limit(struct watch_over *w) {
    uint64_t next_look_ns = w->setting->usage.at_ns + MIN(TICK_NS, w->step->timeout_ms * NS_PER_MS);
    while (!w->verdict->ended.result.cause) {
        uplink_poll(w->fds, WATCH_COUNT, next_look_ns);
        read_ready_output(w);
        if (w->fds[WATCH_FORKER].revents) return;
        if (clock_monotonic_ns() >= next_look_ns) next_look_ns = look(w);
    }
    processes_kill();
    set_alarm(w->setting, DYING_PATIENCE_NS);
    uplink_await(w->fds[WATCH_FORKER].fd);
}

static void clear_away(struct watch_over *w) {
    struct verdict *verdict = w->verdict;
    if (processes_exist()) {
        set_alarm(w->setting, ALARM_SLACK_NS);
        uint64_t deadline_ns = clock_monotonic_ns() + OUTPUT_GRACE_NS;
        while (!verdict->ended.result.cause && (w->fds[WATCH_STDOUT].fd >= 0 || w->fds[WATCH_STDERR].fd >= 0) &&
               clock_monotonic_ns() < deadline_ns && uplink_poll(w->fds, WATCH_FORKER, deadline_ns))
            read_ready_output(w);
        processes_kill();
        set_alarm(w->setting, DYING_PATIENCE_NS);
        verdict->spoils_worker |= !processes_await_none(clock_monotonic_ns() + DYING_PATIENCE_NS);
    }
    for (int stream = WATCH_STDOUT; stream <= WATCH_STDERR; stream++)
        while (!(verdict->ended.result.flags & RESULT_TRUNCATED) && read_output(w, stream)) continue;
    set_alarm(w->setting, 0);
}

static void take_status(struct verdict *verdict, const struct process_end *end) {
    struct wire_result *result = &verdict->ended.result;
    int code = end->start_failure.code;
    verdict->ended.peak_memory_bytes = end->peak_bytes;
    /* It had ended before it was killed, and only the news was late. */
    if (result->cause == EXEC_TIMEOUT && !(WIFSIGNALED(end->status) && WTERMSIG(end->status) == SIGKILL))
        result->cause = 0;
    if (result->cause) return;
    if (code) {
        result->cause = EXEC_NOT_STARTED;
        result->exit_code = code == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_START;
        verdict->detail = end->start_failure;
    } else if (WIFSIGNALED(end->status)) {
        result->cause = EXEC_SIGNALED;
        result->signal = (uint32_t)WTERMSIG(end->status);
        result->exit_code = STATUS_SIGNAL_BASE + WTERMSIG(end->status);
    } else {
        result->cause = EXEC_EXITED;
        result->exit_code = WEXITSTATUS(end->status);
    }
}

/* A step's clock stands still while it is stalled, so stalls excuse a timeout only if it never had its time. */
static void assign_blame(struct watch_over *w) {
    struct wire_result *result = &w->verdict->ended.result;
    struct wire_result judged = {EXEC_EXITED, BLAME_WORKLOAD, result->exit_code, .wall_ns = result->wall_ns};
    const char *reason = usage_judge(&judged, &w->setting->usage, &w->setting->leaf, 0);
    check_limits(w, judged.oom_kills);
    if (!reason && w->was_starved && result->cause == EXEC_TIMEOUT)
        reason = "the node or the image store kept the program waiting for most of its time";
    if (result->cause == EXEC_PROCESS_LIMIT && processes_never_reached(w->step->limits.max_processes))
        reason = "the node refused it a process while it was below its limit";
    result->blame = reason ? BLAME_PLATFORM : BLAME_WORKLOAD;
    result->cpu_ns = judged.cpu_ns;
    result->stalled_ns = stalled_ns(w, &judged);
    result->oom_kills = judged.oom_kills;
    if (reason) error_describe(&w->verdict->detail, 0, "%s", reason);
}

/* Init's death kills the step, which a zygote reports as it would any other kill. Init's socket closes before that. */
static int read_end(struct process_end *out, const struct setting *setting, dsec_error *err) {
    if (process_read_end(out, &setting->process, err) < 0) return error_code(err);
    bool has_lost_init = WIFSIGNALED(out->status) && poll(&(struct pollfd){setting->init_fd}, 1, 0) != 0;
    return has_lost_init ? error_set(err, -EIO, "the worker's init has died") : 0;
}

int supervise(struct verdict *out, struct setting *setting, const struct wire_step *step, dsec_error *err) {
    const struct process *process = &setting->process;
    struct watch_over w = {
        out, setting, step,
        .fds = {{process->output_fds[0], POLLIN}, {process->output_fds[1], POLLIN}, {process->forker_fd, POLLIN}}};
    w.waits = thread_waits_begin(setting->thread);
    w.steward_queued_ns = setting->steward_queued_ns;
    set_alarm(setting, step->timeout_ms * NS_PER_MS + ALARM_SLACK_NS);
    usage_restart_clocks(&setting->usage);
    if (process_release(process, err) < 0) return error_code(err);
    await_end_or_limit(&w);
    out->ended.result.wall_ns = clock_monotonic_ns() - setting->usage.at_ns;
    struct process_end end = {.status = W_EXITCODE(0, SIGKILL)};
    if (read_end(&end, setting, err) < 0) {
        /* If the warden's alarm did this, the step's time may well be up. */
        look(&w);
        if (!out->ended.result.cause) return error_code(err);
        out->spoils_worker = true;
    }
    if (image_read_is_our_fault(end.start_failure.code)) return error_set(err, -EIO, "%s", end.start_failure.message);
    clear_away(&w);
    take_status(out, &end);
    assign_blame(&w);
    return 0;
}
