/* Requests that reach their handler before their bodies, and whose replies may leave in pieces. The handler must watch
 * the request at once. Its client can then go at any moment, so `on_end` may come before the answer. */
#pragma once

#include "gateway/http.h"

/* "" if there is none. */
const char *http_header(const struct http_request *request, const char *name);
/* Names and values, each with a NUL. The query's are decoded. */
void http_copy_headers(struct buffer *out, const struct http_request *request);
void http_copy_query(struct buffer *out, const struct http_request *request);

struct http_pair {
    char *name, *value;
};

/* Steps through such a copy. Start from a zeroed pair. */
bool http_next_pair(struct http_pair *pair, const struct buffer *pairs);
/* What follows "Bearer " in the value of an Authorization header, or NULL. */
char *http_bearer_token(const char *authorization);

/* Its path and query, as they were sent. */
const char *http_target(const struct http_request *request);

/* It has shown a good token. Memory that it reserves counts against this caller. */
void http_trust(struct http_request *request, const struct caller *caller);
/* Its body may come slowly, as long as it is never silent for the server's patience. */
void http_allow_trickle(struct http_request *request);

/* Moves what has come of the body, which is about HTTP_SMALL_BYTES at most, into an empty buffer. Returns whether that
 * was the last of it. */
bool http_take_body(struct buffer *out, struct http_request *request);

/* Before the reply begins. */
void http_add_header(struct http_request *request, const char *name, const char *value);

enum http_framing { HTTP_CHUNKED, HTTP_UNTIL_CLOSE };

/* In place of http_reply. What is left of the body is discarded. `type` may be NULL. */
void http_begin_reply(struct http_request *request, unsigned status, const char *type, enum http_framing framing);
/* The queue has no bound of its own: watch http_reply_backlog. */
void http_write_reply(struct http_request *request, const void *data, size_t size);
size_t http_reply_backlog(const struct http_request *request);
/* On a Unix socket: whether the client has read all that was written so far, the head too. */
bool http_reply_was_read(const struct http_request *request);
/* One that is not whole loses its connection, so that the client cannot take it for whole. */
void http_end_reply(struct http_request *request, bool is_whole);
