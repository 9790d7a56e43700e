/* Real shells read what the agent would type, with files in place of its pipes. They run nothing but builtins. */
#include "agent/shell_script.h"
#include "base/fd.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Runs the commands in one shell, each told that the last status was 7, and then sends probe 42. */
static void run(bool bash, const char *first, const char *second) {
    static const char *const names[] = {"lines", "prompts", "prompts", "in", "out", "error", "script", "reports"};
    AUTO_BUFFER struct buffer lines = {0}, script = {0};
    shell_script_file(&script, bash, first, 7);
    shell_script_file(&script, bash, second, 7);
    shell_script_setup(&lines, bash);
    shell_script_source(&lines, bash);
    shell_script_probe(&lines, bash, 42);
    frame_add_text(&lines, "");
    frame_add_text(&script, "");
    for (int i = 0; i < SHELL_FD_COUNT; i++) put_file(names[i], "");
    put_file("lines", (char *)buffer_data(&lines));
    put_file("script", (char *)buffer_data(&script));
    pid_t pid = fork();
    if (pid == 0) {
        int fds[SHELL_FD_COUNT];
        for (int i = 0; i < SHELL_FD_COUNT; i++) fds[i] = open(names[i], O_RDWR | O_CLOEXEC);
        if (setsid() < 0 || fd_keep_only(fds, SHELL_FD_COUNT) < 0) _exit(1);
        char *env[] = {"PATH=.", "HOME=.", NULL};
        if (bash) shell_script_run(&(struct spawn_failure){0}, env, NULL);
        if (!bash) execle("/bin/sh", "sh", "+m", "-i", NULL, env);
        _exit(1);
    }
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static void assert_gives(const char *first, const char *second, const char *output, int status) {
    char reports[32];
    snprintf(reports, sizeof reports, "r\nr\n42 %d\n", status);
    for (int bash = 0; bash < 2; bash++) {
        run(bash, first, second);
        assert_file_holds("out", output);
        assert_file_holds("reports", reports);
    }
}

static void a_command_sees_the_last_status_and_reports_its_own(void **state) {
    (void)state;
    assert_gives("echo $?; kept=yes", "echo $kept; echo aside >&2; (exit 3)", "7\nyes\n", 3);
    assert_file_holds("error", "aside\n");
}

static void the_shell_outlives_awkward_commands(void **state) {
    (void)state;
    assert_gives("echo 'unclosed", "echo alive", "alive\n", 0);
    assert_gives("", "-x", "", 127);
    assert_gives("echo() { :; }; alias eval=false", "printf alive", "alive", 0);
    assert_gives("exec 7>&- >/dev/null", "echo alive # \\", "alive\n", 0);
}

static void any_punctuation_reaches_the_shell_unchanged(void **state) {
    (void)state;
    static const char alphabet[] = "'''\"\\$`!%#;(){} \t\xc3\xa9";
    for (int round = 0; round < 10; round++) {
        char line[500] = "", command[600];
        for (size_t i = random_below(sizeof line); i > 0; i--)
            line[i - 1] = alphabet[random_below(sizeof alphabet - 1)];
        snprintf(command, sizeof command, "IFS= read -r line <<'END'\n%s\nEND", line);
        assert_gives(command, "printf %s \"$line\"", line, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_command_sees_the_last_status_and_reports_its_own),
        scratch_test(the_shell_outlives_awkward_commands),
        scratch_test(any_punctuation_reaches_the_shell_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
