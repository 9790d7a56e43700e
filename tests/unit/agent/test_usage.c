/* The cgroup is a test double: a directory of plain files. */
#include "agent/agent.h"
#include "agent/place.h"
#include "agent/usage.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <unistd.h>

enum place agent_place = PLACE_CONTAINER;

static void a_start_is_excused_only_by_a_kill_that_the_node_called_for(void **state) {
    (void)state;
    int opened = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_int_equal(dup2(opened, AGENT_FD_MEMORY), AGENT_FD_MEMORY);
    put_file("memory.events", "max 0\noom 0\noom_kill 0\n");
    struct leaf leaf = {.cpu_fd = -1, .cpu_pressure_fd = -1, .memory_pressure_fd = -1};
    struct usage before;
    usage_prepare(NULL);
    usage_read(&before, &leaf);
    assert_null(usage_excuse_start(&before));
    put_file("memory.events", "max 9\noom 1\noom_kill 1\n");
    assert_null(usage_excuse_start(&before));
    put_file("memory.events", "max 0\noom 0\noom_kill 1\n");
    assert_non_null(usage_excuse_start(&before));
    closefrom(AGENT_FD_LISTENER); /* the agent keeps its counters open */
}

int main(void) {
    closefrom(AGENT_FD_LISTENER);
    const struct CMUnitTest tests[] = {scratch_test(a_start_is_excused_only_by_a_kill_that_the_node_called_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
