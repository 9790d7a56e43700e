#include "oci/route.h"

#include "base/memory.h"
#include "base/text.h"
#include "oci/auth.h"
#include "oci/hosts.h"

#include <stdio.h>
#include <string.h>

#define HUB_SERVER "registry-1." DOCKER_HUB
#define PATH_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._~%-"

static void name_server(struct endpoint *e, const char *registry) {
    text_copy(e->host, sizeof e->host, strcmp(registry, DOCKER_HUB) == 0 ? HUB_SERVER : registry);
}

/* [REGISTRY=]URL */
static int parse_mirror(struct endpoint *out, char mirrored[REFERENCE_PART_MAX + 1], const char *item,
                        dsec_error *err) {
    if (strchr(item, '@'))
        return error_set(err, -EINVAL, "a mirror's URL cannot hold a login: put that in the credentials file");
    const char *equals = strchr(item, '='), *url = equals ? equals + 1 : item;
    text_copy(mirrored, REFERENCE_PART_MAX + 1, DOCKER_HUB);
    struct host host;
    if ((equals && !reference_parse_registry(mirrored, item, (size_t)(equals - item))) || !host_of_url(&host, url))
        return error_set(err, -EINVAL, "the mirror \"%.200s\" is not [REGISTRY=]URL, with http:// or https://", item);
    const char *authority = strstr(url, "://") + strlen("://"), *path = strchrnul(authority, '/');
    char server[REFERENCE_PART_MAX + 1];
    *out = (struct endpoint){.may_use_tls = host.is_tls, .may_use_plain = !host.is_tls, .is_mirror = true};
    if (!reference_parse_registry(server, authority, (size_t)(path - authority)) ||
        path[strspn(path, PATH_CHARACTERS)] || !text_copy(out->prefix, sizeof out->prefix, path))
        return error_set(err, -EINVAL, "the mirror \"%.200s\" has more than a host, a port and a short path", item);
    name_server(out, server);
    /* People write the URL both with and without the API's own /v2/. */
    char *end = out->prefix + strlen(out->prefix);
    while (end > out->prefix && end[-1] == '/') *--end = '\0';
    if (end - out->prefix >= 3 && strcmp(end - 3, "/v2") == 0) end[-3] = '\0';
    return 0;
}

static int add_mirrors(struct route *route, const char *list, const char *registry, dsec_error *err) {
    AUTO_FREE char *copy = must_strdup(list);
    size_t count = 0;
    for (char *rest = copy, *item; (item = strsep(&rest, ", \t"));) {
        if (!*item) continue;
        if (++count > ROUTE_MIRRORS_MAX)
            return error_set(err, -EINVAL, "there are more than %d mirrors", ROUTE_MIRRORS_MAX);
        struct endpoint mirror;
        char mirrored[REFERENCE_PART_MAX + 1];
        int code = parse_mirror(&mirror, mirrored, item, err);
        if (code < 0) return code;
        if (strcmp(mirrored, registry) == 0) route->endpoints[route->count++] = mirror;
    }
    return 0;
}

int registry_options_check(const struct registry_options *options, dsec_error *err) {
    struct route unused = {0};
    int code = add_mirrors(&unused, options->mirrors, "", err);
    return code < 0 ? code : host_list_check(options->insecure, err);
}

static bool is_insecure(const struct endpoint *e, const char *list) {
    char url[sizeof "https://" + sizeof e->host];
    snprintf(url, sizeof url, "https://%s", e->host);
    struct host host;
    return !e->may_use_tls || (host_of_url(&host, url) && (host_is_loopback(&host) || host_is_listed(&host, list)));
}

static int find_login(struct endpoint *e, const char *auth_file, dsec_error *err) {
    const char *registry = strcmp(e->host, HUB_SERVER) == 0 ? DOCKER_HUB : e->host;
    if (registry_login_for_host(&e->login, auth_file, registry, false, err) == 0) return 0;
    err->code = -EIO; /* the node's settings are at fault, not the request */
    return error_wrap(err, "read the node's registry credentials");
}

int route_init(struct route *route, const struct registry_options *options, const char *registry,
               const struct registry_credentials *credentials, dsec_error *err) {
    int code = add_mirrors(route, options->mirrors, registry, err);
    if (code < 0) return code;
    struct endpoint *origin = &route->endpoints[route->count++];
    name_server(origin, registry);
    origin->may_use_tls = true;
    origin->may_use_plain = is_insecure(origin, options->insecure);
    if (credentials && credentials_are_given(credentials))
        origin->login = (struct registry_login){must_strdup(credentials->username), must_strdup(credentials->password),
                                                must_strdup(credentials->identity_token)};
    for (struct endpoint *e = route->endpoints; e <= origin; e++) {
        e->is_insecure = is_insecure(e, options->insecure);
        if (!e->login.username && find_login(e, options->auth_file, err) < 0) return error_code(err);
    }
    return 0;
}

void route_fini(struct route *route) {
    for (size_t i = 0; i < route->count; i++) endpoint_fini(&route->endpoints[i]);
    route->count = 0;
}
