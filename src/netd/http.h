/* Plain HTTP from a sandbox: the relay for rules by name, and named services. Each function serves one connection to
 * its end and blocks, so it needs a thread of its own, with a stack of HTTP_STACK_BYTES, and SIGPIPE ignored.
 *
 * The connection is borrowed, non-blocking, and unread (MSG_PEEK is fine). To cut it, call shutdown(fd, SHUT_RDWR) from
 * any thread; the function then returns within a second or so, or when a hook does. The caller closes it afterwards. */
#pragma once

#include "base/incident.h"
#include "net/services.h"

enum { HTTP_STACK_BYTES = 512 * 1024, HTTP_ADDRESSES_MAX = 8 };

/* All are called on the connection's thread, and may block. A name is a checked host name in lower case, without a port
 * or a final dot. */
struct http_hooks {
    /* The relay's. Asked for every request, before any of it is sent on: do the sandbox's present rules allow that name
     * on this connection's port? `name` is NULL if the request has none, or an address in its place. The relay itself
     * records a refusal. The last name admitted is the one that a change of rules must be checked against. */
    bool (*admit)(void *context, const char *name);
    /* The relay's. A connected, non-blocking socket for the name that was just admitted, or a negative errno; -EACCES
     * is a refusal by the rules. It comes again for another name, or once the server has closed. The relay closes it.
     */
    int (*dial)(void *context, const char *name);
    /* A service's. policy_allows_service on the present rules; likewise, the last one admitted is what is under way. */
    bool (*admit_service)(void *context, const char *service, const char *path);
    /* A service's. The addresses of the operator's upstream or proxy, in host order, under no sandbox's rules. Returns
     * how many, or a negative errno. */
    int (*resolve)(void *context, const char *name, uint32_t addresses[HTTP_ADDRESSES_MAX]);
    void (*on_incident)(void *context, enum incident_kind kind, const char *subject);
    /* A service's upstream has failed, since that time. It returns before the sandbox can see the failure. */
    void (*on_fault)(void *context, int64_t from_unix_ms, const char *reason);
    void *context;
};

/* `address` and `port` are where the sandbox connected to. */
void http_relay(int fd, uint32_t address, uint16_t port, const struct http_hooks *hooks);

/* What the connections to services share: their definitions, and idle connections to their upstreams. */
struct mirrors;
/* Takes the services. */
struct mirrors *mirrors_new(struct services *take_services);
struct mirrors *mirrors_ref(struct mirrors *mirrors);
/* Accepts NULL. */
void mirrors_unref(struct mirrors *mirrors);

/* For a connection to NETD_SERVICE_PORT of the address that services' names have. Its sockets are made on this thread.
 */
void http_serve(int fd, struct mirrors *mirrors, const struct http_hooks *hooks);
