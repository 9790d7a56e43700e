#include "base/memory.h"
#include "node/command_rules.h"
#include "unit/base/support.h"

#include <string.h>

#define WORD(text) ((struct words){&(ProtobufCBinaryData){sizeof(text) - 1, (uint8_t *)(text)}, 1})

static const struct words none;
static dsec_error err;

/* "A=AAA...", of that length. */
static char *text_of(size_t length) {
    static char text[128 * KIB + 1];
    if (!*text) memset(text, 'A', sizeof text - 1);
    char *start = text + sizeof text - 1 - length;
    start[1] = '=';
    start[0] = 'A';
    return start;
}

static struct words repeated(size_t count, size_t length) {
    static ProtobufCBinaryData items[4097];
    for (size_t i = 0; i < count; i++) items[i] = (ProtobufCBinaryData){length, (uint8_t *)text_of(length)};
    return (struct words){items, count};
}

static void words_are_any_bytes_but_nul_and_variables_have_names(void **state) {
    (void)state;
    assert_works(command_check(WORD("\xff\n"), WORD("a b\xff="), "", "", &err));
    assert_refused(command_check(WORD("a\0b"), none, "", "", &err), -EINVAL, "an argument holds a NUL");
    assert_refused(command_check(none, WORD("A=\0"), "", "", &err), -EINVAL, "a variable holds a NUL");
    assert_refused(command_check(WORD(""), none, "", "", &err), -EINVAL, "name is empty");
    assert_refused(command_check(none, WORD("PATH"), "", "", &err), -EINVAL, "\"PATH\" is not of the form");
    assert_refused(command_check(none, WORD("=x"), "", "", &err), -EINVAL, "NAME=VALUE");
    assert_refused(command_check(none, (struct words){&(ProtobufCBinaryData){0}, 1}, "", "", &err), -EINVAL, "NAME=");
}

static void each_limit_is_exact(void **state) {
    (void)state;
    assert_works(command_check(repeated(1, 128 * KIB - 1), none, "", "", &err));
    assert_refused(command_check(repeated(1, 128 * KIB), none, "", "", &err), -E2BIG, "limit is 131071");
    struct words half = repeated(512, KIB - 1 - sizeof(char *));
    assert_works(command_check(half, half, "", "", &err));
    half = repeated(512, KIB - sizeof(char *));
    assert_refused(command_check(half, half, "", "", &err), -E2BIG, "1 MiB together");
    assert_works(command_check(none, repeated(4096, 2), text_of(4095), text_of(511), &err));
    assert_refused(command_check(none, repeated(4097, 2), "", "", &err), -E2BIG, "more than 4096 variables");
    assert_refused(command_check(none, none, text_of(4096), "", &err), -E2BIG, "working directory");
    assert_refused(command_check(none, none, "", text_of(512), &err), -E2BIG, "the user");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_any_bytes_but_nul_and_variables_have_names),
        cmocka_unit_test(each_limit_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
