/* Reads whole shell commands from stdin, prompting if it is a terminal. Signals must be caught. */
#pragma once

#include "cli/shell_syntax.h"

#include <dsec/dsec.h>

/* Zeroed to begin with. */
struct command_reader {
    char *bytes;
    size_t start, scanned, end; /* the command so far is from start to scanned; the rest was read ahead */
    bool at_end;
    struct shell_syntax syntax;
};

/* Returns 1 with a command that lasts until the next call, 0 at the end of stdin, or an error. What is still incomplete
 * at the end comes as it is, for the shell to complain of. Ctrl-C at a prompt starts afresh; other signals are fatal.
 */
int command_reader_next(const char **out, struct command_reader *r, dsec_error *err);
void command_reader_fini(struct command_reader *r);
