#include "gateway/fields.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <time.h>

struct fields fields_of(const json_t *object, struct pool *pool, dsec_error *err) {
    err->code = 0;
    return (struct fields){object, pool, err};
}

static void mistake(struct fields f, const char *name, const char *wanted) {
    if (!f.err->code) error_describe(f.err, -EINVAL, "\"%.60s\" must be %s", name, wanted);
}

static const json_t *find(struct fields f, const char *name) {
    const json_t *value = json_object_get(f.object, name);
    return json_is_null(value) ? NULL : value;
}

struct fields field_object(struct fields f, const char *name) {
    const json_t *value = find(f, name);
    if (value && !json_is_object(value)) mistake(f, name, "an object");
    return (struct fields){json_is_object(value) ? value : NULL, f.pool, f.err};
}

char *field_text(struct fields f, const char *name, const char *fallback) {
    const json_t *value = find(f, name);
    if (value && !json_is_string(value)) mistake(f, name, "a string");
    return json_is_string(value) ? pool_text(f.pool, "%s", json_string_value(value)) : (char *)fallback;
}

uint64_t field_number(struct fields f, const char *name, uint64_t fallback, uint64_t max) {
    const json_t *value = find(f, name);
    double number = json_number_value(value);
    if (!value) return fallback;
    if (json_is_number(value) && number >= 0 && number <= (double)max) return (uint64_t)number;
    mistake(f, name, pool_text(f.pool, "a number from 0 to %" PRIu64, max));
    return fallback;
}

bool field_flag(struct fields f, const char *name, bool fallback) {
    const json_t *value = find(f, name);
    if (value && !json_is_boolean(value)) mistake(f, name, "true or false");
    return value ? json_is_true(value) : fallback;
}

struct strings field_list(struct fields f, const char *name) {
    const json_t *value = find(f, name);
    struct strings list = {0};
    if (value && !json_is_array(value)) strings_add(&list, f.pool, field_text(f, name, ""));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *text = json_string_value(json_array_get(value, i));
        if (!text) mistake(f, name, "an array of strings");
        strings_add(&list, f.pool, pool_text(f.pool, "%s", text ? text : ""));
    }
    return list;
}

struct strings field_map(struct fields f, const char *name) {
    json_t *object = (json_t *)field_object(f, name).object, *value;
    struct strings list = {0};
    const char *key;
    json_object_foreach(object, key, value) {
        if (!json_is_string(value) || strchr(key, '='))
            mistake(f, name, "an object of strings, with no '=' in a name");
        else
            strings_add(&list, f.pool, pool_text(f.pool, "%s=%s", key, json_string_value(value)));
    }
    return list;
}

uint8_t *field_bytes(size_t *size, struct fields f, const char *name) {
    const char *given = field_text(f, name, "");
    size_t length = strcspn(given, "="), padded = (length + 3) / 4 * 4;
    char *text = pool_text(f.pool, "%.*s===", (int)length, given);
    for (char *at = text; (at = strpbrk(at, "-_"));) *at = *at == '-' ? '+' : '/';
    uint8_t *bytes = pool_array(f.pool, padded + 1, 1);
    bool is_sound = length % 4 != 1 && EVP_DecodeBlock(bytes, (uint8_t *)text, (int)padded) == (int)(padded / 4 * 3);
    if (!is_sound) mistake(f, name, "base64");
    *size = is_sound ? length * 3 / 4 : 0;
    return bytes;
}

static bool is_empty(const json_t *value) {
    return json_is_null(value) || json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_string(value) && !json_string_length(value)) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

void fields_refuse_others(struct fields f, const char *known) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)f.object, key, value) {
        if (!f.err->code && !is_empty(value) && !strstr(known, pool_text(f.pool, " %.60s ", key)))
            error_describe(f.err, -ENOTSUP, "\"%.60s\" is not supported", key);
    }
}

json_t *json_of_data(const void *data, size_t size) {
    AUTO_FREE char *text = must_copy(data, size);
    text_scrub(text);
    return json_string(text);
}

json_t *json_of_text(const char *text) {
    return json_of_data(text, strlen(text));
}

json_t *json_of_base64(const void *data, size_t size) {
    AUTO_FREE uint8_t *text = must_realloc(NULL, size / 3 * 4 + 5);
    return json_stringn_nocheck((char *)text, (size_t)EVP_EncodeBlock(text, data, (int)size));
}

json_t *json_of_strings(struct strings list) {
    json_t *array = json_array();
    for (size_t i = 0; i < list.count; i++) json_array_append_new(array, json_of_text(list.items[i]));
    return array;
}

json_t *json_of_time(int64_t unix_ms) {
    struct tm parts = {0};
    char text[48];
    gmtime_r(&(time_t){unix_ms < 0 ? 0 : unix_ms / 1000}, &parts);
    strftime(text, sizeof text, "%FT%T", &parts);
    return json_sprintf("%s.%03dZ", text, unix_ms < 0 ? 0 : (int)(unix_ms % 1000));
}
