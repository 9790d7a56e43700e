/* /bin/true in a sandbox that is already running. */
#include "baseline.h"
#include "bench.h"

#include <stdio.h>

enum { TURNS = 10, PER_TURN = 100, SAMPLES = TURNS * PER_TURN };
enum side { DSEC, BARE, CRUN, RUNC, BESIDE, SHELL, SIDE_COUNT };

static void once(struct bench *b, enum side side, const char *id, const char *shell_id) {
    dsec_exec *exec;
    if (side == DSEC) run_true(b, id);
    if (side == BESIDE) run_true(b, shell_id);
    if (side == BARE) baseline_run(true_command);
    if (side == CRUN || side == RUNC) baseline_exec_true(side == CRUN ? "crun" : "runc", 0);
    if (side != SHELL) return;
    MUST(dsec_shell_run(&exec, b->client, shell_id, NULL, "/bin/true", NULL, &err));
    expect_success(exec);
    dsec_free(exec);
}

void bench_exec(struct bench *b) {
    static const char *const names[SIDE_COUNT] = {
        "dsec exec", "posix_spawn", "crun exec", "runc exec", "dsec exec beside a shell", "dsec shell"};
    static double samples[SIDE_COUNT][SAMPLES];
    /* A command starts more slowly in a sandbox that has other processes, so both kinds are shown. */
    dsec_sandbox *sandbox, *with_shell;
    MUST(dsec_sandbox_create(&with_shell, b->client, IMAGE, NULL, &err));
    once(b, SHELL, NULL, with_shell->id);
    MUST(dsec_sandbox_create(&sandbox, b->client, IMAGE, NULL, &err));
    baseline_start_sleeper("crun", 0);
    baseline_start_sleeper("runc", 0);
    for (int turn = 0; turn < TURNS; turn++) {
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            for (int i = 0; i < PER_TURN; i++) {
                double start = now_ms();
                once(b, side, sandbox->id, with_shell->id);
                samples[side][turn * PER_TURN + i] = now_ms() - start;
            }
        }
    }
    baseline_delete_sleeper("crun", 0);
    baseline_delete_sleeper("runc", 0);
    dsec_free(sandbox);
    dsec_free(with_shell);

    double medians[SIDE_COUNT];
    printf("Exec of /bin/true in a live sandbox: %d each\n", SAMPLES);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        medians[side] = percentile(samples[side], SAMPLES, 0.5);
        printf("  %-24s median %6.3f ms  p99 %6.3f ms\n", names[side], medians[side],
               percentile(samples[side], SAMPLES, 0.99));
    }
    target(b, "times faster than crun exec", medians[CRUN] / medians[DSEC], AT_LEAST, 6);
    target(b, "ms over a bare spawn", medians[DSEC] - medians[BARE], AT_MOST, 0.5);
}
