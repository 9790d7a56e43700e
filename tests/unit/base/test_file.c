#include "base/fd.h"
#include "base/file.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static dsec_error err;

static void a_file_that_does_not_fit_is_never_cut(void **state) {
    (void)state;
    char text[4];
    put_file("f", "abc");
    assert_int_equal(file_read(text, sizeof text, AT_FDCWD, "f", &err), 3);
    put_file("f", "abcd");
    assert_refused(file_read(text, sizeof text, AT_FDCWD, "f", &err), -EFBIG, "longer than 3");
}

static void replacing_leaves_no_temporary_file(void **state) {
    (void)state;
    AUTO_FD int dir_fd = -1;
    assert_works(directory_make_all("d/sub//deep/", 0700, (uid_t)-1, (gid_t)-1, &err));
    assert_works(directory_ensure(&dir_fd, AT_FDCWD, "d", 0700, &err));
    put_file("d/f", "old");
    assert_works(file_replace(dir_fd, "f", "new", 3, 0666, &err));
    assert_refused(file_replace(dir_fd, "sub", "new", 3, 0600, &err), -EISDIR, "write sub");
    assert_file_holds("d/f", "new");
    assert_int_equal(status_of("d/f").st_mode, S_IFREG | 0666);
    assert_int_equal(count_entries("d"), 2);
}

static void passed_descriptors_arrive_or_are_closed(void **state) {
    (void)state;
    int ends[2], got[FD_PASS_MAX];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    AUTO_FD int sender = ends[0], receiver = ends[1];
    char byte;
    size_t count;
    assert_true(fd_await(receiver, POLLIN, 0) < 0 && errno == ETIMEDOUT);
    assert_int_equal(fd_send(sender, "a", 1, &sender, 1), 0);
    assert_int_equal(fd_receive(receiver, &byte, 1, got, &count), 1);
    assert_int_equal(count, 1);
    assert_int_equal(fcntl(got[0], F_GETFD), FD_CLOEXEC);
    fd_close(&got[0]);
    assert_int_equal(fd_send(sender, "too long", 8, &sender, 1), 0);
    assert_true(fd_receive(receiver, &byte, 1, got, &count) < 0 && errno == EMSGSIZE);
    fd_close(&receiver);
    assert_true(fd_send(sender, "a", 1, NULL, 0) < 0 && errno == EPIPE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_that_does_not_fit_is_never_cut),
        scratch_test(replacing_leaves_no_temporary_file),
        scratch_test(passed_descriptors_arrive_or_are_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
