/* What a child may do after fork(), and that its parent does not notice. Children leave by _exit, outside cmocka. */
#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FORKS = 40 };

static bool can_run(dsec_client *through) {
    dsec_exec *r = NULL;
    bool right = dsec_exec_run(&r, through, sandbox, LIST("echo", "hi"), NULL, NULL) == 0 && r->out.size == 3;
    dsec_free(r);
    return right;
}

/* Returns the child's pid to the parent. */
static pid_t fork_to(bool (*body)(void)) {
    pid_t child = fork();
    if (child != 0) return child;
    alarm(PATIENCE_MS / 1000);
    _exit(body() ? 0 : 1);
}

static bool use_old_and_new_clients(void) {
    dsec_client *fresh;
    if (!can_run(client) || dsec_client_new(&fresh, NULL, NULL) < 0 || !can_run(fresh)) return false;
    dsec_client_free(fresh);
    dsec_client_free(client);
    return true;
}

static bool use_clients_in_a_grandchild(void) {
    int status;
    return can_run(client) && waitpid(fork_to(use_old_and_new_clients), &status, 0) > 0 && status == 0 &&
           can_run(client);
}

TEST(the_child_of_an_idle_parent_can_do_everything) {
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork_to(i % 4 ? use_old_and_new_clients : use_clients_in_a_grandchild);
        assert_true(can_run(client));
        expect_exit(child, 0);
    }
}

static dsec_op *inherited_op;

static bool find_everything_refused(void) {
    dsec_client *fresh;
    dsec_queue *another;
    bool refused =
        dsec_ping(client, &err) == -ECHILD && strstr(err.message, "forked") &&
        dsec_client_new(&fresh, NULL, NULL) == -ECHILD && dsec_queue_new(&another, client, NULL) == -ECHILD &&
        dsec_queue_next(NULL, queue, -1, NULL) == -ECHILD && dsec_queue_fd(queue, NULL) == -ECHILD &&
        dsec_sandbox_kill_async(NULL, queue, NULL, sandbox, NULL) == -ECHILD &&
        dsec_op_write(inherited_op, "child\n", 6, NULL) == -ECHILD && dsec_op_cancel(inherited_op, NULL) == -ECHILD;
    dsec_op_free(inherited_op);
    dsec_queue_free(queue);
    dsec_client_free(client);
    return refused;
}

TEST(the_child_of_a_busy_parent_is_refused_and_disturbs_nothing) {
    assert_ok(dsec_queue_fd(queue, &err));
    inherited_op = stream(NULL, "read x; echo $x", DSEC_EXEC_STDIN);
    expect_exit(fork_to(find_everything_refused), 0);
    write_input(inherited_op, "parent\n");
    expect_output("parent\n");
    assert_int_equal(next_event(DSEC_EVENT_DONE)->exec->exit_code, 0);

    dsec_queue_free(queue);
    queue = NULL;
    expect_exit(fork_to(use_old_and_new_clients), 0);
}

static atomic_bool stopping;
static atomic_int failures;

static void *keep_calling(void *unused) {
    while (!stopping) failures += !can_run(client);
    return unused;
}

static bool work_or_be_refused_then_exec(void) {
    int code = dsec_ping(client, NULL);
    if (code == 0 || code == -ECHILD) execlp("true", "true", NULL);
    return false;
}

TEST(forking_amid_calls_never_hangs_or_fails_them) {
    pthread_t caller;
    require(pthread_create(&caller, NULL, keep_calling, NULL) == 0);
    int bad_children = 0;
    for (int i = 0, status; i < FORKS; i++)
        bad_children += waitpid(fork_to(work_or_be_refused_then_exec), &status, 0) < 0 || status != 0;
    stopping = true;
    pthread_join(caller, NULL);
    assert_int_equal(bad_children, 0);
    assert_int_equal(failures, 0);
}

/* The grandchild lives until the test closes its end of `link`. */
static void start_command_fork_and_die(int link) {
    dsec_event *started;
    if (dsec_queue_new(&queue, client, NULL) < 0 ||
        dsec_exec_run_async(NULL, queue, NULL, sandbox, LIST("sleep", "600"),
                            OPTS(dsec_exec_opts, .flags = DSEC_EXEC_STREAM), NULL) < 0 ||
        dsec_queue_next(&started, queue, PATIENCE_MS, NULL) != 1)
        _exit(1);
    if (fork() == 0) _exit(read(link, &(char){0}, 1) < 0);
    _exit(started->type == DSEC_EVENT_STARTED && started->exec->id == 1 ? 0 : 1);
}

TEST(a_child_does_not_keep_its_dead_parents_commands_alive) {
    if (strncmp(dsec_client_host(client), "unix:", 5) != 0) skip(); /* promised only there */
    int link[2];
    require(pipe(link) == 0);
    pid_t worker = fork();
    if (worker == 0) {
        close(link[1]);
        start_command_fork_and_die(link[0]);
    }
    expect_exit(worker, 0);
    dsec_exec *r;
    assert_ok(dsec_exec_attach(&r, client, sandbox, 1, NULL, &err));
    assert_int_equal(((dsec_exec *)hold(r))->cause, DSEC_EXEC_CANCELLED);
    close(link[0]);
    close(link[1]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        SANDBOX_CASE(the_child_of_an_idle_parent_can_do_everything),
        QUEUE_CASE(the_child_of_a_busy_parent_is_refused_and_disturbs_nothing),
        SANDBOX_CASE(forking_amid_calls_never_hangs_or_fails_them),
        SANDBOX_CASE(a_child_does_not_keep_its_dead_parents_commands_alive),
    };
    return RUN_CASES(cases, argc, argv);
}
