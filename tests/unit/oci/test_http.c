/* What needs no registry. tests/e2e/test_pull.py has the rest. */
#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "oci/auth.h"
#include "oci/challenge.h"
#include "oci/message.h"
#include "oci/refusal.h"
#include "unit/base/support.h"
#include "unit/oci/mutate.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static const char header[] = "Basic realm=\"no\", bearer Realm = \"https://a.test/t?a=b,c\",error=x,service=s , "
                             "scope=\"repository:a:pull,push \\\"q\\\"\", Other realm=\"no\"";

static void the_bearer_is_picked_from_several_challenges(void **state) {
    (void)state;
    struct challenge challenge;
    challenge_parse(&challenge, header);
    assert_int_equal(challenge.scheme, CHALLENGE_BEARER);
    assert_string_equal(challenge.realm, "https://a.test/t?a=b,c");
    assert_string_equal(challenge.service, "s");
    assert_string_equal(challenge.scope, "repository:a:pull,push \"q\"");
    challenge_parse(&challenge, "Negotiate abc==, BASIC realm=\"Bearer\"");
    assert_int_equal(challenge.scheme, CHALLENGE_BASIC);
    challenge_parse(&challenge, "Negotiate");
    assert_int_equal(challenge.scheme, CHALLENGE_UNKNOWN);
}

static void a_mutated_challenge_has_a_realm_only_as_a_bearer(void **state) {
    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO_FREE char *text = mutate(header);
        struct challenge challenge;
        challenge_parse(&challenge, text);
        if (challenge.scheme == CHALLENGE_BEARER)
            assert_non_null(strcasestr(text, "bearer"));
        else
            assert_string_equal(challenge.realm, "");
    }
}

static void a_secure_registry_cannot_send_the_password_over_plain_http(void **state) {
    (void)state;
    dsec_error err;
    char *authorization = NULL;
    struct auth_request request = {"Bearer realm=http://127.0.0.1:1/", "x",
                                   &(struct registry_credentials){"u", "p", ""}};
    assert_refused(auth_answer(&authorization, &(struct setback){0}, NULL, &request, &err), -EIO, "plain HTTP");
}

static const char *message_for(long status, const char *body) {
    static dsec_error err;
    struct http_reply reply = {.status = status, .host = "h"};
    text_copy(reply.refusal, sizeof reply.refusal, body);
    refusal_describe(&reply, &err);
    oci_message_scrub(&err);
    return err.message;
}

static void refusals_quote_the_server_without_its_control_characters(void **state) {
    (void)state;
    assert_string_equal(
        message_for(403, "{\"errors\": [{\"code\": \"DENIED\", \"message\": \"a\\u001b\\u009b\\tb\"}]}"),
        "h answered HTTP 403: a??? b");
    assert_string_equal(message_for(401, "{\"details\": \"wrong\"}"), "h answered HTTP 401: wrong");
    assert_string_equal(message_for(502, "\n<html>"), "h answered HTTP 502");
    assert_string_equal(message_for(500, "bad \xff\nmore"), "h answered HTTP 500: bad ?");
}

/* The kernel completes connections to it, and nobody ever answers them. */
struct silent_server {
    int fd;
    struct progress progress;
};

static void *abandon_once_called(void *context) {
    struct silent_server *server = context;
    fd_await(server->fd, POLLIN, -1);
    server->progress.abandoned = true;
    return NULL;
}

static int call_silent_server(struct http_reply *reply, long stall_timeout_s, bool abandons, dsec_error *err) {
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    assert_int_equal(listen(fd, 1), 0);
    char url[64];
    snprintf(url, sizeof url, "http://127.0.0.1:%u/", ntohs(address.sin_port));

    struct silent_server server = {fd};
    struct http_client *client = NULL;
    assert_int_equal(
        http_client_new(&client, &(struct http_settings){"", "", 600, stall_timeout_s, &server.progress}, err), 0);
    pthread_t thread;
    if (abandons) assert_int_equal(pthread_create(&thread, NULL, abandon_once_called, &server), 0);
    AUTO_DOWNLOAD struct download download = {.fd = -1};
    int code = http_send(reply, client, &(struct http_request){url, .download = &download}, err);
    if (abandons) pthread_join(thread, NULL);
    http_client_free(client);
    return code;
}

static void a_stall_times_out_and_may_be_retried(void **state) {
    (void)state;
    dsec_error err;
    struct http_reply reply;
    assert_refused(call_silent_server(&reply, 1, false, &err), -EIO, "too slow");
    assert_int_equal(reply.setback.kind, SETBACK_PASSING);
}

static void abandoning_ends_a_wait_that_has_no_timeout(void **state) {
    (void)state;
    dsec_error err;
    struct http_reply reply;
    assert_refused(call_silent_server(&reply, 0, true, &err), -ECANCELED, "abandoned");
    assert_int_equal(reply.setback.kind, SETBACK_FINAL);
}

static void a_blob_that_would_fill_the_disk_is_not_asked_for(void **state) {
    (void)state;
    dsec_error err;
    AUTO_FD int fd = open("blob", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_refused(registry_fetch(NULL, &(struct oci_layer){.size_bytes = UINT64_C(1) << 62}, fd, "", &err), -ENOSPC,
                   "full");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bearer_is_picked_from_several_challenges),
        cmocka_unit_test(a_mutated_challenge_has_a_realm_only_as_a_bearer),
        cmocka_unit_test(a_secure_registry_cannot_send_the_password_over_plain_http),
        cmocka_unit_test(refusals_quote_the_server_without_its_control_characters),
        scratch_test(a_stall_times_out_and_may_be_retried),
        scratch_test(abandoning_ends_a_wait_that_has_no_timeout),
        scratch_test(a_blob_that_would_fill_the_disk_is_not_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
