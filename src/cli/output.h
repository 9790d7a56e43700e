/* Messages on stderr, and results on stdout. */
#pragma once

#include <dsec/dsec.h>
#include <jansson.h>

/* One line, after "dsec: ", with control characters escaped. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One line on stdout, escaped likewise. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* JSON strings from any bytes. What is not UTF-8 becomes U+FFFD. */
json_t *json_of_bytes(dsec_bytes bytes);
json_t *json_of_text(const char *text);
json_t *json_of_list(const char *const *texts);

/* Prints one line, and releases the value. A failure to write shows when main flushes stdout. */
void print_json(json_t *take_value);

/* The texts with `separator` between them. The caller frees it. */
char *join(const char *const *texts, const char *separator);
