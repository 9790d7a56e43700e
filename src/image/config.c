#include "image/config.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

enum { CONFIG_MAX = 256 * 1024 };

static bool measure_text(size_t *size, const char *text) {
    *size += strlen(text) + 1;
    return text_is_clean(text, strlen(text));
}

static bool measure_words(size_t *size, const struct oci_words *words) {
    for (size_t i = 0; i < words->count; i++)
        if (!measure_text(size, words->items[i])) return false;
    return true;
}

int image_config_check(const struct image_config *config, dsec_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < config->env.count; i++)
        if (*config->env.items[i] == '=' || !strchr(config->env.items[i], '='))
            return error_set(err, -EINVAL, "the image's variable \"%.100s\" is not NAME=VALUE", config->env.items[i]);
    if (!measure_words(&size, &config->env) || !measure_words(&size, &config->entrypoint) ||
        !measure_words(&size, &config->cmd) || !measure_text(&size, config->cwd) || !measure_text(&size, config->user))
        return error_set(err, -EINVAL, "the image's variables, command, directory and user must be UTF-8");
    if (*config->cwd && *config->cwd != '/')
        return error_set(err, -EINVAL, "the image's working directory \"%.100s\" is not absolute", config->cwd);
    if (size > CONFIG_MAX)
        return error_set(err, -E2BIG, "the image's variables, command, directory and user exceed %d bytes", CONFIG_MAX);
    return 0;
}

int image_labels_check(struct oci_words labels, dsec_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < labels.count; i++)
        if (*labels.items[i] == '=' || !strchr(labels.items[i], '=') || !measure_text(&size, labels.items[i]))
            return error_set(err, -EINVAL, "the image's label \"%.100s\" is not KEY=VALUE", labels.items[i]);
    return size > CONFIG_MAX ? error_set(err, -E2BIG, "the image's labels exceed %d bytes", CONFIG_MAX) : 0;
}

static void add_word(struct oci_words *words, const char *word) {
    words->items = must_realloc(words->items, (words->count + 1) * sizeof *words->items);
    words->items[words->count++] = must_strdup(word);
}

void image_words_add(struct oci_words *words, const struct oci_words *more) {
    for (size_t i = 0; i < more->count; i++) add_word(words, more->items[i]);
}

static void overlay_text(char **text, const char *upper) {
    if (*text && !*upper) return;
    free(*text);
    *text = must_strdup(upper);
}

void image_config_overlay(struct image_config *config, const struct image_config *upper) {
    image_words_add(&config->env, &upper->env);
    /* As in a Dockerfile, a new entrypoint drops the arguments that were meant for the old one. */
    if (upper->entrypoint.count > 0) oci_words_fini(&config->entrypoint);
    if (upper->entrypoint.count > 0 || upper->cmd.count > 0) oci_words_fini(&config->cmd);
    image_words_add(&config->entrypoint, &upper->entrypoint);
    image_words_add(&config->cmd, &upper->cmd);
    overlay_text(&config->cwd, upper->cwd);
    overlay_text(&config->user, upper->user);
}

void image_config_fini(struct image_config *config) {
    oci_words_fini(&config->env);
    oci_words_fini(&config->entrypoint);
    oci_words_fini(&config->cmd);
    free(config->cwd);
    free(config->user);
}

json_t *image_words_to_json(const struct oci_words *words) {
    json_t *array = json_array();
    for (size_t i = 0; i < words->count; i++)
        if (json_array_append_new(array, json_string(words->items[i])) < 0) abort();
    return array;
}

json_t *image_config_to_json(const struct image_config *config) {
    return json_pack("{s:o, s:o, s:o, s:s, s:s}", "env", image_words_to_json(&config->env), "entrypoint",
                     image_words_to_json(&config->entrypoint), "cmd", image_words_to_json(&config->cmd), "cwd",
                     config->cwd, "user", config->user);
}

bool image_words_from_json(struct oci_words *out, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *word = json_string_value(json_array_get(array, i));
        if (!word) return false;
        add_word(out, word);
    }
    return true;
}

bool image_config_from_json(struct image_config *out, const json_t *json) {
    const char *cwd = json_string_value(json_object_get(json, "cwd"));
    const char *user = json_string_value(json_object_get(json, "user"));
    *out = (struct image_config){.cwd = must_strdup(cwd ? cwd : ""), .user = must_strdup(user ? user : "")};
    return cwd && user && image_words_from_json(&out->env, json_object_get(json, "env")) &&
           image_words_from_json(&out->entrypoint, json_object_get(json, "entrypoint")) &&
           image_words_from_json(&out->cmd, json_object_get(json, "cmd"));
}
