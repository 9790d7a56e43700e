#include "base/memory.h"
#include "base/text.h"
#include "cli/progress_text.h"
#include "unit/base/support.h"

#include <string.h>

static void check(char *take_line, const char *expected) {
    AUTO_FREE char *line = take_line;
    assert_string_equal(line, expected);
}

static void the_bar_follows_the_share_that_is_done(void **state) {
    (void)state;
    check(progress_text(80, "upload", 1, 4, "1 of 4"), "upload [#####...............]  25% 1 of 4");
    check(progress_text(80, "x", UINT64_MAX - 1, UINT64_MAX, ""), "x [###################.]  99%");
    check(progress_text(80, "x", 9, 4, ""), "x [####################] 100%");
    check(progress_text(80, "upload", 7, 0, "7B"), "upload 7B");
    check(progress_text(32, "upload", 0, 1, ""), "upl [....................]   0%");
}

static void any_label_fits_any_terminal_and_cannot_steer_it(void **state) {
    (void)state;
    static const char edges[] = "ab\x1b\r\n\x80\x9b\xc2\xc3\xa9\xe4\xb8\xad";
    for (int round = 0; round < 5000; round++) {
        char label[40] = "";
        for (size_t i = random_below(sizeof label); i > 0; i--) label[i - 1] = edges[random_below(sizeof edges - 1)];
        size_t columns = 1 + random_below(100);
        AUTO_FREE char *line = progress_text(columns, label, random_below(9), random_below(9), "1KiB");
        assert_true(strlen(line) < columns && text_is_clean(line, strlen(line)));
        assert_true(!strpbrk(line, "\x1b\r\n") && !strstr(line, "\xc2\x9b"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bar_follows_the_share_that_is_done),
        cmocka_unit_test(any_label_fits_any_terminal_and_cannot_steer_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
