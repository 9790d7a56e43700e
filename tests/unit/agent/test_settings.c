#include "agent/settings.h"
#include "unit/base/support.h"

#include <stdlib.h>
#include <string.h>

#define STRINGS(text) (&(struct frame){.tail = (text), .tail_size = sizeof(text)})

static void parsing_leaves_what_follows_the_variables(void **state) {
    (void)state;
    struct settings settings;
    struct frame *frame = STRINGS("ann\0/work\0A=1\0B=2\0make");
    settings_parse(&settings, frame, 2);
    assert_string_equal(settings.user, "ann");
    assert_string_equal(settings.cwd, "/work");
    assert_int_equal(settings.env_count, 2);
    assert_string_equal(settings.env[1], "B=2");
    assert_string_equal(frame_next_string(frame), "make");
    settings_fini(&settings);
    settings_parse(&settings, frame, SIZE_MAX);
    assert_true(!*settings.user && !*settings.cwd && settings.env_count == 0);
    settings_fini(&settings);
}

static void a_command_overrides_the_sandbox_which_overrides_our_variables(void **state) {
    (void)state;
    char configured[] = "\0\0PATH=/opt\0AB=sandbox\0A=sandbox";
    settings_set_defaults(STRINGS("\0\0REPLACED=1"));
    settings_set_defaults(STRINGS(configured));
    memset(configured, 0, sizeof configured);
    struct settings own = {.env = (const char *[]){"A=first", "ABC=", "A=x=y"}, .env_count = 3};
    const char *wanted[] = {"PATH=/opt", "HOSTNAME=sandbox", "HOME=/home/ann", "AB=sandbox", "A=x=y", "ABC="};
    char **env = settings_environment(&own, "/home/ann", false);
    for (size_t i = 0; i < 6; i++) assert_string_equal(env[i], wanted[i]);
    assert_null(env[6]);
    free(env);
    env = settings_environment(&own, "/", true);
    assert_string_equal(env[3], "TERM=xterm");
    free(env);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parsing_leaves_what_follows_the_variables),
        cmocka_unit_test(a_command_overrides_the_sandbox_which_overrides_our_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
