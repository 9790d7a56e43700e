#include "base/memory.h"
#include "oci/login.h"
#include "unit/base/support.h"
#include "unit/oci/mutate.h"

#include <stdio.h>
#include <string.h>

/* The two "auth" are hub:a:b and me:pw. */
static const char config[] = "\xef\xbb\xbf{\r\n\"auths\": {"
                             "\"https://index.docker.io/v1/\": {\"auth\": \"aHViOmE6Yg==\"},"
                             "\"https://Path.test:5000/v2/\": {\"auth\": \"bWU6\\ncHc\"},"
                             "\"http://plain.test\": {\"username\": \"loser\"},"
                             "\"plain.test\": {\"username\": \"u\", \"password\": \"p\", \"auth\": null},"
                             "\"token.test\": {\"identitytoken\": \"t\"}}}\r\n";

static void assert_login(const char *path, const char *reference, bool run_helpers, const char *expected) {
    dsec_error err;
    AUTO_REGISTRY_LOGIN struct registry_login login = {0};
    assert_works(registry_login_find(&login, path, reference, run_helpers, &err));
    char found[256];
    snprintf(found, sizeof found, "%s|%s|%s", login.username, login.password, login.identity_token);
    assert_string_equal(found, expected);
}

static void entries_are_found_under_each_form_of_key(void **state) {
    (void)state;
    put_file("config.json", config);
    assert_login("config.json", "debian", false, "hub|a:b|");
    assert_login("config.json", "path.test:5000/x", false, "me|pw|");
    assert_login("config.json", "plain.test/x", false, "u|p|");
    assert_login("config.json", "token.test/x", false, "||t");
    assert_login("config.json", "path.test/x", false, "||");
    assert_login("config.json", "plain.test.other.test/x", false, "||");
}

static void the_usual_file_is_docker_configs_or_else_the_homes(void **state) {
    (void)state;
    assert_int_equal(mkdir(".docker", 0700), 0);
    put_file(".docker/config.json", config);
    setenv("HOME", ".", 1);
    unsetenv("DOCKER_CONFIG");
    assert_login(NULL, "debian", false, "hub|a:b|");
    setenv("DOCKER_CONFIG", ".", 1);
    assert_login(NULL, "debian", false, "||");
    put_file("config.json", "\n");
    assert_login(NULL, "debian", false, "||");
}

static void a_damaged_file_is_named_and_not_quoted(void **state) {
    (void)state;
    dsec_error err;
    struct registry_login login;
    put_file("bad.json", "{\"auths\": secret}");
    assert_refused(registry_login_find(&login, "bad.json", "debian", false, &err), -EINVAL, "bad.json is not valid");
    assert_null(strstr(err.message, "secret"));
    put_file("auth.json", "{\"auths\": {\"docker.io\": {\"auth\": \"me:secret\"}}}");
    assert_refused(registry_login_find(&login, "auth.json", "debian", false, &err), -EINVAL, "base64");
    assert_null(strstr(err.message, "secret"));
}

static void helpers_run_only_when_asked_for(void **state) {
    (void)state;
    put_file("docker-credential-double",
             "#!/bin/sh\nread -r server\ncase $1:$server in\n"
             "get:https://index.docker.io/v1/) echo '{\"Username\": \"u\", \"Secret\": \"s\"}' ;;\n"
             "get:token.test) echo '{\"Username\": \"<token>\", \"Secret\": \"t\"}' ;;\n"
             "get:locked.test) echo 'the keychain is locked'; exit 1 ;;\n"
             "*) echo 'credentials not found in native keychain'; exit 1 ;;\nesac\n");
    assert_int_equal(chmod("docker-credential-double", 0700), 0);
    setenv("PATH", ".", 1);
    put_file("config.json", "{\"credsStore\": \"double\", \"auths\": {\"file.test\": {\"username\": \"f\"}},"
                            "\"credHelpers\": {\"file.test\": \"absent\", \"path.test\": \"../x\"}}");
    assert_login("config.json", "debian", false, "||");
    assert_login("config.json", "debian", true, "u|s|");
    assert_login("config.json", "token.test/x", true, "||t");
    assert_login("config.json", "unknown.test/x", true, "||");
    assert_login("config.json", "file.test/x", true, "f||");
    dsec_error err;
    struct registry_login login;
    assert_refused(registry_login_find(&login, "config.json", "locked.test/x", true, &err), -EACCES, "is locked");
    assert_refused(registry_login_find(&login, "config.json", "path.test/x", true, &err), -EINVAL, "not the name");
}

static void a_mutated_file_never_gives_another_hosts_login(void **state) {
    (void)state;
    for (int round = 0; round < 1000; round++) {
        AUTO_FREE char *text = mutate(config);
        char path[32];
        snprintf(path, sizeof path, "%d.json", round);
        put_file(path, text);
        dsec_error err;
        AUTO_REGISTRY_LOGIN struct registry_login login = {0};
        int code = registry_login_find(&login, path, "path.test:5000/x", false, &err);
        if (code < 0) {
            assert_refused(code, -EINVAL, path);
            continue;
        }
        assert_string_not_equal(login.username, "hub");
        assert_string_not_equal(login.username, "loser");
        assert_string_equal(login.identity_token, "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(entries_are_found_under_each_form_of_key),
        scratch_test(the_usual_file_is_docker_configs_or_else_the_homes),
        scratch_test(a_damaged_file_is_named_and_not_quoted),
        scratch_test(helpers_run_only_when_asked_for),
        scratch_test(a_mutated_file_never_gives_another_hosts_login),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
