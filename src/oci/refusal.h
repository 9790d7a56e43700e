#pragma once

#include "oci/http.h"

/* Turns a reply that is no success into an error, in the server's own words, and sets the kind of its setback. */
int refusal_describe(struct http_reply *reply, dsec_error *err);
