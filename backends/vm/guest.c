#include "backends/vm/guest.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <time.h>

enum {
    BOOT_PATIENCE_MS = 300000,
    SET_UP_PATIENCE_MS = 180000, /* it may wait for the store */
    EXAMINE_INTERVAL_MS = 500,
    REDIAL_INTERVAL_MS = 10,
    ERRNO_MAX = 4095,
};
#define READ_SIZE (64 * KIB)
/* Far more than the queues of a guest and its monitor can hold of an earlier connection. */
#define STALE_BYTES_MAX (32 * MIB)

/* One call's dealings with the guest. Inside this file, -EPIPE means that nothing listens on a port, as yet. */
struct talk {
    struct guest guest;
    uint64_t deadline_ns;
    size_t received;
    dsec_error *err;
};

static struct talk talk_begin(struct guest guest, uint32_t patience_ms, dsec_error *err) {
    return (struct talk){guest, clock_monotonic_ns() + patience_ms * NS_PER_MS, .err = err};
}

static int check_running(struct talk *talk) {
    char detail[200] = "";
    if (talk->guest.ops->examine(talk->guest.monitor, detail, sizeof detail) == MONITOR_RUNNING) return 0;
    struct machine_verdict words;
    const char *why = guest_last_words(&words, talk->guest) ? words.detail : detail;
    return error_set(talk->err, -ESRCH, "the machine has stopped%s%s", *why ? ": " : "", why);
}

/* Waits once, which may end before `fd` is ready. Another thread may take the monitor's news, hence the interval. */
static int await(struct talk *talk, int fd, short events, int most_ms) {
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns >= talk->deadline_ns) return error_set(talk->err, -ENOTCONN, "the guest's agent did not answer in time");
    struct pollfd waits[] = {{fd, events}, {talk->guest.ops->watch_fd(talk->guest.monitor), POLLIN}};
    poll(waits, COUNT_OF(waits), (int)MIN((talk->deadline_ns - now_ns) / NS_PER_MS + 1, (uint64_t)most_ms));
    return waits[0].revents ? 0 : check_running(talk);
}

static int dial(int *out, struct talk *talk, enum guest_port port) {
    int code = talk->guest.ops->dial(out, talk->guest.monitor, port, talk->err);
    if (code == -ECONNREFUSED || code == -ECONNRESET || code == -ENOTCONN || code == -ETIMEDOUT) return -EPIPE;
    if (code < 0) return check_running(talk) < 0 ? error_code(talk->err) : code;
    return fd_set_nonblocking(*out) < 0 ? error_errno(talk->err, "connect to the guest") : 0;
}

static int send_all(struct talk *talk, int fd, const uint8_t *bytes, size_t size) {
    while (size > 0) {
        ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN) return -EPIPE;
        if (sent < 0 && await(talk, fd, POLLOUT, EXAMINE_INTERVAL_MS) < 0) return error_code(talk->err);
        bytes += MAX(sent, 0);
        size -= (size_t)MAX(sent, 0);
    }
    return 0;
}

/* Appends at least one byte, and returns how many. */
static ssize_t receive(struct buffer *to, struct talk *talk, int fd, int flags) {
    if (talk->received > STALE_BYTES_MAX) return error_set(talk->err, -EBADMSG, "the guest sends garbage");
    for (;;) {
        if (await(talk, fd, POLLIN, EXAMINE_INTERVAL_MS) < 0) return error_code(talk->err);
        ssize_t size = recv(fd, buffer_reserve(to, READ_SIZE), READ_SIZE, flags);
        if (size < 0 && errno == EAGAIN) continue;
        if (size <= 0) return -EPIPE;
        buffer_commit(to, (size_t)size);
        talk->received += (size_t)size;
        return size;
    }
}

static int outcome_of(const struct control_reply *reply, struct frame *message, dsec_error *err) {
    if (reply->code == 0) return 0;
    const char *text = frame_next_string(message);
    char reason[sizeof err->message];
    text_copy(reason, sizeof reason, text ? text : "");
    text_scrub(reason);
    int code = reply->code < -ERRNO_MAX || reply->code == -EPIPE ? -EIO : reply->code;
    return error_set(err, code, "in the guest: %s", reason);
}

static int await_reply(struct control_reply *out, struct talk *talk, int fd, const struct nonce *nonce) {
    __attribute__((cleanup(control_reader_fini))) struct control_reader reader = {0};
    AUTO_BUFFER struct buffer input = {0};
    for (;;) {
        ssize_t size = receive(&input, talk, fd, 0);
        if (size < 0) return (int)size;
        for (struct frame message; control_next(&message, &reader, &input);) {
            frame_fixed(out, sizeof *out, &message);
            if (message.type == CONTROL_REPLY && memcmp(&out->nonce, nonce, sizeof *nonce) == 0)
                return outcome_of(out, &message, talk->err);
        }
    }
}

struct exchange {
    enum control_type type;
    struct control_request request;
    const struct buffer *tail; /* may be NULL */
    struct control_reply reply;
};

static int try_to_ask(struct talk *talk, struct exchange *exchange) {
    AUTO_FD int fd = -1;
    int code = dial(&fd, talk, GUEST_PORT_CONTROL);
    if (code < 0) return code;

    struct control_request *request = &exchange->request;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    request->version = CONTROL_VERSION;
    request->unix_ns = now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
    random_bytes(&request->nonce, sizeof request->nonce);
    random_bytes(request->entropy, sizeof request->entropy);
    const struct buffer *tail = exchange->tail ? exchange->tail : &(struct buffer){0};
    AUTO_BUFFER struct buffer bytes = {0};
    control_append(&bytes, (struct frame){.type = exchange->type, FRAME_FIXED(*request), FRAME_TAIL(tail)});
    code = send_all(talk, fd, buffer_data(&bytes), buffer_size(&bytes));
    return code < 0 ? code : await_reply(&exchange->reply, talk, fd, &request->nonce);
}

/* Whether to try again. If not, `code` is the outcome. */
static bool persists(int *code, struct talk *talk) {
    if (*code != -EPIPE) return false;
    *code = await(talk, -1, 0, REDIAL_INTERVAL_MS);
    return *code == 0;
}

static int ask(struct talk *talk, struct exchange *exchange) {
    int code;
    do code = try_to_ask(talk, exchange);
    while (persists(&code, talk));
    return code;
}

int guest_await_boot(struct guest guest, dsec_error *err) {
    struct talk talk = talk_begin(guest, BOOT_PATIENCE_MS, err);
    return ask(&talk, &(struct exchange){CONTROL_PING});
}

int guest_set_up(uint64_t *own_ns, struct guest guest, const struct guest_setup *setup, dsec_error *err) {
    AUTO_BUFFER struct buffer tail = {0};
    for (size_t i = 0; i < setup->protected_count; i++)
        buffer_append(&tail, setup->protected_paths[i], strlen(setup->protected_paths[i]) + 1);
    uint32_t protected_bytes = (uint32_t)buffer_size(&tail);
    buffer_append(&tail, buffer_data(setup->layout), buffer_size(setup->layout));
    if (buffer_size(&tail) > FRAME_MAX - KIB)
        return error_set(err, -E2BIG, "the layout of the layers and the protected paths are over %d MiB",
                         FRAME_MAX >> 20);
    uint32_t flags = CONTROL_HAS_IDENTITY | (setup->has_data_disk ? CONTROL_HAS_DATA_DISK : 0) |
                     (setup->reclaims ? CONTROL_RECLAIMS : 0);
    struct exchange exchange = {CONTROL_SET_UP,
                                {.flags = flags,
                                 .memory_bytes = setup->limits.memory_bytes,
                                 .millicpus = setup->limits.millicpus,
                                 .max_processes = setup->limits.max_processes,
                                 .identity = setup->identity,
                                 .max_terminals = setup->max_terminals,
                                 .protected_bytes = protected_bytes},
                                &tail};
    struct talk talk = talk_begin(guest, SET_UP_PATIENCE_MS, err);
    if (ask(&talk, &exchange) < 0) return error_code(err);
    if (own_ns) *own_ns = MIN(exchange.reply.user_ns, exchange.reply.wall_ns);
    return 0;
}

int guest_refresh(struct guest guest, const struct guest_identity *identity, uint32_t patience_ms, dsec_error *err) {
    struct exchange exchange = {CONTROL_REFRESH, {.flags = identity ? CONTROL_HAS_IDENTITY : 0}};
    if (identity) exchange.request.identity = *identity;
    struct talk talk = talk_begin(guest, patience_ms, err);
    /* A request that nobody reads stays in the port, and an agent that started later would set its clock back by it. */
    return ask(&talk, &(struct exchange){CONTROL_PING}) < 0 ? error_code(err) : ask(&talk, &exchange);
}

/* Frames may follow the nonce at once, and they are the caller's. So each piece is looked at before it is taken. */
static int skip_past_nonce(struct talk *talk, int fd, const struct nonce *nonce) {
    AUTO_BUFFER struct buffer input = {0};
    for (bool found = false; !found;) {
        ssize_t size = receive(&input, talk, fd, MSG_PEEK);
        if (size < 0) return (int)size;
        found = nonce_find(&input, nonce);
        size_t stale = (size_t)size - (found ? buffer_size(&input) : 0);
        if (recv(fd, buffer_reserve(&input, stale), stale, 0) != (ssize_t)stale) return -EPIPE;
    }
    return 0;
}

static int try_to_connect(int *out, struct talk *talk, enum link_start how) {
    struct exchange exchange = {CONTROL_LINK, {.flags = how == LINK_CONTINUED ? CONTROL_CONTINUES : 0}};
    const struct nonce *nonce = &exchange.request.nonce;
    AUTO_FD int fd = -1;
    int code = try_to_ask(talk, &exchange);
    if (code == 0) code = dial(&fd, talk, GUEST_PORT_AGENT);
    if (code == 0) code = send_all(talk, fd, nonce->bytes, NONCE_SIZE);
    if (code == 0) code = skip_past_nonce(talk, fd, nonce);
    if (code == 0) *out = fd_move(&fd);
    return code;
}

int guest_connect(int *out, struct guest guest, enum link_start how, uint32_t patience_ms, dsec_error *err) {
    struct talk talk = talk_begin(guest, patience_ms, err);
    int code;
    do code = try_to_connect(out, &talk, how);
    while (persists(&code, &talk));
    return code;
}

/* What follows the last `mark` in the text, or NULL. */
static const char *after_last(const char *text, size_t size, const char *mark) {
    const char *after = NULL;
    for (const char *at = text; (at = memmem(at, size - (size_t)(at - text), mark, strlen(mark)));)
        after = at += strlen(mark);
    return after;
}

bool guest_last_words(struct machine_verdict *out, struct guest guest) {
    AUTO_BUFFER struct buffer console = {0};
    guest.ops->read_console(&console, guest.monitor);
    buffer_append(&console, "", 1);
    const char *text = (const char *)buffer_data(&console);
    const char *off = after_last(text, buffer_size(&console), LAST_WORDS_OFF);
    const char *broken = after_last(text, buffer_size(&console), LAST_WORDS_BROKEN);
    if (!off && !broken) return false;
    bool is_off = !broken || (off && off > broken);
    out->fate = is_off ? MACHINE_POWERED_OFF : MACHINE_BROKEN;
    text_copy(out->detail, sizeof out->detail, is_off ? off : broken);
    for (char *at = out->detail; *at; at++)
        if ((unsigned char)*at < ' ') *at = '\0';
    text_scrub(out->detail);
    return true;
}
