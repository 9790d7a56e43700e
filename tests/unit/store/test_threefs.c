/* The 3fs driver under faults, against the test double of USRBIO, which LD_LIBRARY_PATH must lead to. */
#include "base/file.h"
#include "base/memory.h"
#include "base/remove.h"
#include "unit/base/support.h"
#include "unit/store/reads.h"
#include "unit/store/usrbio_double.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PIECES = 3, OBJECT_BYTES = (PIECES << 20) - 5 };

static struct store *store;
static uint8_t content[OBJECT_BYTES], got[OBJECT_BYTES];

static int open_store(void **state) {
    (void)state;
    dsec_error err;
    assert_works(store_open(&store, "3fs:mount/store", 0, &err));
    assert_works(store_create(store, &err));
    assert_works(store_put(store, "object", content, sizeof content, &err));
    return 0;
}

static int close_store(void **state) {
    (void)state;
    store_close(store);
    return 0;
}

/* Returns how many pieces went through USRBIO. */
static size_t read_object(void) {
    dsec_error err;
    size_t before = count_usrbio_reads("mount");
    memset(got, 0, sizeof got);
    assert_works(read_range(got, store, "object", 0, sizeof got, &err));
    assert_true(memcmp(got, content, sizeof got) == 0);
    return count_usrbio_reads("mount") - before;
}

static enum double_fault inject(enum double_fault fault) {
    void *library = dlopen(USRBIO_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(library);
    return ((__typeof__(&double_inject))dlsym(library, "double_inject"))(fault);
}

static void library_is_loaded_by_the_first_read_and_leaks_nothing_into_children(void **state) {
    (void)state;
    assert_null(dlopen(USRBIO_LIBRARY, RTLD_NOW | RTLD_NOLOAD));
    assert_int_equal(read_object(), PIECES);
    size_t held = 0;
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, "/proc/self/fd");
    for (struct dirent *entry; (entry = directory_next(listing));) {
        char target[4096] = "";
        if (readlinkat(dirfd(listing), entry->d_name, target, sizeof target - 1) < 0 || !strstr(target, "/mount/"))
            continue;
        assert_int_equal(fcntl((int)strtol(entry->d_name, NULL, 10), F_GETFD), FD_CLOEXEC);
        held += strstr(target, "3fs-virt/iovs") != NULL;
    }
    assert_int_equal(held, 1);
}

static void each_fault_falls_back_to_the_mount_and_usrbio_then_resumes(void **state) {
    static const struct {
        enum double_fault fault;
        size_t pieces; /* that USRBIO still completes */
    } cases[] = {{FAULT_NO_MEMORY, 0},       {FAULT_NO_RING, 0},           {FAULT_NO_REGISTRATION, 0},
                 {FAULT_RING_FULL, 1},       {FAULT_REMOTE_ERROR, PIECES}, {FAULT_MISSING_CHUNK, PIECES},
                 {FAULT_RESTART_WAITING, 0}, {FAULT_SLOW, PIECES}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        close_store(state);
        open_store(state);
        inject(cases[i].fault);
        assert_int_equal(read_object(), cases[i].pieces);
        assert_int_equal(inject(FAULT_NONE), FAULT_NONE);
        assert_int_equal(read_object(), PIECES);
    }
}

static void ring_of_a_daemon_that_restarted_between_reads_is_replaced(void **state) {
    (void)state;
    assert_int_equal(read_object(), PIECES);
    inject(FAULT_RESTART_NOW);
    assert_int_equal(read_object(), 0);
    assert_int_equal(read_object(), PIECES);
}

static void store_outside_3fs_is_read_through_its_path(void **state) {
    dsec_error err;
    close_store(state);
    assert_int_equal(rename("mount/store", "elsewhere"), 0);
    assert_works(store_open(&store, "3fs:elsewhere", 0, &err));
    assert_int_equal(read_object(), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
#define store_test(function) cmocka_unit_test_setup_teardown(function, open_store, close_store)
        store_test(library_is_loaded_by_the_first_read_and_leaks_nothing_into_children),
        store_test(each_fault_falls_back_to_the_mount_and_usrbio_then_resumes),
        store_test(ring_of_a_daemon_that_restarted_between_reads_is_replaced),
        store_test(store_outside_3fs_is_read_through_its_path),
    };
    random_fill(content, sizeof content);
    /* Not scratch_test, since the library keeps descriptors. */
    char scratch[] = "/tmp/dsec-unit-XXXXXX";
    if (!mkdtemp(scratch) || chdir(scratch) < 0 || make_3fs_mount("mount") < 0) return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return remove_tree(AT_FDCWD, scratch, NULL) < 0 || failed;
}
