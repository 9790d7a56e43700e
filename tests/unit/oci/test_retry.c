#include "oci/retry.h"
#include "unit/base/support.h"

static unsigned attempts_until_given_up(struct retry retry, struct setback setback, uint64_t bytes_each) {
    while (retry_delay_ms(&retry, &setback, bytes_each * (retry.attempts + 1), 0) >= 0) continue;
    return retry.attempts;
}

static void patience_depends_on_the_setback(void **state) {
    (void)state;
    const struct retry fresh = {0}, reached = {.was_reached = true}, mirror = {.has_fallback = true};
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_FINAL}, 0), 1);
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_UNREACHABLE}, 0), 3);
    assert_int_equal(attempts_until_given_up(reached, (struct setback){SETBACK_UNREACHABLE}, 0), 6);
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_WRONG_BYTES}, 0), 3);
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_PASSING}, 0), 6);
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_PASSING}, 1), RETRY_ATTEMPTS_MAX);
    assert_int_equal(attempts_until_given_up(fresh, (struct setback){SETBACK_THROTTLED, true, UINT64_MAX}, 0), 1);
    assert_int_equal(attempts_until_given_up(mirror, (struct setback){SETBACK_UNREACHABLE}, 0), 1);
    assert_int_equal(attempts_until_given_up(mirror, (struct setback){SETBACK_PASSING}, 0), 2);
    assert_int_equal(attempts_until_given_up(mirror, (struct setback){SETBACK_THROTTLED, true, 30}, 0), 1);
}

static void pauses_double(void **state) {
    (void)state;
    struct retry retry = {0};
    for (int64_t expected = 200; expected <= 3200; expected *= 2)
        assert_int_equal(retry_delay_ms(&retry, &(struct setback){SETBACK_PASSING}, 0, 0), expected);
}

static int64_t delay_of(const char *retry_after) {
    struct setback setback = {0};
    setback_read_delay(&setback, retry_after, 1445412470); /* 07:27:50 on that day */
    return setback.has_delay ? (int64_t)setback.delay_s : -1;
}

static void retry_after_is_seconds_or_a_date(void **state) {
    (void)state;
    assert_int_equal(delay_of("7"), 7);
    assert_int_equal(delay_of("Wed, 21 Oct 2015 07:28:00 GMT"), 10);
    assert_int_equal(delay_of("Wed, 21 Oct 2015 07:00:00 GMT"), 0);
    assert_int_equal(delay_of(""), -1);
    assert_int_equal(delay_of("-1"), -1);
    assert_int_equal(delay_of("soon"), -1);
}

static void any_run_of_setbacks_ends_within_the_limits_and_never_returns_early(void **state) {
    (void)state;
    for (int round = 0; round < 2000; round++) {
        struct retry retry = {.has_fallback = random_below(4) == 0, .was_reached = random_below(2)};
        uint64_t waited_ms = 0, done = 0;
        for (unsigned attempts = 1;; attempts++) {
            struct setback setback = {1 + random_below(3), random_below(4) == 0, random_below(130)};
            done += random_below(2);
            int64_t delay = retry_delay_ms(&retry, &setback, done, (uint32_t)random_below(UINT32_MAX));
            if (delay < 0) break;
            if (setback.has_delay) assert_true((uint64_t)delay >= setback.delay_s * 1000);
            waited_ms += (uint64_t)delay;
            assert_in_range(waited_ms, 0, RETRY_WAITING_MAX_S * 1000);
            assert_in_range(attempts, 1, RETRY_ATTEMPTS_MAX);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patience_depends_on_the_setback),
        cmocka_unit_test(pauses_double),
        cmocka_unit_test(retry_after_is_seconds_or_a_date),
        cmocka_unit_test(any_run_of_setbacks_ends_within_the_limits_and_never_returns_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
