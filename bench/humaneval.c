/* HumanEval's programs, one after another. docs/benchmarks.md has the method. */
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "judges.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

enum { PROGRAMS = 164, ROUNDS_MAX = 100, PROCESSES_MAX = 1024, SETTLE_MS = 300, TEARDOWN_MAX_MS = 60000 };

struct suite {
    struct program programs[PROGRAMS];
    struct verdict expected[PROGRAMS];
};

struct side {
    const char *name;
    judge_fn *judge; /* NULL for one batch of dsec's */
    double pass_ms[ROUNDS_MAX], total_ms, cpu_ms;
};

static struct suite solved, emptied;

/* Plain Python's verdicts are the reference, and must themselves make sense. */
static void load(struct suite *suite, const char *kind, struct bench *b) {
    bool fails = suite == &emptied;
    for (int i = 0; i < PROGRAMS; i++) {
        suite->programs[i] = program_load(kind, i);
        struct verdict v = suite->expected[i] = judge_with_plain_python(b, &suite->programs[i]);
        if (v.status != fails || v.has_traceback != fails)
            die("plain Python ends %s with status %d", suite->programs[i].path, v.status);
    }
}

static void check(const struct side *side, const struct suite *suite, size_t index, struct verdict v) {
    if (v.status != suite->expected[index].status || v.has_traceback != suite->expected[index].has_traceback)
        die("%s differs from plain Python on %s: status %d, %s a traceback", side->name, suite->programs[index].path,
            v.status, v.has_traceback ? "with" : "without");
}

static void run_batch(struct bench *b, const struct side *side, const struct suite *suite) {
    dsec_task tasks[PROGRAMS];
    for (size_t i = 0; i < PROGRAMS; i++) tasks[i] = task_of(&suite->programs[i]);
    dsec_call_results *results;
    MUST(dsec_call_batch(&results, b->client, tasks, PROGRAMS, NULL, &err));
    for (size_t i = 0; i < PROGRAMS; i++) check(side, suite, i, verdict_of(results->items[i]));
    dsec_free(results);
}

/* Returns how long it took. */
static double run_pass(struct bench *b, const struct side *side, const struct suite *suite) {
    double start = now_ms();
    if (!side->judge) run_batch(b, side, suite);
    for (size_t i = 0; side->judge && i < PROGRAMS; i++) check(side, suite, i, side->judge(b, &suite->programs[i]));
    return now_ms() - start;
}

/* Of the whole machine, so that the kernel's own threads count: all but idle, iowait and steal in proc(5)'s list. */
static double busy_ms(void) {
    char line[256];
    FILE *statistics = fopen("/proc/stat", "re");
    if (!statistics || !fgets(line, sizeof line, statistics)) die("cannot read /proc/stat");
    fclose(statistics);
    char *at = line + strlen("cpu");
    double ticks = 0;
    for (int column = 0; column < 7; column++) ticks += strtod(at, &at) * (column != 3 && column != 4);
    return ticks * 1000 / (double)sysconf(_SC_CLK_TCK);
}

struct pool {
    pid_t processes[PROCESSES_MAX];
    size_t count, workers;
};

static bool has_text(uint64_t pid, const char *file, const char *wanted) {
    char path[64], text[16 * KIB];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, file);
    return file_read(text, sizeof text, AT_FDCWD, path, NULL) > 0 && strstr(text, wanted);
}

/* Stewards, inits, zygotes, and the processes that wait for the next steps. */
static void find_pool(struct pool *out, struct bench *b) {
    dsec_nodes *nodes;
    char cgroup[64];
    MUST(dsec_node_list(&nodes, b->client, &err));
    snprintf(cgroup, sizeof cgroup, "/dsec-%s/", nodes->items[0]->id);
    dsec_free(nodes);
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, "/proc");
    out->count = out->workers = 0;
    uint64_t pid;
    for (struct dirent *entry; listing && out->count < PROCESSES_MAX && (entry = directory_next(listing));) {
        if (!text_to_number(&pid, entry->d_name, INT32_MAX) || !has_text(pid, "cgroup", cgroup)) continue;
        bool is_steward = has_text(pid, "comm", "dsec-steward");
        out->workers += is_steward;
        if (is_steward || has_text(pid, "comm", "dsec-init") || has_text(pid, "cgroup", "/call-"))
            out->processes[out->count++] = (pid_t)pid;
    }
    if (out->workers == 0) die("cannot find the workers in %s", cgroup);
}

static void report_pool(struct bench *b, const char *when) {
    struct pool pool;
    pause_ms(SETTLE_MS);
    find_pool(&pool, b);
    double kib = 0;
    for (size_t i = 0; i < pool.count; i++)
        kib += process_figure(pool.processes[i], "smaps_rollup", "Pss:") +
               process_figure(pool.processes[i], "status", "VmPTE:");
    printf("  the pool %s: %zu workers, %zu processes, %.1f MiB\n", when, pool.workers, pool.count, kib / 1024);
}

/* The emptied bodies, which are not timed, also warm each side up. */
static void take_turns(struct bench *b, struct side *first, const struct side *end, uint32_t rounds) {
    for (const struct side *side = first; side < end; side++) run_pass(b, side, &emptied);
    for (uint32_t round = 0; round < rounds; round++) {
        for (struct side *side = first; side < end; side++) {
            pause_ms(SETTLE_MS);
            double busy_before = busy_ms();
            side->pass_ms[round] = run_pass(b, side, &solved);
            side->total_ms += side->pass_ms[round];
            pause_ms(SETTLE_MS); /* cleaning up afterwards counts as CPU time too */
            side->cpu_ms += busy_ms() - busy_before;
        }
    }
}

void bench_humaneval(struct bench *b) {
    static struct side sides[] = {{"bubblewrap", judge_with_bubblewrap},
                                  {"fork server", judge_with_fork_server},
                                  {"dsec", judge_with_dsec},
                                  {"dsec, batched"}};
    struct side *bubblewrap = &sides[0], *fork_server = &sides[1], *dsec = &sides[2], *batched = &sides[3];
    uint32_t rounds = number_argument(b, 0);
    if (rounds < 1 || rounds > ROUNDS_MAX) die("the rounds must be from 1 to %d", ROUNDS_MAX);
    load(&solved, "solved", b);
    load(&emptied, "emptied", b);
    printf("HumanEval's %d programs, one after another, with a warm pool: %u rounds\n", PROGRAMS, rounds);

    take_turns(b, sides, batched, rounds);
    report_pool(b, "after serial calls");
    /* Last, since the serial calls must not gain from a pool that a batch grew. */
    take_turns(b, batched, batched + 1, rounds);
    report_pool(b, "after batches");
    fork_server_stop();

    printf("  %-14s %10s %20s %9s %12s\n", "", "each call", "best, worst round", "calls/s", "CPU per call");
    double calls = rounds * PROGRAMS;
    for (struct side *side = sides; side < sides + COUNT_OF(sides); side++) {
        double worst_ms = percentile(side->pass_ms, rounds, 1);
        printf("  %-14s %7.3f ms %9.3f,%7.3f ms %9.0f %9.2f ms\n", side->name, side->total_ms / calls,
               side->pass_ms[0] / PROGRAMS, worst_ms / PROGRAMS, calls * 1000 / side->total_ms, side->cpu_ms / calls);
    }
    printf("  every side gave plain Python's verdicts, on the solutions and on emptied bodies\n");
    target(b, "times faster than bubblewrap", bubblewrap->total_ms / dsec->total_ms, AT_LEAST, 12);
    target(b, "times the fork server's time", dsec->total_ms / fork_server->total_ms, AT_MOST, 2);
}

/* Stops the daemon, and returns how long it was until the last process of its pool had ended. */
static double tear_down_pool(struct bench *b) {
    struct pool pool;
    find_pool(&pool, b);
    int pidfds[PROCESSES_MAX];
    for (size_t i = 0; i < pool.count; i++) pidfds[i] = pidfd_open(pool.processes[i], 0);
    double start = now_ms();
    if (kill(b->daemon, SIGTERM) < 0) die("cannot stop the daemon");
    for (size_t i = 0; i < pool.count; i++) {
        if (pidfds[i] >= 0 && fd_await(pidfds[i], POLLIN, TEARDOWN_MAX_MS) < 0) die("a worker outlived its daemon");
        fd_close(&pidfds[i]);
    }
    return now_ms() - start;
}

void bench_humaneval_cold(struct bench *b) {
    load(&solved, "solved", b);
    pause_ms(SETTLE_MS);
    double start = now_ms();
    run_pass(b, &(struct side){"fork server", judge_with_fork_server}, &solved);
    fork_server_stop();
    double fork_server_ms = now_ms() - start;
    double bubblewrap_ms = run_pass(b, &(struct side){"bubblewrap", judge_with_bubblewrap}, &solved);
    pause_ms(SETTLE_MS);
    double calls_ms = run_pass(b, &(struct side){"dsec", judge_with_dsec}, &solved), teardown_ms = tear_down_pool(b);
    double dsec_ms = calls_ms + teardown_ms;
    printf("  dsec %.0f ms (%.0f of them teardown), fork server %.0f ms, bubblewrap %.0f ms: %.2f times faster than "
           "bubblewrap, %.2f times the fork server's time\n",
           dsec_ms, teardown_ms, fork_server_ms, bubblewrap_ms, bubblewrap_ms / dsec_ms, dsec_ms / fork_server_ms);
}
