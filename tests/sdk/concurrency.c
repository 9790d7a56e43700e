/* Many threads on one client, and many sandboxes on one thread. */
#include "support.h"

#include <poll.h>
#include <pthread.h>

enum { THREADS = 8, ROUNDS = 40 };

struct worker {
    pthread_t thread;
    int index, right;
};

static void run_threads(struct worker *workers, void *(*body)(void *)) {
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.index = i};
        require(pthread_create(&workers[i].thread, NULL, body, &workers[i]) == 0);
    }
}

static void join_threads(struct worker *workers) {
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) assert_int_equal(workers[i].right, ROUNDS);
}

static void *make_blocking_calls(void *worker) {
    struct worker *w = worker;
    for (int round = 0; round < ROUNDS; round++) {
        char path[32];
        snprintf(path, sizeof path, "/tmp/%d-%d", w->index, round);
        dsec_exec *r = NULL;
        dsec_error failure;
        if (dsec_file_write(client, sandbox, path, path, strlen(path), NULL, &failure) < 0 ||
            dsec_exec_run(&r, client, sandbox, LIST("cat", path), NULL, &failure) < 0)
            fprintf(stderr, "%s\n", failure.message);
        w->right += r && strcmp(r->out.data, path) == 0;
        dsec_free(r);
    }
    return NULL;
}

TEST(threads_share_a_client_and_each_gets_its_own_answers) {
    struct worker workers[THREADS];
    run_threads(workers, make_blocking_calls);
    join_threads(workers);
}

/* Each round gives one event: a second op is freed, and whether that one gives an event is a race, so it has no
 * context. */
static void *start_and_cancel(void *worker) {
    struct worker *w = worker;
    for (int round = 0; round < ROUNDS; round++) {
        dsec_op *op;
        if (dsec_sandbox_inspect_async(NULL, queue, w, sandbox, NULL) < 0 ||
            dsec_exec_run_async(&op, queue, NULL, sandbox, LIST("true"), NULL, NULL) < 0)
            break;
        if (round % 2) dsec_op_cancel(op, NULL);
        dsec_op_free(op);
        w->right++;
    }
    return NULL;
}

TEST(threads_start_and_free_ops_while_one_takes_events) {
    for (int threaded = 0; threaded < 2; threaded++) {
        struct worker workers[THREADS];
        if (threaded) assert_ok(dsec_queue_fd(queue, &err));
        run_threads(workers, start_and_cancel);
        int answered = 0, wrong = 0;
        for (dsec_event *event;
             answered < THREADS * ROUNDS && dsec_queue_next(&event, queue, PATIENCE_MS, &err) == 1;) {
            answered += event->context != NULL;
            wrong += event->context && (!event->sandbox || strcmp(event->sandbox->id, sandbox) != 0);
            dsec_free(event);
        }
        join_threads(workers);
        assert_int_equal(answered, THREADS * ROUNDS);
        assert_int_equal(wrong, 0);
    }
}

enum phase { WRITE, EXEC, SHELL, READ, EXTEND, KILL, WAIT, PHASES };

static int start_phase(enum phase phase, char *id) {
    switch (phase) {
    case WRITE:
        return dsec_file_write_async(NULL, queue, id, id, "/id", id, strlen(id), NULL, &err);
    case EXEC:
        return dsec_exec_run_async(NULL, queue, id, id, LIST("cat", "/id"), NULL, &err);
    case SHELL:
        return dsec_shell_run_async(NULL, queue, id, id, NULL, "printf %s $(</id) | tee /copy; exit", NULL, &err);
    case READ:
        return dsec_file_read_async(NULL, queue, id, id, "/copy", 0, &err);
    case EXTEND:
        return dsec_sandbox_extend_async(NULL, queue, id, id, 3600000, &err);
    case KILL:
        return dsec_sandbox_kill_async(NULL, queue, id, id, &err);
    default:
        return dsec_sandbox_wait_async(NULL, queue, id, id, &err);
    }
}

/* Every answer but a write's holds the id of the sandbox that it came from. */
static const char *id_in(const dsec_event *event) {
    if (event->exec) return event->exec->out.size > 0 ? event->exec->out.data : event->exec->detail;
    if (event->file) return event->file->content.data;
    if (event->killed) return event->killed->ids.items[0];
    return event->sandbox ? event->sandbox->id : NULL;
}

static dsec_event *poll_for_event(void) {
    struct pollfd ready = {.fd = dsec_queue_fd(queue, &err), .events = POLLIN};
    dsec_event *event;
    require(poll(&ready, 1, PATIENCE_MS) == 1 && dsec_queue_next(&event, queue, 0, &err) == 1);
    if (event->error) stop_case(__FILE__, __LINE__, "an op failed", event->error->message);
    return event;
}

TEST(one_thread_drives_many_sandboxes) {
    uint32_t count = (uint32_t)strtoul(variable("DSEC_TEST_SANDBOXES"), NULL, 10);
    char(*ids)[128] = calloc(count, sizeof *ids);
    require(ids && count > 0);
    assert_ok(dsec_sandbox_create_async(NULL, queue, NULL, image(), count, NULL, &err));
    for (uint32_t i = 0; i <= count; i++) {
        dsec_event *event = poll_for_event();
        assert_int_equal(event->type, i < count ? DSEC_EVENT_CREATED : DSEC_EVENT_DONE);
        if (i < count) snprintf(ids[event->index], sizeof *ids, "%s", event->sandbox->id);
        dsec_free(event);
    }
    for (enum phase phase = 0; phase < PHASES; phase++) {
        for (uint32_t i = 0; i < count; i++) assert_ok(start_phase(phase, ids[i]));
        for (uint32_t i = 0; i < count; i++) {
            dsec_event *event = poll_for_event();
            if (phase != WRITE) assert_string_equal(id_in(event), event->context);
            dsec_free(event);
        }
    }
    free(ids);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        SANDBOX_CASE(threads_share_a_client_and_each_gets_its_own_answers),
        QUEUE_CASE(threads_start_and_free_ops_while_one_takes_events),
        QUEUE_CASE(one_thread_drives_many_sandboxes),
    };
    return RUN_CASES(cases, argc, argv);
}
