#include "base/log.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE_MAX = 1000, FIELD_ROOM = 96, ENDING_ROOM = 16 };

static enum log_level least_level = LOG_LEVEL_INFO;

/* Processes that share a pipe do not mix lines of this size. */
struct line {
    char text[PIPE_BUF];
    size_t used;
};

void log_set_level(enum log_level least) {
    least_level = least;
}

bool log_wants(enum log_level level) {
    return level >= least_level;
}

__attribute__((format(printf, 2, 3))) static void add(struct line *line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    line->used += (size_t)vsnprintf(line->text + line->used, sizeof line->text - line->used, format, args);
    va_end(args);
}

/* As a string of JSON, cut short if the line is full. */
static void add_quoted(struct line *line, const char *text) {
    add(line, "\"");
    for (size_t left = strlen(text); left > 0 && line->used < sizeof line->text - ENDING_ROOM;) {
        uint32_t point;
        size_t length = text_decode(&point, text, left);
        if (point == TEXT_ILL_FORMED)
            add(line, "?");
        else if (point < ' ' || (point >= 0x7f && point < 0xa0))
            add(line, "\\u%04" PRIx32, point);
        else
            add(line, "%s%.*s", point == '"' || point == '\\' ? "\\" : "", (int)length, text);
        text += length;
        left -= length;
    }
    add(line, "\"");
}

static bool is_one_word(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./");
    return !text[length] && length < FIELD_ROOM / 2;
}

static void add_fields(struct line *line, const struct log_field *field, bool is_json) {
    for (; field && field->name && line->used < sizeof line->text - FIELD_ROOM - ENDING_ROOM; field++) {
        if (field->text && !*field->text) continue;
        add(line, is_json ? ",\"%.32s\":" : " %.32s=", field->name);
        if (!field->text)
            add(line, "%" PRIu64, field->number);
        else if (!is_json && is_one_word(field->text))
            add(line, "%s", field->text);
        else
            add_quoted(line, field->text);
    }
}

void log_event(enum log_level level, const struct log_field *fields, const char *format, ...) {
    static const char *const level_names[] = {"debug", "info", "warning", "error"};
    if (!log_wants(level)) return;
    int saved = errno;
    char message[MESSAGE_MAX], second[32];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    int64_t now_ms = clock_unix_ms();
    strftime(second, sizeof second, "%FT%T", gmtime_r(&(time_t){now_ms / 1000}, &(struct tm){0}));
    const char *style = getenv(LOG_FORMAT_VARIABLE);
    bool is_json = style && strcmp(style, "json") == 0;
    struct line line = {0};
    if (is_json) {
        add(&line, "{\"time\":\"%s.%03dZ\",\"level\":\"%s\",\"program\":\"%.32s\",\"message\":", second,
            (int)(now_ms % 1000), level_names[level], program_invocation_short_name);
        add_quoted(&line, message);
    } else {
        for (char *c = message; *c; c++)
            if ((unsigned char)*c < ' ') *c = '?';
        add(&line, "%sZ %s: %s", second, level_names[level], message);
    }
    add_fields(&line, fields, is_json);
    add(&line, "%s\n", is_json ? "}" : "");
    fd_write_all(STDERR_FILENO, line.text, line.used);
    errno = saved;
}
