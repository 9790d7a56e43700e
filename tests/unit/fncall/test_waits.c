/* The samples come from a simulated scheduler, which counts a wait only when it has ended, as Linux does. */
#include "backends/fncall/steward/waits.h"
#include "base/clock.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <unistd.h>

#define MS NS_PER_MS

static const struct thread_sample asleep = {false, 3, 7 * MS};

static void a_thread_that_never_sleeps_is_credited_with_every_wait_and_no_more(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        struct thread_waits waits = thread_waits_begin(asleep);
        struct thread_sample sample = {true, asleep.sleep_count, asleep.queued_ns};
        uint64_t wall_ns = 0, cpu_ns = 0, pending_ns = 0;
        for (int look = 0; look < 50; look++) {
            uint64_t ran_ns = random_below(2) * random_below(12 * MS), waited_ns = random_below(100 * MS);
            if (ran_ns > 0) sample.queued_ns += pending_ns;
            pending_ns = (ran_ns > 0 ? 0 : pending_ns) + waited_ns;
            cpu_ns += ran_ns;
            wall_ns += ran_ns + waited_ns;
            thread_waits_add(&waits, sample, 0, wall_ns, cpu_ns - random_below(ran_ns / 3 + 1));
            assert_in_range(thread_waits_total_ns(&waits), wall_ns - cpu_ns, wall_ns - cpu_ns + 4 * MS);
        }
    }
}

static void sleeping_is_no_wait_unless_the_node_caused_it(void **state) {
    (void)state;
    struct thread_waits waits = thread_waits_begin(asleep);
    thread_waits_add(&waits, (struct thread_sample){false, 4, 9 * MS}, 0, 50 * MS, MS);
    assert_int_equal(thread_waits_total_ns(&waits), 2 * MS);
    thread_waits_add(&waits, (struct thread_sample){true, 4, 9 * MS}, 0, 100 * MS, 2 * MS);
    thread_waits_add(&waits, (struct thread_sample){true, 5, 9 * MS}, 0, 150 * MS, 3 * MS);
    assert_int_equal(thread_waits_total_ns(&waits), 2 * MS);
    thread_waits_add(&waits, (struct thread_sample){true, 6, 9 * MS}, 30 * MS, 200 * MS, 4 * MS);
    assert_int_equal(thread_waits_total_ns(&waits), 32 * MS);
}

static void waiting_for_its_own_threads_or_having_gone_is_no_wait(void **state) {
    (void)state;
    struct thread_waits waits = thread_waits_begin(asleep);
    thread_waits_add(&waits, (struct thread_sample){true, 3, 47 * MS}, 0, 50 * MS, 100 * MS);
    thread_waits_add(&waits, (struct thread_sample){true, 4, 87 * MS}, 0, 100 * MS, 150 * MS);
    assert_int_equal(thread_waits_total_ns(&waits), 0);
    waits = thread_waits_begin(asleep);
    thread_waits_add(&waits, (struct thread_sample){0}, 0, 50 * MS, 0);
    assert_int_equal(thread_waits_total_ns(&waits), 0);
}

static void the_kernel_says_that_this_thread_runs_and_has_slept(void **state) {
    (void)state;
    int proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    struct thread_sample before = thread_sample(proc_fd, getpid());
    usleep(20000);
    struct thread_sample after = thread_sample(proc_fd, getpid());
    assert_true(before.is_runnable && after.sleep_count > before.sleep_count);
    assert_false(thread_sample(proc_fd, 0).is_runnable);
    close(proc_fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_never_sleeps_is_credited_with_every_wait_and_no_more),
        cmocka_unit_test(sleeping_is_no_wait_unless_the_node_caused_it),
        cmocka_unit_test(waiting_for_its_own_threads_or_having_gone_is_no_wait),
        cmocka_unit_test(the_kernel_says_that_this_thread_runs_and_has_slept)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
