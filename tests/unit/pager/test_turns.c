#include "base/clock.h"
#include "base/memory.h"
#include "pager/turns.h"
#include "unit/base/support.h"

#define START_NS (100 * NS_PER_S)
enum { FLOOD = 64, FIRST_WINDOW = WINDOW_BYTES_MIN / MIB };

static struct turns turns;
static struct turn all[FLOOD + 2];

static int flood(void **state) {
    (void)state;
    turns = (struct turns){0};
    for (size_t i = 0; i < COUNT_OF(all); i++) all[i] = (struct turn){.size = MIB};
    for (size_t i = 0; i < FLOOD; i++) turns_wait(&turns, &all[i], 1, false);
    return 0;
}

static int drain(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(all); i++) turns_end(&turns, &all[i], false, START_NS);
    for (struct turn *turn; (turn = turns_next(&turns, START_NS));) turns_end(&turns, turn, false, START_NS);
    return turns.by_key || turns.bytes || !turns_are_free(&turns, START_NS) ? -1 : 0;
}

static size_t start_all(uint64_t now_ns) {
    size_t count = 0;
    for (struct turn *turn; (turn = turns_next(&turns, now_ns)); count++) turns_start(&turns, turn, now_ns);
    return count;
}

static void a_neighbour_passes_a_flood_and_then_alternates_with_it(void **state) {
    (void)state;
    assert_int_equal(start_all(START_NS), FIRST_WINDOW);
    turns_wait(&turns, &all[FLOOD], 2, false);
    turns_wait(&turns, &all[FLOOD + 1], 2, false);
    assert_int_equal(start_all(START_NS), 1);
    assert_true(all[FLOOD].counts);
    for (size_t i = 0; i < 3; i++) turns_end(&turns, &all[i], false, START_NS);
    assert_int_equal(start_all(START_NS), 2);
    assert_true(all[FIRST_WINDOW].counts && all[FLOOD + 1].counts);
}

static void fetches_that_hang_make_room(void **state) {
    (void)state;
    start_all(START_NS);
    assert_int_equal(start_all(START_NS + NS_PER_S), 0);
    assert_int_equal(start_all(START_NS + 3 * NS_PER_S), FIRST_WINDOW);
}

static void fetches_on_a_slow_link_make_none(void **state) {
    (void)state;
    start_all(START_NS);
    turns_end(&turns, &all[0], true, START_NS + 2 * NS_PER_S);
    assert_int_equal(start_all(START_NS + 3 * NS_PER_S), 1);
}

static void the_window_follows_what_is_delivered(void **state) {
    (void)state;
    for (size_t i = 0; i < FLOOD / 2; i++) {
        start_all(START_NS);
        turns_end(&turns, &all[i], true, START_NS);
    }
    start_all(START_NS);
    assert_int_equal(turns.bytes, WINDOW_BYTES_MAX);
    assert_int_equal(turns_window_bytes(&turns, START_NS + NS_PER_S), WINDOW_BYTES_MIN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_neighbour_passes_a_flood_and_then_alternates_with_it, flood, drain),
        cmocka_unit_test_setup_teardown(fetches_that_hang_make_room, flood, drain),
        cmocka_unit_test_setup_teardown(fetches_on_a_slow_link_make_none, flood, drain),
        cmocka_unit_test_setup_teardown(the_window_follows_what_is_delivered, flood, drain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
