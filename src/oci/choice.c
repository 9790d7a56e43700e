#include "oci/choice.h"

#include "base/memory.h"
#include "oci/reference.h"
#include "oci/resolve.h"

#include <stdio.h>
#include <string.h>

enum fit { FIT_NONE, FIT_TAG_ALONE, FIT_WHOLE };

/* NULL after the last. Beside containerd's whole name, the OCI annotation is only that name's tag. */
static const char *entry_name(json_t *entry, size_t position) {
    json_t *tags = json_member(entry, "RepoTags"), *annotations = json_member(entry, "annotations");
    if (tags) return json_whole_string(json_array_get(tags, position));
    const char *name = json_text(annotations, "io.containerd.image.name");
    if (!*name) name = json_text(annotations, "org.opencontainers.image.ref.name");
    return position == 0 && *name ? name : NULL;
}

static const char *entry_id(json_t *entry) {
    return json_text(entry, json_member(entry, "Config") ? "Config" : "digest");
}

static bool has_tag(const char *name, const char *tag) {
    const char *colon = strrchr(name, ':');
    return colon && strcmp(colon + 1, tag) == 0;
}

static enum fit name_fit(const char *name, const char *wanted) {
    struct reference left, right;
    if (strcmp(name, wanted) == 0 || (reference_parse(&left, name, NULL) == 0 &&
                                      reference_parse(&right, wanted, NULL) == 0 && reference_equal(&left, &right)))
        return FIT_WHOLE;
    return has_tag(name, wanted) || has_tag(wanted, name) ? FIT_TAG_ALONE : FIT_NONE;
}

static enum fit entry_fit(json_t *entry, const char *wanted) {
    if (!*wanted) return FIT_NONE;
    const char *name = json_text(json_member(entry, "annotations"), "org.opencontainers.image.ref.name");
    enum fit best = strcmp(entry_id(entry), wanted) == 0 ? FIT_WHOLE
                    : strcmp(name, wanted) == 0          ? FIT_TAG_ALONE
                                                         : FIT_NONE;
    for (size_t i = 0; (name = entry_name(entry, i)); i++) {
        enum fit fit = name_fit(name, wanted);
        if (fit > best) best = fit;
    }
    return best;
}

static bool is_ambiguous(json_t *entries) {
    AUTO_JSON json_t *ids = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        struct platform platform;
        char key[PLATFORM_TEXT_SIZE];
        platform_from_json(&platform, json_member(entry, "platform"));
        platform_format(key, &platform);
        json_t *earlier = json_object_get(ids, key);
        if (earlier && strcmp(entry_id(earlier), entry_id(entry)) != 0) return true;
        if (json_object_set(ids, key, entry) < 0) abort();
    }
    return false;
}

static void list_choices(char *out, size_t size, json_t *entries) {
    *out = '\0';
    for (size_t i = 0, used = 0; i < json_array_size(entries) && used < size; i++) {
        json_t *entry = json_array_get(entries, i);
        if (oci_entry_is_attachment(entry)) continue;
        const char *name = entry_name(entry, 0) ? entry_name(entry, 0) : entry_id(entry);
        for (size_t next = 1; name && used < size; name = entry_name(entry, next++))
            used += (size_t)snprintf(out + used, size - used, "%s%s", used ? ", " : "", name);
    }
}

int oci_choose(json_t **out, json_t *entries, const char *tag, const char *name, dsec_error *err) {
    AUTO_JSON json_t *chosen = json_array();
    enum fit best = FIT_NONE;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (oci_entry_is_attachment(entry)) continue;
        enum fit fit = entry_fit(entry, *tag ? tag : name);
        if (fit > best) {
            json_array_clear(chosen);
            best = fit;
        }
        if (fit == best && json_array_append(chosen, entry) < 0) abort();
    }
    if (json_array_size(chosen) == 0) return error_set(err, -ENOENT, "the archive lists no container image");
    char choices[320];
    list_choices(choices, sizeof choices, entries);
    if (*tag && best == FIT_NONE)
        return error_set(err, -ENOENT, "the archive has no image tagged %.100s, only %s", tag, choices);
    if (is_ambiguous(chosen))
        return error_set(err, -EINVAL, "the archive holds several images, so pick one by its tag: %s", choices);
    *out = json_incref(chosen);
    return 0;
}
