#include "pager/issuer.h"
#include "unit/base/support.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define STATUS(name, state, parent, memory, pending) \
    "Name:\t" name "\nState:\t" state "\nPPid:\t" parent "\n" memory "SigPnd:\t" pending "\nShdPnd:\t0\n"
#define MEMORY "VmSize:\t 100 kB\n"

static void only_a_thread_that_cannot_go_on_counts_as_gone(void **state) {
    (void)state;
    assert_int_equal(issuer_state_from(STATUS("cat", "D", "7", MEMORY, "0000000000000000")), ISSUER_LIVES);
    assert_int_equal(issuer_state_from(STATUS("cat", "D", "2", MEMORY, "0000000000004000")), ISSUER_LIVES);
    assert_int_equal(issuer_state_from(STATUS("x\\nState:\tZ", "S", "7", MEMORY, "0")), ISSUER_LIVES);
    assert_int_equal(issuer_state_from(STATUS("cat", "D", "7", MEMORY, "0000000000000100")), ISSUER_GONE);
    assert_int_equal(issuer_state_from(STATUS("kworker/u4:1", "I", "2", "", "0")), ISSUER_UNKNOWN);
    assert_int_equal(issuer_state_from(""), ISSUER_UNKNOWN);
}

static void a_real_process_lives_until_it_is_killed(void **state) {
    (void)state;
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) _exit(pause());
    enum issuer_state before = issuer_state(child);
    kill(child, SIGKILL);
    assert_int_equal(before, ISSUER_LIVES);
    assert_int_equal(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    assert_int_equal(issuer_state(child), ISSUER_GONE);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(issuer_state(child), ISSUER_GONE);
    assert_int_equal(issuer_state(0), ISSUER_UNKNOWN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_thread_that_cannot_go_on_counts_as_gone),
        cmocka_unit_test(a_real_process_lives_until_it_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
