#include "base/memory.h"
#include "cli/host_name.h"
#include "unit/base/support.h"

#include <string.h>

static void each_host_has_one_spelling(void **state) {
    (void)state;
    static const struct {
        const char *given, *text;
        bool is_address;
    } cases[] = {
        {"Node-1.Example", "node-1.example"},
        {"a_b", "a_b"},
        {"1a", "1a"},
        {"10.0.0.1", "10.0.0.1", true},
        {"[0:0::1]", "::1", true},
        {"FE80::A", "fe80::a", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_name host;
        assert_null(parse_host_name(&host, cases[i].given));
        assert_string_equal(host.text, cases[i].text);
        assert_int_equal(host.is_address, cases[i].is_address);
    }
}

/* A name becomes a file's name, and part of a line that OpenSSL parses. */
static void what_is_no_host_is_refused(void **state) {
    (void)state;
    static const char *const bad[] = {"",         ".",   "..",        "../a",      "a/b",  "a,DNS:b", "a:80",
                                      "[::1]:80", "[a]", "[]",        "-a",        "a-",   "a..b",    "a.",
                                      "*.a",      "a b", "1.2.3.256", "[1.2.3.4]", "\x1b", "é"};
    struct host_name host;
    for (size_t i = 0; i < COUNT_OF(bad); i++) assert_non_null(parse_host_name(&host, bad[i]));
    char name[HOST_NAME_LENGTH_MAX + 2] = {0};
    memset(name, 'a', 64);
    assert_non_null(parse_host_name(&host, name));
    for (size_t i = 0; i < HOST_NAME_LENGTH_MAX; i++) name[i] = i % 64 == 63 ? '.' : 'a';
    assert_null(parse_host_name(&host, name));
    name[HOST_NAME_LENGTH_MAX] = 'a';
    assert_string_equal(parse_host_name(&host, name), "is too long");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_host_has_one_spelling),
        cmocka_unit_test(what_is_no_host_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
