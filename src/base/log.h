/* One line to stderr per call, from any thread. Control characters are replaced or escaped, so a name cannot forge a
 * line. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set to "json", each line is an object. It is a variable so that helpers inherit it. */
#define LOG_FORMAT_VARIABLE "DSEC_LOG_FORMAT"

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

/* Before there are threads. The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level least);
bool log_wants(enum log_level level);

/* Its value is the text, or the number if that is NULL. A list ends with one that has no name. */
struct log_field {
    const char *name, *text;
    uint64_t number;
};

/* The fields may be NULL. Those with an empty text are left out. */
void log_event(enum log_level level, const struct log_field *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_info(...) log_event(LOG_LEVEL_INFO, NULL, __VA_ARGS__)
#define log_warning(...) log_event(LOG_LEVEL_WARNING, NULL, __VA_ARGS__)
#define log_error(...) log_event(LOG_LEVEL_ERROR, NULL, __VA_ARGS__)
