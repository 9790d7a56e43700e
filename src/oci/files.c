/* Images in archives: an OCI layout, the manifest.json of `docker save`, or both at once. */
#include "base/memory.h"
#include "oci/choice.h"
#include "oci/config.h"
#include "oci/message.h"
#include "oci/resolve.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BLOBS "blobs/sha256/"

struct archive {
    struct oci_source source;
    struct oci_files *files;
    struct platform platform;
    const char *tag, *name;
    bool is_incomplete;
};

static char *blob_path(const struct digest *digest) {
    char path[sizeof BLOBS + sizeof digest->hex];
    snprintf(path, sizeof path, BLOBS "%s", digest->hex);
    return must_strdup(path);
}

static int read_file(char **out, size_t *size, struct oci_files *files, const char *path, size_t max, dsec_error *err) {
    int code = files->read(out, size, files, path, max, err);
    if (code == -ENOENT) return error_set(err, code, "the archive lacks %.200s", path);
    if (code == -E2BIG) return error_set(err, code, "%.200s is longer than the limit of %zu bytes", path, max);
    return code < 0 ? error_code(err) : 0;
}

static int read_json(json_t **out, struct oci_files *files, const char *path, dsec_error *err) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    int code = read_file(&text, &size, files, path, OCI_MANIFEST_MAX, err);
    return code < 0 ? code : json_parse(out, text, size, path, err);
}

static int refuse_content(const char *path, dsec_error *err) {
    return error_set(err, -EINVAL, "%.200s is damaged: it does not match its digest", path);
}

static int get_blob(struct buffer *out, struct oci_source *source, const struct oci_descriptor *blob, bool is_manifest,
                    dsec_error *err) {
    struct archive *archive = CONTAINER_OF(source, struct archive, source);
    AUTO_FREE char *path = blob_path(&blob->digest);
    AUTO_FREE char *data = NULL;
    size_t size = 0;
    int code = read_file(&data, &size, archive->files, path, is_manifest ? OCI_MANIFEST_MAX : OCI_CONFIG_MAX, err);
    if (code == -ENOENT) archive->is_incomplete = true;
    if (code < 0) return code;
    struct digest actual;
    digest_of_bytes(&actual, data, size);
    if (!digest_equal(&actual, &blob->digest)) return refuse_content(path, err);
    if (size != blob->size_bytes)
        return error_set(err, -EINVAL, "%s has a size of %zu bytes, not the %" PRIu64 " stated for it", path, size,
                         blob->size_bytes);
    buffer_append(out, data, size);
    return 0;
}

static int resolve_layout(struct oci_image *out, struct archive *archive, dsec_error *err) {
    AUTO_JSON json_t *index = NULL;
    AUTO_JSON json_t *chosen = NULL;
    if (read_json(&index, archive->files, "index.json", err) == -ENOENT) archive->is_incomplete = true;
    if (!index || oci_choose(&chosen, json_member(index, "manifests"), archive->tag, archive->name, err) < 0)
        return error_code(err);
    AUTO_JSON json_t *narrowed = json_pack("{s:O}", "manifests", chosen);
    int code = oci_resolve(out, &archive->source, narrowed, &(struct digest){0}, &archive->platform, err);
    for (size_t i = 0; code == 0 && i < out->layer_count; i++) out->layers[i].path = blob_path(&out->layers[i].digest);
    return code;
}

/* Gives the path without any leading "./". */
static int read_path(const char **out, json_t *value, dsec_error *err) {
    const char *path = json_whole_string(value);
    if (!path || !*path) return error_set(err, -EINVAL, "manifest.json has something else where a path belongs");
    while (strncmp(path, "./", 2) == 0) path += 2;
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 0 || (length == 2 && strncmp(part, "..", 2) == 0))
            return error_set(err, -EINVAL, "the path \"%.200s\" in manifest.json escapes the archive", path);
        part += length;
    }
    *out = path;
    return 0;
}

/* Tools call the config HEX.json, sha256:HEX or blobs/sha256/HEX. Any other name promises nothing. */
static bool matches_name(const struct digest *actual, const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !strchr("/:", name[-1])) name--;
    size_t length = strlen(actual->hex);
    return strspn(name, "0123456789abcdef") != length || strncmp(name, actual->hex, length) == 0;
}

static int resolve_saved(struct oci_image *out, struct archive *archive, dsec_error *err) {
    AUTO_JSON json_t *entries = NULL;
    AUTO_JSON json_t *chosen = NULL;
    if (read_json(&entries, archive->files, "manifest.json", err) == -ENOENT) archive->is_incomplete = true;
    if (!entries || oci_choose(&chosen, entries, archive->tag, archive->name, err) < 0) return error_code(err);
    json_t *entry = json_array_get(chosen, 0), *layers = json_member(entry, "Layers");
    const char *path = "";
    AUTO_FREE char *config = NULL;
    size_t size = 0;
    int code = read_path(&path, json_member(entry, "Config"), err);
    if (code == 0) code = read_file(&config, &size, archive->files, path, OCI_CONFIG_MAX, err);
    if (code == -ENOENT) archive->is_incomplete = true;
    if (code < 0) return code;
    struct digest origin;
    digest_of_bytes(&origin, config, size);
    if (!matches_name(&origin, path)) return refuse_content(path, err);
    AUTO_OCI_IMAGE struct oci_image image = {0};
    if (oci_config_parse(&image, config, size, &archive->platform, json_array_size(layers), err) < 0)
        return error_code(err);
    for (size_t i = 0; i < image.layer_count; i++) {
        if (read_path(&path, json_array_get(layers, i), err) < 0) return error_code(err);
        image.layers[i].path = must_strdup(path);
    }
    image.origin = origin;
    *out = image;
    image = (struct oci_image){0};
    return 0;
}

static bool holds_layout(struct oci_files *files) {
    dsec_error ignored;
    AUTO_JSON json_t *marker = NULL;
    if (read_json(&marker, files, "oci-layout", &ignored) == 0 && json_member(marker, "imageLayoutVersion"))
        return true;
    /* Some tools leave the marker out. An index whose first manifest is there too is no coincidence. */
    AUTO_JSON json_t *index = NULL;
    AUTO_JSON json_t *manifest = NULL;
    struct digest first;
    if (read_json(&index, files, "index.json", &ignored) < 0 ||
        !digest_parse(&first, json_text(json_array_get(json_member(index, "manifests"), 0), "digest")))
        return false;
    AUTO_FREE char *path = blob_path(&first);
    return read_json(&manifest, files, path, &ignored) != -ENOENT;
}

static bool holds_saved(struct oci_files *files) {
    dsec_error ignored;
    AUTO_JSON json_t *entries = NULL;
    if (read_json(&entries, files, "manifest.json", &ignored) < 0) return false;
    json_t *first = json_array_get(entries, 0);
    return json_is_string(json_object_get(first, "Config")) && json_object_get(first, "Layers");
}

/* Every `docker save` of tagged images writes this: {REPOSITORY: {TAG: ID}}. It gives away one whose manifest.json is
 * damaged or, before Docker 1.10, missing, which must not pass for a root filesystem. */
static bool holds_repositories(struct oci_files *files) {
    dsec_error ignored;
    AUTO_JSON json_t *repositories = NULL;
    if (read_json(&repositories, files, "repositories", &ignored) < 0) return false;
    json_t *tags = json_object_iter_value(json_object_iter(repositories));
    const char *id = json_whole_string(json_object_iter_value(json_object_iter(tags)));
    struct digest parsed;
    return id && digest_parse_hex(&parsed, id);
}

bool oci_files_hold_image(struct oci_files *files) {
    return holds_layout(files) || holds_saved(files) || holds_repositories(files);
}

/* Where there are both, manifest.json comes first, as for `docker load`: some versions of Docker write an index.json
 * that is empty, omits images, or has the layers out of order. But only the index knows of several platforms and
 * variants. */
static int resolve_archive(struct oci_image *out, struct archive *archive, dsec_error *err) {
    if (!holds_layout(archive->files)) return resolve_saved(out, archive, err);
    if (!holds_saved(archive->files)) return resolve_layout(out, archive, err);
    bool wants_variant = *archive->platform.variant;
    int code = (wants_variant ? resolve_layout : resolve_saved)(out, archive, err);
    if (code != -ENOENT && code != -EINVAL) return code;
    struct archive other = *archive;
    dsec_error ignored = {0};
    return (wants_variant ? resolve_saved : resolve_layout)(out, &other, &ignored) == 0 ? 0 : code;
}

int oci_files_resolve(struct oci_image *out, struct oci_files *files, const char *platform, const char *tag,
                      const char *name, dsec_error *err) {
    struct archive archive = {.source = {get_blob}, .files = files, .tag = tag, .name = name};
    int code = platform_parse(&archive.platform, platform, err);
    if (code == 0) code = resolve_archive(out, &archive, err);
    if (code == -ENOENT && archive.is_incomplete) code = err->code = -EINVAL;
    if (code < 0) oci_message_scrub(err);
    return code;
}
