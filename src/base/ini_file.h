/* INI files as people save them: with a byte order mark, CRLF, indentation or comments. This is a target of its own,
 * dsec_ini, since it needs inih. */
#pragma once

#include "base/error.h"

/* The section is "" before the first. The value has lost a " ;" comment, but keeps its quotes and any " #" comment. */
struct ini_entry {
    const char *section, *name, *value;
    int line;
};

typedef int (*ini_visitor)(void *context, const struct ini_entry *entry, dsec_error *err);

/* Blocks. The file is under 64 KiB, and a line that is no comment under 200 bytes. A mistake is -EINVAL, with its line.
 */
int ini_file_read(const char *path, ini_visitor visit, void *context, dsec_error *err);
/* The same for text in memory, which messages call `origin`. */
int ini_text_read(const char *text, const char *origin, ini_visitor visit, void *context, dsec_error *err);
