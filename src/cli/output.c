#include "cli/output.h"

#include "cli/allocate.h"
#include "cli/program.h"
#include "cli/progress.h"
#include "cli/unicode.h"
#include "cli/verb.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static void write_line(FILE *to, const char *prefix, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));
static void write_line(FILE *to, const char *prefix, const char *format, va_list args) {
    struct text_builder b;
    text_builder_begin(&b);
    vfprintf(b.stream, format, args);
    AUTO_FREE char *raw = text_builder_end(&b);
    AUTO_FREE char *line = unicode_escape(raw, b.size);
    progress_clear();
    fprintf(to, "%s%s%s\n", prefix, *prefix ? ": " : "", line);
}

void say_bare(const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line(stderr, "", format, args);
    va_end(args);
}

void print_line(const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line(stdout, "", format, args);
    va_end(args);
}

void say(const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line(stderr, program_name, format, args);
    va_end(args);
}

void say_unreachable(dsec_strings nodes, const char *consequence) {
    fflush(stdout);
    for (size_t i = 0; i < nodes.count; i++) say("node %s does not answer, so %s", nodes.items[i], consequence);
}

int verb_failed(const struct invocation *call, const dsec_error *err) {
    say("%s", err->message);
    return call->verb->relays_status ? STATUS_PLATFORM : STATUS_FAILED;
}

int verb_misused(const struct invocation *call, const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line(stderr, program_name, format, args);
    va_end(args);
    fprintf(stderr, "See `%s %s --help`.\n", program_name, call->verb->name);
    return call->verb->relays_status ? STATUS_PLATFORM : STATUS_USAGE;
}

void result_free(void *pointer) {
    dsec_free(*(void **)pointer);
}

json_t *json_of_bytes(dsec_bytes bytes) {
    size_t size;
    AUTO_FREE char *text = unicode_repair(&size, bytes.data, bytes.size);
    return json_stringn_nocheck(text, size);
}

json_t *json_of_text(const char *text) {
    return json_of_bytes((dsec_bytes){text, strlen(text)});
}

json_t *json_of_list(const char *const *texts) {
    json_t *array = json_array();
    for (; *texts; texts++) json_array_append_new(array, json_of_text(*texts));
    return array;
}

void print_json(json_t *take_value) {
    /* JSON escapes only the controls of ASCII, and a terminal obeys others too. */
    json_dumpf(take_value, stdout, JSON_COMPACT | (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0));
    putchar('\n');
    json_decref(take_value);
}

char *join(const char *const *texts, const char *separator) {
    struct text_builder b;
    text_builder_begin(&b);
    for (size_t i = 0; texts[i]; i++) fprintf(b.stream, "%s%s", i ? separator : "", texts[i]);
    return text_builder_end(&b);
}
