#include "cli/logins.h"

#include "base/clock.h"
#include "cli/allocate.h"
#include "oci/login.h"
#include "oci/reference.h"

#include <stdlib.h>
#include <string.h>

/* Helpers hand out tokens that expire, and a long list takes hours. */
enum { KEPT_FOR_S = 60 };

struct login {
    struct login *next;
    char registry[REFERENCE_PART_MAX + 1];
    struct registry_login found;
    dsec_error failure;
    uint64_t expires_ns;
};

static struct login *login_of(struct login **cache, const struct reference *reference) {
    while (*cache && strcmp((*cache)->registry, reference->registry) != 0) cache = &(*cache)->next;
    if (*cache) return *cache;
    *cache = allocate_zeroed(sizeof **cache);
    memcpy((*cache)->registry, reference->registry, sizeof reference->registry);
    return *cache;
}

int logins_fill(dsec_pull_opts *opts, struct login **cache, const char *reference, dsec_error *err) {
    struct reference parsed;
    int code = reference_parse(&parsed, reference, err);
    if (code < 0) return code;
    struct login *login = login_of(cache, &parsed);
    if (clock_monotonic_ns() >= login->expires_ns) {
        registry_login_fini(&login->found);
        login->failure.code = registry_login_find(&login->found, NULL, reference, true, &login->failure);
        login->expires_ns = clock_monotonic_ns() + KEPT_FOR_S * NS_PER_S;
    }
    if (login->failure.code < 0) return error_set(err, login->failure.code, "%s", login->failure.message);
    opts->username = login->found.username;
    opts->password = login->found.password;
    opts->identity_token = login->found.identity_token;
    return 0;
}

void logins_free(struct login *cache) {
    for (struct login *next; cache; cache = next) {
        next = cache->next;
        registry_login_fini(&cache->found);
        free(cache);
    }
}
