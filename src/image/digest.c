#include "image/digest.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

static void to_hex(struct digest *out, const unsigned char sum[SHA256_DIGEST_LENGTH]) {
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++) snprintf(out->hex + 2 * i, 3, "%02x", sum[i]);
}

void digest_of_bytes(struct digest *out, const void *data, size_t size) {
    unsigned char sum[SHA256_DIGEST_LENGTH];
    if (!SHA256(data, size, sum)) abort(); /* only for lack of memory */
    to_hex(out, sum);
}

int digest_of_file(struct digest *out, int fd, dsec_error *err) {
    AUTO_FREE char *block = must_realloc(NULL, MIB);
    unsigned char sum[SHA256_DIGEST_LENGTH];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool hashed = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    ssize_t n = 0;
    while (hashed && (n = fd_read_all(fd, block, MIB)) > 0) hashed = EVP_DigestUpdate(context, block, (size_t)n);
    int code = n < 0 ? error_errno(err, "read the layer") : 0;
    hashed = hashed && EVP_DigestFinal_ex(context, sum, NULL);
    EVP_MD_CTX_free(context);
    if (code < 0) return code;
    if (!hashed) return error_set(err, -EIO, "OpenSSL could not compute SHA-256");
    to_hex(out, sum);
    return 0;
}

bool digest_parse(struct digest *out, const char *text) {
    if (strncmp(text, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) != 0) return false;
    text += strlen(DIGEST_PREFIX);
    return strspn(text, "0123456789abcdef") == sizeof out->hex - 1 && text_copy(out->hex, sizeof out->hex, text);
}
