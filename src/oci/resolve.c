#include "oci/resolve.h"

#include "base/memory.h"
#include "base/text.h"
#include "oci/config.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

struct walk {
    struct oci_source *source;
    const struct platform *platform;
    unsigned depth, manifests_read;
};

static int resolve_document(struct oci_image *out, struct walk *walk, json_t *document, const struct digest *digest,
                            dsec_error *err);

/* The last two are what old registries wrote, and Docker still takes. */
static bool is_config_type(const char *type) {
    return strcmp(type, "application/vnd.oci.image.config.v1+json") == 0 ||
           strcmp(type, "application/vnd.docker.container.image.v1+json") == 0 ||
           strcmp(type, "application/octet-stream") == 0 || !*type;
}

static bool is_layer_type(const char *type) {
    return text_starts_with(type, "application/vnd.oci.image.layer.") ||
           text_starts_with(type, "application/vnd.docker.image.rootfs.") || !*type;
}

bool oci_entry_is_attachment(json_t *entry) {
    json_t *annotations = json_member(entry, "annotations");
    return !is_config_type(json_text(entry, "artifactType")) || json_member(annotations, "vnd.docker.reference.type") ||
           json_member(annotations, "io.containerd.manifest.subject") ||
           strcmp(json_text(json_member(entry, "platform"), "os"), "unknown") == 0;
}

static int read_descriptor(struct oci_descriptor *out, json_t *json, const char *what, uint64_t max, dsec_error *err) {
    json_t *size = json_member(json, "size");
    if (!digest_parse(&out->digest, json_text(json, "digest")))
        return error_set(err, -EINVAL, "the digest of %s, \"%.80s\", is not a SHA-256 digest", what,
                         json_text(json, "digest"));
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return error_set(err, -EINVAL, "the size of %s is not a number of bytes", what);
    out->size_bytes = (uint64_t)json_integer_value(size);
    if (out->size_bytes > max)
        return error_set(err, -E2BIG, "%s has %" PRIu64 " bytes, and the limit is %" PRIu64, what, out->size_bytes,
                         max);
    return 0;
}

static int check_types(json_t *manifest, dsec_error *err) {
    const char *type = json_text(manifest, "artifactType");
    if (is_config_type(type)) type = json_text(json_member(manifest, "config"), "mediaType");
    if (!is_config_type(type)) return error_set(err, -EINVAL, "this is not a container image, but %.100s", type);
    json_t *layers = json_member(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        type = json_text(json_array_get(layers, i), "mediaType");
        if (!is_layer_type(type))
            return error_set(err, -EINVAL, "this is not a container image: layer %zu is %.100s", i + 1, type);
        if (strstr(type, "+encrypted"))
            return error_set(err, -EINVAL, "layer %zu is encrypted, which is not supported", i + 1);
    }
    return 0;
}

static int resolve_manifest(struct oci_image *out, struct walk *walk, json_t *manifest, const struct digest *digest,
                            dsec_error *err) {
    json_t *layers = json_member(manifest, "layers");
    struct oci_descriptor blob;
    AUTO_BUFFER struct buffer config = {0};
    AUTO_OCI_IMAGE struct oci_image image = {0};
    if (check_types(manifest, err) < 0 ||
        read_descriptor(&blob, json_member(manifest, "config"), "the config", OCI_CONFIG_MAX, err) < 0 ||
        walk->source->get(&config, walk->source, &blob, false, err) < 0 ||
        oci_config_parse(&image, buffer_data(&config), buffer_size(&config), walk->platform, json_array_size(layers),
                         err) < 0)
        return error_code(err);
    for (size_t i = 0; i < image.layer_count; i++) {
        char what[32];
        snprintf(what, sizeof what, "layer %zu", i + 1);
        if (read_descriptor(&blob, json_array_get(layers, i), what, OCI_BLOB_MAX, err) < 0) return error_code(err);
        image.layers[i].has_digest = true;
        image.layers[i].digest = blob.digest;
        image.layers[i].size_bytes = blob.size_bytes;
    }
    image.origin = *digest;
    *out = image;
    image = (struct oci_image){0};
    return 0;
}

static int resolve_entry(struct oci_image *out, struct walk *walk, json_t *entry, dsec_error *err) {
    if (++walk->manifests_read > OCI_MANIFESTS_READ_MAX)
        return error_set(err, -E2BIG, "none of the index's first %d manifests fits", OCI_MANIFESTS_READ_MAX);
    struct oci_descriptor blob;
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON json_t *document = NULL;
    if (read_descriptor(&blob, entry, "a manifest", OCI_MANIFEST_MAX, err) < 0 ||
        walk->source->get(&text, walk->source, &blob, true, err) < 0 ||
        json_parse(&document, buffer_data(&text), buffer_size(&text), "the manifest", err) < 0)
        return error_code(err);
    return resolve_document(out, walk, document, &blob.digest, err);
}

/* An entry that names no platform may still fit, so it comes last. */
static int entry_distance(json_t *entry, const struct platform *wanted) {
    if (oci_entry_is_attachment(entry)) return -1;
    struct platform offered;
    platform_from_json(&offered, json_member(entry, "platform"));
    return *offered.architecture ? platform_distance(wanted, &offered) : INT_MAX;
}

static int refuse_platform(json_t *entries, const struct platform *wanted, dsec_error *err) {
    char text[PLATFORM_TEXT_SIZE], offers[300] = "";
    for (size_t i = 0, used = 0; i < json_array_size(entries) && used < sizeof offers; i++) {
        json_t *entry = json_array_get(entries, i);
        if (oci_entry_is_attachment(entry)) continue;
        struct platform offered;
        platform_from_json(&offered, json_member(entry, "platform"));
        platform_format(text, &offered);
        used += (size_t)snprintf(offers + used, sizeof offers - used, "%s%s", used ? ", " : "", text);
    }
    if (!*offers) return error_set(err, -ENOENT, "the index lists no container image");
    platform_format(text, wanted);
    return error_set(err, -ENOENT, "there is no image for the platform %s, only for %s", text, offers);
}

/* Tries the entries that fit, nearest first: an archive may list manifests that it does not hold. */
static int resolve_index(struct oci_image *out, struct walk *walk, json_t *entries, dsec_error *err) {
    size_t count = json_array_size(entries);
    AUTO_FREE int *distances = must_calloc(count + 1, sizeof *distances);
    for (size_t i = 0; i < count; i++) distances[i] = entry_distance(json_array_get(entries, i), walk->platform);
    for (bool is_first = true;; is_first = false) {
        size_t best = count;
        for (size_t i = 0; i < count; i++)
            if (distances[i] >= 0 && (best == count || distances[i] < distances[best])) best = i;
        if (best == count) return is_first ? refuse_platform(entries, walk->platform, err) : -ENOENT;
        distances[best] = -1;
        dsec_error problem = {0};
        int code = resolve_entry(out, walk, json_array_get(entries, best), &problem);
        if (code < 0 && (is_first || code != -ENOENT)) *err = problem;
        if (code != -ENOENT) return code;
    }
}

/* Goes by the members, since mediaType is optional. */
static int resolve_document(struct oci_image *out, struct walk *walk, json_t *document, const struct digest *digest,
                            dsec_error *err) {
    json_t *entries = json_member(document, "manifests");
    bool is_manifest = json_member(document, "config") || json_member(document, "layers");
    if (json_member(document, "fsLayers") || json_integer_value(json_member(document, "schemaVersion")) == 1)
        return error_set(err, -EINVAL, "the image is in Docker's retired schema 1: push it again with a current tool");
    if (entries && is_manifest) return error_set(err, -EINVAL, "the manifest claims to be both an index and an image");
    if (is_manifest) return resolve_manifest(out, walk, document, digest, err);
    if (!json_is_array(entries))
        return error_set(err, -EINVAL, "this is not a container image: its manifest has no config and lists no images");
    if (walk->depth == OCI_INDEX_DEPTH_MAX)
        return error_set(err, -E2BIG, "indexes are nested more than %d deep", OCI_INDEX_DEPTH_MAX);
    walk->depth++;
    int code = resolve_index(out, walk, entries, err);
    walk->depth--;
    return code;
}

int oci_resolve(struct oci_image *out, struct oci_source *source, json_t *document, const struct digest *digest,
                const struct platform *platform, dsec_error *err) {
    return resolve_document(out, &(struct walk){source, platform}, document, digest, err);
}
