/* Tells where a shell command ends, so that lines read one by one are sent as whole commands. It knows only nesting,
 * quoting and here-documents; finding mistakes is left to the shell. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { SHELL_NESTING_MAX = 128, SHELL_HEREDOCS_MAX = 16, SHELL_DELIMITER_MAX = 256 };

/* Zeroed means the start of a command. Past any of the limits above, no later line is taken to complete it. */
struct shell_syntax {
    unsigned char open[SHELL_NESTING_MAX]; /* what has begun and not ended, innermost last */
    size_t depth;
    struct heredoc {
        char delimiter[SHELL_DELIMITER_MAX];
        bool strips_tabs;
    } heredocs[SHELL_HEREDOCS_MAX];
    size_t heredoc_count, heredocs_read;
    bool in_heredoc, in_word, in_arguments, in_pattern, names_function, needs_command, overflowed;
};

/* Takes the next line, without its newline, and says whether the command is whole. */
bool shell_syntax_feed(struct shell_syntax *s, const char *line);
