#include "oci/config.h"

#include "base/memory.h"

#include <string.h>

void oci_words_fini(struct oci_words *words) {
    for (size_t i = 0; i < words->count; i++) free(words->items[i]);
    free(words->items);
    *words = (struct oci_words){0};
}

void oci_image_fini(struct oci_image *image) {
    oci_words_fini(&image->env);
    oci_words_fini(&image->entrypoint);
    oci_words_fini(&image->cmd);
    free(image->cwd);
    free(image->user);
    for (size_t i = 0; i < image->layer_count; i++) free(image->layers[i].path);
    free(image->layers);
    *image = (struct oci_image){0};
}

/* Docker reads a lone string as a list of one word. */
static int read_words(struct oci_words *out, json_t *settings, const char *name, dsec_error *err) {
    json_t *value = json_member(settings, name);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    out->items = must_calloc(count + 1, sizeof *out->items);
    while (out->count < count) {
        const char *word = json_whole_string(json_is_array(value) ? json_array_get(value, out->count) : value);
        if (!word) return error_set(err, -EINVAL, "the image's %s is not a list of strings without NUL", name);
        out->items[out->count++] = must_strdup(word);
    }
    return 0;
}

static int read_string(char **out, json_t *settings, const char *name, dsec_error *err) {
    json_t *value = json_member(settings, name);
    const char *text = value ? json_whole_string(value) : "";
    if (!text) return error_set(err, -EINVAL, "the image's %s is not a string without NUL", name);
    *out = must_strdup(text);
    return 0;
}

/* Keeps the last value of each name, as setenv would, and drops what sets nothing. */
static void settle_variables(struct oci_words *env) {
    AUTO_JSON json_t *places = json_object();
    size_t kept = 0;
    for (size_t i = 0; i < env->count; i++) {
        char *variable = env->items[i];
        size_t length = strcspn(variable, "=");
        env->items[i] = NULL;
        if (length == 0 || !variable[length]) {
            free(variable);
            continue;
        }
        json_t *earlier = json_object_getn(places, variable, length);
        size_t place = earlier ? (size_t)json_integer_value(earlier) : kept++;
        if (!earlier && json_object_setn_new(places, variable, length, json_integer((json_int_t)place)) < 0) abort();
        free(env->items[place]);
        env->items[place] = variable;
    }
    env->count = kept;
}

static int read_settings(struct oci_image *image, json_t *settings, dsec_error *err) {
    if (settings && !json_is_object(settings)) return error_set(err, -EINVAL, "the image's settings are not an object");
    if (read_words(&image->env, settings, "Env", err) < 0 ||
        read_words(&image->entrypoint, settings, "Entrypoint", err) < 0 ||
        read_words(&image->cmd, settings, "Cmd", err) < 0 || read_string(&image->user, settings, "User", err) < 0 ||
        read_string(&image->cwd, settings, "WorkingDir", err) < 0)
        return -EINVAL;
    settle_variables(&image->env);
    /* ENTRYPOINT [""] is how a Dockerfile takes back its base's. */
    if (image->entrypoint.count == 1 && !*image->entrypoint.items[0]) oci_words_fini(&image->entrypoint);
    if (*image->cwd && *image->cwd != '/') {
        size_t size = strlen(image->cwd) + 1;
        image->cwd = must_realloc(image->cwd, size + 1);
        memmove(image->cwd + 1, image->cwd, size);
        *image->cwd = '/';
    }
    return 0;
}

/* Docker only warns of another processor, but then every command fails as if by its own fault. Variants are left
 * alone, since configs often misstate them. */
static int check_platform(json_t *config, const struct platform *wanted, dsec_error *err) {
    struct platform built;
    platform_from_json(&built, config);
    bool names_processor = *built.architecture && strcmp(built.architecture, "unknown") != 0;
    bool names_os = *built.os && strcmp(built.os, "unknown") != 0;
    if ((!names_os || strcmp(built.os, wanted->os) == 0) &&
        (!names_processor || strcmp(built.architecture, wanted->architecture) == 0))
        return 0;
    char built_text[PLATFORM_TEXT_SIZE], wanted_text[PLATFORM_TEXT_SIZE];
    platform_format(built_text, &built);
    platform_format(wanted_text, wanted);
    return error_set(err, -ENOENT, "the image is for the platform %s, not %s", built_text, wanted_text);
}

static int read_diff_ids(struct oci_image *image, json_t *config, size_t layer_count, dsec_error *err) {
    json_t *rootfs = json_member(config, "rootfs"), *ids = json_member(rootfs, "diff_ids");
    if (!json_is_object(rootfs)) return error_set(err, -EINVAL, "the image's config has no rootfs");
    if (json_array_size(ids) != layer_count)
        return error_set(err, -EINVAL, "the image has %zu layers, but its config has %zu diff_ids", layer_count,
                         json_array_size(ids));
    if (layer_count > OCI_LAYERS_MAX)
        return error_set(err, -E2BIG, "the image has %zu layers, and the limit is %d", layer_count, OCI_LAYERS_MAX);
    image->layers = must_calloc(layer_count + 1, sizeof *image->layers);
    image->layer_count = layer_count;
    for (size_t i = 0; i < layer_count; i++) {
        const char *id = json_whole_string(json_array_get(ids, i));
        if (!id || !digest_parse(&image->layers[i].diff_id, id))
            return error_set(err, -EINVAL, "the diff_id of layer %zu is not a SHA-256 digest", i + 1);
    }
    return 0;
}

int oci_config_parse(struct oci_image *out, const void *data, size_t size, const struct platform *platform,
                     size_t layer_count, dsec_error *err) {
    AUTO_JSON json_t *config = NULL;
    struct oci_image image = {0};
    int code = json_parse(&config, data, size, "the image's config", err);
    if (code == 0) code = check_platform(config, platform, err);
    if (code == 0) code = read_diff_ids(&image, config, layer_count, err);
    if (code == 0) code = read_settings(&image, json_member(config, "config"), err);
    if (code == 0)
        *out = image;
    else
        oci_image_fini(&image);
    return code;
}
