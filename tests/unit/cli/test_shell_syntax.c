#include "cli/allocate.h"
#include "cli/shell_syntax.h"
#include "unit/base/support.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each is one command, which is whole only with its last line. */
static const char *const commands[] = {
    "echo if for case { done",
    "echo a # it's (",
    "echo a#b '#' ${#x} $#",
    "echo \\' \\\" \\( $$",
    "sleep 1 &",
    "echo 'a\n\"b'",
    "echo \"a\n'$(echo \")\")\"",
    "echo $'a\\'\nb'",
    "echo 'a\\'",
    "echo `echo\n` \"$'\"",
    "echo a \\\n b",
    "true &&\n\n# why\nfalse",
    "echo |\ncat",
    "echo 2>&1 &>f if",
    "echo $(\nif true; then\n:\nfi\n) done",
    "if true\nthen echo fi\nelif ! { false; }; then :\nelse if :; then :; fi; fi >f",
    "for i in do done\ndo\n:\ndone",
    "for ((i = 0; i < 1 << 2; i++)); do\n:\ndone",
    "while read -r x; do\n:\ndone < <(echo\n)",
    "echo $((1 << (2\n)))",
    "case $x in\nif|for) echo esac;;\n(b) { :; } ;&\n*) case y in z) ;; esac\nesac",
    "echo $(case x in x) :\n;; esac)",
    "f() {\n:\n}",
    "f()\n{ :; }",
    "function f {\n:\n}",
    "function f()\n(\n:\n)",
    "a=(if\n# it's\n'b' $(:) )",
    "a=()",
    "[[ a &&\n( if || b ) ]]",
    "echo ${x:-'}'\n}",
    "cat <<END\nit's (\n END\nEND",
    "cat <<'A B' <<-\\C\nC\nA B\n\tC",
    "cat <<END |\nx\nEND\ncat",
    "x=$(cat <<E\n)\nE\n)",
    "cat <<<if",
    "time {\n:\n}",
    "{ { :; } }",
    "(\n(:) )",
};

static void assert_whole_only_at_its_end(const char *command) {
    struct shell_syntax syntax = {0};
    AUTO_FREE char *lines = allocate_text("%s", command);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        if (shell_syntax_feed(&syntax, line) != (rest == NULL)) fail_msg("wrong at \"%s\" in:\n%s", line, command);
}

static void assert_bash_accepts(const char *command) {
    const char *argv[] = {"bash", "-n", "-c", command, NULL};
    pid_t pid;
    int status;
    assert_int_equal(posix_spawnp(&pid, argv[0], NULL, NULL, (char **)argv, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    if (status != 0) fail_msg("bash refuses:\n%s", command);
}

static void commands_end_with_their_last_line(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_bash_accepts(commands[i]);
        assert_whole_only_at_its_end(commands[i]);
    }
}

static void so_they_do_however_they_are_nested(void **state) {
    (void)state;
    static const char *const wrappers[][2] = {{"if :; then ", "\nfi"},
                                              {"{\n", "\n}"},
                                              {"( ", "\n)"},
                                              {"x=\"$( ", "\n)\"; :"},
                                              {"until ", "\ndo :; done"},
                                              {"case x in x) ", "\n;; esac"},
                                              {": &&\n", ""}};
    for (int round = 0; round < 3000; round++) {
        AUTO_FREE char *command = allocate_text("%s", commands[random_below(COUNT_OF(commands))]);
        for (uint64_t depth = random_below(5); depth > 0; depth--) {
            const char *const *wrapper = wrappers[random_below(COUNT_OF(wrappers))];
            AUTO_FREE char *inner = command;
            command = allocate_text("%s%s%s", wrapper[0], inner, wrapper[1]);
        }
        assert_whole_only_at_its_end(command);
    }
}

static void mistakes_and_excess_do_no_harm(void **state) {
    (void)state;
    assert_whole_only_at_its_end("fi; done ) } esac ;;");
    static const char alphabet[] = "$$((({{}))<<'\"`\\ ;&|#=a";
    for (int round = 0; round < 2000; round++) {
        struct shell_syntax syntax = {0};
        for (int lines = 0; lines < 3; lines++) {
            size_t length = random_below(600);
            AUTO_FREE char *line = allocate_text("%*s", (int)length, "");
            for (size_t i = 0, range = 1 + random_below(sizeof alphabet - 1); i < length; i++)
                line[i] = alphabet[random_below(range)];
            bool is_whole = shell_syntax_feed(&syntax, line);
            assert_true(syntax.depth <= SHELL_NESTING_MAX && !(is_whole && syntax.overflowed));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_end_with_their_last_line),
        cmocka_unit_test(so_they_do_however_they_are_nested),
        cmocka_unit_test(mistakes_and_excess_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
