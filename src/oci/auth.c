#include "oci/auth.h"

#include "base/memory.h"
#include "oci/challenge.h"
#include "oci/hosts.h"
#include "oci/json.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

enum { TOKEN_REPLY_MAX = 256 * KIB };

static bool has_password(const struct registry_credentials *credentials) {
    return *credentials->username || *credentials->password;
}

bool credentials_are_given(const struct registry_credentials *credentials) {
    return has_password(credentials) || *credentials->identity_token;
}

static char *basic_authorization(const struct registry_credentials *credentials) {
    AUTO_FREE char *pair = NULL;
    int length = asprintf(&pair, "%s:%s", credentials->username, credentials->password);
    if (length < 0) abort();
    char *value = must_calloc(sizeof "Basic " + ((size_t)length + 2) / 3 * 4, 1);
    EVP_EncodeBlock((unsigned char *)stpcpy(value, "Basic "), (const unsigned char *)pair, length);
    return value;
}

static void add_field(struct buffer *form, const char *name, const char *value) {
    if (!*value) return;
    char *escaped = curl_easy_escape(NULL, value, 0);
    if (!escaped) abort();
    if (buffer_size(form)) buffer_append_text(form, "&");
    buffer_append_text(form, name);
    buffer_append_text(form, "=");
    buffer_append_text(form, escaped);
    curl_free(escaped);
}

/* An identity token is OAuth's refresh token, whose form has all scopes in one field; a query has a field for each. */
static char *token_fields(const struct challenge *challenge, const struct auth_request *request) {
    char scopes[CHALLENGE_VALUE_SIZE];
    if (*challenge->scope)
        snprintf(scopes, sizeof scopes, "%s", challenge->scope);
    else
        snprintf(scopes, sizeof scopes, "repository:%s:pull", request->repository);
    AUTO_BUFFER struct buffer form = {0};
    add_field(&form, "client_id", "dsec");
    add_field(&form, "service", challenge->service);
    if (*request->credentials->identity_token) {
        add_field(&form, "scope", scopes);
        add_field(&form, "grant_type", "refresh_token");
        add_field(&form, "refresh_token", request->credentials->identity_token);
    } else {
        for (char *rest = scopes, *scope; (scope = strsep(&rest, " "));) add_field(&form, "scope", scope);
        add_field(&form, "account", request->credentials->username);
    }
    return must_copy(buffer_data(&form), buffer_size(&form));
}

static int read_token(char **out, const struct buffer *body, const char *host, dsec_error *err) {
    AUTO_JSON json_t *json = NULL;
    json_parse(&json, buffer_data(body), buffer_size(body), "", NULL);
    const char *token = json_text(json, *json_text(json, "access_token") ? "access_token" : "token"), *end = token;
    while (*end > ' ' && *end <= '~') end++;
    if (end == token || *end) return error_set(err, -EIO, "%s sent no usable token", host);
    if (asprintf(out, "Bearer %s", token) < 0) abort();
    return 0;
}

static int fetch_token(char **out, struct setback *setback, struct http_client *client,
                       const struct challenge *challenge, const struct auth_request *request, dsec_error *err) {
    struct host service;
    if (!host_of_url(&service, challenge->realm))
        return error_set(err, -EIO, "the registry's token service, \"%.200s\", is not an HTTP or HTTPS URL",
                         challenge->realm);
    if (!service.is_tls && !(request->is_insecure && http_may_be_insecure(client, &service)))
        return error_set(err, -EIO, "the registry's token service, %.200s, uses plain HTTP", challenge->realm);

    bool is_oauth = *request->credentials->identity_token;
    AUTO_FREE char *fields = token_fields(challenge, request);
    AUTO_FREE char *basic =
        !is_oauth && has_password(request->credentials) ? basic_authorization(request->credentials) : NULL;
    AUTO_FREE char *query = NULL;
    if (asprintf(&query, "%s%c%s", challenge->realm, strchr(challenge->realm, '?') ? '&' : '?', fields) < 0) abort();
    AUTO_DOWNLOAD struct download body = {.fd = -1, .limit_bytes = TOKEN_REPLY_MAX};
    struct http_request call = {.url = is_oauth ? challenge->realm : query,
                                .authorization = basic,
                                .form = is_oauth ? fields : NULL,
                                .trusts_insecure = request->is_insecure,
                                .download = &body};
    struct http_reply reply;
    int code = http_send(&reply, client, &call, err);
    *setback = reply.setback;
    if (code == 0) return read_token(out, &body.memory, reply.host, err);
    /* OAuth refuses a stale token with 400. A service that is missing or rambles says nothing about the image. */
    if (is_oauth && reply.status == HTTP_BAD_REQUEST) err->code = -EACCES;
    if (code == -ENOENT || code == -E2BIG) err->code = -EIO;
    return error_wrap(err, "get a token");
}

int auth_answer(char **out, struct setback *setback, struct http_client *client, const struct auth_request *request,
                dsec_error *err) {
    struct challenge challenge;
    challenge_parse(&challenge, request->challenge);
    if (challenge.scheme == CHALLENGE_BEARER) return fetch_token(out, setback, client, &challenge, request, err);
    if (challenge.scheme != CHALLENGE_BASIC)
        return error_set(err, -EACCES, "the registry offers neither Basic nor Bearer authentication");
    if (!has_password(request->credentials))
        return error_set(err, -EACCES, "the registry asks for a user name and password");
    *out = basic_authorization(request->credentials);
    return 0;
}
