#include "base/memory.h"
#include "base/remove.h"
#include "base/tree.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static dsec_error err;

#define TO(where, ...) (&(struct tree_writer_options){.path = (where), .uid = (uid_t)-1, .gid = (gid_t)-1, __VA_ARGS__})
#define ENTRIES(...) ((const struct tree_entry[]){__VA_ARGS__, {0}})
#define DIRECTORY(path) \
    { path, "", TREE_DIRECTORY, 0755 }
#define REGULAR(path) \
    { path, "", TREE_REGULAR, 0644 }
#define SYMLINK(path, target) \
    { path, target, TREE_SYMLINK }
#define HARDLINK(path, target) \
    { path, target, TREE_HARDLINK }

/* Every regular file holds "new". */
static int write_entries(const struct tree_writer_options *options, const struct tree_entry *entries) {
    struct tree_writer *w = NULL;
    int code = tree_writer_new(&w, options, &err);
    for (; code == 0 && entries->path; entries++) {
        code = tree_writer_entry(w, entries, &err);
        if (code == 0 && entries->type == TREE_REGULAR) code = tree_writer_data(w, "new", 3, &err);
    }
    if (code == 0) code = tree_writer_finish(w, &err);
    tree_writer_free(w);
    return code;
}

static int copy(const char *source, bool follow, const struct tree_writer_options *options) {
    struct tree_reader *r = NULL;
    struct tree_writer *w = NULL;
    struct tree_entry entry;
    assert_works(tree_reader_new(&r, source, follow, &err));
    int code = tree_writer_new(&w, options, &err);
    while (code == 0 && (code = tree_reader_next(&entry, r, &err)) == 1) {
        char block[5000];
        code = tree_writer_entry(w, &entry, &err);
        for (ssize_t n; code == 0 && (n = tree_reader_read(block, 1 + random_below(sizeof block), r, &err)) != 0;)
            code = n < 0 ? (int)n : tree_writer_data(w, block, (size_t)n, &err);
    }
    if (code == 0) code = tree_writer_finish(w, &err);
    tree_reader_free(r);
    tree_writer_free(w);
    return code;
}

static void random_trees_make_the_round_trip_twice(void **state) {
    (void)state;
    for (int round = 0; round < 30; round++) {
        make_random_tree("tree");
        for (int pass = 0; pass < 2; pass++) {
            assert_works(copy("tree", false, TO(".", .name = "copy", .keep_owners = true, .trusted = true)));
            assert_trees_equal("tree", "copy", 0);
        }
        assert_works(remove_tree(AT_FDCWD, "tree", &err));
        assert_works(remove_tree(AT_FDCWD, "copy", &err));
    }
}

static void paths_that_are_not_plain_are_refused(void **state) {
    (void)state;
    static const char *const paths[] = {"", ".", "..", "../x", "/x", "a/../../x", "a//b", "a/", "./a"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_refused(write_entries(TO("root"), ENTRIES(DIRECTORY(""), REGULAR(paths[i]))), -EINVAL, "not a plain");
        assert_refused(write_entries(TO("root"), ENTRIES(DIRECTORY(""), HARDLINK("h", paths[i]))), -EINVAL, "root/h");
    }
    assert_refused(write_entries(TO("root", .name = ".."), ENTRIES(DIRECTORY(""))), -EINVAL, "not a plain");
    assert_int_equal(count_entries(".") + count_entries("root"), 1);
}

static void random_entries_never_reach_outside(void **state) {
    (void)state;
    static const char *const paths[] = {"a", "b", "a/victim", "b/victim", "a/b", "a/b/victim", "victim"};
    static const char *const links[] = {"..", "../..", "../victim", "a", "."};
    put_file("victim", "kept");
    struct stat before = status_of("victim");
    size_t accepted = 0;
    for (int round = 0; round < 500; round++) {
        struct tree_entry entries[6] = {DIRECTORY("")};
        for (size_t i = 1; i < COUNT_OF(entries) - 1; i++) {
            enum tree_type type = TREE_REGULAR + random_below(5);
            const char *target =
                type == TREE_SYMLINK ? links[random_below(COUNT_OF(links))] : paths[random_below(COUNT_OF(paths))];
            entries[i] = (struct tree_entry){paths[random_below(i == 1 ? 2 : COUNT_OF(paths))], target, type, 0777};
        }
        accepted += write_entries(TO("root"), entries) == 0;
        struct stat after = status_of("victim");
        assert_memory_equal(&after.st_ctim, &before.st_ctim, sizeof after.st_ctim);
        assert_int_equal(status_of(".").st_mode, S_IFDIR | 0700);
        assert_works(remove_tree(AT_FDCWD, "root", &err));
        assert_int_equal(count_entries("."), 1);
    }
    assert_in_range(accepted, 1, 499);
}

static void only_a_trusted_tree_follows_symlinks_or_sets_setuid(void **state) {
    (void)state;
    assert_int_equal(mkdir("real", 0755) + mkdir("root", 0755) + symlink("../real", "root/l"), 0);
    const struct tree_entry *entries = ENTRIES(DIRECTORY(""), {"s", "", TREE_REGULAR, 06755}, REGULAR("l/f"));
    assert_refused(write_entries(TO("root"), entries), -ENOTDIR, "root/l/f");
    assert_int_equal(status_of("root/s").st_mode, S_IFREG | 0755);
    assert_works(write_entries(TO("root", .trusted = true), entries));
    assert_int_equal(status_of("root/s").st_mode, S_IFREG | 06755);
    assert_file_holds("real/f", "new");
}

static void a_symlink_left_by_an_earlier_copy_is_replaced_and_not_followed(void **state) {
    (void)state;
    put_file("victim", "kept");
    assert_int_equal(mkdir("out", 0755), 0);
    assert_works(write_entries(TO("out", .name = "f"), ENTRIES(SYMLINK("", "../victim"))));
    assert_works(write_entries(TO("out", .name = "f"), ENTRIES(REGULAR(""))));
    assert_file_holds("victim", "kept");
    assert_file_holds("out/f", "new");
}

static void the_root_is_placed_as_cp_places_it(void **state) {
    (void)state;
    assert_works(write_entries(TO("x/y/f", .name = "unused"), ENTRIES(REGULAR(""))));
    assert_works(write_entries(TO("x/", .name = "g"), ENTRIES(REGULAR(""))));
    assert_true(exists("x/y/f") && exists("x/g"));
    assert_refused(write_entries(TO("missing/", .name = "f"), ENTRIES(REGULAR(""))), -ENOTDIR, "names a directory");
    assert_refused(write_entries(TO("x"), ENTRIES(REGULAR(""))), -EISDIR, "x");
    assert_refused(write_entries(TO("x/g"), ENTRIES(DIRECTORY(""))), -ENOTDIR, "x/g");
    assert_works(write_entries(TO("."), ENTRIES(DIRECTORY(""), REGULAR("merged"))));
    assert_int_equal(status_of(".").st_mode, S_IFDIR | 0700);
    assert_true(exists("merged"));
}

static void writing_to_a_symlink_reaches_its_target_and_may_keep_the_mode(void **state) {
    (void)state;
    put_file("f", "old");
    assert_int_equal(chmod("f", 0751) + symlink("f", "l"), 0);
    assert_works(write_entries(TO("l", .keep_attributes = true), ENTRIES(REGULAR(""))));
    assert_file_holds("f", "new");
    assert_int_equal(status_of("f").st_mode, S_IFREG | 0751);
    assert_works(copy("l", false, TO("as-link")));
    assert_works(copy("l", true, TO("as-file")));
    assert_true(S_ISLNK(status_of("as-link").st_mode) && S_ISREG(status_of("as-file").st_mode));
}

static void a_file_that_is_not_whole_never_appears(void **state) {
    (void)state;
    struct tree_writer *w = NULL;
    put_file("f", "old");
    assert_works(tree_writer_new(&w, TO("f"), &err));
    assert_works(tree_writer_entry(w, &(struct tree_entry)REGULAR(""), &err));
    assert_works(tree_writer_data(w, "half", 4, &err));
    tree_writer_free(w);
    assert_file_holds("f", "old");
    assert_int_equal(count_entries("."), 1);
}

static void a_repeated_hard_link_leaves_no_temporary_name(void **state) {
    (void)state;
    assert_works(
        write_entries(TO("root"), ENTRIES(DIRECTORY(""), REGULAR("a"), HARDLINK("b", "a"), HARDLINK("b", "a"))));
    assert_int_equal(count_entries("root"), 2);
}

static void a_sequence_that_is_no_tree_is_refused(void **state) {
    (void)state;
    assert_refused(write_entries(TO("a"), ENTRIES(REGULAR("named"))), -EINVAL, "empty path");
    assert_refused(write_entries(TO("a"), ENTRIES(REGULAR(""), REGULAR("more"))), -EINVAL, "only one entry");
    assert_refused(write_entries(TO("b"), ENTRIES({"", "", 0})), -EINVAL, "no known file type");
    assert_refused(write_entries(TO("b"), ENTRIES({0})), -EINVAL, "no entries");
    assert_refused(write_entries(TO("b"), ENTRIES(DIRECTORY(""), REGULAR("no/parent"))), -ENOENT, "b/no/parent");
    assert_refused(copy("missing", false, TO("c")), -ENOENT, "missing");
}

static void the_reader_and_the_writer_agree_on_the_deepest_tree(void **state) {
    (void)state;
    char path[2 * TREE_DEPTH_MAX + 8] = "";
    for (size_t depth = 0; depth <= TREE_DEPTH_MAX; depth++) {
        memcpy(path + 2 * depth, "d/", 3);
        assert_int_equal(mkdir(path, 0755), 0);
    }
    assert_works(copy("d", false, TO("copy")));
    memcpy(path + strlen(path), "f", 2);
    put_file(path, "");
    assert_refused(copy("d", false, TO("copy")), -ELOOP, "256 directories deep");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(random_trees_make_the_round_trip_twice),
        scratch_test(paths_that_are_not_plain_are_refused),
        scratch_test(random_entries_never_reach_outside),
        scratch_test(only_a_trusted_tree_follows_symlinks_or_sets_setuid),
        scratch_test(a_symlink_left_by_an_earlier_copy_is_replaced_and_not_followed),
        scratch_test(the_root_is_placed_as_cp_places_it),
        scratch_test(writing_to_a_symlink_reaches_its_target_and_may_keep_the_mode),
        scratch_test(a_file_that_is_not_whole_never_appears),
        scratch_test(a_repeated_hard_link_leaves_no_temporary_name),
        scratch_test(a_sequence_that_is_no_tree_is_refused),
        scratch_test(the_reader_and_the_writer_agree_on_the_deepest_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
