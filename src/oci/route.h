/* The servers to ask for a registry's images: its mirrors in order, and then itself. */
#pragma once

#include "oci/endpoint.h"

enum { ROUTE_MIRRORS_MAX = 16 };

struct route {
    struct endpoint endpoints[ROUTE_MIRRORS_MAX + 1];
    size_t count;
};

/* `credentials` go to the registry alone. A mirror has only those under its own name in the options' file.
 * The route must be zeroed, and needs route_fini even after a failure. */
int route_init(struct route *route, const struct registry_options *options, const char *registry,
               const struct registry_credentials *credentials, dsec_error *err);
void route_fini(struct route *route);
