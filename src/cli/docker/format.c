#include "base/text.h"
#include "cli/docker/docker.h"

#include <stdlib.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* Each of these gives NULL for what it cannot follow. */
static const json_t *evaluate(const char **at, const json_t *root, unsigned depth);

static bool take(const char **at, const char *word) {
    *at += strspn(*at, " ");
    if (!text_starts_with(*at, word)) return false;
    *at += strlen(word);
    return true;
}

static const json_t *follow_fields(const char **at, const json_t *value) {
    for (size_t length; value && **at == '.'; *at += length) {
        length = strspn(++*at, NAME_CHARACTERS);
        const char *name = pool_copy(&docker_pool, *at, length);
        if (length > 0)
            value = json_object_get(value, strcmp(name, "ID") == 0 && json_object_get(value, "Id") ? "Id" : name);
    }
    return value;
}

static const json_t *follow_keys(const char **at, const json_t *value) {
    for (char *end; value;) {
        if (take(at, "\"") && (end = strchr(*at, '"'))) {
            value = json_object_get(value, pool_copy(&docker_pool, *at, (size_t)(end - *at)));
            *at = end + 1;
        } else if (**at >= '0' && **at <= '9') {
            value = json_array_get(value, strtoul(*at, &end, 10));
            *at = end;
        } else {
            break;
        }
    }
    return value;
}

static const json_t *evaluate(const char **at, const json_t *root, unsigned depth) {
    if (depth > 16) return NULL;
    if (take(at, "index ")) return follow_keys(at, evaluate(at, root, depth + 1));
    if (!take(at, "(")) return **at == '.' ? follow_fields(at, root) : NULL;
    const json_t *value = evaluate(at, root, depth + 1);
    return take(at, ")") ? follow_fields(at, value) : NULL;
}

static void print_value(FILE *to, const json_t *value, bool as_json) {
    if (json_is_string(value) && !as_json) {
        fputs(json_string_value(value), to);
    } else if (json_is_array(value) && !as_json) {
        for (size_t i = 0; i < json_array_size(value); i++)
            fputc(i ? ' ' : '[', to), print_value(to, json_array_get(value, i), false);
        fputs(json_array_size(value) ? "]" : "[]", to);
    } else {
        json_dumpf(value, to, JSON_COMPACT | JSON_ENCODE_ANY);
    }
}

int format_print(const char *format, const json_t *value, dsec_error *err) {
    struct text_builder line;
    const char *at = strcmp(format, "json") == 0 ? "{{json .}}" : format;
    bool is_sound = !text_starts_with(at, "table");
    for (text_builder_begin(&line); *at && is_sound;) {
        if (text_starts_with(at, "{{")) {
            at += 2;
            bool as_json = take(&at, "json ");
            const json_t *found = evaluate(&at, value, 0);
            if ((is_sound = found && take(&at, "}}"))) print_value(line.stream, found, as_json);
        } else if (text_starts_with(at, "\\t") || text_starts_with(at, "\\n")) {
            fputc(at[1] == 't' ? '\t' : '\n', line.stream);
            at += 2;
        } else {
            fputc(*at++, line.stream);
        }
    }
    AUTO_FREE char *text = text_builder_end(&line);
    if (is_sound) puts(text);
    return is_sound ? 0
                    : error_set(err, -ENOTSUP, "the template \"%.200s\" names no field, or is not supported", format);
}
