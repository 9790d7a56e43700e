#include "base/memory.h"
#include "base/text.h"
#include "cli/unicode.h"
#include "unit/base/support.h"

#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

static void each_ill_formed_part_becomes_one_replacement(void **state) {
    (void)state;
    static const char bytes[] = "x\xff\0\xf0\x9f\x98y\xed\xa0\xe2\x82";
    static const char repaired[] = "x" REPLACEMENT "\0" REPLACEMENT "y" REPLACEMENT REPLACEMENT REPLACEMENT;
    size_t size;
    AUTO_FREE char *text = unicode_repair(&size, bytes, sizeof bytes - 1);
    assert_int_equal(size, sizeof repaired - 1);
    assert_memory_equal(text, repaired, sizeof repaired);
}

static void what_could_steer_a_terminal_is_escaped(void **state) {
    (void)state;
    static const char bytes[] = "\x1b[2J\n\0\xc2\x9b\xe2\x80\xa8\x9b \xc3\xa9";
    AUTO_FREE char *text = unicode_escape(bytes, sizeof bytes - 1);
    assert_string_equal(text, "\\x1b[2J\\x0a\\x00\\xc2\\x9b\\xe2\\x80\\xa8\\x9b \xc3\xa9");
    assert_int_equal(unicode_length("a\xc3\xa9" REPLACEMENT), 3);
}

static void any_bytes_become_clean_and_clean_ones_stay(void **state) {
    (void)state;
    static const char edges[] = "a\x1b\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5";
    for (int round = 0; round < 20000; round++) {
        char bytes[8] = "";
        size_t size = random_below(sizeof bytes), repaired_size;
        for (size_t i = 0; i < size; i++) bytes[i] = edges[random_below(sizeof edges - 1)];
        AUTO_FREE char *repaired = unicode_repair(&repaired_size, bytes, size), *escaped = unicode_escape(bytes, size);
        assert_true(text_is_clean(repaired, repaired_size) && text_is_clean(escaped, strlen(escaped)));
        assert_int_equal(strcmp(repaired, bytes) == 0, text_is_clean(bytes, size));
        assert_true(!strchr(escaped, '\x1b') && !strstr(escaped, "\xc2\x90"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_ill_formed_part_becomes_one_replacement),
        cmocka_unit_test(what_could_steer_a_terminal_is_escaped),
        cmocka_unit_test(any_bytes_become_clean_and_clean_ones_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
