/* The API's enumerations as people read them: SANDBOX_CAUSE_NODE_LOST is "node_lost". */
#pragma once

#include <ctype.h>
#include <protobuf-c/protobuf-c.h>
#include <stdio.h>
#include <string.h>

struct enum_word {
    char text[40];
};

/* "unknown" for a value that is later than this version. */
static inline struct enum_word enum_word(const ProtobufCEnumDescriptor *type, int number) {
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    const char *name = value ? value->name : "unknown";
    /* Each value starts with the type's name: one word for each of its capitals. */
    for (const char *c = type->short_name; value && *c; c++)
        if (isupper((unsigned char)*c) && strchr(name, '_')) name = strchr(name, '_') + 1;
    struct enum_word word;
    snprintf(word.text, sizeof word.text, "%s", name);
    for (char *c = word.text; *c; c++) *c = (char)tolower((unsigned char)*c);
    return word;
}
