#include "image/manifest.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MANIFEST_FILE "manifest.json"
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

int image_name_check(const char *name, dsec_error *err) {
    size_t length = strlen(name);
    if (length <= IMAGE_NAME_MAX && strspn(name, ALPHANUMERIC) > 0 && strspn(name, ALPHANUMERIC "._-/:@") == length)
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.100s\" is not an image name: use 1 to %d of A-Z a-z 0-9 . _ - / : @, "
                     "starting with a letter or digit",
                     name, IMAGE_NAME_MAX);
}

int image_config_check(const struct image_config *config, dsec_error *err) {
    size_t size = strlen(config->cwd) + strlen(config->user);
    bool is_text = text_is_clean(config->cwd, strlen(config->cwd)) && text_is_clean(config->user, strlen(config->user));
    for (size_t i = 0; i < config->env_count; i++) {
        const char *variable = config->env[i];
        if (*variable == '=' || !strchr(variable, '='))
            return error_set(err, -EINVAL, "the image's variable \"%.100s\" is not NAME=VALUE", variable);
        is_text = is_text && text_is_clean(variable, strlen(variable));
        size += strlen(variable) + 1;
    }
    if (!is_text) return error_set(err, -EINVAL, "the image's variables, directory and user must be UTF-8");
    if (*config->cwd && *config->cwd != '/')
        return error_set(err, -EINVAL, "the image's working directory \"%.100s\" is not absolute", config->cwd);
    if (size > IMAGE_CONFIG_MAX)
        return error_set(err, -E2BIG, "the image's variables, directory and user exceed %d bytes", IMAGE_CONFIG_MAX);
    return 0;
}

/* The part of a manifest that the image's digest covers. */
static json_t *content_of(const struct manifest *m) {
    const struct image_config *config = &m->info.config;
    json_t *layers = json_array(), *env = json_array();
    int failed = 0;
    for (size_t i = 0; i < m->layer_count; i++)
        failed |= json_array_append_new(layers, json_pack("{s:s, s:s+, s:I}", "type", "erofs", "digest", DIGEST_PREFIX,
                                                          m->layers[i].digest.hex, "size",
                                                          (json_int_t)m->layers[i].size_bytes));
    for (size_t i = 0; i < config->env_count; i++) failed |= json_array_append_new(env, json_string(config->env[i]));
    json_t *content = json_pack("{s:o, s:{s:o, s:s, s:s}}", "layers", layers, "config", "env", env, "cwd", config->cwd,
                                "user", config->user);
    if (failed || !content) abort(); /* the strings were checked, so memory ran out */
    return content;
}

static char *to_text(const json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) abort();
    return text;
}

void manifest_init(struct manifest *m, const char *name, const struct image_config *config, int64_t created_unix_ms,
                   const struct manifest_layer *layers, size_t layer_count) {
    *m = (struct manifest){.info = {.name = must_strdup(name), .created_unix_ms = created_unix_ms},
                           .layers = must_copy(layers, layer_count * sizeof *layers),
                           .layer_count = layer_count};
    m->info.config = (struct image_config){must_calloc(config->env_count, sizeof(char *)), config->env_count,
                                           must_strdup(config->cwd), must_strdup(config->user)};
    for (size_t i = 0; i < config->env_count; i++) m->info.config.env[i] = must_strdup(config->env[i]);
    for (size_t i = 0; i < layer_count; i++) m->info.size_bytes += layers[i].size_bytes;

    json_auto_t *content = content_of(m);
    AUTO_FREE char *text = to_text(content);
    struct digest digest;
    digest_of_bytes(&digest, text, strlen(text));
    snprintf(m->info.digest, sizeof m->info.digest, DIGEST_PREFIX "%s", digest.hex);
}

int manifest_write(const struct manifest *m, int dir_fd, dsec_error *err) {
    json_auto_t *json = content_of(m);
    if (json_object_update_new(json,
                               json_pack("{s:i, s:s, s:s, s:I}", "format", IMAGE_FORMAT, "name", m->info.name, "digest",
                                         m->info.digest, "created_unix_ms", (json_int_t)m->info.created_unix_ms)) < 0)
        abort();
    AUTO_FREE char *text = to_text(json);
    return file_replace(dir_fd, MANIFEST_FILE, text, strlen(text), 0600, err);
}

static bool parse_layer(struct manifest_layer *out, json_t *json) {
    const char *type, *digest;
    json_int_t size;
    if (json_unpack(json, "{s:s, s:s, s:I}", "type", &type, "digest", &digest, "size", &size) < 0) return false;
    out->size_bytes = (uint64_t)size;
    return strcmp(type, "erofs") == 0 && size > 0 && digest_parse(&out->digest, digest);
}

static bool parse(struct manifest *out, json_t *json) {
    const char *name, *digest;
    json_int_t created;
    json_t *listed, *variables;
    struct image_config config;
    if (json_unpack(json, "{s:s, s:s, s:I, s:o, s:{s:o, s:s, s:s}}", "name", &name, "digest", &digest,
                    "created_unix_ms", &created, "layers", &listed, "config", "env", &variables, "cwd", &config.cwd,
                    "user", &config.user) < 0)
        return false;
    size_t layer_count = json_array_size(listed);
    AUTO_FREE struct manifest_layer *layers = must_calloc(layer_count, sizeof *layers);
    for (size_t i = 0; i < layer_count; i++)
        if (!parse_layer(&layers[i], json_array_get(listed, i))) return false;
    config.env_count = json_array_size(variables);
    AUTO_FREE char **env = must_calloc(config.env_count, sizeof *env);
    for (size_t i = 0; i < config.env_count; i++)
        if (json_unpack(json_array_get(variables, i), "s", &env[i]) < 0) return false;
    config.env = env;
    manifest_init(out, name, &config, created, layers, layer_count);
    if (layer_count > 0 && strcmp(digest, out->info.digest) == 0) return true;
    manifest_fini(out);
    return false;
}

static size_t on_text_wanted(void *text, size_t size, void *fd) {
    return (size_t)fd_read_all(*(int *)fd, text, size);
}

int manifest_read(struct manifest *out, int dir_fd, dsec_error *err) {
    AUTO_FD int fd = openat(dir_fd, MANIFEST_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open its manifest");
    /* json_loadfd would make a system call for every byte. */
    json_auto_t *json = json_load_callback(on_text_wanted, &fd, 0, NULL);
    json_int_t format = json_integer_value(json_object_get(json, "format"));
    if (format > IMAGE_FORMAT)
        return error_set(err, -ENOTSUP, "its manifest has format %lld, which needs a later dsecd", format);
    if (format != IMAGE_FORMAT || !parse(out, json))
        return error_set(err, -EIO, "its manifest is damaged; remove the image or import it again");
    return 0;
}

static void info_fini(struct image_info *info) {
    for (size_t i = 0; i < info->config.env_count; i++) free(info->config.env[i]);
    free(info->config.env);
    free(info->config.cwd);
    free(info->config.user);
    free(info->name);
}

struct image_info *manifest_into_info(struct manifest *m) {
    struct image_info *info = must_copy(&m->info, sizeof m->info);
    m->info = (struct image_info){0};
    manifest_fini(m);
    return info;
}

void manifest_fini(struct manifest *m) {
    info_fini(&m->info);
    free(m->layers);
    *m = (struct manifest){0};
}

void image_info_free(struct image_info *info) {
    if (info) info_fini(info);
    free(info);
}
