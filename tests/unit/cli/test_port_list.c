#include "base/memory.h"
#include "cli/port_list.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>

static void assert_means(const char *text, const char *wanted) {
    AUTO_PORTS struct port_list list = {0};
    assert_null(port_list_add(&list, text));
    char got[200], *end = got;
    for (const dsec_published_port *port = list.items; port < list.items + list.count; port++)
        end += sprintf(end, "%s:%u:%u/%s ", port->node_address, port->node_port, port->port, port_protocol(port));
    assert_string_equal(got, wanted);
}

static void dockers_forms_are_understood(void **state) {
    (void)state;
    assert_means("80", ":0:80/tcp ");
    assert_means("8080:80", ":8080:80/tcp ");
    assert_means("0:80/TCP", ":0:80/tcp ");
    assert_means(":80", ":0:80/tcp ");
    assert_means("0.0.0.0:53:65535/udp", "0.0.0.0:53:65535/udp ");
    assert_means("10.0.0.1::80", "10.0.0.1:0:80/tcp ");
    assert_means("7-8", ":0:7/tcp :0:8/tcp ");
    assert_means("10.0.0.1:17-18:7-8/udp", "10.0.0.1:17:7/udp 10.0.0.1:18:8/udp ");
}

static void the_rest_is_refused_with_a_reason(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "is not"},          {"0", "is not"},           {"65536", "is not"},      {"http", "is not"},
        {"80:", "is not"},       {"8-7", "is not"},         {"0-1:7-8", "is not"},    {"1-2-3", "is not"},
        {" 80", "is not"},       {"10.0.0.1:80", "is not"}, {"80/sctp", "protocol"},  {"80/", "protocol"},
        {"[::1]:80:80", "IPv4"}, {"host:80:80", "IPv4"},    {"1:2:3:4", "IPv4"},      {"1-3:7-8", "lengths"},
        {"1-3:7", "lengths"},    {"1:7-8", "lengths"},      {"1-64", "more than 64"},
    };
    AUTO_PORTS struct port_list list = {0};
    assert_null(port_list_add(&list, "1"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *fault = port_list_add(&list, cases[i][0]);
        if (!fault || !strstr(fault, cases[i][1])) fail_msg("\"%s\" %s", cases[i][0], fault ? fault : "is taken");
        assert_int_equal(list.count, 1);
    }
    assert_null(port_list_add(&list, "2-64"));
}

static void random_text_gives_valid_ports_or_none(void **state) {
    (void)state;
    static const char *const pieces[] = {"1", "9", "0", "65535", ":", ":", "-", "/", "/udp", "10.0.0.1", "x"};
    for (int round = 0; round < 20000; round++) {
        char text[80] = "", *end = text;
        for (uint64_t left = random_below(8); left > 0; left--)
            end = stpcpy(end, pieces[random_below(COUNT_OF(pieces))]);
        AUTO_PORTS struct port_list list = {0};
        bool is_taken = !port_list_add(&list, text);
        assert_int_equal(is_taken, list.count > 0);
        for (size_t i = 0; i < list.count; i++) {
            assert_in_range(list.items[i].port, 1, UINT16_MAX);
            assert_in_range(list.items[i].node_port, 0, UINT16_MAX);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dockers_forms_are_understood),
        cmocka_unit_test(the_rest_is_refused_with_a_reason),
        cmocka_unit_test(random_text_gives_valid_ports_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
