/* The s3 driver against answers that a real server seldom gives, from a scripted one on loopback.
 * With the argument "slow" it runs only the case that waits out a timeout. */
#include "base/fd.h"
#include "base/memory.h"
#include "unit/base/support.h"
#include "unit/store/reads.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ANSWERS_MAX = 8, HANGING_READS = 256, LONG_PATIENCE_MS = 3600000 };

struct answer {
    int status; /* 0 ends the script */
    const char *body, *header;
    size_t missing; /* bytes that Content-Length promises, before the connection closes without them */
};

static struct {
    int listener, port, connections;
    pthread_t thread;
    const struct answer *script;
    char requests[ANSWERS_MAX][2048];
} server;

static struct store *store;

/* Up to the blank line. Tests send no bodies. */
static bool receive_request(char *out, size_t size, int fd) {
    for (size_t used = 0; used + 1 < size && read(fd, out + used, 1) == 1;) {
        out[++used] = '\0';
        if (strstr(out, "\r\n\r\n")) return true;
    }
    return false;
}

static void *serve(void *unused) {
    AUTO_FD int fd = -1;
    for (size_t i = 0; server.script[i].status; i++) {
        const struct answer *a = &server.script[i];
        while (fd < 0 || !receive_request(server.requests[i], sizeof server.requests[i], fd)) {
            fd_close(&fd);
            if ((fd = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC)) < 0) return unused;
            server.connections++;
        }
        char text[2048];
        int size = snprintf(text, sizeof text, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n%s%s\r\n%s", a->status,
                            strlen(a->body) + a->missing, a->header ? a->header : "", a->header ? "\r\n" : "", a->body);
        if (send(fd, text, (size_t)size, MSG_NOSIGNAL) < 0 || a->missing) fd_close(&fd);
    }
    return unused;
}

static void play(const struct answer *script) {
    server.script = script;
    assert_int_equal(pthread_create(&server.thread, NULL, serve, NULL), 0);
}
#define PLAY(...)                                                 \
    do {                                                          \
        static const struct answer script[] = {__VA_ARGS__, {0}}; \
        play(script);                                             \
    } while (0)

static void await_end_of_script(void) {
    pthread_join(server.thread, NULL);
}

static void open_store(uint64_t patience_ms) {
    dsec_error err;
    char url[128];
    snprintf(url, sizeof url, "s3://bucket/p?endpoint=http://127.0.0.1:%d", server.port);
    store_close(store);
    assert_works(store_open(&store, url, patience_ms, &err));
}

static int set_up(void **state) {
    (void)state;
    clearenv();
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    server.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(server.listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(server.listener, 2 * HANGING_READS), 0);
    assert_int_equal(getsockname(server.listener, (struct sockaddr *)&address, &size), 0);
    server.port = ntohs(address.sin_port);
    server.connections = 0;
    open_store(0);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    store_close(store);
    store = NULL;
    fd_close(&server.listener);
    return 0;
}

#define ERROR(code) "<Error><Code>" code "</Code><Message>hush</Message></Error>"

static void only_no_such_key_means_missing(void **state) {
    (void)state;
    static const struct {
        struct answer script[2];
        int code;
        const char *words;
    } cases[] = {
        {{{404, ERROR("NoSuchKey")}}, -ENOENT, "no such object"},
        {{{404, ERROR("NoSuchBucket")}}, -EIO, "NoSuchBucket"},
        {{{404, "<html>hush</html>"}}, -EIO, "HTTP 404"},
        {{{403, ERROR("AccessDenied")}}, -EACCES, "AWS_ACCESS_KEY_ID is not set"},
        {{{400, ERROR("ExpiredToken")}}, -EACCES, "ExpiredToken"},
        {{{400, ERROR("RequestTimeout")}}, -ETIMEDOUT, "RequestTimeout"},
        {{{301, "", "x-amz-bucket-region: eu-west-1"}}, -EACCES, "region is eu-west-1"},
        {{{507, ""}}, -ENOSPC, "HTTP 507"},
        {{{503, ERROR("SlowDown")}}, -EIO, "SlowDown"},
        {{{204, ""}}, -EIO, "HTTP 204"},
        {{{206, "cd", "Content-Range: bytes 0-1/9"}}, -EIO, "another range"},
        {{{206, "cd"}}, -EIO, "another range"},
        {{{206, "c", "Content-Range: bytes 2-2/9"}}, -EIO, "cut short"},
        {{{206, "c", "Content-Range: bytes 2-3/9", 1}}, -EIO, "partial"},
        {{{206, "c", "Content-Range: bytes 2-2/3"}}, -ENODATA, "ends before byte 4"},
        {{{200, "abc"}}, -ENODATA, "ends before byte 4"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        dsec_error err;
        char got[2];
        play(cases[i].script);
        assert_refused(read_range(got, store, "key", 2, 2, &err), cases[i].code, cases[i].words);
        assert_null(strstr(err.message, "hush"));
        await_end_of_script();
    }
    dsec_error err;
    PLAY({404, ERROR("NoSuchBucket")}, {404, ERROR("NoSuchKey")});
    assert_refused(store_remove(store, "key", &err), -EIO, "NoSuchBucket");
    assert_works(store_remove(store, "key", &err));
    await_end_of_script();
}

static void server_that_ignores_ranges_still_gives_the_right_bytes(void **state) {
    (void)state;
    dsec_error err;
    char got[3] = "";
    uint64_t size;
    PLAY({200, "abcdefg"}, {200, "abcdefg"}, {200, ""});
    assert_works(read_range(got, store, "key", 2, 2, &err));
    assert_string_equal(got, "cd");
    assert_works(store_size(&size, store, "key", &err));
    assert_int_equal(size, 7);
    assert_works(store_size(&size, store, "key", &err));
    assert_int_equal(size, 0);
    await_end_of_script();
    assert_non_null(strstr(server.requests[0], "Range: bytes=2-3\r\n"));
    assert_null(strcasestr(server.requests[0], "authorization"));
}

static void blocking_calls_retry_passing_faults_and_nothing_else(void **state) {
    (void)state;
    dsec_error err;
    AUTO_BUFFER struct buffer got = {0};
    open_store(LONG_PATIENCE_MS);
    PLAY({503, ERROR("SlowDown")}, {200, "who", NULL, 2}, {200, "whole"}, {500, ""}, {200, ""}, {403, ""}, {500, ""});
    assert_works(store_get(&got, store, "key", 5, &err));
    assert_int_equal(buffer_size(&got), 5);
    assert_memory_equal(buffer_data(&got), "whole", 5);
    assert_works(store_put(store, "key", NULL, 0, &err));
    assert_refused(store_remove(store, "key", &err), -EACCES, "HTTP 403");
    assert_refused(read_range(buffer_data(&got), store, "key", 0, 1, &err), -EIO, "HTTP 500");
    await_end_of_script();
    assert_int_equal(server.connections, 2); /* the second replaced the one that the server closed */
}

static void listing_follows_its_pages(void **state) {
    (void)state;
    dsec_error err;
    AUTO_LISTING struct store_listing listing = {0};
    PLAY({200, "<ListBucketResult><IsTruncated>true</IsTruncated><Contents><Key>p/a+/z</Key></Contents>"
               "<NextContinuationToken>1+/=&amp;</NextContinuationToken></ListBucketResult>"},
         {200, "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>p/a+/z</Key></Contents>"
               "<CommonPrefixes><Prefix>p/a+/y/</Prefix></CommonPrefixes></ListBucketResult>"});
    assert_works(store_list(&listing, store, "a+", &err));
    await_end_of_script();
    assert_int_equal(listing.count, 2);
    assert_string_equal(listing.names[0], "y");
    assert_non_null(strstr(server.requests[1], "GET /bucket/?continuation-token=1%2B%2F%3D%26&delimiter=%2F"
                                               "&list-type=2&prefix=p%2Fa%2B%2F "));
}

static void proxy_and_session_token_are_used(void **state) {
    (void)state;
    dsec_error err;
    char proxy[64];
    snprintf(proxy, sizeof proxy, "http://127.0.0.1:%d", server.port);
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "hush", 1);
    setenv("AWS_SESSION_TOKEN", "token", 1);
    const char *variables[] = {"HTTP_PROXY", "http_proxy"};
    for (size_t i = 0; i <= COUNT_OF(variables); i++) {
        bool is_direct = i == COUNT_OF(variables);
        setenv(is_direct ? "no_proxy" : variables[i], is_direct ? "127.0.0.1" : proxy, 1);
        open_store(0);
        PLAY({204, ""});
        assert_works(store_remove(store, "a@b", &err));
        await_end_of_script();
        assert_non_null(strstr(server.requests[0], is_direct ? "DELETE /bucket/p/a%40b " : "DELETE http://"));
        assert_non_null(strstr(server.requests[0], "x-amz-security-token: token\r\n"));
        assert_non_null(strstr(server.requests[0], "x-amz-date;x-amz-security-token, Signature="));
    }
    unsetenv("no_proxy");
    setenv("http_proxy", "http://user:hush@127.0.0.1:bad", 1);
    assert_refused(store_remove(store, "key", &err), -EIO, "proxy");
    assert_null(strstr(err.message, "hush"));
}

static void hanging_reads_hold_up_no_other_and_end_when_interrupted(void **state) {
    (void)state;
    dsec_error err;
    static struct awaited_read hanging[HANGING_READS];
    int held[HANGING_READS];
    char got;
    for (size_t i = 0; i < HANGING_READS; i++) read_begin(&hanging[i], store, "key", 0, 1, &got);
    for (size_t i = 0; i < HANGING_READS; i++) held[i] = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC);
    PLAY({206, "x", "Content-Range: bytes 0-0/1"});
    assert_works(read_range(&got, store, "key", 0, 1, &err));
    await_end_of_script();
    store_interrupt(store);
    size_t cancelled = 0;
    for (size_t i = 0; i < HANGING_READS; i++) cancelled += read_end(&hanging[i], &err) == -ECANCELED;
    assert_int_equal(cancelled, HANGING_READS);
    assert_refused(store_remove(store, "key", &err), -ECANCELED, "interrupted");
    for (size_t i = 0; i < HANGING_READS; i++) fd_close(&held[i]);
}

static void hung_connection_times_out(void **state) {
    (void)state;
    dsec_error err;
    char got;
    assert_refused(read_range(&got, store, "key", 0, 1, &err), -ETIMEDOUT, "no progress");
}

int main(int argc, char **argv) {
#define server_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest slow_tests[] = {server_test(hung_connection_times_out)};
    const struct CMUnitTest tests[] = {
        server_test(only_no_such_key_means_missing),
        server_test(server_that_ignores_ranges_still_gives_the_right_bytes),
        server_test(blocking_calls_retry_passing_faults_and_nothing_else),
        server_test(listing_follows_its_pages),
        server_test(proxy_and_session_token_are_used),
        server_test(hanging_reads_hold_up_no_other_and_end_when_interrupted),
    };
    if (argc == 2 && strcmp(argv[1], "slow") == 0) return cmocka_run_group_tests(slow_tests, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
