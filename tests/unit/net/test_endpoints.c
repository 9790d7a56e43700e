#include "base/fd.h"
#include "base/memory.h"
#include "net/layout.h"
#include "net/router_client.h"
#include "unit/net/rig.h"

#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TO_NODE "allow 198.51.100.2:7\n"

enum { PORT = 7 };

struct box {
    struct endpoint *endpoint;
    int namespace_fd;
};

static struct net *start(void) {
    dsec_error err;
    struct net *net;
    assert_works(net_open(&net, &rig_host, &err));
    assert_works(net_recover(net, &err));
    return net;
}

static int try_endpoint(struct endpoint **out, struct net *net, const char *rules, const char *group, dsec_error *err) {
    struct endpoint_plan plan = {"box", policy_of(rules), group};
    int code = endpoint_new(out, net, &plan, err);
    policy_unref(plan.policy);
    return code;
}

static struct box box_new(struct net *net, const char *rules, const char *group) {
    dsec_error err;
    struct box box = {.namespace_fd = new_namespace()};
    assert_works(try_endpoint(&box.endpoint, net, rules, group, &err));
    assert_works(endpoint_plug(box.endpoint, box.namespace_fd, &err));
    return box;
}

static void box_free(struct box *box) {
    endpoint_free(box->endpoint);
    fd_close(&box->namespace_fd);
}

static void adopt(struct box *box, struct net *net, uint32_t address, const char *rules, const struct net_port *port) {
    dsec_error err;
    struct endpoint_plan plan = {"box", policy_of(rules)};
    assert_works(endpoint_adopt(&box->endpoint, net, &plan, address, port, port != NULL, &err));
    policy_unref(plan.policy);
}

static int serve(int namespace_fd, int type) {
    int fd = socket_in(namespace_fd, type, 0);
    struct sockaddr_in address = socket_address(0, PORT);
    assert_int_equal(bind(fd, &address, sizeof address), 0);
    if (type == SOCK_STREAM) assert_int_equal(listen(fd, SOMAXCONN), 0);
    return fd;
}

/* -1 with errno set if it is refused. */
static int dial(int namespace_fd, int type, uint32_t address, uint16_t port) {
    AUTO_FD int fd = socket_in(namespace_fd, type, 0);
    struct sockaddr_in to = socket_address(address, port);
    assert_int_equal(
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){PATIENCE_MS / 1000}, sizeof(struct timeval)), 0);
    return connect(fd, &to, sizeof to) < 0 ? -1 : fd_move(&fd);
}

static bool reaches(int namespace_fd, uint32_t address, uint16_t port) {
    AUTO_FD int fd = dial(namespace_fd, SOCK_STREAM, address, port);
    if (fd < 0) assert_int_equal(errno, ECONNREFUSED);
    return fd >= 0;
}

static void assert_reset(int fd) {
    char byte;
    assert_true(fd_await(fd, POLLIN, PATIENCE_MS) > 0);
    assert_int_equal(recv(fd, &byte, 1, 0), -1);
    assert_int_equal(errno, ECONNRESET);
}

static void assert_carries(int from_fd, int to_fd, char byte) {
    char received;
    assert_int_equal(send(from_fd, &byte, 1, MSG_NOSIGNAL), 1);
    assert_true(fd_await(to_fd, POLLIN, PATIENCE_MS) > 0);
    assert_int_equal(recv(to_fd, &received, 1, 0), 1);
    assert_int_equal(received, byte);
}

static void the_node_is_untouched_before_and_after(void **state) {
    (void)state;
    struct net *net = start();
    assert_int_equal(count_entries("."), 0);
    assert_int_equal(if_nametoindex("dsec-up00"), 0);
    struct box box = box_new(net, TO_NODE, NULL);
    assert_int_not_equal(if_nametoindex("dsec-up00"), 0);
    box_free(&box);
    net_close(net);
    assert_int_equal(count_entries("."), 0);
    assert_int_equal(if_nametoindex("dsec-up00"), 0);
    assert_runs("sh", "-ec", "rules=$(nft list ruleset); test -z \"$rules\"");
}

static void a_bad_range_is_refused_by_name(void **state) {
    (void)state;
    static const char *const ranges[] = {"10.0.0.0/8",     "10.0.0.0/30",  "203.0.113.0/24", "127.1.0.0/16",
                                         "169.254.8.0/24", "192.0.0.0/16", "nonsense"};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        dsec_error err;
        struct net *net;
        rig_host.settings.range = ranges[i];
        assert_refused(net_open(&net, &rig_host, &err), -EINVAL, ranges[i]);
    }
}

static void the_range_cannot_change_under_sandboxes(void **state) {
    (void)state;
    dsec_error err;
    struct net *net = start();
    AUTO_FD __attribute__((unused)) int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    AUTO_FD int namespace_fd = box_new(net, TO_NODE, NULL).namespace_fd;
    net_close(net);
    rig_host.settings.range = "10.200.0.0/24";
    assert_refused(net_open(&net, &rig_host, &err), -EINVAL, "198.19.0.0/16");
    assert_true(reaches(namespace_fd, NODE_ADDRESS, PORT));
}

static void an_address_comes_back_with_nothing_of_its_last_tenant(void **state) {
    (void)state;
    dsec_error err;
    rig_host.settings.range = "10.200.0.0/29";
    struct net *net = start();
    struct endpoint *others[5], *extra;
    struct box old = box_new(net, TO_NODE, NULL);
    uint32_t address = endpoint_address(old.endpoint);
    for (size_t i = 0; i < COUNT_OF(others); i++) assert_works(try_endpoint(&others[i], net, "", NULL, &err));
    assert_refused(try_endpoint(&extra, net, "", NULL, &err), -ENOSPC, "all 6 addresses");

    AUTO_FD int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    AUTO_FD int datagrams = serve(NAMESPACE_OWN, SOCK_DGRAM);
    AUTO_FD __attribute__((unused)) int client = dial(old.namespace_fd, SOCK_STREAM, NODE_ADDRESS, PORT);
    AUTO_FD int accepted = accept(server, NULL, NULL);
    AUTO_FD int ghost = dial(old.namespace_fd, SOCK_DGRAM, NODE_ADDRESS, PORT);
    assert_carries(ghost, datagrams, 'a');
    endpoint_free(old.endpoint);

    /* Its namespace lives on, and the new tenant has the same rules. */
    struct box new = {.namespace_fd = new_namespace()};
    assert_works(try_endpoint(&new.endpoint, net, TO_NODE, NULL, &err));
    assert_int_equal(endpoint_address(new.endpoint), address);
    assert_reset(accepted);
    assert_int_equal(send(ghost, "g", 1, 0), 1);
    assert_works(endpoint_plug(new.endpoint, new.namespace_fd, &err));
    AUTO_FD int living = dial(new.namespace_fd, SOCK_DGRAM, NODE_ADDRESS, PORT);
    assert_carries(living, datagrams, 'b');
    for (size_t i = 0; i < COUNT_OF(others); i++) endpoint_free(others[i]);
    fd_close(&old.namespace_fd);
    box_free(&new);
    net_close(net);
}

static void plugging_again_moves_the_interface(void **state) {
    (void)state;
    dsec_error err;
    struct net *net = start();
    AUTO_FD __attribute__((unused)) int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    struct box box = box_new(net, TO_NODE, NULL);
    AUTO_FD int second = new_namespace();
    assert_works(endpoint_plug(box.endpoint, box.namespace_fd, &err));
    assert_true(reaches(box.namespace_fd, NODE_ADDRESS, PORT));
    assert_works(endpoint_plug(box.endpoint, second, &err));
    assert_true(reaches(second, NODE_ADDRESS, PORT));
    assert_int_equal(dial(box.namespace_fd, SOCK_STREAM, NODE_ADDRESS, PORT), -1);
    assert_int_equal(errno, ENETUNREACH);
    box_free(&box);
    net_close(net);
}

static void recovery_enforces_the_record_and_nothing_else(void **state) {
    (void)state;
    dsec_error err;
    struct net *net = start();
    AUTO_FD int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    struct box boxes[3];
    uint32_t addresses[3];
    int clients[3], accepted[3];
    struct net_port ports[3];
    for (size_t i = 0; i < COUNT_OF(boxes); i++) {
        boxes[i] = box_new(net, TO_NODE, NULL);
        addresses[i] = endpoint_address(boxes[i].endpoint);
        clients[i] = dial(boxes[i].namespace_fd, SOCK_STREAM, NODE_ADDRESS, PORT);
        accepted[i] = accept(server, NULL, NULL);
        ports[i] = (struct net_port){IPPROTO_TCP, PORT, 0, INADDR_LOOPBACK};
        assert_works(endpoint_publish(boxes[i].endpoint, &ports[i], &err));
    }
    AUTO_FD __attribute__((unused)) int kept_server = serve(boxes[0].namespace_fd, SOCK_STREAM);
    AUTO_FD __attribute__((unused)) int changed_server = serve(boxes[1].namespace_fd, SOCK_STREAM);
    net_close(net);

    /* The first is as it was, the second's record has other rules and no port, and the third has no record. */
    assert_works(net_open(&net, &rig_host, &err));
    adopt(&boxes[0], net, addresses[0], TO_NODE, &ports[0]);
    adopt(&boxes[1], net, addresses[1], "allow internet\n", NULL);
    boxes[2].endpoint = NULL;
    assert_works(net_recover(net, &err));
    assert_true(endpoint_is_plugged(boxes[0].endpoint));
    assert_carries(clients[0], accepted[0], 'a');
    assert_true(reaches(boxes[0].namespace_fd, NODE_ADDRESS, PORT));
    assert_true(reaches(NAMESPACE_OWN, INADDR_LOOPBACK, ports[0].node_port));
    assert_reset(clients[1]);
    assert_false(reaches(boxes[1].namespace_fd, NODE_ADDRESS, PORT));
    assert_false(reaches(NAMESPACE_OWN, INADDR_LOOPBACK, ports[1].node_port));
    assert_reset(accepted[2]);
    for (size_t i = 0; i < COUNT_OF(boxes); i++) {
        fd_close(&clients[i]);
        fd_close(&accepted[i]);
        box_free(&boxes[i]);
    }
    net_close(net);
}

static void count_element(const uint32_t *key, const uint32_t *value, void *count) {
    (void)key, (void)value;
    ++*(size_t *)count;
}

static size_t count_elements(int router_fd) {
    const struct nft_set *sets[] = {&wires_set, &programs_set, &addresses_set, &ports_set, &groups_set, &members_set};
    dsec_error err;
    AUTO_NFT struct nft nft = {0};
    size_t count = 0;
    assert_works(nft_open(&nft, router_fd, ROUTER_TABLE, &err));
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (nft_elements_list(&nft, sets[i], count_element, &count, &err) < 0) return SIZE_MAX;
    return count;
}

static void *churn(void *net) {
    for (int i = 0; i < 10; i++) {
        char rules[96];
        snprintf(rules, sizeof rules, TO_NODE "allow internet:%d\n", 1 + i % 3 * gettid() % 60000);
        struct box box = box_new(net, rules, i % 2 ? "odd" : NULL);
        assert_true(reaches(box.namespace_fd, NODE_ADDRESS, PORT));
        box_free(&box);
    }
    return NULL;
}

static void many_at_once_leave_nothing_in_the_filter(void **state) {
    (void)state;
    dsec_error err;
    struct router_client *router;
    struct net *net;
    struct endpoint *earlier;
    assert_works(router_connect(&router, &rig_host, (struct address_range){ADDRESS(198, 19, 0, 0), 16}, &err));
    AUTO_FD int router_fd = dup(router_namespace(router));
    router_disconnect(router);
    /* What an earlier daemon installed goes too. */
    assert_works(net_open(&net, &rig_host, &err));
    assert_works(try_endpoint(&earlier, net, "allow internet:22\n", "earlier", &err));
    struct box adopted = {.namespace_fd = -1};
    uint32_t address = endpoint_address(earlier);
    net_close(net);
    assert_works(net_open(&net, &rig_host, &err));
    adopt(&adopted, net, address, "allow internet:22\n", NULL);
    assert_works(net_recover(net, &err));
    assert_true(count_elements(router_fd) > 0);

    AUTO_FD __attribute__((unused)) int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++) assert_int_equal(pthread_create(&threads[i], NULL, churn, net), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    box_free(&adopted);
    for (int waited_ms = 0; count_elements(router_fd) > 0; waited_ms += 50) {
        assert_true(waited_ms < PATIENCE_MS);
        poll(NULL, 0, 50);
    }
    net_close(net);
}

/* Half are for single addresses, and half give `target` ranges of ports. */
static int set_most_rules(struct endpoint *endpoint, const char *target, dsec_error *err) {
    AUTO_FREE char *bytes = NULL;
    size_t size;
    FILE *text = open_memstream(&bytes, &size);
    for (int i = 0; i < RULES_MAX / 2; i++) {
        fprintf(text, "allow 203.0.113.%d:%d\n", i, 40000 + i);
        fprintf(text, "allow %s:%d-%d\n", target, 1 + i * 256, 101 + i * 256);
    }
    fclose(text);
    struct policy *policy = policy_of(bytes);
    int code = endpoint_set_policy(endpoint, policy, err);
    policy_unref(policy);
    return code;
}

static void rules_that_are_too_intricate_leave_the_old_ones(void **state) {
    (void)state;
    dsec_error err;
    struct net *net = start();
    AUTO_FD __attribute__((unused)) int server = serve(NAMESPACE_OWN, SOCK_STREAM);
    struct box box = box_new(net, "", NULL);
    assert_works(set_most_rules(box.endpoint, "198.51.100.2", &err));
    assert_true(reaches(box.namespace_fd, NODE_ADDRESS, PORT));
    assert_refused(set_most_rules(box.endpoint, "internet", &err), -E2BIG, "too many ranges");
    assert_true(reaches(box.namespace_fd, NODE_ADDRESS, PORT));
    box_free(&box);
    net_close(net);
}

int main(void) {
    const struct CMUnitTest tests[] = {rig_test(the_node_is_untouched_before_and_after),
                                       rig_test(a_bad_range_is_refused_by_name),
                                       rig_test(the_range_cannot_change_under_sandboxes),
                                       rig_test(an_address_comes_back_with_nothing_of_its_last_tenant),
                                       rig_test(plugging_again_moves_the_interface),
                                       rig_test(recovery_enforces_the_record_and_nothing_else),
                                       rig_test(many_at_once_leave_nothing_in_the_filter),
                                       rig_test(rules_that_are_too_intricate_leave_the_old_ones)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
