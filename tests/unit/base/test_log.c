#include "base/fd.h"
#include "base/log.h"
#include "unit/base/support.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char written[2 * PIPE_BUF];

static const char *logged(enum log_level level, const char *format, const char *message,
                          const struct log_field *fields) {
    AUTO_FD int saved = dup(STDERR_FILENO), file = memfd_create("log", MFD_CLOEXEC);
    assert_true(saved >= 0 && file >= 0);
    setenv(LOG_FORMAT_VARIABLE, format, 1);
    dup2(file, STDERR_FILENO);
    log_event(level, fields, "%s", message);
    dup2(saved, STDERR_FILENO);
    memset(written, 0, sizeof written);
    assert_in_range(pread(file, written, sizeof written - 1, 0), 0, PIPE_BUF);
    return written;
}

static void text_has_fields_after_the_message_and_cannot_be_forged(void **state) {
    (void)state;
    const struct log_field fields[] = {{"id", "a1"}, {"job", ""}, {"why", "x=\"y\"\nz"}, {"us", NULL, 7}, {0}};
    const char *line = logged(LOG_LEVEL_WARNING, "text", "one\ntwo", fields);
    assert_string_equal(strchr(line, ' '), " warning: one?two id=a1 why=\"x=\\\"y\\\"\\u000az\" us=7\n");
}

static void what_is_below_the_level_is_left_out(void **state) {
    (void)state;
    assert_string_equal(logged(LOG_LEVEL_DEBUG, "text", "quiet", NULL), "");
    log_set_level(LOG_LEVEL_DEBUG);
    assert_non_null(strstr(logged(LOG_LEVEL_DEBUG, "text", "loud", NULL), "debug: loud"));
}

static void any_bytes_give_one_line_of_json(void **state) {
    (void)state;
    for (int round = 0; round < 2000; round++) {
        char text[3000] = "";
        uint64_t highest = random_below(2) ? 255 : 31, length = random_below(sizeof text);
        for (size_t i = 0; i < length; i++) text[i] = (char)(1 + random_below(highest));
        const struct log_field fields[] = {{"first", text}, {"second", text}, {"count", NULL, length}, {0}};
        const char *line = logged(LOG_LEVEL_ERROR, "json", text, fields);
        json_auto_t *object = json_loads(line, 0, NULL);
        assert_string_equal(json_string_value(json_object_get(object, "level")), "error");
        assert_ptr_equal(strchr(line, '\n'), line + strlen(line) - 1);
        if (highest < 128 && length < 200)
            assert_string_equal(json_string_value(json_object_get(object, "message")), text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_has_fields_after_the_message_and_cannot_be_forged),
        cmocka_unit_test(what_is_below_the_level_is_left_out),
        cmocka_unit_test(any_bytes_give_one_line_of_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
