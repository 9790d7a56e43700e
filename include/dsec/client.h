/* The connection to a daemon, and what every other topic uses. Included by <dsec/dsec.h>, which states the rules. */
#ifndef DSEC_CLIENT_H
#define DSEC_CLIENT_H

#include <dsec/error.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define DSEC_API extern "C" __attribute__((visibility("default")))
#else
#define DSEC_API __attribute__((visibility("default")))
#endif

typedef struct dsec_client dsec_client;
typedef struct dsec_queue dsec_queue; /* see <dsec/queue.h> */
typedef struct dsec_op dsec_op;

/* Bytes of any value. Except in the `data` of an event, the library puts after them a NUL that `size` omits. */
typedef struct dsec_bytes {
    const char *data;
    size_t size;
} dsec_bytes;

typedef struct dsec_strings {
    size_t count;
    const char *const *items;
} dsec_strings;

/* The library's version, such as "0.1.0". */
DSEC_API const char *dsec_version(void);

/* Releases a result or an event, with all that it points to. Accepts NULL. Results may outlive their client. */
DSEC_API void dsec_free(const void *result);

#define DSEC_DEFAULT_HOST "unix:/var/lib/dsec/dsecd.sock"

typedef struct dsec_client_opts {
    uint32_t size, flags;
    /* "unix:PATH" or "HOST:PORT"; or up to 256 of them, all of one cluster, with commas between them.
     * Default: $DSEC_HOST, else DSEC_DEFAULT_HOST */
    const char *host;
    const char *token;  /* sent on TCP only. Default: $DSEC_TOKEN; "" for none */
    const char *tls_ca; /* TCP only: a PEM file, or "system", turns TLS on. Default: $DSEC_TLS_CA; "" for none */
    /* The limit on calls that wait for nothing but the daemon, such as an inspect, a list or a kill. One that waits for
     * a sandbox, or moves files, images or a journal, has none. Default two minutes. */
    uint64_t call_timeout_ms;
    /* How long a command's broken stream tries to attach again, and function calls are sent again; see <dsec/exec.h>
     * and <dsec/calls.h>. Default 30 seconds. */
    uint64_t reattach_ms;
    /* Where its calls act; see <dsec/projects.h>. Default: $DSEC_PROJECT; "" for the token's own. */
    const char *project;
    /* "NAME": the job that its creates join by default. "NAME:EPOCH" also makes it that job's trainer; see
     * <dsec/jobs.h>. Default: $DSEC_JOB; "" for none. */
    const char *job;
} dsec_client_opts;

#define DSEC_CLIENT_OPTS_INIT \
    { sizeof(dsec_client_opts), 0, NULL, NULL, NULL, 0, 0, NULL, NULL }

/* Does not connect. Each call connects if it must, so one client serves all threads and outlasts daemon restarts.
 *
 * Of several addresses it takes one at random, and stays with it until that fails or falls silent. A call moves to
 * another only if it has not been sent, if a repeat does no harm, or if it is a command that has started. docs/sdk.md
 * lists them.
 *
 * fork() never disturbs a call of the parent, and is always safe when followed by exec. If no call is in progress and
 * no queue exists at that moment, the child can use inherited clients and new ones, over connections of its own. If
 * not, every call in the child fails with -ECHILD, and freeing a handle does nothing. Results always stay valid. */
DSEC_API int dsec_client_new(dsec_client **out, const dsec_client_opts *opts, dsec_error *err);
/* No call may be in progress, and its queues must have been freed. Sandboxes go on. Accepts NULL. */
DSEC_API void dsec_client_free(dsec_client *client);
/* The address in use now. The text lasts as long as the client. */
DSEC_API const char *dsec_client_host(const dsec_client *client);

/* Succeeds if the daemon answers its health check, which needs no token. */
DSEC_API int dsec_ping(dsec_client *client, dsec_error *err);

#endif
