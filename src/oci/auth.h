/* Answers a registry's challenge, with a password or with a token from the service that it names. */
#pragma once

#include "oci/http.h"
#include "oci/oci.h"

struct auth_request {
    const char *challenge, *repository;
    const struct registry_credentials *credentials;
    bool is_insecure; /* the registry is, so its token service may be too */
};

/* Gives a malloc'ed value for the Authorization header. -EACCES if the credentials will not do. */
int auth_answer(char **out, struct setback *setback, struct http_client *client, const struct auth_request *request,
                dsec_error *err);
bool credentials_are_given(const struct registry_credentials *credentials);
