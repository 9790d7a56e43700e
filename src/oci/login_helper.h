/* Docker's credential helpers: programs that keep logins in a keychain, or get them from a cloud. */
#pragma once

#include "oci/json.h"

/* Runs `docker-credential-NAME get` with the caller's environment. Gives its answer, an object with Username and
 * Secret, or NULL if it knows no login for `server` or is not installed. */
int login_helper_ask(json_t **out, const char *name, const char *server, dsec_error *err);
