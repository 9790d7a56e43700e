#include "base/memory.h"
#include "oci/hosts.h"
#include "oci/route.h"
#include "unit/base/support.h"
#include "unit/oci/mutate.h"

#include <string.h>

static struct host host_of(const char *url) {
    struct host host;
    assert_true(host_of_url(&host, url));
    return host;
}

static const char *proxy_for(const char *url) {
    struct host host = host_of(url);
    return host_proxy(&host);
}

static bool is_listed(const char *url, const char *list) {
    struct host host = host_of(url);
    return host_is_listed(&host, list);
}

static void proxies_come_from_variables_in_either_case(void **state) {
    (void)state;
    clearenv();
    assert_string_equal(proxy_for("https://a.test"), "");
    setenv("all_proxy", "any", 1);
    setenv("HTTP_PROXY", "plain", 1);
    assert_string_equal(proxy_for("https://a.test"), "any");
    setenv("https_proxy", "secure", 1);
    assert_string_equal(proxy_for("https://a.test"), "secure");
    assert_string_equal(proxy_for("http://a.test"), "plain");

    setenv("no_proxy", "a.test, .b.test,*.c.test,d.test:5000,10.1.0.0/17,[fd00::1]:443,fd00::2", 1);
    static const char *const direct[] = {"https://A.test",       "https://x.a.test",    "https://x.b.test",
                                         "https://x.c.test",     "https://d.test:5000", "https://10.1.127.1",
                                         "https://[fd00::1]",    "https://[fd00::2]:1", "https://localhost",
                                         "https://127.0.0.2:50", "https://[::1]"};
    static const char *const proxied[] = {"https://xa.test",    "https://b.test",      "https://d.test",
                                          "https://10.1.128.1", "https://[fd00::1]:1", "https://127.0.0.1.test"};
    for (size_t i = 0; i < COUNT_OF(direct); i++) assert_string_equal(proxy_for(direct[i]), "");
    for (size_t i = 0; i < COUNT_OF(proxied); i++) assert_string_equal(proxy_for(proxied[i]), "secure");
    setenv("NO_PROXY", "*", 1);
    assert_string_equal(proxy_for("https://d.test"), "");
}

static void an_insecure_host_is_listed_exactly(void **state) {
    (void)state;
    assert_true(is_listed("https://a.test:5000", "b.test,a.test"));
    assert_true(is_listed("https://a.test:5000", "a.test:5000"));
    assert_true(is_listed("https://10.0.0.7", "10.0.0.0/24"));
    assert_false(is_listed("https://a.test", "a.test:5000"));
    assert_false(is_listed("https://x.a.test", "a.test"));
    assert_false(is_listed("https://a.test", ""));
}

static void authorities_come_from_the_bundle_and_the_hosts_own_folder(void **state) {
    (void)state;
    assert_int_equal(mkdir("a.test:5000", 0700), 0);
    put_file("a.test:5000/ca.crt", "own");
    put_file("a.test:5000/client.key", "key");
    put_file("bundle", "shared");
    setenv("SSL_CERT_FILE", "bundle", 1);
    dsec_error err;
    AUTO_BUFFER struct buffer pem = {0};
    struct host own = host_of("https://a.test:5000"), other = host_of("https://a.test");
    assert_works(host_read_authorities(&pem, &own, ".", &err));
    assert_works(host_read_authorities(&pem, &other, ".", &err));
    buffer_append(&pem, "", 1);
    assert_string_equal(buffer_data(&pem), "shared\nown\nshared\n");
    setenv("SSL_CERT_FILE", "missing", 1);
    assert_refused(host_read_authorities(&pem, &own, ".", &err), -EIO, "missing");
}

static const char mirrors[] = "https://first.test/cache/v2/, a.test=https://other.test,docker.io=http://second:5000";

static void mirrors_come_first_and_have_only_their_own_logins(void **state) {
    (void)state;
    put_file("auth", "{\"auths\": {\"docker.io\": {\"username\": \"hub\"}, \"first.test\": {\"username\": \"own\"}}}");
    dsec_error err;
    struct route route = {0};
    struct registry_options options = {mirrors, "", "auth"};
    assert_works(route_init(&route, &options, "docker.io", &(struct registry_credentials){"", "", ""}, &err));
    static const char *const expected[][3] = {
        {"first.test", "/cache", "own"}, {"second:5000", "", ""}, {"registry-1.docker.io", "", "hub"}};
    assert_int_equal(route.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_string_equal(route.endpoints[i].host, expected[i][0]);
        assert_string_equal(route.endpoints[i].prefix, expected[i][1]);
        assert_string_equal(route.endpoints[i].login.username, expected[i][2]);
        assert_int_equal(route.endpoints[i].may_use_plain, i == 1);
    }
    route_fini(&route);
}

static int check(const char *mirror_list, const char *insecure, dsec_error *err) {
    return registry_options_check(&(struct registry_options){mirror_list, insecure, ""}, err);
}

static void bad_options_are_refused(void **state) {
    (void)state;
    dsec_error err;
    assert_works(check(mirrors, "a.test, b:5000,10.0.0.0/8,[::2]:1", &err));
    assert_refused(check("mirror.test", "", &err), -EINVAL, "[REGISTRY=]URL");
    assert_refused(check("file:///mirror", "", &err), -EINVAL, "[REGISTRY=]URL");
    assert_refused(check("https://m.test/?a", "", &err), -EINVAL, "more than");
    assert_refused(check("https://me:secret@m.test", "", &err), -EINVAL, "login");
    assert_null(strstr(err.message, "secret"));
    assert_refused(check("", "http://a.test", &err), -EINVAL, "HOST:PORT");
    assert_refused(check("", "10.0.0.0/33", &err), -EINVAL, "HOST:PORT");
}

static void mutated_options_that_pass_the_check_make_a_route(void **state) {
    (void)state;
    for (int round = 0; round < 2000; round++) {
        AUTO_FREE char *list = mutate(mirrors);
        AUTO_FREE char *insecure = mutate("a.test,b:5000,10.0.0.0/8,[::2]:1");
        dsec_error err;
        struct route route = {0};
        int code = route_init(&route, &(struct registry_options){list, insecure, ""}, "unlisted.example", NULL, &err);
        assert_int_equal(code, check(list, "", &err));
        if (code == 0) assert_false(route.endpoints[route.count - 1].may_use_plain);
        route_fini(&route);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_insecure_host_is_listed_exactly),
        scratch_test(authorities_come_from_the_bundle_and_the_hosts_own_folder),
        scratch_test(mirrors_come_first_and_have_only_their_own_logins),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(mutated_options_that_pass_the_check_make_a_route),
        cmocka_unit_test(proxies_come_from_variables_in_either_case), /* last: it clears the environment */
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
