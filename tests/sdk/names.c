/* The public enums and their names, against the API's own descriptors. */
#include "support.h"

#include <dsec/v1/sandboxes.pb-c.h>
#include <strings.h>

/* A macro, because each name function takes an enum of its own. */
#define CHECK_NAMES(descriptor, prefix, name_of)                                                  \
    do {                                                                                          \
        assert_string_equal(name_of(0), "none");                                                  \
        for (unsigned i = 1; i < (descriptor).n_values; i++) {                                    \
            const ProtobufCEnumValue *value = &(descriptor).values[i];                            \
            assert_int_equal(strcasecmp(name_of(value->value), value->name + strlen(prefix)), 0); \
        }                                                                                         \
        assert_string_equal(name_of((descriptor).n_values), "unknown");                           \
        assert_string_equal(name_of(-1), "unknown");                                              \
    } while (0)

TEST(every_value_of_the_api_has_its_name) {
    CHECK_NAMES(dsec__v1__blame__descriptor, "BLAME_", dsec_blame_name);
    CHECK_NAMES(dsec__v1__sandbox_state__descriptor, "SANDBOX_STATE_", dsec_sandbox_state_name);
    CHECK_NAMES(dsec__v1__sandbox_cause__descriptor, "SANDBOX_CAUSE_", dsec_sandbox_cause_name);
    CHECK_NAMES(dsec__v1__exec_cause__descriptor, "EXEC_CAUSE_", dsec_exec_cause_name);
}

TEST(an_errors_code_says_whose_doing_it_is) {
    assert_int_equal(dsec_error_blame(-ENOENT), DSEC_BLAME_CALLER);
    assert_int_equal(dsec_error_blame(-ENOEXEC), DSEC_BLAME_CALLER);
    assert_int_equal(dsec_error_blame(-EIO), DSEC_BLAME_PLATFORM);
    assert_int_equal(dsec_error_blame(-ENOTCONN), DSEC_BLAME_PLATFORM);
    assert_int_equal(dsec_error_blame(-EHWPOISON), DSEC_BLAME_PLATFORM);
    assert_int_equal(dsec_error_blame(-ESHUTDOWN), DSEC_BLAME_NONE);
    assert_int_equal(dsec_error_blame(0), DSEC_BLAME_NONE);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {cmocka_unit_test(every_value_of_the_api_has_its_name),
                                       cmocka_unit_test(an_errors_code_says_whose_doing_it_is)};
    return RUN_CASES(cases, argc, argv);
}
