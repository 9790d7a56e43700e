/* A rollout worker: one thread takes a batch of sandboxes through a small coding task, and prints a reward for each.
 *
 *     cc rollout.c $(pkg-config --cflags --libs dsec) -o rollout
 *     ./rollout IMAGE [COUNT]        # the image needs bash and python3
 *
 * The policy is scripted, where a real worker would ask a model for each next command. */
#include <dsec/dsec.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT_DEFAULT = 8, COUNT_MAX = 100000, STEP_TIMEOUT_MS = 60 * 1000, LIFETIME_MS = 10 * 60 * 1000 };

static const char BUGGY_SOURCE[] = "def add(a, b):\n    return a - b\n";
static const char TESTS[] = "from calc import add\nassert add(2, 3) == 5\n";

/* Each script is one episode's commands, in a shell that keeps its state between them. */
static const char *const SCRIPTS[][4] = {
    {"cd /task", "grep -n return calc.py", "sed -i 's/a - b/a + b/' calc.py", NULL}, /* the right patch */
    {"cd /task", "sed -i 's/a - b/a * b/' calc.py", NULL},                           /* a wrong one */
};

enum stage { WRITING_TASK, ACTING, WRITING_TESTS, GRADING, CLEANING_UP };

struct rollout {
    uint32_t index;
    char id[128];     /* of its sandbox; empty if it has none */
    enum stage stage; /* of the one op that is in flight */
    size_t steps_taken;
};

struct worker {
    dsec_queue *queue;
    struct rollout *rollouts;
    uint32_t rewarded;
    size_t ops_in_flight;
};

static const char *policy_next(struct rollout *r) {
    return SCRIPTS[r->index % (sizeof SCRIPTS / sizeof *SCRIPTS)][r->steps_taken++];
}

static void clean_up(struct worker *w, struct rollout *r) {
    r->stage = CLEANING_UP;
    /* If this fails, the sandbox's lifetime ends it. */
    if (*r->id && dsec_sandbox_kill_async(NULL, w->queue, r, r->id, NULL) == 0) w->ops_in_flight++;
}

/* A fault that is not the workload's must not be learned from, so it gives no reward at all, not a reward of 0. */
static void withhold(struct worker *w, struct rollout *r, const char *why) {
    printf("rollout %u: withheld: %s\n", r->index, why);
    clean_up(w, r);
}

static void reward(struct worker *w, struct rollout *r, const dsec_exec *verdict) {
    printf("rollout %u: reward %d\n", r->index, verdict->cause == DSEC_EXEC_EXITED && verdict->exit_code == 0);
    w->rewarded++;
    clean_up(w, r);
}

static int start_op(struct worker *w, struct rollout *r, dsec_error *err) {
    dsec_exec_opts opts = DSEC_EXEC_OPTS_INIT;
    opts.timeout_ms = STEP_TIMEOUT_MS;
    opts.flags = DSEC_EXEC_MERGE;
    if (r->stage == WRITING_TASK)
        return dsec_file_write_async(NULL, w->queue, r, r->id, "/task/calc.py", BUGGY_SOURCE, strlen(BUGGY_SOURCE),
                                     NULL, err);
    if (r->stage == GRADING) {
        const char *argv[] = {"python3", "-B", "/task/test_calc.py", NULL};
        return dsec_exec_run_async(NULL, w->queue, r, r->id, argv, &opts, err);
    }
    const char *command = policy_next(r);
    if (command) return dsec_shell_run_async(NULL, w->queue, r, r->id, NULL, command, &opts, err);
    /* The tests arrive only once the policy has finished, so it cannot read or change them. */
    r->stage = WRITING_TESTS;
    return dsec_file_write_async(NULL, w->queue, r, r->id, "/task/test_calc.py", TESTS, strlen(TESTS), NULL, err);
}

static void enter(struct worker *w, struct rollout *r, enum stage stage) {
    dsec_error err;
    r->stage = stage;
    if (start_op(w, r, &err) < 0)
        withhold(w, r, err.message);
    else
        w->ops_in_flight++;
}

static void on_step_done(struct worker *w, struct rollout *r, const dsec_event *event) {
    const dsec_exec *exec = event->exec;
    if (r->stage == CLEANING_UP) return;
    if (event->error) {
        withhold(w, r, event->error->message);
    } else if (exec && exec->blame != DSEC_BLAME_WORKLOAD) {
        char why[256];
        snprintf(why, sizeof why, "%s, blame %s", dsec_exec_cause_name(exec->cause), dsec_blame_name(exec->blame));
        withhold(w, r, why);
    } else if (exec && (r->stage == GRADING || exec->cause == DSEC_EXEC_SANDBOX_ENDED)) {
        reward(w, r, exec);
    } else {
        /* A model would be shown exec->out and exec->exit_code here. */
        enter(w, r, r->stage == WRITING_TESTS ? GRADING : ACTING);
    }
}

static void on_event(struct worker *w, const dsec_event *event) {
    if (event->type == DSEC_EVENT_CREATED) {
        struct rollout *r = &w->rollouts[event->index];
        r->index = event->index;
        if (event->error) {
            withhold(w, r, event->error->message);
        } else {
            snprintf(r->id, sizeof r->id, "%s", event->sandbox->id);
            enter(w, r, WRITING_TASK);
        }
    } else if (event->type == DSEC_EVENT_DONE) {
        w->ops_in_flight--;
        if (event->context)
            on_step_done(w, event->context, event);
        else if (event->error)
            fprintf(stderr, "rollout: create: %s\n", event->error->message);
    }
}

static int run(struct worker *w, const char *image, uint32_t count, dsec_error *err) {
    dsec_create_opts opts = DSEC_CREATE_OPTS_INIT;
    opts.memory_bytes = 256 << 20;
    opts.ttl_ms = LIFETIME_MS; /* so that nothing is leaked if this worker dies */
    opts.labels = (const char *[]){"example=rollout", NULL};
    /* A real worker would poll its connection to the model beside this. */
    struct pollfd ready = {.fd = dsec_queue_fd(w->queue, err), .events = POLLIN};
    if (ready.fd < 0 || dsec_sandbox_create_async(NULL, w->queue, NULL, image, count, &opts, err) < 0) return -1;
    for (w->ops_in_flight = 1; w->ops_in_flight > 0;) {
        poll(&ready, 1, -1);
        dsec_event *event;
        int taken;
        while ((taken = dsec_queue_next(&event, w->queue, 0, err)) > 0) {
            on_event(w, event);
            dsec_free(event);
        }
        if (taken < 0) return -1;
    }
    return 0;
}

int main(int argc, char **argv) {
    char *rest = "";
    long count = argc == 3 ? strtol(argv[2], &rest, 10) : COUNT_DEFAULT;
    if (argc < 2 || argc > 3 || *rest || count < 1 || count > COUNT_MAX) {
        fprintf(stderr, "usage: rollout IMAGE [COUNT], where COUNT is from 1 to %d\n", COUNT_MAX);
        return 2;
    }
    dsec_error err = {0, "out of memory"};
    dsec_client *client = NULL;
    struct worker w = {.rollouts = calloc((size_t)count, sizeof *w.rollouts)};
    if (!w.rollouts || dsec_client_new(&client, NULL, &err) < 0 || dsec_queue_new(&w.queue, client, &err) < 0 ||
        run(&w, argv[1], (uint32_t)count, &err) < 0)
        fprintf(stderr, "rollout: %s\n", err.message);
    printf("%u of %ld rollouts have a reward\n", w.rewarded, count);
    dsec_queue_free(w.queue);
    dsec_client_free(client);
    free(w.rollouts);
    return w.rewarded == count ? 0 : 1;
}
