#include "base/fd.h"
#include "base/remove.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static dsec_error err;

static void nest(const char *top, const char *name, int depth) {
    assert_int_equal(mkdir(top, 0700), 0);
    AUTO_FD int fd = open(top, O_PATH | O_CLOEXEC);
    while (depth-- > 0) {
        AUTO_FD int above = fd;
        assert_int_equal(mkdirat(above, name, 0700) + symlinkat("..", above, "up"), 0);
        fd = openat(above, name, O_PATH | O_CLOEXEC);
    }
}

static void a_very_deep_tree_goes_with_few_descriptors(void **state) {
    (void)state;
    nest("top", "d", 5000);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count_entries("/proc/self/fd") + 32, usual.rlim_max}),
                     0);
    int code = remove_tree(AT_FDCWD, "top", &err);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_works(code);
    assert_int_equal(count_entries("."), 0);
}

static void names_like_its_own_spares_do_not_stop_it(void **state) {
    (void)state;
    nest("top", ".deep-0", 100);
    nest("top/.deep-1", ".deep-2", 100);
    put_file("top/.deep-2", "");
    assert_works(remove_tree(AT_FDCWD, "top", &err));
    assert_int_equal(count_entries("."), 0);
}

static void links_are_removed_and_not_followed(void **state) {
    (void)state;
    assert_int_equal(mkdir("kept", 0700) + mkdir("top", 0700), 0);
    put_file("kept/f", "kept");
    assert_int_equal(symlink("../kept", "top/l") + symlink("kept", "l") + link("kept/f", "top/h"), 0);
    assert_works(remove_tree(AT_FDCWD, "top", &err));
    assert_works(remove_tree(AT_FDCWD, "l", &err));
    assert_works(remove_tree(AT_FDCWD, "missing", &err));
    assert_int_equal(count_entries("."), 1);
    assert_file_holds("kept/f", "kept");
}

static void random_trees_go(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        make_random_tree("tree");
        assert_works(remove_tree(AT_FDCWD, "tree", &err));
        assert_false(exists("tree"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_very_deep_tree_goes_with_few_descriptors),
        scratch_test(names_like_its_own_spares_do_not_stop_it),
        scratch_test(links_are_removed_and_not_followed),
        scratch_test(random_trees_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
