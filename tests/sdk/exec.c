/* Commands and shells through the blocking calls. */
#include "support.h"

#include <signal.h>

TEST(a_result_holds_exact_bytes_and_the_status) {
    dsec_exec *r = run("printf 'a\\377\\000b'; printf '\\n\\nx\\r\\n' >&2; exit 7", NULL);
    assert_int_equal(r->cause, DSEC_EXEC_EXITED);
    assert_int_equal(r->blame, DSEC_BLAME_WORKLOAD);
    assert_int_equal(r->exit_code, 7);
    assert_bytes(r->out, "a\377\000b");
    assert_bytes(r->err, "\n\nx\r\n");
    assert_int_equal(r->out_total, 4);
    assert_int_equal(r->err_total, 5);
    assert_false(r->truncated);
    assert_true(r->id > 0 && r->pid > 1 && r->wall_ns > 0);
}

TEST(options_reach_the_command) {
    dsec_exec *r = run("echo $A $PWD; id -un >&2", OPTS(dsec_exec_opts, .flags = DSEC_EXEC_MERGE, .env = LIST("A=1"),
                                                        .cwd = "/usr", .user = "nobody"));
    assert_bytes(r->out, "1 /usr\nnobody\n");
    assert_bytes(r->err, "");
    r = run("stty size", OPTS(dsec_exec_opts, .flags = DSEC_EXEC_TERMINAL, .rows = 11, .columns = 99));
    assert_bytes(r->out, "11 99\r\n");
}

TEST(each_ending_has_its_cause) {
    dsec_exec *r = run("kill -9 $$", NULL);
    assert_int_equal(r->cause, DSEC_EXEC_SIGNALED);
    assert_int_equal(r->signal, SIGKILL);
    r = run("sleep 600", OPTS(dsec_exec_opts, .timeout_ms = 50));
    assert_int_equal(r->cause, DSEC_EXEC_TIMEOUT);
    assert_int_equal(r->exit_code, 124);
    assert_ok(dsec_exec_run(&r, client, sandbox, LIST("no-such-command"), NULL, &err));
    hold(r);
    assert_int_equal(r->cause, DSEC_EXEC_NOT_STARTED);
    assert_int_equal(r->exit_code, 127);
    assert_non_null(strstr(r->detail, "no-such-command"));
}

TEST(input_of_any_size_comes_back_whole) {
    const size_t sizes[] = {0, 1, DSEC_WRITE_MAX - 1, DSEC_WRITE_MAX, DSEC_WRITE_MAX + 1, 9 << 20};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *input = noise(sizes[i]);
        dsec_exec *r =
            run("cat", OPTS(dsec_exec_opts, .input = input, .input_size = sizes[i], .output_limit = 16 << 20));
        assert_int_equal(r->out.size, sizes[i]);
        assert_true(memcmp(r->out.data, input, sizes[i]) == 0);
    }
}

TEST(input_that_is_never_read_does_not_hide_the_result) {
    assert_int_equal(run("exit 5", OPTS(dsec_exec_opts, .input = noise(16 << 20), .input_size = 16 << 20))->exit_code,
                     5);
}

TEST(cut_output_is_flagged_with_its_true_size) {
    dsec_exec *r = run("head -c 1000000 /dev/zero; printf end", OPTS(dsec_exec_opts, .output_limit = 4096));
    assert_true(r->truncated);
    assert_int_equal(r->out_total, 1000003);
    assert_int_equal(r->out.size, 4096);
    assert_string_equal(r->out.data + 4093, "end");
}

TEST(a_detached_command_is_listed_signalled_and_attached_to) {
    dsec_exec *r = run("printf abcdef; touch /ready; exec sleep 600", OPTS(dsec_exec_opts, .flags = DSEC_EXEC_DETACH));
    assert_int_equal(r->cause, DSEC_EXEC_NOT_ENDED);
    assert_int_equal(r->exit_code, -1);
    dsec_execs *execs;
    assert_ok(dsec_exec_list(&execs, client, sandbox, &err));
    hold(execs);
    assert_int_equal(execs->count, 1);
    assert_int_equal(execs->items[0]->id, r->id);
    assert_int_equal(execs->items[0]->cause, DSEC_EXEC_NOT_ENDED);
    assert_non_null(strstr(execs->items[0]->command, "abcdef"));

    output_of("until [ -e /ready ]; do sleep 0.01; done");
    assert_ok(dsec_exec_signal(client, sandbox, r->id, SIGTERM, &err));
    assert_ok(dsec_exec_attach(&r, client, sandbox, r->id, OPTS(dsec_attach_opts, .out_offset = 2), &err));
    hold(r);
    assert_int_equal(r->signal, SIGTERM);
    assert_bytes(r->out, "cdef");
    assert_false(r->truncated);
    assert_refused(dsec_exec_attach(NULL, client, sandbox, 999, NULL, &err), ESRCH, "999");
}

TEST(named_shells_keep_their_own_state_until_closed) {
    assert_true(shell(NULL, "cd /usr; x=1", NULL)->shell_started);
    assert_bytes(shell("other", "echo $PWD$x", NULL)->out, "/\n");
    dsec_exec *r = shell("default", "echo $PWD$x; false", NULL);
    assert_bytes(r->out, "/usr1\n");
    assert_int_equal(r->exit_code, 1);
    assert_false(r->shell_started);
    assert_ok(dsec_shell_close(client, sandbox, NULL, &err));
    r = shell(NULL, "echo $PWD$x; exit 4", NULL);
    assert_bytes(r->out, "/\n");
    assert_true(r->shell_started && r->shell_ended);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        SANDBOX_CASE(a_result_holds_exact_bytes_and_the_status),
        SANDBOX_CASE(options_reach_the_command),
        SANDBOX_CASE(each_ending_has_its_cause),
        SANDBOX_CASE(input_of_any_size_comes_back_whole),
        SANDBOX_CASE(input_that_is_never_read_does_not_hide_the_result),
        SANDBOX_CASE(cut_output_is_flagged_with_its_true_size),
        SANDBOX_CASE(a_detached_command_is_listed_signalled_and_attached_to),
        SANDBOX_CASE(named_shells_keep_their_own_state_until_closed),
    };
    return RUN_CASES(cases, argc, argv);
}
