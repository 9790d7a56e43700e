#include "oci/refusal.h"

#include "oci/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { QUOTE_SIZE = 200 };

/* Registries send {"errors": [{"code", "message"}]}; token services and proxies each have their own way. Pages of
 * markup say nothing in their first line, and a storage service's may repeat a signed URL. */
static void quote_body(char out[QUOTE_SIZE], const char *body) {
    static const char *const members[] = {"message", "details", "error_description", "error", "code", NULL};
    AUTO_JSON json_t *json = NULL;
    const char *text = body + strspn(body, " \t\r\n");
    if (json_parse(&json, body, strlen(body), "", NULL) == 0) {
        json_t *first = json_array_get(json_member(json, "errors"), 0);
        text = "";
        for (const char *const *name = members; *name && !*text; name++) text = json_text(first ? first : json, *name);
    }
    int length = *text == '<' ? 0 : (int)strcspn(text, "\r\n");
    snprintf(out, QUOTE_SIZE, "%s%.*s", length ? ": " : "", length, text);
}

int refusal_describe(struct http_reply *reply, dsec_error *err) {
    char quote[QUOTE_SIZE], delay[64] = "";
    quote_body(quote, reply->refusal);
    long status = reply->status;
    if (reply->setback.has_delay)
        snprintf(delay, sizeof delay, ", and asks for a wait of %" PRIu64 " s", reply->setback.delay_s);
    if (status == HTTP_TOO_MANY_REQUESTS) {
        reply->setback.kind = SETBACK_THROTTLED;
        return error_set(err, -EIO, "the rate limit of %s is reached (HTTP 429)%s%s", reply->host, delay, quote);
    }
    bool is_denial = status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN;
    /* Where a redirect leads, a denial means that its signature ran out, and the registry will sign anew. */
    if (status >= HTTP_SERVER_ERROR || status == HTTP_TIMEOUT || (is_denial && reply->is_elsewhere))
        reply->setback.kind = SETBACK_PASSING;
    int code = reply->is_elsewhere ? -EIO : is_denial ? -EACCES : status == HTTP_NOT_FOUND ? -ENOENT : -EIO;
    if (status == HTTP_NOT_FOUND && code == -ENOENT)
        return error_set(err, code, "not found at %s (HTTP 404)%s", reply->host, quote);
    return error_set(err, code, "%s answered HTTP %ld%s%s", reply->host, status, delay, quote);
}
