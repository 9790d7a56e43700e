#include "arguments.h"

#include <stdio.h>
#include <string.h>

/* Far above any real struct, and low enough to catch a size that was never set. */
enum { OPTIONS_SIZE_MAX = 4096 };

struct options_head {
    uint32_t size, flags;
};

/* protobuf-c gives the entries of every map<string, string> a type of their own, with this layout. */
struct map_entry {
    ProtobufCMessage base;
    const char *key, *value;
};

int options_load(void *out, size_t size, const void *given, uint32_t known_flags, const char *type, dsec_error *err) {
    memset(out, 0, size);
    if (!given) return 0;
    struct options_head head;
    memcpy(&head, given, sizeof head);
    if (head.size < sizeof head || head.size > OPTIONS_SIZE_MAX || head.size % sizeof(void *) != 0)
        return error_set(err, -EINVAL, "%s has a size of %u; start from its _INIT macro", type, head.size);
    if (head.flags & ~known_flags)
        return error_set(err, -EINVAL, "%s has flags 0x%x, which this call does not take", type,
                         head.flags & ~known_flags);
    for (size_t at = size; at < head.size; at++)
        if (((const char *)given)[at])
            return error_set(err, -E2BIG, "%s sets a field that libdsec " DSEC_VERSION " is too old to know", type);
    memcpy(out, given, head.size < size ? head.size : size);
    return 0;
}

int text_require(const char *text, const char *what, dsec_error *err) {
    return text && *text ? 0 : error_set(err, -EINVAL, "%s is missing", what);
}

size_t list_length(const char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

ProtobufCBinaryData bytes_of_text(const char *text) {
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

ProtobufCBinaryData *bytes_of_list(size_t *count, struct arena *arena, const char *const *list) {
    size_t length = list_length(list);
    ProtobufCBinaryData *items = length ? arena_array(arena, length, sizeof *items) : NULL;
    *count = items ? length : 0;
    for (size_t i = 0; i < *count; i++) items[i] = bytes_of_text(list[i]);
    return items;
}

int map_of_labels(void *out, size_t *count, struct arena *arena, const ProtobufCMessageDescriptor *entry_type,
                  const char *const *labels, dsec_error *err) {
    size_t length = list_length(labels);
    if (length == 0) return 0;
    struct map_entry *entries = arena_array(arena, length, sizeof *entries);
    struct map_entry **pointers = arena_array(arena, length, sizeof *pointers);
    for (size_t i = 0; entries && pointers && i < length; i++) {
        const char *equals = strchr(labels[i], '=');
        if (!equals || equals == labels[i])
            return error_set(err, -EINVAL, "the label \"%.200s\" is not of the form KEY=VALUE", labels[i]);
        const char *key = arena_bytes(arena, labels[i], (size_t)(equals - labels[i])).data;
        entries[i] = (struct map_entry){PROTOBUF_C_MESSAGE_INIT(entry_type), key, equals + 1};
        pointers[i] = &entries[i];
    }
    memcpy(out, &pointers, sizeof pointers);
    *count = length;
    return arena_check(arena, err);
}

const char *const *list_of_texts(struct arena *arena, char *const *texts, size_t count) {
    const char **list = arena_array(arena, count + 1, sizeof *list);
    for (size_t i = 0; list && i < count; i++) list[i] = texts[i];
    return list;
}

const char *text_of_bytes(struct arena *arena, ProtobufCBinaryData bytes) {
    return arena_bytes(arena, bytes.data, bytes.len).data;
}

const char *const *list_of_bytes(struct arena *arena, const ProtobufCBinaryData *items, size_t count) {
    const char **list = arena_array(arena, count + 1, sizeof *list);
    for (size_t i = 0; list && i < count; i++) list[i] = text_of_bytes(arena, items[i]);
    return list;
}

const char *const *list_of_map(struct arena *arena, const void *entries, size_t count) {
    const char **list = arena_array(arena, count + 1, sizeof *list);
    for (size_t i = 0; list && i < count; i++) {
        const struct map_entry *entry = ((const struct map_entry *const *)entries)[i];
        size_t size = strlen(entry->key) + strlen(entry->value) + sizeof "=";
        char *label = arena_array(arena, size, 1);
        if (label) snprintf(label, size, "%s=%s", entry->key, entry->value);
        list[i] = label;
    }
    return list;
}
