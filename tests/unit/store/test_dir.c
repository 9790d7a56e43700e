#include "base/fd.h"
#include "base/memory.h"
#include "unit/base/support.h"
#include "unit/store/reads.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HANGING_READS = 256, LONG_PATIENCE_MS = 3600000 };

static struct store *open_with_an_object(uint64_t patience_ms) {
    dsec_error err;
    struct store *store;
    assert_works(store_open(&store, "dir:root", patience_ms, &err));
    assert_works(store_create(store, &err));
    assert_works(store_put(store, "top/sub/key", "text", 4, &err));
    return store;
}

static void assert_down(struct store *store, const char *words) {
    dsec_error err;
    struct buffer got = {0};
    struct store_listing listing;
    uint64_t size;
    assert_refused(store_put(store, "top/new", "x", 1, &err), -EIO, words);
    assert_refused(store_get(&got, store, "top/sub/key", 4, &err), -EIO, words);
    assert_refused(store_size(&size, store, "top/sub/key", &err), -EIO, words);
    assert_refused(store_remove(store, "top/sub/key", &err), -EIO, words);
    assert_refused(store_list(&listing, store, "top", &err), -EIO, words);
    assert_refused(store_tidy(store, &err), -EIO, words);
    assert_refused(read_range(&size, store, "top/sub/key", 0, 4, &err), -EIO, words);
}

static void missing_root_and_empty_mount_point_are_outages(void **state) {
    (void)state;
    dsec_error err;
    char got[4];
    struct store *store = open_with_an_object(0);
    assert_works(read_range(got, store, "top/sub/key", 0, 4, &err));
    assert_int_equal(rename("root", "away"), 0);
    assert_down(store, "unavailable");
    assert_int_equal(mkdir("root", 0700), 0);
    assert_down(store, "is it mounted?");
    assert_int_equal(rename("away", "root"), 0); /* works only onto an empty directory */
    assert_works(read_range(got, store, "top/sub/key", 0, 4, &err));
    store_close(store);
}

static void *flap(void *stop) {
    while (!*(_Atomic bool *)stop)
        if (rename("root", "away") < 0 || rename("away", "root") < 0) abort();
    return NULL;
}

static void root_that_comes_and_goes_never_makes_an_object_look_missing(void **state) {
    (void)state;
    struct store *store = open_with_an_object(0);
    _Atomic bool stop = false;
    pthread_t flapper;
    assert_int_equal(pthread_create(&flapper, NULL, flap, &stop), 0);
    size_t wrong = 0;
    for (int i = 0; i < 2000; i++) {
        dsec_error err;
        uint64_t size;
        int code = i % 20 ? store_size(&size, store, "top/sub/key", &err)
                          : read_range(&size, store, "top/sub/key", 0, 4, &err);
        wrong += code != 0 && code != -EIO;
    }
    stop = true;
    pthread_join(flapper, NULL);
    assert_int_equal(wrong, 0);
    store_close(store);
}

/* The pauses only make it likely that the call is already waiting. Either order gives the same result. */
static void *restore(void *unused) {
    usleep(20000);
    if (rename("away", "root") < 0) abort();
    return unused;
}

static void *interrupt(void *store) {
    usleep(20000);
    store_interrupt(store);
    return NULL;
}

static void blocking_call_outlasts_an_outage_until_it_is_interrupted(void **state) {
    (void)state;
    dsec_error err;
    uint64_t size;
    pthread_t other;
    struct store *store = open_with_an_object(LONG_PATIENCE_MS);
    assert_refused(store_size(&size, store, "top/none", &err), -ENOENT, "top/none");
    assert_int_equal(rename("root", "away"), 0);
    assert_int_equal(pthread_create(&other, NULL, restore, NULL), 0);
    assert_works(store_size(&size, store, "top/sub/key", &err));
    pthread_join(other, NULL);

    assert_int_equal(rename("root", "away"), 0);
    assert_int_equal(pthread_create(&other, NULL, interrupt, store), 0);
    assert_refused(store_size(&size, store, "top/sub/key", &err), -ECANCELED, "unavailable");
    pthread_join(other, NULL);
    store_close(store);

    assert_works(store_open(&store, "dir:root", 60, &err));
    assert_refused(store_size(&size, store, "top/sub/key", &err), -EIO, "unavailable");
    store_close(store);
}

static void removal_takes_emptied_folders_below_the_top(void **state) {
    (void)state;
    dsec_error err;
    struct store *store = open_with_an_object(0);
    assert_works(store_put(store, "top/sub/deep/key", "x", 1, &err));
    assert_works(store_remove(store, "top/sub/key", &err));
    assert_true(exists("root/top/sub/deep/key"));
    assert_works(store_remove(store, "top/sub/deep/key", &err));
    assert_int_equal(count_entries("root/top"), 0);
    store_close(store);
}

static void tidy_takes_only_old_unfinished_files(void **state) {
    (void)state;
    dsec_error err;
    struct store *store = open_with_an_object(0);
    put_file("root/.incoming/old", "x");
    put_file("root/.incoming/new", "x");
    struct timespec then[] = {{time(NULL) - 3700}, {time(NULL) - 3700}};
    assert_int_equal(utimensat(AT_FDCWD, "root/.incoming/old", then, 0), 0);
    assert_int_equal(utimensat(AT_FDCWD, "root/top/sub/key", then, 0), 0);
    assert_works(store_tidy(store, &err));
    assert_false(exists("root/.incoming/old"));
    assert_true(exists("root/.incoming/new") && exists("root/top/sub/key"));
    AUTO_LISTING struct store_listing listing = {0};
    assert_works(store_list(&listing, store, "", &err));
    assert_int_equal(listing.count, 1);
    store_close(store);
}

static void put_that_fails_leaves_nothing(void **state) {
    (void)state;
    dsec_error err;
    struct store *store = open_with_an_object(0);
    /* Refused before any of it is read. */
    assert_refused(store_put(store, "top/huge", "", SIZE_MAX / 4, &err), -ENOSPC, "full");
    assert_refused(store_put(store, "top/sub", "x", 1, &err), -EIO, "Is a directory");
    assert_int_equal(count_entries("root/.incoming"), 0);
    assert_int_equal(count_entries("root/top"), 1);
    store_close(store);
}

static void urls_that_cannot_work_are_refused(void **state) {
    (void)state;
    dsec_error err;
    struct store *store;
    char too_long[5000] = "3fs:/";
    memset(too_long + 5, 'x', sizeof too_long - 6);
    assert_refused(store_open(&store, "/a/path", 0, &err), -EINVAL, "dir:PATH");
    assert_refused(store_open(&store, "dir:", 0, &err), -EINVAL, "no path");
    assert_refused(store_open(&store, too_long, 0, &err), -EINVAL, "longer than");
}

struct confined {
    int forbidden_call;
    dsec_error err;
    char got[5];
};

/* Opening a FIFO blocks until it has a writer, as a call on a dead network mount would. */
static void *read_beside_hanging_reads(void *argument) {
    struct confined *c = argument;
    struct store *store;
    if (forbid_system_call(c->forbidden_call) < 0 || store_open(&store, "dir:root", 0, &c->err) < 0) return NULL;
    static struct awaited_read hanging[HANGING_READS];
    static char bytes[HANGING_READS], filler[HANGING_READS];
    for (size_t i = 0; i < HANGING_READS; i++) read_begin(&hanging[i], store, "fifo", 0, 1, &bytes[i]);
    read_range(c->got, store, "top/sub/key", 0, 4, &c->err);
    for (size_t i = 0; i < HANGING_READS; i++)
        if (sem_trywait(&hanging[i].ended) == 0) error_describe(&c->err, -EIO, "a read did not hang");
    AUTO_FD int writer = open("root/fifo", O_RDWR | O_CLOEXEC);
    if (fd_write_all(writer, filler, sizeof filler) < 0) abort();
    store_close(store);
    return NULL;
}

static void check_hanging_reads_without(int forbidden_call) {
    store_close(open_with_an_object(0));
    assert_int_equal(mkfifo("root/fifo", 0600), 0);
    struct confined confined = {forbidden_call};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, read_beside_hanging_reads, &confined), 0);
    pthread_join(thread, NULL);
    check_works(confined.err.code, &confined.err, __FILE__, __LINE__);
    assert_string_equal(confined.got, "text");
}

/* Without pread, only the ring can have served the read. */
static void hanging_reads_hold_up_no_other_in_the_ring(void **state) {
    (void)state;
    int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    if (ring < 0) {
        print_message("io_uring is forbidden here\n");
        skip();
    }
    close(ring);
    check_hanging_reads_without(SYS_pread64);
}

static void hanging_reads_hold_up_no_other_on_threads(void **state) {
    (void)state;
    check_hanging_reads_without(SYS_io_uring_setup);
}

/* The ring goes with the thread whose kernel worker would keep waking. */
static void idle_store_gives_up_its_ring_and_can_read_again(void **state) {
    (void)state;
    dsec_error err;
    char got[4];
    struct store *store = open_with_an_object(0);
    size_t descriptors = count_entries("/proc/self/fd");
    assert_works(read_range(got, store, "top/sub/key", 0, 4, &err));
    for (int polls = 0; count_entries("/proc/self/fd") > descriptors; polls++) {
        assert_true(polls < 3000);
        usleep(20000);
    }
    assert_works(read_range(got, store, "top/sub/key", 1, 3, &err));
    assert_memory_equal(got, "ext", 3);
    store_close(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(missing_root_and_empty_mount_point_are_outages),
        scratch_test(root_that_comes_and_goes_never_makes_an_object_look_missing),
        scratch_test(blocking_call_outlasts_an_outage_until_it_is_interrupted),
        scratch_test(removal_takes_emptied_folders_below_the_top),
        scratch_test(tidy_takes_only_old_unfinished_files),
        scratch_test(put_that_fails_leaves_nothing),
        scratch_test(urls_that_cannot_work_are_refused),
        scratch_test(hanging_reads_hold_up_no_other_in_the_ring),
        scratch_test(hanging_reads_hold_up_no_other_on_threads),
        scratch_test(idle_store_gives_up_its_ring_and_can_read_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
