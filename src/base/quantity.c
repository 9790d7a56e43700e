#include "base/quantity.h"

#include "base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

typedef unsigned __int128 wide;

enum { FRACTION_DIGITS_MAX = 12 };

static const char size_units[] = "KMGT";

static const struct {
    const char *name;
    uint64_t ms;
    const char *spellings; /* with a space on each side of each */
} time_units[] = {{"d", 86400000, " d day days "},
                  {"h", 3600000, " h hr hrs hour hours "},
                  {"m", 60000, " m min mins minute minutes "},
                  {"s", 1000, " s sec secs second seconds "},
                  {"ms", 1, " ms msec millisecond milliseconds "}};

struct decimal {
    wide whole; /* stops growing once it is past every limit */
    uint64_t fraction, scale;
};

static bool take_decimal(struct decimal *out, const char **text) {
    const char *at = *text;
    *out = (struct decimal){.scale = 1};
    for (; isdigit((unsigned char)*at); at++)
        if (out->whole <= UINT64_MAX) out->whole = out->whole * 10 + (unsigned)(*at - '0');
    if (*at == '.' && isdigit((unsigned char)at[1])) {
        at++;
        for (int digits = 0; isdigit((unsigned char)*at); at++) {
            if (++digits > FRACTION_DIGITS_MAX) return false;
            out->fraction = out->fraction * 10 + (unsigned)(*at - '0');
            out->scale *= 10;
        }
    }
    bool took = at != *text;
    *text = at;
    return took;
}

static wide in_units(struct decimal number, uint64_t unit) {
    return number.whole * unit + ((wide)number.fraction * unit + number.scale - 1) / number.scale;
}

const char quantity_is_zero[] = "must be more than zero";

static const char *accept(uint64_t *out, wide value, uint64_t max) {
    if (value == 0) return quantity_is_zero;
    if (value > max) return "is too large";
    *out = (uint64_t)value;
    return NULL;
}

const char *parse_offset(uint64_t *out, const char *text, uint64_t max) {
    struct decimal number;
    if (!take_decimal(&number, &text) || *text || number.scale > 1) return "is not a whole number without a sign";
    if (number.whole > 0) return accept(out, number.whole, max);
    *out = 0;
    return NULL;
}

const char *parse_count(uint64_t *out, const char *text, uint64_t max) {
    uint64_t value = 0;
    const char *fault = parse_offset(&value, text, max);
    return fault ? fault : accept(out, value, max);
}

const char *parse_size(uint64_t *out, const char *text, uint64_t max) {
    static const char malformed[] = "is not a size such as 512M, 1.5G or 4096";
    struct decimal number;
    if (!take_decimal(&number, &text)) return malformed;
    text += *text == ' ' && text[1];
    const char *letter = *text ? strchr(size_units, toupper((unsigned char)*text)) : NULL;
    if (letter) text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
    if (tolower((unsigned char)*text) == 'b') text++;
    if (*text || (!letter && number.scale > 1)) return malformed;
    return accept(out, in_units(number, letter ? UINT64_C(1) << 10 * (letter - size_units + 1) : 1), max);
}

const char *parse_duration(uint64_t *out, const char *text, uint64_t max) {
    static const char malformed[] = "is not a duration such as 500ms, 5s, 10m or 1h30m";
    wide total = 0;
    size_t unit = 0; /* each is smaller than the one before */
    do {
        struct decimal number;
        if (!take_decimal(&number, &text)) return malformed;
        if (!*text && unit == 0) return accept(out, in_units(number, 1000), max);
        text += *text == ' ';
        size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz");
        char word[24];
        snprintf(word, sizeof word, " %.*s ", (int)(length < 16 ? length : 16), text);
        while (unit < COUNT_OF(time_units) && !strstr(time_units[unit].spellings, word)) unit++;
        if (unit == COUNT_OF(time_units)) return malformed;
        total += in_units(number, time_units[unit++].ms);
        text += length + (text[length] == ' ' && text[length + 1]);
    } while (*text);
    return accept(out, total, max);
}

const char *parse_cpus(uint64_t *out, const char *text, uint64_t max) {
    struct decimal number;
    if (!take_decimal(&number, &text) || *text) return "is not a number of cores such as 2 or 0.5";
    return accept(out, in_units(number, 1000), max);
}

struct quantity_text format_count(uint64_t count) {
    struct quantity_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64, count);
    return out;
}

struct quantity_text format_cpus(uint64_t millicpus) {
    struct quantity_text out;
    snprintf(out.text, sizeof out.text, "%.15g", (double)millicpus / 1000);
    return out;
}

struct quantity_text format_size(uint64_t bytes) {
    struct quantity_text out;
    double scaled = (double)bytes;
    size_t steps = 0;
    for (; scaled >= 1024 && size_units[steps]; steps++) scaled /= 1024;
    if (steps == 0)
        snprintf(out.text, sizeof out.text, "%" PRIu64 "B", bytes);
    else
        snprintf(out.text, sizeof out.text, "%.4g%ciB", scaled, size_units[steps - 1]);
    return out;
}

struct quantity_text format_duration(uint64_t ms) {
    struct quantity_text out;
    size_t unit = 0;
    while (ms < time_units[unit].ms && unit + 1 < COUNT_OF(time_units)) unit++;
    int used = snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", ms / time_units[unit].ms, time_units[unit].name);
    uint64_t rest = time_units[unit].ms > 1000 ? ms % time_units[unit].ms / time_units[unit + 1].ms : 0;
    if (rest > 0)
        snprintf(out.text + used, sizeof out.text - (size_t)used, "%" PRIu64 "%s", rest, time_units[unit + 1].name);
    return out;
}

struct quantity_text format_time(int64_t unix_ms) {
    struct quantity_text out = {"-"};
    time_t seconds = unix_ms / 1000;
    struct tm utc;
    if (unix_ms > 0 && gmtime_r(&seconds, &utc)) strftime(out.text, sizeof out.text, "%FT%TZ", &utc);
    return out;
}
