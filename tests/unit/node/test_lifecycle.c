#include "node/lifecycle.h"
#include "unit/base/support.h"

#include <dsec/v1/sandboxes.pb-c.h>

/* The rules in words, against which each cell of the table is checked. */
static enum sandbox_state wanted(enum sandbox_state state, enum sandbox_event event) {
    if (state == SANDBOX_REFUSED) return SANDBOX_REFUSED;
    if (event == EVENT_ADMIT) return state == SANDBOX_QUEUED ? SANDBOX_STARTING : SANDBOX_REFUSED;
    bool ending = state == SANDBOX_STOPPING || state == SANDBOX_ENDED;
    if (event == EVENT_GONE) return ending ? SANDBOX_ENDED : SANDBOX_REFUSED;
    if (ending) return state;
    if (event == EVENT_STOP) return SANDBOX_STOPPING;
    return state == SANDBOX_STARTING ? SANDBOX_RUNNING : SANDBOX_REFUSED;
}

static void a_stop_is_always_taken_and_nothing_undoes_it(void **state) {
    (void)state;
    for (enum sandbox_state from = 0; from < SANDBOX_STATE_COUNT; from++)
        for (enum sandbox_event event = 0; event < EVENT_COUNT; event++)
            if (lifecycle_next(from, event) != wanted(from, event)) fail_msg("state %d, event %d", from, event);
}

static void states_have_the_numbers_of_the_api(void **state) {
    (void)state;
    assert_int_equal(SANDBOX_QUEUED, DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_QUEUED);
    assert_int_equal(SANDBOX_STARTING, DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_STARTING);
    assert_int_equal(SANDBOX_RUNNING, DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_RUNNING);
    assert_int_equal(SANDBOX_STOPPING, DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_STOPPING);
    assert_int_equal(SANDBOX_ENDED, DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_ENDED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_is_always_taken_and_nothing_undoes_it),
        cmocka_unit_test(states_have_the_numbers_of_the_api),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
