#include "unit/base/support.h"

#include <limits.h>
#include <string.h>

static void each_layer_adds_what_it_was_doing(void **state) {
    (void)state;
    dsec_error err;
    errno = ENOENT;
    assert_int_equal(error_errno(&err, "open %s", "f"), -ENOENT);
    assert_int_equal(errno, ENOENT);
    assert_int_equal(error_wrap(&err, "load %d", 7), -ENOENT);
    assert_string_equal(err.message, "load 7: open f: No such file or directory");
}

static void a_failure_is_never_mistaken_for_success(void **state) {
    (void)state;
    dsec_error err;
    errno = 0;
    assert_int_equal(error_errno(&err, "forgot errno"), -EIO);
    assert_int_equal(error_set(&err, EINVAL, "forgot the sign"), -EIO);
    assert_int_equal(error_set(NULL, -EPERM, "nobody listens"), -EPERM);
}

static void the_cause_survives_any_amount_of_context(void **state) {
    (void)state;
    static const char cause[] = ": No space left on device";
    char name[1000];
    memset(name, 'n', sizeof name);
    for (int round = 0; round < 2000; round++) {
        dsec_error err;
        errno = ENOSPC;
        error_errno(&err, "%.*s", (int)random_below(sizeof name), name);
        for (uint64_t layers = random_below(6); layers > 0; layers--)
            error_prefix(&err, "%.*s", (int)random_below(200), name);
        size_t length = strnlen(err.message, sizeof err.message);
        assert_in_range(length, strlen(cause), sizeof err.message - 1);
        assert_string_equal(err.message + length - strlen(cause), cause);
    }
}

static void codes_travel_by_name(void **state) {
    (void)state;
    for (int code = -1; code >= -EHWPOISON; code--)
        assert_int_equal(error_from_name(error_name(code)), strerrorname_np(-code) ? code : -EIO);
    assert_string_equal(error_name(-ENOTSUP), "ENOTSUP");
    assert_string_equal(error_name(0), "EIO");
    assert_string_equal(error_name(INT_MIN), "EIO");
    assert_int_equal(error_from_name("EUNHEARD"), -EIO);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layer_adds_what_it_was_doing),
        cmocka_unit_test(a_failure_is_never_mistaken_for_success),
        cmocka_unit_test(the_cause_survives_any_amount_of_context),
        cmocka_unit_test(codes_travel_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
