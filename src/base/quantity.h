/* Numbers with units, as people type and read them. */
#pragma once

#include <stdint.h>

/* Each returns NULL, or what is wrong with the text as the end of a sentence about it. None accepts a value above
 * `max`, and only parse_offset accepts zero. */
typedef const char *quantity_parser(uint64_t *out, const char *text, uint64_t max);

/* What they return for that. */
extern const char quantity_is_zero[];

quantity_parser parse_count, parse_offset;
/* Bytes: 4096, 512M, 1.5g, 2GiB, 2 GB. Every unit is a power of 1024. A part of a byte rounds up. */
quantity_parser parse_size;
/* Milliseconds, rounded up: 500ms, 5s, 1.5m, 1h30m, 2d, 10 min, 1 hour 30 minutes, or a bare number of seconds. */
quantity_parser parse_duration;
/* Thousandths of a core, rounded up: 2, 0.5. */
quantity_parser parse_cpus;

struct quantity_text {
    char text[40];
};

struct quantity_text format_count(uint64_t count);
struct quantity_text format_cpus(uint64_t millicpus);
/* Rounded for display. */
struct quantity_text format_size(uint64_t bytes);
struct quantity_text format_duration(uint64_t ms);
/* In UTC, as RFC 3339. */
struct quantity_text format_time(int64_t unix_ms);
