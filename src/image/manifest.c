/* Strings have been checked before they come here, so jansson fails only for lack of memory. */
#include "image/manifest.h"

#include "base/memory.h"
#include "image/config.h"
#include "image/repository.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

enum { LEGACY_FORMAT = 1 };

int image_name_check(const char *name, dsec_error *err) {
    size_t length = strlen(name);
    if (length <= IMAGE_NAME_MAX && strspn(name, ALPHANUMERIC) > 0 && strspn(name, ALPHANUMERIC "._-/:@") == length)
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.100s\" is not an image name: use 1 to %d of A-Z a-z 0-9 . _ - / : @, "
                     "starting with a letter or digit",
                     name, IMAGE_NAME_MAX);
}

static char *to_text(const json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) abort();
    return text;
}

static void append(json_t *array, json_t *take_item) {
    if (json_array_append_new(array, take_item) < 0) abort();
}

static json_t *digest_to_json(const struct digest *digest) {
    return json_pack("s+", DIGEST_PREFIX, digest->hex);
}

static void digest_of_parts(struct digest *out, json_t *config, json_t *layers) {
    json_auto_t *content = json_pack("{s:O, s:O}", "config", config, "layers", layers);
    AUTO_FREE char *text = to_text(content);
    digest_of_bytes(out, text, strlen(text));
}

void manifest_seal(struct manifest *m) {
    json_auto_t *config = image_config_to_json(&m->info.config), *layers = json_array();
    m->info.size_bytes = m->info.stored_bytes = 0;
    for (size_t i = 0; i < m->layer_count; i++) {
        append(layers, digest_to_json(&m->layers[i].info.content));
        m->info.size_bytes += m->layers[i].info.size_bytes;
        m->info.stored_bytes += m->layers[i].info.stored_bytes;
    }
    digest_of_parts(&m->info.digest, config, layers);
}

static json_t *layers_to_json(const struct manifest_layer *layers, size_t count) {
    json_t *array = json_array();
    for (const struct manifest_layer *l = layers; l < layers + count; l++)
        append(array, json_pack("{s:o, s:o, s:I, s:I, s:b}", "digest", digest_to_json(&l->digest), "content",
                                digest_to_json(&l->info.content), "size", (json_int_t)l->info.size_bytes, "stored",
                                (json_int_t)l->info.stored_bytes, "empty", l->is_empty));
    return array;
}

char *manifest_format(const struct manifest *m) {
    json_t *objects = json_array();
    KEY_SET_EACH (key, &m->objects) append(objects, json_string(key->text));
    json_auto_t *json =
        json_pack("{s:i, s:s, s:s, s:o, s:I, s:o, s:o, s:o, s:o}", "format", IMAGE_FORMAT, "name", m->info.name,
                  "source", m->info.source, "digest", digest_to_json(&m->info.digest), "created_unix_ms",
                  (json_int_t)m->info.created_unix_ms, "config", image_config_to_json(&m->info.config), "layers",
                  layers_to_json(m->layers, m->layer_count), "merged", layers_to_json(m->merged, m->merged_count),
                  "objects", objects);
    if (m->info.labels.count > 0) json_object_set_new(json, "labels", image_words_to_json(&m->info.labels));
    return to_text(json);
}

static bool parse_layer(struct manifest_layer *out, json_t *json) {
    const char *digest, *content = NULL;
    json_int_t size, stored = -1;
    int is_empty = 0;
    if (json_unpack(json, "{s:s, s:I, s?s, s?I, s?b}", "digest", &digest, "size", &size, "content", &content, "stored",
                    &stored, "empty", &is_empty) < 0)
        return false;
    out->info.size_bytes = (uint64_t)size;
    out->info.stored_bytes = (uint64_t)(stored < 0 ? size : stored);
    out->is_empty = is_empty;
    return digest_parse(&out->digest, digest) && digest_parse(&out->info.content, content ? content : digest);
}

static bool parse_layers(struct manifest_layer *out, size_t *count, size_t max, const json_t *array) {
    if (json_array_size(array) > max) return false;
    for (*count = 0; *count < json_array_size(array); ++*count)
        if (!parse_layer(&out[*count], json_array_get(array, *count))) return false;
    return true;
}

static bool parse(struct manifest *m, json_t *json) {
    const char *name, *digest_text, *source = "";
    json_int_t created;
    json_t *layers, *config, *merged = NULL, *objects = NULL;
    struct digest digest;
    if (json_unpack(json, "{s:s, s:s, s:I, s:o, s:o, s?s, s?o, s?o}", "name", &name, "digest", &digest_text,
                    "created_unix_ms", &created, "layers", &layers, "config", &config, "source", &source, "merged",
                    &merged, "objects", &objects) < 0)
        return false;
    m->info = (struct image_info){must_strdup(name), must_strdup(source), .created_unix_ms = created};
    if (!digest_parse(&digest, digest_text) || !image_config_from_json(&m->info.config, config) ||
        !image_words_from_json(&m->info.labels, json_object_get(json, "labels")) ||
        !parse_layers(m->layers, &m->layer_count, OCI_LAYERS_MAX, layers) ||
        !parse_layers(m->merged, &m->merged_count, MERGED_MAX, merged))
        return false;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const char *key = json_string_value(json_array_get(objects, i));
        if (!key) return false;
        key_set_add(&m->objects, key);
    }
    manifest_seal(m);
    if (m->is_legacy) digest_of_parts(&m->info.digest, config, layers);
    return digest_equal(&digest, &m->info.digest);
}

int manifest_parse(struct manifest **out, const void *text, size_t size, dsec_error *err) {
    json_auto_t *json = json_loadb(text, size, 0, NULL);
    json_int_t format = json_integer_value(json_object_get(json, "format"));
    if (format > IMAGE_FORMAT)
        return error_set(err, -ENOTSUP, "its manifest has format %lld, which needs a later dsecd", format);
    struct manifest *m = must_new(struct manifest);
    m->is_legacy = format == LEGACY_FORMAT;
    if (format < LEGACY_FORMAT || !parse(m, json)) {
        manifest_free(m);
        return error_set(err, -EBADMSG, "its manifest is damaged; remove the image or import it again");
    }
    *out = m;
    return 0;
}

struct image_info *manifest_describe(const struct manifest *m) {
    struct image_info *info = must_copy(&m->info, sizeof m->info);
    info->name = must_strdup(m->info.name);
    info->source = must_strdup(m->info.source);
    info->project = must_strdup(m->info.project);
    info->labels = (struct oci_words){0};
    image_words_add(&info->labels, &m->info.labels);
    info->config = (struct image_config){0};
    image_config_overlay(&info->config, &m->info.config);
    info->layers = must_calloc(m->layer_count, sizeof *info->layers);
    for (; info->layer_count < m->layer_count; info->layer_count++)
        info->layers[info->layer_count] = m->layers[info->layer_count].info;
    return info;
}

static void info_fini(struct image_info *info) {
    image_config_fini(&info->config);
    oci_words_fini(&info->labels);
    free(info->layers);
    free(info->project);
    free(info->source);
    free(info->name);
}

void manifest_free(struct manifest *m) {
    if (!m) return;
    info_fini(&m->info);
    key_set_fini(&m->objects);
    free(m);
}

void image_info_free(struct image_info *info) {
    if (info) info_fini(info);
    free(info);
}
