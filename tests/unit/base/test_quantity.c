#include "base/quantity.h"
#include "unit/base/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t parsed(quantity_parser *parse, const char *text) {
    uint64_t value = 0;
    const char *fault = parse(&value, text, INT64_MAX);
    if (fault) fail_msg("\"%s\" %s", text, fault);
    return value;
}

#define assert_faults(parse, words, ...) check_faults(parse, words, (const char *[]){__VA_ARGS__, NULL})
static void check_faults(quantity_parser *parse, const char *words, const char *const *texts) {
    for (; *texts; texts++) {
        uint64_t value = 7;
        const char *fault = parse(&value, *texts, INT64_MAX);
        if (!fault || !strstr(fault, words) || value != 7)
            fail_msg("\"%s\" %s", *texts, fault ? fault : "was accepted");
    }
}

static void sizes_are_in_powers_of_1024(void **state) {
    (void)state;
    assert_int_equal(parsed(parse_size, "4096"), 4096);
    assert_int_equal(parsed(parse_size, "10b"), 10);
    assert_int_equal(parsed(parse_size, "512M"), 512 << 20);
    assert_int_equal(parsed(parse_size, "512mb"), 512 << 20);
    assert_int_equal(parsed(parse_size, "1.5g"), 3 << 29);
    assert_int_equal(parsed(parse_size, "2GiB"), UINT64_C(2) << 30);
    assert_int_equal(parsed(parse_size, "2Ti"), UINT64_C(2) << 40);
    assert_int_equal(parsed(parse_size, "512 MB"), 512 << 20);
    assert_faults(parse_size, "not a size", "", "M", "-1M", "+1", " 1M", "1  M", "1 ", "1.5", "1.M", "1X", "1MM", "1iB",
                  "1e3", "0x10");
    assert_faults(parse_size, "more than zero", "0", "0.0G");
    assert_faults(parse_size, "too large", "8388608T", "18446744073709551617",
                  "340282366920938463463374607431768211457");
}

static void durations_are_in_milliseconds_and_never_round_to_none(void **state) {
    (void)state;
    assert_int_equal(parsed(parse_duration, "500ms"), 500);
    assert_int_equal(parsed(parse_duration, "5"), 5000);
    assert_int_equal(parsed(parse_duration, ".25"), 250);
    assert_int_equal(parsed(parse_duration, "1.5m"), 90000);
    assert_int_equal(parsed(parse_duration, "1h30m"), 5400000);
    assert_int_equal(parsed(parse_duration, "0.0001s"), 1);
    assert_int_equal(parsed(parse_duration, "10min"), 600000);
    assert_int_equal(parsed(parse_duration, "1 hour 30 minutes"), 5400000);
    assert_int_equal(parsed(parse_duration, "2 days"), 172800000);
    assert_faults(parse_duration, "not a duration", "", "s", "-5s", "5  s", "5 ", "5s ", "1h30", "30m1h", "1s1s", "10M",
                  "5us", "1month", "inf");
    assert_faults(parse_duration, "more than zero", "0", "0h0m");
    assert_faults(parse_duration, "too large", "9223372036854776", "106751991167d24h");
}

static void counts_and_cores_are_strict(void **state) {
    (void)state;
    assert_int_equal(parsed(parse_cpus, "0.5"), 500);
    assert_int_equal(parsed(parse_offset, "0"), 0);
    assert_faults(parse_cpus, "cores", "", "500m", "-1", "1,5", "nan");
    assert_faults(parse_count, "whole number", "", "1.0", "-1", "1k");
    assert_faults(parse_count, "more than zero", "0");
    assert_faults(parse_count, "too large", "9223372036854775808");
}

static void random_durations_add_up_and_display_as_what_parses(void **state) {
    (void)state;
    for (int round = 0; round < 5000; round++) {
        uint64_t d = random_below(3), h = random_below(30), m = random_below(90), s = random_below(90),
                 ms = 1 + random_below(2000);
        char text[128];
        snprintf(text, sizeof text, "%" PRIu64 "d%" PRIu64 "h%" PRIu64 "m%" PRIu64 "s%" PRIu64 "ms", d, h, m, s, ms);
        uint64_t total = (((d * 24 + h) * 60 + m) * 60 + s) * 1000 + ms;
        assert_int_equal(parsed(parse_duration, text), total);
        total = 1 + (total >> random_below(28));
        assert_in_range(parsed(parse_duration, format_duration(total).text), total / 2, total);
        assert_in_range(parsed(parse_size, format_size(total).text), total - total / 1000, total + total / 1000 + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_in_powers_of_1024),
        cmocka_unit_test(durations_are_in_milliseconds_and_never_round_to_none),
        cmocka_unit_test(counts_and_cores_are_strict),
        cmocka_unit_test(random_durations_add_up_and_display_as_what_parses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
