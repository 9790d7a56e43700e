/* The double is worth something only if it catches what it claims to. */
#include "base/fd.h"
#include "base/memory.h"
#include "unit/base/support.h"
#include "unit/store/reads.h"
#include "unit/store/usrbio_double.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum breach {
    NO_BREACH,
    NOT_UNLINKED,
    PARTIAL_BATCH,
    BAD_FLAGS,
    NOT_REGISTERED,
    INHERITABLE,
    OUTSIDE,
    OVERLAP,
    SECOND_THREAD,
    NOT_SUBMITTED,
    WRONG_CLOCK,
    DEAD_RING,
    EARLY_DEREGISTER,
    EARLY_DESTROY,
    EARLY_CLOSE,
    BREACH_COUNT,
};

static const char *const complaints[BREACH_COUNT] = {
    [NOT_UNLINKED] = "not unlinked",
    [PARTIAL_BATCH] = "partial batch",
    [BAD_FLAGS] = "never unregistered",
    [NOT_REGISTERED] = "not registered",
    [INHERITABLE] = "leak into children",
    [OUTSIDE] = "outside its memory",
    [OVERLAP] = "used again",
    [SECOND_THREAD] = "two threads",
    [NOT_SUBMITTED] = "without being submitted",
    [WRONG_CLOCK] = "CLOCK_REALTIME",
    [DEAD_RING] = "last forever",
    [EARLY_DEREGISTER] = "deregistered under a read",
    [EARLY_DESTROY] = "ring was destroyed under a read",
    [EARLY_CLOSE] = "closed while registered",
};

static void *submit(void *ring) {
    hf3fs_submit_ios(ring);
    return NULL;
}

/* Two reads, by the rules but for one. Returns whether they came back right, and in reverse. */
static bool read_twice(enum breach breach) {
    struct usrbio_memory memory;
    struct usrbio_ring ring;
    int fd = open("mount/file", O_RDONLY | O_CLOEXEC);
    hf3fs_iovcreate(&memory, "mount", 4, 0, -1);
    if (breach != NOT_UNLINKED) hf3fs_iovunlink(&memory);
    hf3fs_iorcreate4(&ring, "mount", 4, true, breach == PARTIAL_BATCH ? 4 : 0, 0, -1, breach == BAD_FLAGS ? 2 : 0);
    if (breach != NOT_REGISTERED) fcntl(-hf3fs_reg_fd(fd, 0), F_SETFD, breach == INHERITABLE ? 0 : FD_CLOEXEC);
    hf3fs_prep_io(&ring, &memory, true, memory.base, fd, 0, 2, &memory);
    hf3fs_prep_io(&ring, &memory, true, memory.base + 2 + (breach == OUTSIDE) - (breach == OVERLAP), fd, 2, 2, &ring);
    pthread_t other;
    if (breach == SECOND_THREAD && pthread_create(&other, NULL, submit, &ring) == 0) pthread_join(other, NULL);
    if (breach != NOT_SUBMITTED) submit(&ring);
    if (breach == DEAD_RING) double_inject(FAULT_RESTART_NOW);
    if (breach == EARLY_DEREGISTER) hf3fs_dereg_fd(fd);
    if (breach == EARLY_DESTROY) hf3fs_iordestroy(&ring);
    struct usrbio_completion done[2];
    int count = hf3fs_wait_for_ios(&ring, done, 2, 2, breach == WRONG_CLOCK ? &(struct timespec){100} : NULL);
    if (breach == EARLY_CLOSE) close(fd);
    hf3fs_dereg_fd(fd);
    return count == 2 && done[0].tag == &ring && done[1].tag == &memory && memcmp(memory.base, "text", 4) == 0;
}

static int run_in_child(char *said, size_t size, enum breach breach) {
    int ends[2], status;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, breach == NO_BREACH);
        dup2(ends[1], STDERR_FILENO);
        _exit(read_twice(breach) ? 0 : 1);
    }
    close(ends[1]);
    memset(said, 0, size);
    assert_true(fd_read_all(ends[0], said, size - 1) >= 0);
    close(ends[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void double_serves_a_correct_caller_out_of_order_and_aborts_on_each_breach(void **state) {
    (void)state;
    assert_int_equal(make_3fs_mount("mount"), 0);
    put_file("mount/file", "text");
    char said[4096];
    assert_int_equal(run_in_child(said, sizeof said, NO_BREACH), 0);
    for (enum breach breach = NO_BREACH + 1; breach < BREACH_COUNT; breach++) {
        int status = run_in_child(said, sizeof said, breach);
        if (!strstr(said, complaints[breach])) fail_msg("wanted \"%s\", got \"%s\"", complaints[breach], said);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(double_serves_a_correct_caller_out_of_order_and_aborts_on_each_breach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
