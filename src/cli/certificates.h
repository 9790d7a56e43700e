/* A private certificate authority, and the certificates that it gives to hosts. */
#pragma once

#include "base/error.h"
#include "cli/host_name.h"

#include <openssl/x509.h>

/* A key and the certificate of that key. Either may be NULL. */
struct identity {
    EVP_PKEY *key;
    X509 *certificate;
};

void identity_fini(struct identity *identity);
#define AUTO_IDENTITY __attribute__((cleanup(identity_fini)))

int identity_make_key(struct identity *identity, dsec_error *err);
/* These two give a certificate to an identity that has a key. */
int identity_certify_authority(struct identity *authority, dsec_error *err);
int identity_certify_host(struct identity *identity, const struct host_name *host, const struct identity *authority,
                          dsec_error *err);

/* Whether its certificate is good today, under that authority, and fits its key if it has one. The error's message
 * ends a sentence about the certificate. */
int identity_check(const struct identity *identity, const struct identity *authority, dsec_error *err);

enum identity_part { PART_KEY, PART_CERTIFICATE };

/* False if the text holds no such part, or holds a key that has a password. */
bool identity_read_pem(struct identity *identity, enum identity_part part, const char *pem);
/* The caller frees the text. */
int identity_write_pem(char **out, const struct identity *identity, enum identity_part part, dsec_error *err);
