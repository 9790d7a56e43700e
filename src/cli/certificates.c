#include "cli/certificates.h"

#include "base/memory.h"
#include "base/random.h"
#include "cli/allocate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum {
    AUTHORITY_DAYS = 20 * 365,
    HOST_DAYS = 10 * 365,
    BACKDATED_DAYS = 1, /* for machines whose clocks are behind this one's */
};

struct extension {
    int nid;
    const char *value;
};

static int fail(const char *doing, dsec_error *err) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    return error_set(err, -EIO, "%s: %s", doing, reason ? reason : "OpenSSL gives no reason");
}

void identity_fini(struct identity *identity) {
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
}

/* gRPC, etcd and libcurl all take P-256. */
int identity_make_key(struct identity *identity, dsec_error *err) {
    identity->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    return identity->key ? 0 : fail("make a key", err);
}

/* It has no common name: etcd's gateway refuses a client that has one once etcd has users of its own. */
static bool set_subject(X509 *certificate, const char *unit) {
    X509_NAME *name = X509_get_subject_name(certificate);
    return X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC, (const unsigned char *)"dsec", -1, -1, 0) &&
           X509_NAME_add_entry_by_txt(name, "OU", MBSTRING_ASC, (const unsigned char *)unit, -1, -1, 0);
}

static bool add_extension(X509 *certificate, X509 *issuer, struct extension wanted) {
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, wanted.nid, wanted.value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* `issuer` may be the identity itself. */
static int certify(struct identity *identity, const struct identity *issuer, const char *unit, int days,
                   const struct extension *extensions, size_t count, dsec_error *err) {
    uint64_t serial;
    random_bytes(&serial, sizeof serial);
    X509 *c = identity->certificate = X509_new();
    bool is_made = c && X509_set_version(c, X509_VERSION_3) &&
                   ASN1_INTEGER_set_uint64(X509_get_serialNumber(c), serial | 1) &&
                   X509_time_adj_ex(X509_getm_notBefore(c), -BACKDATED_DAYS, 0, NULL) &&
                   X509_time_adj_ex(X509_getm_notAfter(c), days, 0, NULL) && X509_set_pubkey(c, identity->key) &&
                   set_subject(c, unit) && X509_set_issuer_name(c, X509_get_subject_name(issuer->certificate));
    for (size_t i = 0; is_made && i < count; i++) is_made = add_extension(c, issuer->certificate, extensions[i]);
    return is_made && X509_sign(c, issuer->key, EVP_sha256()) > 0 ? 0 : fail("make a certificate", err);
}

int identity_certify_authority(struct identity *authority, dsec_error *err) {
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
    };
    return certify(authority, authority, "cluster authority", AUTHORITY_DAYS, extensions, COUNT_OF(extensions), err);
}

/* etcd shows its server's certificate as a client too, to its peers and to itself. */
int identity_certify_host(struct identity *identity, const struct host_name *host, const struct identity *authority,
                          dsec_error *err) {
    AUTO_FREE char *name = allocate_text("%s:%s", host->is_address ? "IP" : "DNS", host->text);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},   {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},   {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid,issuer"}, {NID_subject_alt_name, name},
    };
    return certify(identity, authority, "host", HOST_DAYS, extensions, COUNT_OF(extensions), err);
}

int identity_check(const struct identity *identity, const struct identity *authority, dsec_error *err) {
    if (identity->key && X509_check_private_key(identity->certificate, identity->key) != 1)
        return error_set(err, -EINVAL, "does not belong to the key beside it");
    if (identity == authority && X509_check_ca(authority->certificate) == 0)
        return error_set(err, -EINVAL, "is not an authority's certificate");
    if (identity != authority && X509_verify(identity->certificate, X509_get0_pubkey(authority->certificate)) != 1)
        return error_set(err, -EINVAL, "is from another authority");
    if (X509_cmp_current_time(X509_get0_notAfter(identity->certificate)) <= 0)
        return error_set(err, -EINVAL, "has expired");
    return 0;
}

bool identity_read_pem(struct identity *identity, enum identity_part part, const char *pem) {
    char no_password[] = ""; /* without one, OpenSSL would ask at the terminal */
    BIO *text = BIO_new_mem_buf(pem, -1);
    bool is_read =
        text && (part == PART_KEY ? PEM_read_bio_PrivateKey(text, &identity->key, NULL, no_password) != NULL
                                  : PEM_read_bio_X509(text, &identity->certificate, NULL, no_password) != NULL);
    BIO_free(text);
    return is_read;
}

int identity_write_pem(char **out, const struct identity *identity, enum identity_part part, dsec_error *err) {
    BIO *text = BIO_new(BIO_s_mem());
    bool is_written =
        text && (part == PART_KEY ? PEM_write_bio_PrivateKey(text, identity->key, NULL, NULL, 0, NULL, NULL)
                                  : PEM_write_bio_X509(text, identity->certificate));
    char *data = NULL;
    long size = is_written ? BIO_get_mem_data(text, &data) : 0;
    if (is_written) *out = allocate_text("%.*s", (int)size, data);
    BIO_free(text);
    return is_written ? 0 : fail("write PEM", err);
}
