/* One server that may have an image: its registry, or a mirror. It keeps its own credentials and its own token. */
#pragma once

#include "oci/http.h"
#include "oci/login.h"
#include "oci/oci.h"
#include "oci/reference.h"

struct endpoint {
    char host[REFERENCE_PART_MAX + 1]; /* HOST[:PORT] */
    char prefix[256];                  /* of its paths: "" or "/..." */
    bool may_use_tls, may_use_plain;   /* both, until a server on an insecure host has answered */
    bool is_insecure, is_mirror, was_reached;
    struct registry_login login;
    char *authorization;
};

struct endpoint_request {
    const char *repository;
    const char *kind, *name; /* "manifests" or "blobs", and a tag or a digest */
    const char *accept;
    struct download *download;
};

/* Logs in and retries as needed, and checks the download against its size and digest. Gives the digest. */
int endpoint_get(struct digest *out, struct endpoint *endpoint, struct http_client *client,
                 const struct endpoint_request *request, dsec_error *err);
void endpoint_fini(struct endpoint *endpoint);
