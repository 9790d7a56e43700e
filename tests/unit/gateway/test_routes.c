#include "gateway/dashboard/dashboard.h"
#include "unit/base/support.h"

#include <string.h>

static void a_path_that_is_too_long_is_not_taken_for_the_root(void **state) {
    (void)state;
    char path[2000] = {0};
    memset(path, 'a', sizeof path - 1);
    path[0] = '/';
    assert_non_null(dashboard_route("GET", "/"));
    assert_null(dashboard_route("GET", path));
    assert_null(dashboard_route("POST", path));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_that_is_too_long_is_not_taken_for_the_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
