/* Finds a registry's credentials as Docker does. This is a target of its own, dsec_oci_login, which needs neither
 * libcurl nor OpenSSL, so that the CLI can read the user's file with the user's rights. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Never NULL after a successful registry_login_find; "" where there is none. */
struct registry_login {
    char *username, *password, *identity_token;
};

/* A `config_path` of NULL means $DOCKER_CONFIG/config.json, or else ~/.docker/config.json. A missing file or entry is
 * no failure. With `run_helpers`, credHelpers and credsStore are honoured by running `docker-credential-NAME get`.
 * Blocks. A bad reference or a damaged file is -EINVAL. */
int registry_login_find(struct registry_login *out, const char *config_path, const char *reference, bool run_helpers,
                        dsec_error *err);
/* The same for a HOST[:PORT] in lower case. */
int registry_login_for_host(struct registry_login *out, const char *config_path, const char *registry, bool run_helpers,
                            dsec_error *err);
/* Accepts a zeroed login. */
void registry_login_fini(struct registry_login *login);
#define AUTO_REGISTRY_LOGIN __attribute__((cleanup(registry_login_fini)))
