#include "oci/login.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "oci/json.h"
#include "oci/login_helper.h"
#include "oci/reference.h"

#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { CONFIG_MAX = MIB };

/* Docker files the Hub's login under the address of a service that is long gone. */
#define HUB_KEY "https://index.docker.io/v1/"
/* A helper's user name for a secret that is an identity token. */
#define TOKEN_USER "<token>"

/* Leaves "" if there is no home to look in. */
static void default_path(char out[PATH_MAX]) {
    const char *directory = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
    if (directory && *directory) {
        snprintf(out, PATH_MAX, "%s/config.json", directory);
        return;
    }
    const struct passwd *user = home && *home ? NULL : getpwuid(getuid());
    if (user) home = user->pw_dir;
    if (home && *home) snprintf(out, PATH_MAX, "%s/.docker/config.json", home);
}

/* Leaves NULL for a file that is missing or blank. */
static int load_config(json_t **out, const char *path, dsec_error *err) {
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT || errno == ENOTDIR ? 0 : error_errno(err, "open %s", path);
    AUTO_FREE char *text = must_realloc(NULL, CONFIG_MAX + 1);
    ssize_t size = fd_read_all(fd, text, CONFIG_MAX + 1);
    if (size < 0) return error_errno(err, "read %s", path);
    if (size > CONFIG_MAX) return error_set(err, -E2BIG, "%s is longer than %d bytes", path, CONFIG_MAX);
    text[size] = '\0';
    if (strspn(text, " \t\r\n") == (size_t)size) return 0;
    if (json_parse(out, text, (size_t)size, path, err) < 0) return -EINVAL;
    return json_is_object(*out) ? 0 : error_set(err, -EINVAL, "%s is not a JSON object", path);
}

static const char *server_key(const char *registry) {
    return strcmp(registry, DOCKER_HUB) == 0 ? HUB_KEY : registry;
}

/* The exact key wins. Others may have a scheme before the host, and a path after it. */
static json_t *entry_for(json_t *table, const char *registry) {
    json_t *entry = json_object_get(table, server_key(registry));
    for (void *at = json_object_iter(table); at && !entry; at = json_object_iter_next(table, at)) {
        const char *key = json_object_iter_key(at), *scheme_end = strstr(key, "://");
        if (scheme_end) key = scheme_end + strlen("://");
        char host[REFERENCE_PART_MAX + 1];
        if (reference_parse_registry(host, key, strcspn(key, "/")) && strcmp(host, registry) == 0)
            entry = json_object_iter_value(at);
    }
    return entry;
}

/* Decodes in place, and refuses a NUL. Line breaks are skipped, since base64(1) wraps its output. */
static bool base64_decode(char *text) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *out = text;
    unsigned bits = 0, count = 0;
    for (; *text && *text != '='; text++) {
        if (*text == '\r' || *text == '\n') continue;
        const char *digit = strchr(alphabet, *text);
        if (!digit) return false;
        bits = bits << 6 | (unsigned)(digit - alphabet);
        count += 6;
        if (count < CHAR_BIT) continue;
        count -= CHAR_BIT;
        if (!(*out++ = (char)(bits >> count))) return false;
    }
    bool is_whole = count != 6 && !text[strspn(text, "=\r\n")];
    *out = '\0';
    return is_whole;
}

static void login_init(struct registry_login *login, const char *username, const char *password, const char *token) {
    *login = (struct registry_login){must_strdup(username), must_strdup(password), must_strdup(token)};
}

static int login_from_entry(struct registry_login *out, json_t *entry, const char *registry, const char *path,
                            dsec_error *err) {
    const char *token = json_text(entry, "identitytoken");
    AUTO_FREE char *pair = must_strdup(json_text(entry, "auth"));
    if (!*pair) {
        login_init(out, json_text(entry, "username"), json_text(entry, "password"), token);
        return 0;
    }
    char *colon = base64_decode(pair) && text_is_clean(pair, strlen(pair)) ? strchr(pair, ':') : NULL;
    if (!colon) return error_set(err, -EINVAL, "%s: \"auth\" for %s is not USER:PASSWORD in base64", path, registry);
    *colon = '\0';
    login_init(out, pair, colon + 1, token);
    return 0;
}

int registry_login_for_host(struct registry_login *out, const char *config_path, const char *registry, bool run_helpers,
                            dsec_error *err) {
    char usual_path[PATH_MAX] = "";
    if (!config_path) default_path(usual_path);
    const char *path = config_path ? config_path : usual_path;
    AUTO_JSON json_t *config = NULL;
    int code = load_config(&config, path, err);
    if (code < 0) return code;

    const char *helper = json_whole_string(entry_for(json_member(config, "credHelpers"), registry));
    if (!helper) helper = json_text(config, "credsStore");
    AUTO_JSON json_t *answer = NULL;
    if (run_helpers && *helper) code = login_helper_ask(&answer, helper, server_key(registry), err);
    if (code < 0) return code;
    const char *username = json_text(answer, "Username"), *secret = json_text(answer, "Secret");
    if (!*secret) return login_from_entry(out, entry_for(json_member(config, "auths"), registry), registry, path, err);
    if (strcmp(username, TOKEN_USER) == 0)
        login_init(out, "", "", secret);
    else
        login_init(out, username, secret, "");
    return 0;
}

int registry_login_find(struct registry_login *out, const char *config_path, const char *reference, bool run_helpers,
                        dsec_error *err) {
    struct reference parsed;
    int code = reference_parse(&parsed, reference, err);
    return code < 0 ? code : registry_login_for_host(out, config_path, parsed.registry, run_helpers, err);
}

void registry_login_fini(struct registry_login *login) {
    free(login->username);
    free(login->password);
    free(login->identity_token);
    *login = (struct registry_login){0};
}
