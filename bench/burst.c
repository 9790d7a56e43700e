/* A thousand sandboxes asked for at once, from a daemon that has run none. */
#include "baseline.h"
#include "bench.h"

#include <stdio.h>
#include <unistd.h>

enum { COUNT = 1000, SETTLE_MS = 3000 };

static double report(const char *name, double *answered_ms) {
    double rate = COUNT * 1000 / percentile(answered_ms, COUNT, 1);
    printf("  %-26s %6.0f /s  p50 %6.0f ms  p99 %6.0f ms\n", name, rate, percentile(answered_ms, COUNT, 0.5),
           percentile(answered_ms, COUNT, 0.99));
    return rate;
}

static double with_crun(int parallel) {
    double answered_ms[COUNT], start = now_ms();
    for (int started = 0, answered = 0; answered < COUNT; answered++) {
        for (; started < COUNT && started - answered < parallel; started++) baseline_start_container("crun");
        baseline_wait(-1);
        answered_ms[answered] = now_ms() - start;
    }
    char name[32];
    snprintf(name, sizeof name, "crun run, %d at a time", parallel);
    return report(name, answered_ms);
}

void bench_burst(struct bench *b) {
    double answered_ms[COUNT];
    printf("Burst of %d, until each has answered a command\n", COUNT);
    pause_ms(SETTLE_MS);
    double start = now_ms();
    make_and_ask(answered_ms, b, COUNT);
    kill_made(b);
    double whole_rate = COUNT * 1000 / (now_ms() - start);
    double rate = report("dsec", answered_ms);

    /* The baseline is crun's best, however many at a time that takes. */
    double best = 0;
    for (int per_core = 1; per_core <= 16; per_core *= 4) {
        pause_ms(SETTLE_MS);
        double crun = with_crun(per_core * (int)sysconf(_SC_NPROCESSORS_ONLN));
        if (crun > best) best = crun;
    }
    printf("  %-26s %6.0f /s  %.1f x crun's best\n", "dsec, teardown and refill", whole_rate, whole_rate / best);
    target(b, "times the rate of parallel crun run", rate / best, AT_LEAST, 4);
}
