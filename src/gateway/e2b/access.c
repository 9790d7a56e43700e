/* Who a request is from. The daemon keeps no table of access tokens: each is the caller's own key, sealed. So any node
 * can open it, and revoking the key ends it. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/text.h"
#include "gateway/e2b/private.h"
#include "iam/rules.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#define KEY_PREFIX "e2b_"
enum { TAG_BYTES = 16, TICKET_BYTES_MAX = 1024 };

struct e2b *e2b_new(const char *secret) {
    struct e2b *e2b = must_new(struct e2b);
    static const char *const purposes[] = {"e2b ticket tag 1", "e2b ticket cipher 1"};
    for (size_t i = 0; i < COUNT_OF(purposes); i++)
        if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)purposes[i], strlen(purposes[i]),
                  e2b->keys[i], NULL))
            abort();
    return e2b;
}

void e2b_free(struct e2b *e2b) {
    if (!e2b) return;
    builds_free(e2b);
    for (size_t i = 0; i < RECENT_TOKENS_MAX; i++) free(e2b->recent_tokens[i]);
    free(e2b);
}

static void tag_of(uint8_t out[TAG_BYTES], const struct e2b *e2b, const void *plain, size_t size) {
    uint8_t whole[DIGEST_BYTES];
    if (!HMAC(EVP_sha256(), e2b->keys[0], sizeof e2b->keys[0], plain, size, whole, NULL)) abort();
    memcpy(out, whole, TAG_BYTES);
}

/* With the tag as the counter's start, as in SIV, the same key and subject always give the same ticket. */
static void cipher(uint8_t *data, size_t size, const struct e2b *e2b, const uint8_t tag[TAG_BYTES]) {
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (!context || !EVP_EncryptInit_ex(context, EVP_aes_256_ctr(), NULL, e2b->keys[1], tag) ||
        !EVP_EncryptUpdate(context, data, &(int){0}, data, (int)size))
        abort();
    EVP_CIPHER_CTX_free(context);
}

char *ticket_make(struct exchange *x, enum ticket_kind kind, const char *subject) {
    struct e2b *e2b = x->gateway->e2b;
    uint8_t *sealed = (uint8_t *)pool_text(x->pool, "%*s%c%s\n%s", TAG_BYTES, "", kind, subject, x->token);
    size_t size = strlen((char *)sealed);
    tag_of(sealed, e2b, sealed + TAG_BYTES, size - TAG_BYTES);
    cipher(sealed + TAG_BYTES, size - TAG_BYTES, e2b, sealed);
    char *ticket = pool_array(x->pool, 2 * size + 1, 1);
    text_hex(ticket, sealed, size);
    if (kind != TICKET_ACCESS) return ticket;
    char **slot = &e2b->recent_tokens[e2b->recent_count++ % RECENT_TOKENS_MAX];
    free(*slot);
    *slot = must_strdup(ticket);
    return ticket;
}

int ticket_use(char **subject, struct exchange *x, enum ticket_kind kind, const char *ticket, dsec_error *err) {
    uint8_t *sealed = pool_array(x->pool, TICKET_BYTES_MAX + 1, 1), tag[TAG_BYTES];
    char *plain = (char *)sealed + TAG_BYTES;
    size_t size = 0;
    if (!OPENSSL_hexstr2buf_ex(sealed, TICKET_BYTES_MAX, &size, ticket, '\0') || size <= TAG_BYTES)
        return error_set(err, -ENOKEY, "the request needs the token that came with the sandbox");
    cipher((uint8_t *)plain, size - TAG_BYTES, x->gateway->e2b, sealed);
    tag_of(tag, x->gateway->e2b, plain, size - TAG_BYTES);
    if (CRYPTO_memcmp(tag, sealed, TAG_BYTES) != 0 || *plain++ != (char)kind)
        return error_set(err, -ENOKEY, "the token is wrong, or is for something else");
    *subject = strsep(&plain, "\n");
    return exchange_identify(x, x->token = plain, err);
}

/* A generated one has as many digits as a project's token. */
static bool is_admin_token(const struct exchange *x) {
    const char *admin = x->gateway->secret;
    return strlen(admin) == strlen(x->token) && CRYPTO_memcmp(admin, x->token, strlen(admin)) == 0;
}

/* Some SDKs insist on "e2b_" and hexadecimal digits. So a token may be written with that prefix, and without its own
 * prefix and underscores. */
int identify_by_key(struct exchange *x, dsec_error *err) {
    char *key = exchange_header(x, "X-API-Key"), *bearer = http_bearer_token(exchange_header(x, "Authorization"));
    if (!*key && bearer) key = bearer;
    if (!*key) return error_set(err, -ENOKEY, "the request needs a token, as X-API-Key");
    bool has_prefix = text_starts_with(key, KEY_PREFIX);
    x->token = key + (has_prefix ? strlen(KEY_PREFIX) : 0);
    if (has_prefix && strlen(x->token) == TOKEN_ID_DIGITS + TOKEN_RANDOM_DIGITS && !is_admin_token(x))
        x->token =
            pool_text(x->pool, TOKEN_SECRET_PREFIX "%.*s_%s", TOKEN_ID_DIGITS, x->token, x->token + TOKEN_ID_DIGITS);
    return exchange_identify(x, x->token, err);
}

static bool has_signed(const char *signature, const char *before, const char *token, const char *after) {
    uint8_t hash[DIGEST_BYTES];
    char wanted[sizeof "v1_" + 44] = "v1_";
    struct buffer text = {0};
    buffer_printf(&text, "%s%s%s", before, token, after);
    digest_raw(hash, buffer_data(&text), buffer_size(&text));
    buffer_fini(&text);
    size_t length = strlen("v1_") + (size_t)EVP_EncodeBlock((uint8_t *)wanted + strlen("v1_"), hash, sizeof hash) - 1;
    return strlen(signature) == length && CRYPTO_memcmp(signature, wanted, length) == 0;
}

static int find_signer(const char **out, struct exchange *x, dsec_error *err) {
    const struct e2b *e2b = x->gateway->e2b;
    uint64_t expiry_s = UINT32_MAX;
    const char *expiry = exchange_argument(x, "signature_expiration");
    const char *before = pool_text(x->pool, "%.4096s:%s:%.512s:", exchange_argument(x, "path"),
                                   strcmp(x->method, "GET") == 0 ? "read" : "write", exchange_argument(x, "username"));
    if (exchange_number(&expiry_s, x, "signature_expiration", UINT32_MAX, err) < 0) return error_code(err);
    if ((int64_t)expiry_s * 1000 < clock_unix_ms()) return error_set(err, -ENOKEY, "the signature has expired");
    const char *after = *expiry ? pool_text(x->pool, ":%s", expiry) : "";
    for (size_t i = 0; i < RECENT_TOKENS_MAX && e2b->recent_tokens[i]; i++)
        if (has_signed(exchange_argument(x, "signature"), before, *out = e2b->recent_tokens[i], after)) return 0;
    return error_set(err, -ENOKEY, "the signature is wrong, or this daemon has not seen its sandbox lately");
}

int identify_for_sandbox(struct exchange *x, dsec_error *err) {
    const char *token = exchange_header(x, "X-Access-Token"), *id = exchange_header(x, "E2b-Sandbox-Id");
    bool is_signed = !*token && *exchange_argument(x, "signature") && strcmp(x->route->pattern, "/files") == 0;
    if ((is_signed && find_signer(&token, x, err) < 0) || ticket_use(&x->sandbox_id, x, TICKET_ACCESS, token, err) < 0)
        return error_code(err);
    return !*id || strcmp(id, x->sandbox_id) == 0 ? 0 : error_set(err, -ENOKEY, "the token is for another sandbox");
}

char *requested_user(struct exchange *x) {
    const char *authorization = exchange_header(x, "Authorization");
    if (!text_starts_with(authorization, "Basic ")) return "";
    char *user = pool_array(x->pool, strlen(authorization), 1);
    authorization += strlen("Basic ");
    /* What cannot be decoded must not stand for the default. */
    if (EVP_DecodeBlock((uint8_t *)user, (const uint8_t *)authorization, (int)strlen(authorization)) < 0) return "?";
    user[strcspn(user, ":")] = '\0';
    return user;
}
