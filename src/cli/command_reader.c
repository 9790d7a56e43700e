#include "cli/command_reader.h"

#include "cli/allocate.h"
#include "cli/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK_BYTES = 64 * 1024, COMMAND_MAX_MIB = 4 };

static int fail(dsec_error *err, int code, const char *what) {
    snprintf(err->message, sizeof err->message, "read commands from stdin: %s", what);
    return err->code = code;
}

static void start_afresh(struct command_reader *r) {
    r->start = r->scanned;
    r->syntax = (struct shell_syntax){0};
}

/* Returns false if the person gave up on the command. */
static bool await_input(struct command_reader *r) {
    bool is_person = isatty(STDIN_FILENO);
    if (is_person) fputs(r->end > r->start ? "> " : "dsec$ ", stderr);
    while (signals_poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, -1) < 0 && errno == EINTR) {
        int number = signals_take();
        if (number == SIGINT && is_person) {
            fputc('\n', stderr);
            return false;
        }
        if (number && number != SIGWINCH) signals_die(number);
    }
    return true;
}

static int read_more(struct command_reader *r, dsec_error *err) {
    if (r->start > 0) memmove(r->bytes, r->bytes + r->start, r->end - r->start);
    r->scanned -= r->start;
    r->end -= r->start;
    r->start = 0;
    if (r->end > (size_t)COMMAND_MAX_MIB << 20) return fail(err, -E2BIG, "a command is too long: the limit is 4 MiB");
    r->bytes = reallocate(r->bytes, r->end + BLOCK_BYTES + 1);
    if (!await_input(r)) {
        r->scanned = r->end;
        start_afresh(r);
        return 0;
    }
    ssize_t n = read(STDIN_FILENO, r->bytes + r->end, BLOCK_BYTES);
    if (n < 0) return errno == EAGAIN ? 0 : fail(err, -errno, strerror(errno));
    if (memchr(r->bytes + r->end, '\0', (size_t)n)) return fail(err, -EINVAL, "a command cannot hold a NUL byte");
    r->end += (size_t)n;
    r->at_end = n == 0;
    if (r->at_end && isatty(STDIN_FILENO)) fputc('\n', stderr);
    if (r->at_end && r->end > r->scanned) r->bytes[r->end++] = '\n';
    return 0;
}

/* A line with only a comment must not replace the status of the command before it. */
static bool is_blank(const char *text) {
    text += strspn(text, " \t");
    return !*text || *text == '#';
}

int command_reader_next(const char **out, struct command_reader *r, dsec_error *err) {
    for (;;) {
        char *newline = r->end > r->scanned ? memchr(r->bytes + r->scanned, '\n', r->end - r->scanned) : NULL;
        if (!newline && !r->at_end) {
            if (read_more(r, err) < 0) return err->code;
            continue;
        }
        if (newline) {
            *newline = '\0';
            bool is_whole = shell_syntax_feed(&r->syntax, r->bytes + r->scanned);
            *newline = '\n';
            r->scanned = (size_t)(newline - r->bytes) + 1;
            if (!is_whole) continue;
        }
        if (r->scanned == r->start) return 0;
        r->bytes[r->scanned - 1] = '\0';
        *out = r->bytes + r->start;
        start_afresh(r);
        if (!is_blank(*out)) return 1;
    }
}

void command_reader_fini(struct command_reader *r) {
    free(r->bytes);
}
