/* One HTTP request and its redirects, on libcurl. A client is for one thread at a time, and keeps its connections. */
#pragma once

#include "oci/download.h"
#include "oci/hosts.h"
#include "oci/retry.h"

enum { HTTP_REDIRECTS_MAX = 10 };
enum {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TIMEOUT = 408,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

/* Borrowed by the client. */
struct http_settings {
    const char *insecure;    /* as for host_is_listed */
    const char *authorities; /* as for host_read_authorities */
    long connect_timeout_s, stall_timeout_s;
    struct progress *progress;
};

struct http_request {
    const char *url;
    const char *accept;        /* may be NULL */
    const char *authorization; /* may be NULL; goes only to the URL's own scheme, host and port */
    const char *form;          /* makes it a POST, which is kept as close as the authorization */
    bool trusts_insecure;      /* takes any certificate from a loopback or listed host */
    struct download *download; /* takes the body of a success, and is resumed if it has a digest */
};

struct http_reply {
    long status;       /* 0 if there was none */
    char host[272];    /* that answered, for messages: a URL may hold a signature */
    bool is_elsewhere; /* a redirect led to another scheme, host or port */
    char challenge[4096], content_type[128], content_digest[128];
    char refusal[4096]; /* the start of any body but a success's */
    struct setback setback;
};

struct http_client;

int http_client_new(struct http_client **out, const struct http_settings *settings, dsec_error *err);
void http_client_free(struct http_client *client);

/* Succeeds on a whole body with status 200 or 206. Always fills `reply`. Status 401 and 403 are -EACCES, and 404 is
 * -ENOENT; the message quotes the server. */
int http_send(struct http_reply *reply, struct http_client *client, const struct http_request *request,
              dsec_error *err);

/* Whether the host is loopback, or listed as insecure. */
bool http_may_be_insecure(const struct http_client *client, const struct host *host);
