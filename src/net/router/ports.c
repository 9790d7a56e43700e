/* A published port is translated twice: by the node to a *slot*, which is a port of the uplink, and by the router from
 * there to the sandbox. A socket that takes no traffic keeps other programs off the node's port. */
#include "base/fd.h"
#include "base/memory.h"
#include "net/kernel/flows.h"
#include "net/router/router.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <uthash.h>

struct port {
    struct port_key {
        uint32_t node_address, protocol, node_port;
    } key;
    uint32_t address, port, slot;
    int fd;
    uint64_t connection;
    UT_hash_handle hh;
};

static uint32_t slot_address(const struct router *r, const struct port *p) {
    return r->block + (p->key.node_address >> 24 == IN_LOOPBACKNET ? AT_LOCAL : AT_PUBLIC);
}

static void change_inner(struct router *r, const struct port *p, bool adds) {
    uint32_t key[] = {slot_address(r, p), p->key.protocol, p->slot};
    if (adds)
        nft_element_add(&r->inner_nft, &slots_set, key, (uint32_t[]){p->address, p->port});
    else
        nft_element_delete(&r->inner_nft, &slots_set, key);
}

static void change_node(struct router *r, const struct port *p, bool adds) {
    uint32_t whole_key[] = {p->key.node_address, p->key.protocol, p->key.node_port};
    const struct nft_set *set = p->key.node_address ? &on_one_set : &on_all_set;
    const uint32_t *key = p->key.node_address ? whole_key : whole_key + 1;
    if (adds)
        nft_element_add(&r->node_nft, set, key, (uint32_t[]){slot_address(r, p), p->slot});
    else
        nft_element_delete(&r->node_nft, set, key);
}

void ports_put_inner(struct router *r) {
    for (const struct port *p = r->ports; p; p = p->hh.next) change_inner(r, p, true);
}

void ports_put_node(struct router *r) {
    for (const struct port *p = r->ports; p; p = p->hh.next) change_node(r, p, true);
}

struct datagram_search {
    const struct router *router;
    struct port_key key;
};

static bool came_to_port(const struct flow *flow, void *context) {
    const struct datagram_search *search = context;
    uint32_t address = flow->original.destination;
    return flow->protocol == IPPROTO_UDP && flow->original.destination_port == search->key.node_port &&
           (search->key.node_address ? address == search->key.node_address
                                     : node_has_any(search->router, address, address));
}

/* After the list of ports has changed. */
static int update_node(struct router *r, const struct port *p, bool adds, dsec_error *err) {
    change_node(r, p, adds);
    /* The table may just have been flushed. */
    if (nft_commit(&r->node_nft, "change the node's firewall", err) < 0 && node_table_install(r, err) < 0)
        return error_code(err);
    /* A sender that keeps its own port would otherwise keep its old translation for as long as it sends. */
    if (p->key.protocol != IPPROTO_UDP) return 0;
    return flows_forget(&r->node_nft.link, came_to_port, &(struct datagram_search){r, p->key}, NULL, err);
}

static int reserve(int *out, struct publication *wish, dsec_error *err) {
    bool is_tcp = wish->protocol == IPPROTO_TCP;
    struct sockaddr_in address = {AF_INET, htons((uint16_t)wish->node_port), {htonl(wish->node_address)}};
    char text[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
    struct sock_fprog take_nothing = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    AUTO_FD int fd = socket(AF_INET, (is_tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &take_nothing, sizeof take_nothing) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){is_tcp}, sizeof(int)) < 0)
        return error_errno(err, "open a socket for a published port");
    bool is_bound = wish->node_address < INADDR_UNSPEC_GROUP && bind(fd, &address, sizeof address) == 0;
    if (!is_bound && (wish->node_address >= INADDR_UNSPEC_GROUP || errno == EADDRNOTAVAIL))
        return error_set(err, -EADDRNOTAVAIL, "%s is not an address of the node", text);
    if (!is_bound || (is_tcp && listen(fd, 0) < 0) || getsockname(fd, &address, &(socklen_t){sizeof address}) < 0)
        return error_errno(err, "%s port %u of the node's address %s", is_tcp ? "TCP" : "UDP", wish->node_port, text);
    wish->node_port = ntohs(address.sin_port);
    *out = fd_move(&fd);
    return 0;
}

static struct port *find(const struct router *r, const struct publication *wish) {
    struct port_key key;
    memset(&key, 0, sizeof key);
    key = (struct port_key){wish->node_address, wish->protocol, wish->node_port};
    struct port *p;
    HASH_FIND(hh, r->ports, &key, sizeof key, p);
    return p && p->address == wish->address && p->port == wish->port ? p : NULL;
}

static void forget(struct router *r, struct port *p) {
    r->slot_is_used[p->slot] = false;
    fd_close(&p->fd);
    free(p);
}

static int withdraw(struct router *r, struct port *p, dsec_error *err) {
    change_inner(r, p, false);
    if (nft_commit(&r->inner_nft, "unpublish a port", err) < 0) return error_code(err);
    HASH_DEL(r->ports, p);
    int code = update_node(r, p, false, err);
    forget(r, p);
    return code;
}

int ports_publish(struct router *r, struct publication *publication, dsec_error *err) {
    struct port *p = find(r, publication);
    if (p) {
        p->connection = r->connection;
        return 0;
    }
    if (HASH_COUNT(r->ports) == SLOTS - 1) return error_set(err, -ENOSPC, "the node has %d published ports", SLOTS - 1);
    int fd = -1;
    if (reserve(&fd, publication, err) < 0) return error_code(err);
    do r->last_slot++;
    while (r->last_slot == 0 || r->slot_is_used[r->last_slot]);
    r->slot_is_used[r->last_slot] = true;
    p = must_new(struct port);
    *p = (struct port){{publication->node_address, publication->protocol, publication->node_port},
                       publication->address,
                       publication->port,
                       r->last_slot,
                       fd,
                       r->connection};
    change_inner(r, p, true);
    if (nft_commit(&r->inner_nft, "publish a port", err) < 0) {
        forget(r, p);
        return error_code(err);
    }
    HASH_ADD(hh, r->ports, key, sizeof p->key, p);
    if (update_node(r, p, true, err) == 0) return 0;
    dsec_error ignored;
    withdraw(r, p, &ignored);
    return error_code(err);
}

int ports_unpublish(struct router *r, const struct publication *publication, dsec_error *err) {
    struct port *p = find(r, publication);
    return p ? withdraw(r, p, err) : 0;
}

int ports_settle(struct router *r, dsec_error *err) {
    for (struct port *p = r->ports, *next; p; p = next) {
        next = p->hh.next;
        if (p->connection != r->connection && withdraw(r, p, err) < 0) return error_code(err);
    }
    return 0;
}
