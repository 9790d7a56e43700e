#include "oci/json.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int json_parse(json_t **out, const void *data, size_t size, const char *what, dsec_error *err) {
    size_t mark = strlen(BYTE_ORDER_MARK), skip = size >= mark && memcmp(data, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    if (size == skip) return error_set(err, -EINVAL, "%s is empty", what);
    json_error_t problem;
    json_t *json = json_loadb((const char *)data + skip, size - skip, 0, &problem);
    if (!json)
        return error_set(err, -EINVAL, "%s %s at line %d, column %d", what,
                         json_error_code(&problem) == json_error_null_character ? "holds a NUL" : "is not valid JSON",
                         problem.line, problem.column);
    *out = json;
    return 0;
}

json_t *json_member(json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    for (void *at = json_object_iter(object); at && !value; at = json_object_iter_next(object, at))
        if (strcasecmp(json_object_iter_key(at), name) == 0) value = json_object_iter_value(at);
    return json_is_null(value) ? NULL : value;
}

const char *json_text(json_t *object, const char *name) {
    const char *text = json_string_value(json_member(object, name));
    return text ? text : "";
}
