#include "base/memory.h"
#include "node/image_command.h"
#include "unit/base/support.h"

#include <string.h>

#define WORDS(...) ((struct oci_words){(char *[]){__VA_ARGS__}, COUNT_OF(((char *[]){__VA_ARGS__}))})

static const struct oci_words none;
static dsec_error err;
static char line[64];

/* Leaves the start of the line in `line`, with a '|' after each word. */
static int compose(struct oci_words entrypoint, struct oci_words cmd, char *argument) {
    __attribute__((cleanup(image_command_fini))) struct image_command command;
    image_command_init(&command, entrypoint, cmd);
    ProtobufCBinaryData word = {argument ? strlen(argument) : 0, (uint8_t *)argument};
    AUTO_BUFFER struct buffer tail = {0};
    int code = image_command_append(&tail, &command, (struct words){&word, argument != NULL}, (struct words){0}, &err);
    memset(line, 0, sizeof line);
    const char *text = (const char *)buffer_data(&tail);
    for (size_t i = 0; i < buffer_size(&tail) && i + 1 < sizeof line; i++) line[i] = (char)(text[i] ? text[i] : '|');
    return code;
}

static void arguments_follow_the_entrypoint_and_replace_the_cmd(void **state) {
    (void)state;
    assert_works(compose(WORDS("enter", ""), WORDS("a b", "c"), NULL));
    assert_string_equal(line, "enter||a b|c|");
    assert_works(compose(WORDS("enter"), WORDS("a", "b"), "own"));
    assert_string_equal(line, "enter|own|");
    assert_works(compose(WORDS("enter"), none, NULL));
    assert_string_equal(line, "enter|");
    assert_works(compose(none, WORDS("a"), NULL));
    assert_string_equal(line, "a|");
}

static void an_entrypoint_of_one_empty_word_is_none(void **state) {
    (void)state;
    assert_works(compose(WORDS(""), WORDS("a"), NULL));
    assert_string_equal(line, "a|");
    assert_refused(compose(WORDS(""), none, NULL), -ENOEXEC, "nothing to run");
    assert_refused(compose(WORDS("", "x"), none, NULL), -EINVAL, "name is empty");
}

static void the_limits_hold_for_the_whole_line(void **state) {
    (void)state;
    static char big[120 * KIB];
    memset(big, 'x', sizeof big - 1);
    struct oci_words eight = WORDS(big, big, big, big, big, big, big, big);
    assert_works(compose(eight, none, "small"));
    assert_refused(compose(eight, none, big), -E2BIG, "1 MiB");
    assert_refused(compose(eight, WORDS(big), NULL), -E2BIG, "1 MiB");
    assert_string_equal(line, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arguments_follow_the_entrypoint_and_replace_the_cmd),
        cmocka_unit_test(an_entrypoint_of_one_empty_word_is_none),
        cmocka_unit_test(the_limits_hold_for_the_whole_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
