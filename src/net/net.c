#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "net/kernel/links.h"
#include "net/net_private.h"
#include "net/netd_contact.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>

/* Set aside for benchmarks by RFC 2544, so it hides no private network that a rule might name. */
#define DEFAULT_RANGE "198.19.0.0/16"

enum { WIDEST_RANGE = 16, NARROWEST_RANGE = 29, CHORES_MS = 1000, REVIVAL_PAUSE_MS = 1000 };

int net_parse_range(struct address_range *out, const char *text, dsec_error *err) {
    static const struct address_range unusable[] = {{0, 8}, {0x7f000000, 8}, {0xa9fe0000, 16}, {0xe0000000, 3}};
    if (address_range_parse(out, text, err) < 0) return error_wrap(err, "the range of sandboxes' addresses");
    if (out->prefix_length < WIDEST_RANGE || out->prefix_length > NARROWEST_RANGE)
        return error_set(err, -EINVAL, "the range of sandboxes' addresses, %s, must be from a /%d to a /%d", text,
                         WIDEST_RANGE, NARROWEST_RANGE);
    bool is_private =
        !address_is_public(out->address) && !address_is_public(out->address | ~prefix_mask(out->prefix_length));
    for (size_t i = 0; i < COUNT_OF(unusable); i++) is_private &= !range_contains(unusable[i], out->address);
    if (is_private) return 0;
    return error_set(err, -EINVAL, "the range of sandboxes' addresses, %s, must be private, as " DEFAULT_RANGE " is",
                     text);
}

static void on_port_lost(void *context, uint32_t address, const char *reason) {
    struct net *net = context;
    pthread_mutex_lock(&net->lock);
    const struct endpoint *e = net_lease(net, address)->endpoint;
    if (e) {
        log_error("sandbox %s has lost a published port: %s", e->id, reason);
        net->host->on_fault(net->host->context, e->id, clock_unix_ms(), clock_unix_ms(), reason);
    }
    pthread_mutex_unlock(&net->lock);
}

static void revive_router(struct net *net) {
    dsec_error err;
    log_warning(ROUTER_PROGRAM " has died; starting it again");
    if (router_revive(net->fabric->router, on_port_lost, net, &err) == 0) return;
    log_error("start " ROUTER_PROGRAM ": %s", err.message);
    fd_await(net->fabric->wake_fd, POLLIN, REVIVAL_PAUSE_MS);
}

/* One sweep serves all the addresses that were vacated meanwhile. */
static void do_chores(struct net *net) {
    struct fabric *f = net->fabric;
    dsec_error err;
    int code;
    bool has_vacated;
    do {
        pthread_mutex_lock(&net->lock);
        code = filter_collect(f->filter, &err);
        has_vacated = f->has_vacated;
        pthread_mutex_unlock(&net->lock);
    } while (code > 0);
    if (code < 0) log_error("%s", err.message);
    if (has_vacated && sweep_vacated(net, &err) < 0) log_error("%s", err.message);
    pthread_mutex_lock(&net->lock);
    f->has_chores = f->has_vacated || filter_has_unused(f->filter);
    pthread_mutex_unlock(&net->lock);
}

static void *keep_house(void *context) {
    struct net *net = context;
    for (uint64_t due_ns = 0;;) {
        pthread_mutex_lock(&net->lock);
        struct fabric *f = net->fabric;
        bool is_stopping = f->is_stopping, has_chores = f->has_chores;
        eventfd_read(f->wake_fd, &(eventfd_t){0});
        pthread_mutex_unlock(&net->lock);
        if (is_stopping) return NULL;
        uint64_t now_ns = clock_monotonic_ns();
        if (has_chores && due_ns == 0) due_ns = now_ns + CHORES_MS * NS_PER_MS;
        if (due_ns != 0 && now_ns >= due_ns) {
            do_chores(net);
            due_ns = 0;
        } else if (!router_watch(f->router, f->wake_fd, due_ns ? (int)((due_ns - now_ns) / NS_PER_MS) + 1 : -1)) {
            revive_router(net);
        }
    }
}

void net_plan_chores(struct net *net) {
    if (!net->fabric->has_chores) eventfd_write(net->fabric->wake_fd, 1);
    net->fabric->has_chores = true;
}

static void fabric_free(struct fabric *f) {
    filter_close(f->filter);
    netlink_close(&f->routes);
    netlink_close(&f->flows);
    fd_close(&f->raw_fd);
    fd_close(&f->wake_fd);
    router_disconnect(f->router);
    free(f->leases);
    free(f);
}

static int find_last_wire(struct fabric *f, dsec_error *err) {
    AUTO_FREE struct link_state *links = NULL;
    size_t count;
    if (links_list(&links, &count, &f->routes, err) < 0) return error_code(err);
    for (size_t i = 0; i < count; i++) f->last_wire = MAX(f->last_wire, links[i].index);
    return 0;
}

static int fabric_open(struct fabric *f, struct net *net, dsec_error *err) {
    if (router_connect(&f->router, net->host, net->range, err) < 0) return error_code(err);
    int router_fd = router_namespace(f->router);
    if (filter_open(&f->filter, router_fd, net->range, err) < 0 ||
        netlink_open(&f->routes, NETLINK_ROUTE, router_fd, err) < 0 || find_last_wire(f, err) < 0 ||
        netlink_open(&f->flows, NETLINK_NETFILTER, router_fd, err) < 0 ||
        namespace_socket(&f->raw_fd, router_fd, AF_INET, SOCK_RAW, IPPROTO_RAW, err) < 0)
        return error_code(err);
    if (setsockopt(f->raw_fd, SOL_SOCKET, SO_MARK, &(int){NETD_MARK_UNTRACKED}, sizeof(int)) < 0)
        return error_errno(err, "mark a raw socket");
    /* The filter may still name a veth that has gone. */
    for (uint32_t i = 0; i < net_size(net); i++)
        f->last_wire = MAX(f->last_wire, filter_get(f->filter, net->range.address + i).wire);
    f->leases = must_calloc(net_size(net), sizeof *f->leases);
    f->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (f->wake_fd < 0) return error_errno(err, "make an eventfd");
    errno = pthread_create(&f->thread, NULL, keep_house, net);
    return errno ? error_errno(err, "start the network's thread") : 0;
}

int net_start(struct net *net, dsec_error *err) {
    if (net->fabric) return 0;
    struct fabric *f = must_new(struct fabric);
    *f = (struct fabric){
        .last_wire = FIRST_WIRE_INDEX, .sweep_lock = PTHREAD_MUTEX_INITIALIZER, .raw_fd = -1, .wake_fd = -1};
    if (fabric_open(f, net, err) < 0) {
        fabric_free(f);
        return error_code(err);
    }
    net->fabric = f;
    return 0;
}

/* With `purges`, nothing stays in force. */
static int net_stop(struct net *net, bool purges, dsec_error *err) {
    struct fabric *f = net->fabric;
    if (f) {
        pthread_mutex_lock(&net->lock);
        f->is_stopping = true;
        eventfd_write(f->wake_fd, 1);
        pthread_mutex_unlock(&net->lock);
        pthread_join(f->thread, NULL);
        for (uint32_t i = 0; i < net_size(net) && net->endpoint_count > 0; i++)
            if (f->leases[i].endpoint) endpoint_forget(f->leases[i].endpoint);
    }
    int code = purges ? net_purge(net->host->state_fd, net->host->node_id, err) : 0;
    if (f) fabric_free(f);
    net->fabric = NULL;
    return code;
}

static int open_parts(struct net *net, dsec_error *err) {
    const struct net_settings *settings = &net->host->settings;
    if (net_parse_range(&net->range, settings->range ? settings->range : DEFAULT_RANGE, err) < 0 ||
        (settings->services_file && services_read(&net->services, settings->services_file, err) < 0))
        return error_code(err);
    AUTO_FREE char *services = net->services ? services_to_text(net->services) : NULL;
    if (netd_open(&net->netd, net->host, services, err) < 0) return error_code(err);
    netd_close_range(net->netd, net->range);
    netd_close_range(net->netd, (struct address_range){UPLINKS_ADDRESS, UPLINKS_PREFIX_LENGTH});
    if (!router_is_running(net->host->state_fd)) return 0;
    /* Now, so that a changed range stops the daemon instead of ending the sandboxes. */
    pthread_mutex_lock(&net->lock);
    int code = net_start(net, err);
    pthread_mutex_unlock(&net->lock);
    return code;
}

int net_open(struct net **out, const struct net_host *host, dsec_error *err) {
    struct net *net = must_new(struct net);
    *net = (struct net){.host = host, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (open_parts(net, err) < 0) {
        net_close(net);
        return error_code(err);
    }
    *out = net;
    return 0;
}

void net_close(struct net *net) {
    if (!net) return;
    dsec_error err;
    netd_close(net->netd);
    if (net_stop(net, net->has_recovered && net->endpoint_count == 0, &err) < 0)
        log_warning("take the network down: %s", err.message);
    services_free(net->services);
    free(net);
}

int net_purge(int state_fd, const char *node_id, dsec_error *err) {
    return netd_purge(state_fd, err) < 0 ? error_code(err) : router_purge(state_fd, node_id, err);
}

static int clear_strangers(struct net *net, dsec_error *err) {
    for (uint32_t address = net->range.address; range_contains(net->range, address); address++)
        if (!net_lease(net, address)->endpoint &&
            filter_set(net->fabric->filter, address, (struct standing){0}, err) < 0)
            return error_code(err);
    net_plan_chores(net);
    return 0;
}

int net_recover(struct net *net, dsec_error *err) {
    net->has_recovered = true;
    if (net->endpoint_count == 0) return net_stop(net, true, err);
    pthread_mutex_lock(&net->lock);
    int code = clear_strangers(net, err);
    pthread_mutex_unlock(&net->lock);
    struct router_client *router = net->fabric->router;
    if (code < 0 || router_settle(router, err) < 0 || netd_start(net->netd, router_namespace(router), err) < 0)
        return error_code(err);
    return sweep_all(net, err);
}

int net_check_policy(const struct net *net, const struct policy *policy, dsec_error *err) {
    return services_check_policy(net->services, policy, err);
}

const struct services *net_services(const struct net *net) {
    return net->services;
}

static void report_outage(struct net *net, struct router_outage outage) {
    pthread_mutex_lock(&net->lock);
    for (uint32_t i = 0; i < net_size(net); i++)
        if (net->fabric->leases[i].endpoint)
            net->host->on_fault(net->host->context, net->fabric->leases[i].endpoint->id, outage.from_unix_ms,
                                outage.to_unix_ms, "the node's firewall or interfaces were changed under it");
    pthread_mutex_unlock(&net->lock);
}

void net_flush(struct net *net) {
    pthread_mutex_lock(&net->lock);
    struct fabric *f = net->fabric;
    pthread_mutex_unlock(&net->lock);
    struct router_outage outage = f ? router_report(f->router) : (struct router_outage){0};
    if (outage.to_unix_ms) report_outage(net, outage);
    netd_flush(net->netd);
}
