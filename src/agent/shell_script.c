#include "agent/shell_script.h"

#include "agent/shell_start.h"
#include "base/fd.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Under bash our descriptors sit above those that scripts use; a plain sh can name only 0 to 9. */
enum { BASH_FD_SHIFT = 240 };

static int number_of(enum shell_fd fd, bool bash) {
    return (int)fd + (bash ? BASH_FD_SHIFT : 0);
}

static void move_descriptors(bool from_bash, bool to_bash) {
    for (enum shell_fd fd = SHELL_FD_STDIN; fd < SHELL_FD_COUNT; fd++) {
        dup2(number_of(fd, from_bash), number_of(fd, to_bash));
        close(number_of(fd, from_bash));
    }
}

void shell_script_run(struct spawn_failure *failure, char *const *env, const void *argument) {
    (void)argument;
    static char *const bash_options[] = {"--norc", "--noprofile", "--noediting", "+m", "+H", "+o", "history", "-i"};
    char *argv[sizeof bash_options / sizeof *bash_options + 2] = {0};
    memcpy(argv + 1, bash_options, sizeof bash_options);
    move_descriptors(false, true);
    if (shell_start_exec(failure, true, argv, env)) return;
    move_descriptors(true, false);
    fd_write_all(SHELL_FD_REPORTS, "s\n", 2);
    if (shell_start_exec(failure, false, (char *[]){NULL, "+m", "-i", NULL}, env)) return;
    error_describe(&failure->error, -ENOENT, "the sandbox has no shell: neither bash nor sh was found");
}

/* Keeps the user's aliases and functions from standing in for a builtin. Under sh it also keeps an error in `eval`
 * from discarding our next lines. */
static const char *plainly(bool bash) {
    return bash ? "\\builtin" : "\\command";
}

void shell_script_setup(struct buffer *out, bool bash) {
    buffer_printf(out, "trap '%s kill -INT $$' %d; __dsec_status() { return $1; }; unset HISTFILE TMOUT\n",
                  plainly(bash), SHELL_ABANDON_SIGNAL);
}

/* `&& :` keeps a failed command from ending the shell under `set -e` when the same command typed at a terminal would
 * not, as in `! true`. Behind `builtin`, bash still applies `set -e` inside; sh would not. */
static const char *unless_errexit(bool bash) {
    return bash ? " && :" : "";
}

void shell_script_file(struct buffer *out, bool bash, const char *text, int last_status) {
    buffer_printf(out, "%s echo r >&%d; \\__dsec_status %d && :; %s eval '", plainly(bash),
                  number_of(SHELL_FD_REPORTS, bash), last_status, plainly(bash));
    /* The space keeps a leading dash from being read as an option. */
    if (*text == '-') buffer_append_text(out, " ");
    for (size_t length; *text; text += length) {
        length = strcspn(text, "'");
        buffer_append(out, text, length);
        if (text[length] == '\0') continue;
        buffer_append_text(out, "'\\''");
        length++;
    }
    buffer_printf(out, "' <&%d >&%d 2>&%d", number_of(SHELL_FD_STDIN, bash), number_of(SHELL_FD_STDOUT, bash),
                  number_of(SHELL_FD_STDERR, bash));
    for (enum shell_fd fd = SHELL_FD_STDIN; fd < SHELL_FD_COUNT; fd++)
        buffer_printf(out, " %d>&-", number_of(fd, bash));
    buffer_printf(out, "%s\n", unless_errexit(bash));
}

void shell_script_source(struct buffer *out, bool bash) {
    buffer_printf(out, "%s . /proc/self/fd/%d%s\n", plainly(bash), number_of(SHELL_FD_SCRIPT, bash),
                  unless_errexit(bash));
}

void shell_script_probe(struct buffer *out, bool bash, uint64_t number) {
    buffer_printf(out, "%s echo %" PRIu64 " \"$?\" >&%d\n", plainly(bash), number, number_of(SHELL_FD_REPORTS, bash));
}
