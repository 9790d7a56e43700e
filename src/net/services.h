/* The operator's named services, as docs/services.md describes them. They never change, and any thread may use them.
 * Every function takes NULL for none. */
#pragma once

#include "base/error.h"
#include "net/rules.h"

enum { SERVICES_MAX = 64, SERVICE_HOSTS_MAX = 16, SERVICE_VARIABLES_MAX = 32 };

/* One name inside, and where its requests go. */
struct service_host {
    char *name;
    char *upstream;      /* a URL that ends with a slash and holds no credentials */
    char *authorization; /* the header's value, or NULL */
};

struct service {
    char *name;
    struct service_host hosts[SERVICE_HOSTS_MAX];
    size_t host_count;
    char *variables[SERVICE_VARIABLES_MAX]; /* NAME=VALUE */
    size_t variable_count;
    char *methods;             /* separated by commas */
    char *proxy;               /* a URL without credentials, or NULL */
    char *proxy_authorization; /* or NULL */
    char *certificates;        /* PEM, trusted beside the machine's authorities; or NULL */
    bool rewrites;             /* links in pages */
    uint32_t timeout_s;
};

struct services;

/* Blocks. Also reads the files that it names. -EINVAL names the line that is wrong. */
int services_read(struct services **out, const char *path, dsec_error *err);
void services_free(struct services *services);

/* For another process, which need not be able to read those files. The text holds the secrets; the caller frees it. */
char *services_to_text(const struct services *services);
int services_from_text(struct services **out, const char *text, dsec_error *err);

const struct service *services_find(const struct services *services, const char *name);
/* The service that has this name inside, which is in lower case without a final dot. `host` may be NULL. */
const struct service *services_find_host(const struct services *services, const char *name,
                                         const struct service_host **host);

/* -EINVAL quotes a rule whose service is not among these. */
int services_check_policy(const struct services *services, const struct policy *policy, dsec_error *err);

/* NAME=VALUE for each variable of the services that the policy allows; of two with one name, the earlier in the file.
 * The caller frees the array, and borrows its strings. */
const char **services_variables(size_t *count, const struct services *services, const struct policy *policy);
