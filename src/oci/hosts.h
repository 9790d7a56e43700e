/* What the node's settings say about a host: whether it needs TLS, which proxy leads to it, and who vouches for it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

struct host {
    char name[256]; /* in lower case; an IPv6 address has no brackets */
    unsigned port;  /* the scheme's, where the URL has none */
    bool is_tls;
};

/* Takes only http and https. */
bool host_of_url(struct host *out, const char *url);
bool host_equal(const struct host *left, const struct host *right);
bool host_is_loopback(const struct host *host);

/* `list` has HOST, HOST:PORT and ADDRESS/BITS between commas. */
bool host_is_listed(const struct host *host, const char *list);
int host_list_check(const char *list, dsec_error *err);

/* From the environment, by Go's rules, which are Docker's. "" for none. */
const char *host_proxy(const struct host *host);

/* Appends the PEM of $SSL_CERT_FILE and of `directory`/HOST[:PORT]/NAME.crt. */
int host_read_authorities(struct buffer *out, const struct host *host, const char *directory, dsec_error *err);
