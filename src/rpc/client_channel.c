/* A daemon's address and credentials, and the connections made from them. */
#include "rpc/client_private.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "rpc/message.h"

#include <ctype.h>
#include <fcntl.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#define UNIX_SCHEME "unix:"
#define BEARER "Bearer "

enum {
    TOKEN_MAX = 4096,
    HOST_MAX = 300,
    CA_FILE_MAX = 4 << 20,
    STREAM_WINDOW = 1 << 20,    /* what a stream that is not being read can hold */
    STREAMS_EVER_MAX = 1 << 29, /* HTTP/2 runs out of stream ids at twice this */
    KEEPALIVE_MS = 20 * 1000,   /* twice the shortest interval that the server permits */
    CONNECT_TIMEOUT_MS = 10 * 1000,
    POLL_INTERVAL_MS = 1, /* no daemon restarts faster */
    BACKOFF_MS = 100,     /* the least that gRPC takes */
};

struct rpc_channel {
    char *address;
    const char *unix_path; /* within `address`; NULL for TCP */
    bool tls;
    char *roots_pem; /* NULL for the system's */
    grpc_slice authorization;
    struct connection *current;
};

static size_t channel_count;
static struct connection *connections;

static grpc_arg integer(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

static grpc_channel *create_grpc_channel(const struct rpc_channel *channel, int unix_fd) {
    bool tcp = !channel->unix_path;
    grpc_arg list[] = {
        integer(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX),
        integer(GRPC_ARG_ENABLE_RETRIES, 0),
        integer(GRPC_ARG_ENABLE_CENSUS, 0),
        integer(GRPC_ARG_ENABLE_CHANNELZ, 0),
        integer(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        /* Probing grows every stream's window without a stated bound. */
        integer(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        integer(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, STREAM_WINDOW),
        integer(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, STREAM_WINDOW),
        integer(GRPC_ARG_KEEPALIVE_TIME_MS, tcp ? KEEPALIVE_MS : INT_MAX),
        integer(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, KEEPALIVE_MS),
        integer(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0), /* a command may be silent for hours */
        /* Despite its name, this is how long one attempt to connect may take. */
        integer(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, CONNECT_TIMEOUT_MS),
        /* An address that refused, such as ::1 for localhost, keeps gRPC from stopping until this has passed. */
        integer(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, BACKOFF_MS),
        /* A shared pool would hand a new channel the backoff of the one that it replaces. */
        integer(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
    };
    grpc_channel_args args = {COUNT_OF(list), list};
    grpc_channel_credentials *credentials = channel->tls
                                                ? grpc_ssl_credentials_create_ex(channel->roots_pem, NULL, NULL, NULL)
                                                : grpc_insecure_credentials_create();
    char target[sizeof "dns:///" + HOST_MAX];
    snprintf(target, sizeof target, "dns:///%s", tcp ? channel->address : "");
    grpc_channel *grpc = tcp ? grpc_channel_create(target, credentials, &args)
                             : grpc_channel_create_from_fd("dsecd", unix_fd, credentials, &args);
    grpc_channel_credentials_release(credentials);
    return grpc;
}

static int connection_open(struct rpc_channel *channel, dsec_error *err) {
    struct connection *c = calloc(1, sizeof *c);
    if (!c) return error_set(err, -ENOMEM, "out of memory");
    c->link = (struct unix_link){-1, -1};
    int code = channel->unix_path ? unix_link_connect(&c->link, channel->unix_path, err) : 0;
    if (code < 0) {
        free(c);
        return code;
    }
    sigset_t saved;
    runtime_block_signals(&saved);
    c->grpc = create_grpc_channel(channel, c->link.grpc_fd);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    c->current_of = channel;
    channel->current = c;
    DL_APPEND(connections, c);
    return 0;
}

/* No new stream will use it, and it closes with its last one. */
static void connection_retire(struct connection *c) {
    if (c->current_of) c->current_of->current = NULL;
    c->current_of = NULL;
    if (c->streams > 0) return;
    DL_DELETE(connections, c);
    unix_link_hang_up(&c->link);
    grpc_channel_destroy(c->grpc);
    free(c);
}

static bool connection_is_usable(struct connection *c) {
    if (c->streams_ever >= STREAMS_EVER_MAX) return false;
    if (c->link.watch_fd >= 0) return unix_link_is_up(&c->link);
    /* Nobody may have read the socket lately, so gRPC may not have seen the daemon hang up. */
    if (clock_monotonic_ns() - c->polled_ns > POLL_INTERVAL_MS * NS_PER_MS) {
        runtime_poll();
        c->polled_ns = clock_monotonic_ns();
    }
    return grpc_channel_check_connectivity_state(c->grpc, 0) != GRPC_CHANNEL_TRANSIENT_FAILURE;
}

int connection_acquire(struct connection **out, struct rpc_channel *channel, dsec_error *err) {
    runtime_lock();
    if (channel->current && !connection_is_usable(channel->current)) connection_retire(channel->current);
    int code = channel->current ? 0 : connection_open(channel, err);
    if (code == 0) {
        *out = channel->current;
        channel->current->streams++;
        channel->current->streams_ever++;
    }
    runtime_unlock();
    return code;
}

void connection_release(struct connection *c, bool broken) {
    runtime_lock();
    c->streams--;
    if (broken || !c->current_of) connection_retire(c);
    runtime_unlock();
}

void connections_close_all(void) {
    struct connection *c, *next;
    DL_FOREACH_SAFE (connections, c, next) connection_retire(c);
}

void connections_disown_all(void) {
    struct connection *c;
    DL_FOREACH (connections, c) unix_link_disown(&c->link);
}

static bool is_host_and_port(const char *address) {
    static const char host_characters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789.-_";
    const char *colon = strrchr(address, ':');
    uint64_t port;
    if (!colon || colon == address || strlen(address) > HOST_MAX) return false;
    if (!text_to_number(&port, colon + 1, UINT16_MAX) || port == 0) return false;
    if (*address == '[')
        return colon[-1] == ']' && address + 1 + strspn(address + 1, "0123456789abcdefABCDEF:.") == colon - 1;
    return address + strspn(address, host_characters) == colon;
}

/* A token read from a file usually brings its line ending along. */
static int set_token(struct rpc_channel *channel, const char *token, dsec_error *err) {
    size_t size = strlen(token);
    while (size > 0 && isspace((unsigned char)token[size - 1])) size--;
    if (size > TOKEN_MAX) return error_set(err, -EINVAL, "the token is longer than %d bytes", TOKEN_MAX);
    for (size_t i = 0; i < size; i++)
        if (token[i] < ' ' || token[i] > '~') return error_set(err, -EINVAL, "the token is not printable ASCII");
    char header[sizeof BEARER + TOKEN_MAX];
    snprintf(header, sizeof header, BEARER "%.*s", (int)size, token);
    if (size > 0) channel->authorization = grpc_slice_from_copied_string(header);
    return 0;
}

static int set_roots(struct rpc_channel *channel, const char *tls_ca, dsec_error *err) {
    channel->tls = *tls_ca;
    if (!channel->tls || strcmp(tls_ca, "system") == 0) return 0;
    AUTO_FREE char *pem = malloc(CA_FILE_MAX);
    if (!pem) return error_set(err, -ENOMEM, "out of memory");
    if (file_read(pem, CA_FILE_MAX, AT_FDCWD, tls_ca, err) < 0) return error_wrap(err, "load the TLS authorities");
    const char *first = strstr(pem, "-----BEGIN "); /* past any byte-order mark */
    if (!first || !strstr(first, "CERTIFICATE-----"))
        return error_set(err, -EINVAL, "%.300s holds no PEM certificate", tls_ca);
    channel->roots_pem = strdup(first);
    return channel->roots_pem ? 0 : error_set(err, -ENOMEM, "out of memory");
}

static int configure(struct rpc_channel *channel, const struct rpc_target *target, dsec_error *err) {
    channel->address = strdup(target->address);
    if (!channel->address) return error_set(err, -ENOMEM, "out of memory");
    size_t scheme = strlen(UNIX_SCHEME);
    if (strncmp(channel->address, UNIX_SCHEME, scheme) == 0 && channel->address[scheme]) {
        channel->unix_path = channel->address + scheme;
        return 0;
    }
    if (!is_host_and_port(channel->address))
        return error_set(err, -EINVAL, "the daemon's address \"%.300s\" is neither unix:PATH nor HOST:PORT",
                         channel->address);
    int code = set_token(channel, target->token, err);
    return code < 0 ? code : set_roots(channel, target->tls_ca, err);
}

int rpc_channel_new(struct rpc_channel **out, const struct rpc_target *target, dsec_error *err) {
    struct rpc_channel *channel = calloc(1, sizeof *channel);
    if (!channel) return error_set(err, -ENOMEM, "out of memory");
    channel->authorization = grpc_empty_slice();
    runtime_lock();
    channel_count++;
    runtime_unlock();
    dsec_error failure;
    if (configure(channel, target, &failure) < 0) {
        rpc_channel_free(channel);
        return error_set(err, failure.code, "%s", failure.message);
    }
    *out = channel;
    return 0;
}

void rpc_channel_free(struct rpc_channel *channel) {
    if (!channel) return;
    runtime_lock();
    if (channel->current) connection_retire(channel->current);
    if (--channel_count == 0) runtime_stop_if_idle();
    runtime_unlock();
    grpc_slice_unref(channel->authorization);
    free(channel->roots_pem);
    free(channel->address);
    free(channel);
}

const char *rpc_channel_address(const struct rpc_channel *channel) {
    return channel->address;
}

const grpc_slice *channel_authorization(const struct rpc_channel *channel) {
    return GRPC_SLICE_IS_EMPTY(channel->authorization) ? NULL : &channel->authorization;
}
