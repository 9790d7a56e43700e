/* Create, run /bin/true, kill; back to back. */
#include "baseline.h"
#include "bench.h"

#include <stdio.h>

/* The sides take turns, so that a drift in the machine's speed reaches both. A turn is more than the spares cover. */
enum { TURNS = 2, PER_TURN = 1000, SETTLE_MS = 1000 };

static void with_dsec(struct bench *b) {
    dsec_sandbox *sandbox;
    MUST(dsec_sandbox_create(&sandbox, b->client, IMAGE, NULL, &err));
    run_true(b, sandbox->id);
    MUST(dsec_sandbox_kill(b->client, sandbox->id, &err));
    dsec_free(sandbox);
}

static void with_crun(struct bench *b) {
    (void)b;
    baseline_wait(baseline_start_container("crun"));
}

static void with_runc(struct bench *b) {
    (void)b;
    baseline_wait(baseline_start_container("runc"));
}

static void with_bubblewrap(struct bench *b) {
    (void)b;
    baseline_run((const char *[]){"bwrap", "--unshare-all", "--ro-bind", "rootfs", "/", "--proc", "/proc", "--dev",
                                  "/dev", "/bin/true", NULL});
}

void bench_cycle(struct bench *b) {
    struct side {
        const char *name;
        void (*once)(struct bench *b);
        double total_ms, rested_ms;
    } sides[] = {
        {"dsec", with_dsec}, {"crun run", with_crun}, {"runc run", with_runc}, {"bubblewrap", with_bubblewrap}, {0}};
    for (struct side *side = sides; side->name; side++) side->once(b);
    for (int turn = 0; turn < TURNS; turn++) {
        for (struct side *side = sides; side->name; side++) {
            pause_ms(SETTLE_MS); /* the kernel is still freeing the last side's namespaces */
            double start = now_ms();
            for (int i = 0; i < PER_TURN; i++) side->once(b);
            side->total_ms += now_ms() - start;
            await_rest(b);
            side->rested_ms += now_ms() - start;
        }
    }
    printf("Create, run /bin/true, kill: mean of %d back to back, %d times\n", PER_TURN, TURNS);
    for (struct side *side = sides; side->name; side++)
        printf("  %-12s %7.2f ms  %5.1f x dsec\n", side->name, side->total_ms / (TURNS * PER_TURN),
               side->total_ms / sides[0].total_ms);
    printf("  dsec, until all is torn down and the spares are made again: %.2f ms, %.1f times faster than crun run\n",
           sides[0].rested_ms / (TURNS * PER_TURN), sides[1].total_ms / sides[0].rested_ms);
    target(b, "times faster than crun run", sides[1].total_ms / sides[0].total_ms, AT_LEAST, 7);
}
