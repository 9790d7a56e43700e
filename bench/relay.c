/* dsec-relay ROUND_TRIP_US BYTES_PER_SECOND PORT...: a simulated network link in front of servers on loopback.
 *
 * It prints the port that stands for each PORT. For each byte on stdin it then prints how many bytes have gone to the
 * servers and how many have come back, and it exits at the end of stdin. All connections take turns at one rate in
 * each direction. A new one waits a round trip, as for TCP's handshake; there is no slow start and no loss. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SERVERS_MAX = 8, CONNECTIONS_MAX = 480, PACKET_MAX = 64 << 10, WINDOW = 4 << 20 };
enum { TO_SERVER, TO_CLIENT, DIRECTIONS };
/* How much may wait for the link, as in a switch. It keeps the link busy while this process sleeps. */
#define QUEUE_NS (3 * NS_PER_MS)

/* An empty one is the end of its flow. */
struct packet {
    struct packet *next;
    uint64_t due_ns;
    size_t size, sent;
    char bytes[];
};

/* What is read from `fd` and not yet written to the other flow's. */
struct flow {
    int fd;
    bool ended, readable, blocked;
    struct packet *first, *last;
    size_t held;
};

struct connection {
    struct flow flows[DIRECTIONS];
    uint64_t open_ns;
    bool broken;
};

static struct {
    uint64_t free_ns, carried;
    size_t turn;
} links[DIRECTIONS];
static struct connection connections[CONNECTIONS_MAX];
static size_t connection_count;
static uint64_t round_trip_ns, bytes_per_second;

static uint64_t later(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static uint64_t number(const char *text, uint64_t max) {
    uint64_t value;
    if (!text_to_number(&value, text, max) || value == 0) errx(2, "%s is not a number from 1 to %" PRIu64, text, max);
    return value;
}

static struct sockaddr_in loopback(uint16_t port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int listen_anywhere(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        err(2, "listen");
    printf("%u\n", ntohs(address.sin_port));
    return fd;
}

static void connection_accept(int listener, uint16_t port) {
    int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC), on = 1;
    if (client < 0) return;
    if (connection_count == CONNECTIONS_MAX) errx(2, "more than %d connections", CONNECTIONS_MAX);
    struct sockaddr_in address = loopback(port);
    int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (server < 0 || connect(server, (struct sockaddr *)&address, sizeof address) < 0) err(2, "connect to %u", port);
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    connections[connection_count++] = (struct connection){
        .flows = {[TO_SERVER] = {.fd = client}, [TO_CLIENT] = {.fd = server}},
        .open_ns = clock_monotonic_ns() + round_trip_ns,
    };
}

static void flow_drop_first(struct flow *flow) {
    struct packet *packet = flow->first;
    flow->first = packet->next;
    flow->held -= packet->size;
    free(packet);
}

static bool flow_can_take(const struct flow *flow) {
    return flow->readable && !flow->ended && flow->held < WINDOW;
}

static void flow_take(struct connection *connection, int direction, uint64_t now_ns) {
    struct flow *flow = &connection->flows[direction];
    struct packet *packet = must_realloc(NULL, sizeof *packet + PACKET_MAX);
    ssize_t size = recv(flow->fd, packet->bytes, PACKET_MAX, MSG_DONTWAIT);
    flow->readable = size == PACKET_MAX;
    if (size < 0) {
        connection->broken |= errno != EAGAIN;
        free(packet);
        return;
    }
    links[direction].carried += (uint64_t)size;
    links[direction].free_ns = later(links[direction].free_ns, now_ns) + (uint64_t)size * NS_PER_S / bytes_per_second;
    packet->next = NULL;
    packet->due_ns = later(links[direction].free_ns, connection->open_ns) + round_trip_ns / 2;
    packet->size = (size_t)size;
    packet->sent = 0;
    *(flow->first ? &flow->last->next : &flow->first) = packet;
    flow->last = packet;
    flow->held += packet->size;
    flow->ended = size == 0;
}

static void flow_deliver(struct connection *connection, int direction, uint64_t now_ns) {
    struct flow *flow = &connection->flows[direction];
    int fd = connection->flows[!direction].fd;
    while (!flow->blocked && flow->first && flow->first->due_ns <= now_ns) {
        struct packet *packet = flow->first;
        size_t left = packet->size - packet->sent;
        ssize_t sent =
            left ? send(fd, packet->bytes + packet->sent, left, MSG_DONTWAIT | MSG_NOSIGNAL) : shutdown(fd, SHUT_WR);
        if (sent < 0 && errno != EAGAIN) connection->broken = true;
        if (sent > 0) packet->sent += (size_t)sent;
        flow->blocked = sent != (ssize_t)left;
        if (!flow->blocked) flow_drop_first(flow);
    }
}

/* A packet from each connection in turn, until the link's queue is full or none has more. */
static void link_fill(int direction, uint64_t now_ns) {
    for (size_t idle = 0; idle < connection_count && links[direction].free_ns < now_ns + QUEUE_NS;) {
        struct connection *connection = &connections[links[direction].turn++ % connection_count];
        bool ready = flow_can_take(&connection->flows[direction]);
        if (ready) flow_take(connection, direction, now_ns);
        idle = ready ? 0 : idle + 1;
    }
}

static void close_finished(void) {
    for (size_t i = connection_count; i-- > 0;) {
        struct flow *flows = connections[i].flows;
        bool finished = flows[0].ended && !flows[0].first && flows[1].ended && !flows[1].first;
        if (!finished && !connections[i].broken) continue;
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            while (flows[direction].first) flow_drop_first(&flows[direction]);
            close(flows[direction].fd);
        }
        connections[i] = connections[--connection_count];
    }
}

/* `polls` starts with `fixed` entries of the caller's, and has room for two more for each connection. */
static void await_work(struct pollfd *polls, size_t fixed) {
    uint64_t now_ns = clock_monotonic_ns(), wake_ns = now_ns + NS_PER_S;
    struct pollfd *sockets = polls + fixed;
    for (size_t i = 0; i < connection_count * DIRECTIONS; i++) {
        size_t direction = i % DIRECTIONS;
        const struct flow *flows = connections[i / DIRECTIONS].flows, *flow = &flows[direction];
        short events =
            (short)((flow->readable || flow->ended ? 0 : POLLIN) | (flows[!direction].blocked ? POLLOUT : 0));
        sockets[i] = (struct pollfd){.fd = events ? flow->fd : -1, .events = events};
        if (flow->first && !flow->blocked && flow->first->due_ns < wake_ns) wake_ns = flow->first->due_ns;
        uint64_t refill_ns = later(links[direction].free_ns, QUEUE_NS) - QUEUE_NS * 2 / 3;
        if (flow_can_take(flow) && refill_ns < wake_ns) wake_ns = refill_ns;
    }
    uint64_t wait_ns = later(wake_ns, now_ns) - now_ns;
    struct timespec wait = {.tv_sec = (time_t)(wait_ns / NS_PER_S), .tv_nsec = (long)(wait_ns % NS_PER_S)};
    if (ppoll(polls, fixed + connection_count * DIRECTIONS, &wait, NULL) < 0) err(2, "poll");
    for (size_t i = 0; i < connection_count * DIRECTIONS; i++) {
        struct flow *flows = connections[i / DIRECTIONS].flows;
        if (sockets[i].revents & ~POLLOUT) flows[i % DIRECTIONS].readable = true;
        if (sockets[i].revents & ~POLLIN) flows[!(i % DIRECTIONS)].blocked = false;
    }
}

int main(int argc, char **argv) {
    static struct pollfd polls[1 + SERVERS_MAX + CONNECTIONS_MAX * DIRECTIONS] = {{STDIN_FILENO, POLLIN}};
    uint16_t ports[SERVERS_MAX] = {0};
    if (argc < 4 || argc > 3 + SERVERS_MAX) errx(2, "usage: dsec-relay ROUND_TRIP_US BYTES_PER_SECOND PORT...");
    size_t server_count = (size_t)argc - 3;
    round_trip_ns = number(argv[1], UINT32_MAX) * NS_PER_US;
    bytes_per_second = number(argv[2], UINT32_MAX);
    prctl(PR_SET_TIMERSLACK, 1UL);
    setlinebuf(stdout);
    for (size_t i = 0; i < server_count; i++) {
        ports[i] = (uint16_t)number(argv[3 + i], UINT16_MAX);
        polls[1 + i] = (struct pollfd){.fd = listen_anywhere(), .events = POLLIN};
    }
    for (;;) {
        await_work(polls, 1 + server_count);
        if (polls[0].revents) {
            char request;
            if (read(STDIN_FILENO, &request, 1) != 1) return 0;
            printf("%" PRIu64 " %" PRIu64 "\n", links[TO_SERVER].carried, links[TO_CLIENT].carried);
        }
        for (size_t i = 0; i < server_count; i++)
            if (polls[1 + i].revents) connection_accept(polls[1 + i].fd, ports[i]);
        uint64_t now_ns = clock_monotonic_ns();
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            link_fill(direction, now_ns);
            for (size_t i = 0; i < connection_count; i++) flow_deliver(&connections[i], direction, now_ns);
        }
        close_finished();
    }
}
