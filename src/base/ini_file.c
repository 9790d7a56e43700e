#include "base/ini_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <ini.h>
#include <string.h>

#define FILE_MAX (64 * KIB)

struct reading {
    ini_visitor visit;
    void *context;
    char *rest;
    int line;
    dsec_error failure;
};

/* For inih, which would split a long line in two, and take an indented one as more of the last value. */
static char *next_line(char *out, int size, void *context) {
    struct reading *reading = context;
    const char *line = reading->failure.code ? NULL : strsep(&reading->rest, "\n");
    if (!line) return NULL;
    if (++reading->line == 1) line += text_mark_length(line, SIZE_MAX);
    line += strspn(line, " \t");
    if (text_copy(out, (size_t)size, line) || *line == '#' || *line == ';') return out;
    error_describe(&reading->failure, -E2BIG, "it is longer than %d bytes", size - 1);
    return NULL;
}

static int on_value(void *context, const char *section, const char *name, const char *value) {
    struct reading *reading = context;
    return reading->visit(reading->context, &(struct ini_entry){section, name, value, reading->line},
                          &reading->failure) == 0;
}

int ini_text_read(const char *text, const char *origin, ini_visitor visit, void *context, dsec_error *err) {
    AUTO_FREE char *copy = must_strdup(text);
    struct reading reading = {visit, context, copy};
    int line = ini_parse_stream(next_line, &reading, on_value, &reading);
    if (line == 0 && !reading.failure.code) return 0;
    /* inih goes on after a line that it cannot parse, and returns the first that was wrong. */
    if (line == 0) line = reading.line;
    return error_set(err, -EINVAL, "%s, line %d: %s", origin, line,
                     reading.failure.code && line == reading.line ? reading.failure.message : "expected NAME = VALUE");
}

int ini_file_read(const char *path, ini_visitor visit, void *context, dsec_error *err) {
    AUTO_FREE char *text = must_realloc(NULL, FILE_MAX);
    ssize_t size = file_read(text, FILE_MAX, AT_FDCWD, path, err);
    if (size < 0) return (int)size;
    if (strlen(text) != (size_t)size) return error_set(err, -EINVAL, "%s holds NUL bytes; save it as UTF-8 text", path);
    return ini_text_read(text, path, visit, context, err);
}
