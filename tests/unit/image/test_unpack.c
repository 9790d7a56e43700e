#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/remove.h"
#include "image/unpack.h"
#include "unit/base/support.h"
#include "unit/image/tarball.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DIRECTORY (S_IFDIR | 0755)
#define SYMLINK (S_IFLNK | 0777)

static dsec_error err;
static const int filters[] = {ARCHIVE_FILTER_NONE, ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_BZIP2, ARCHIVE_FILTER_XZ,
                              ARCHIVE_FILTER_ZSTD};

/* Into a fresh directory "root". */
static int unpack_within(int take_tar_fd, struct unpack_limits limits) {
    static const atomic_bool never;
    AUTO_FD int tar_fd = take_tar_fd, root_fd = -1;
    assert_works(remove_tree(AT_FDCWD, "root", &err));
    assert_works(directory_ensure(&root_fd, AT_FDCWD, "root", 0700, &err));
    return unpack_archive(root_fd, tar_fd, &limits, &never, &err);
}

static int unpack(int take_tar_fd) {
    return unpack_within(take_tar_fd, (struct unpack_limits){GIB, 100000});
}

static size_t bytes_of(char *out, size_t size, int take_fd) {
    AUTO_FD int fd = take_fd;
    ssize_t length = fd_read_all(fd, out, size);
    assert_in_range(length, 1, size - 1);
    return (size_t)length;
}

static void every_compression_is_read(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        assert_works(unpack(tarball_filtered((struct member[]){{"f", .text = "data"}, {0}}, filters[i])));
        assert_file_holds("root/f", "data");
    }
}

static void absolute_and_dotted_names_are_ordinary(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"/a//b", .text = "1"}, {"./a/./c", .text = "2"}, {"d", .hardlink = "/a/b"},
                                {"./", S_IFDIR | 0711, .mtime = 7}, {"..e", .text = "3"})));
    assert_file_holds("root/a/c", "2");
    assert_file_holds("root/..e", "3");
    assert_int_equal(status_of("root/d").st_ino, status_of("root/a/b").st_ino);
    assert_int_equal(status_of("root").st_mode, S_IFDIR | 0711);
    assert_int_equal(status_of("root").st_mtime, 7);
}

static void implied_directories_inherit_nothing(void **state) {
    (void)state;
    static const uint8_t acl[] = {2, 0, 0, 0, 1, 0, 7,  0, 0, 0, 0, 0, 2, 0, 7,  0, 9, 0, 0, 0, 4, 0,
                                  7, 0, 0, 0, 0, 0, 16, 0, 7, 0, 0, 0, 0, 0, 32, 0, 7, 0, 0, 0, 0, 0};
    assert_works(unpack(TARBALL({"shared", S_IFDIR | 02770, .gid = 50, .mtime = 9, .xattr = "system.posix_acl_default",
                                 .xattr_value = acl, .xattr_size = sizeof acl},
                                {"shared/x/y/f"}, {"shared/g"})));
    struct stat implied = status_of("root/shared/x");
    assert_int_equal(implied.st_mode, DIRECTORY);
    assert_int_equal(implied.st_uid + implied.st_gid, 0);
    assert_int_equal(status_of("root/shared").st_mtime, 9);
    assert_int_equal(listxattr("root/shared/x", NULL, 0) + listxattr("root/shared/g", NULL, 0), 0);
    assert_int_equal(getxattr("root/shared", "system.posix_acl_default", NULL, 0), sizeof acl);
}

static void a_later_entry_replaces_an_earlier_one(void **state) {
    (void)state;
    put_file("outside", "kept");
    assert_works(unpack(TARBALL({"l", SYMLINK, "../outside"}, {"l", .text = "new"}, {"d/f"}, {"d", .text = "file"},
                                {"e"}, {"e", DIRECTORY}, {"k/f"}, {"k", S_IFDIR | 0700}, {"l", .hardlink = "l"})));
    assert_file_holds("outside", "kept");
    assert_file_holds("root/l", "new");
    assert_file_holds("root/d", "file");
    assert_true(S_ISDIR(status_of("root/e").st_mode) && exists("root/k/f"));
}

static void a_symlink_that_stays_inside_is_followed(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"usr/lib", DIRECTORY}, {"lib", SYMLINK, "usr/lib"}, {"lib/sub/f", .text = "x"})));
    assert_file_holds("root/usr/lib/sub/f", "x");
}

static void nothing_reaches_outside_the_root(void **state) {
    (void)state;
    AUTO_FREE char *here = getcwd(NULL, 0);
    put_file("outside", "kept");
    assert_refused(unpack(TARBALL({"../escaped"})), -EINVAL, "\"../escaped\"");
    assert_refused(unpack(TARBALL({"a/../../escaped"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, ".."}, {"up/escaped"})), -EINVAL, "\"up/escaped\": a symlink");
    assert_refused(unpack(TARBALL({"up", SYMLINK, here}, {"up/new/escaped"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, "../escaped"}, {"up/f"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"h", .hardlink = "../outside"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, ".."}, {"h", .hardlink = "up/outside"})), -EINVAL,
                   "out of the image");
    assert_refused(unpack(TARBALL({".", SYMLINK, ".."})), -EINVAL, "root must be a directory");
    assert_works(unpack(TARBALL({"l", SYMLINK, "../outside", .uid = 5}, {"h", 0777, .hardlink = "l", .uid = 5})));
    assert_int_equal(count_entries("."), 2);
    struct stat outside = status_of("outside");
    assert_true(outside.st_nlink == 1 && outside.st_uid == 0 && !(outside.st_mode & 0111));
}

static void random_links_never_lead_outside(void **state) {
    (void)state;
    static const char *const paths[] = {"a", "b", "a/a", "a/b", "b/a", "a/b/a", "a/victim", "b/victim", "victim"};
    static const char *const targets[] = {"..", ".", "a", "b", "../a", "a/..", "b/../..", "../victim"};
    put_file("victim", "kept");
    struct stat before = status_of("victim");
    size_t accepted = 0;
    for (int round = 0; round < 300; round++) {
        struct member members[5] = {0};
        for (size_t i = 0; i < COUNT_OF(members) - 1; i++) {
            members[i] = (struct member){paths[random_below(COUNT_OF(paths))],
                                         (mode_t[]){0600, DIRECTORY, SYMLINK, SYMLINK}[random_below(4)],
                                         targets[random_below(COUNT_OF(targets))], .uid = 7};
            if (random_below(8) == 0)
                members[i] = (struct member){members[i].path, .hardlink = paths[random_below(COUNT_OF(paths))]};
        }
        accepted += unpack(tarball_filtered(members, ARCHIVE_FILTER_NONE)) == 0;
        struct stat after = status_of("victim");
        assert_memory_equal(&after.st_ctim, &before.st_ctim, sizeof after.st_ctim);
        assert_int_equal(count_entries("."), 2);
    }
    assert_in_range(accepted, 1, 299);
}

static void entries_that_cannot_be_kept_are_named(void **state) {
    (void)state;
    assert_refused(unpack(TARBALL({"f", .uid = 1 << 30})), -EINVAL, "\"f\": its owner 1073741824:0");
    assert_refused(unpack(TARBALL({"h", .hardlink = "missing"})), -EINVAL, "no earlier file");
    assert_refused(unpack(TARBALL({"f"}, {"f/g"})), -EINVAL, "not a directory");
    assert_refused(unpack(TARBALL({"w", S_IFCHR | 0600})), -EINVAL, "0:0");
    assert_refused(unpack(TARBALL({"a/lost+found.txt"})), -EINVAL, "cannot store");
    assert_refused(unpack(TARBALL({"lost+found/f"})), -EINVAL, "cannot store");
    assert_works(unpack(TARBALL({"lost+found", DIRECTORY}, {"sbin/mklost+found"})));
}

static void limits_hold(void **state) {
    (void)state;
    char path[4000] = "";
    for (size_t depth = 0; depth < 257; depth++) memcpy(path + 2 * depth, "d/", 3);
    assert_refused(unpack(TARBALL({path, DIRECTORY})), -E2BIG, "256 names deep");
    assert_works(unpack(TARBALL({path + 2, DIRECTORY})));
    memset(path, 'n', sizeof path - 1);
    assert_refused(unpack(TARBALL({path})), -E2BIG, "255 bytes");
    for (size_t at = 100; at < sizeof path; at += 100) path[at] = '/';
    assert_refused(unpack(TARBALL({path})), -E2BIG, "3072 bytes");
    assert_refused(unpack_within(TARBALL({"a/b/c"}), (struct unpack_limits){GIB, 2}), -E2BIG, "2 entries");

    assert_int_equal(mkdir("sparse", 0755), 0);
    put_file("sparse/hole", "");
    assert_int_equal(truncate("sparse/hole", 8 * MIB), 0);
    struct unpack_limits small = {MIB, 100};
    assert_refused(unpack_within(tarball_by_gnu_tar("sparse", "--sparse"), small), -E2BIG, "limit of 1 MiB");
    assert_works(unpack(tarball_by_gnu_tar("sparse", "--sparse")));
    assert_int_equal(status_of("root/hole").st_size, 8 * MIB);
    int padded = TARBALL({"f"});
    assert_int_equal(ftruncate(padded, 2 * MIB), 0);
    assert_refused(unpack_within(padded, small), -E2BIG, "limit of 1 MiB");
}

static void what_is_no_root_tarball_is_named(void **state) {
    (void)state;
    static const char zeros[10240];
    char noise[4096];
    random_fill(noise, sizeof noise);
    assert_refused(unpack(tarball_of_bytes("", 0)), -EINVAL, "empty");
    assert_refused(unpack(tarball_of_bytes(zeros, sizeof zeros)), -EINVAL, "empty");
    assert_refused(unpack(tarball_of_bytes("hello\n", 6)), -EINVAL, "not a tar archive");
    assert_refused(unpack(tarball_of_bytes(noise, sizeof noise)), -EINVAL, "not a tar archive");
    assert_refused(unpack(TARBALL({"manifest.json", .text = "[{\"Layers\":[\"a/layer.tar\"]}]"})), -ENOTSUP,
                   "docker save");
    assert_refused(unpack(TARBALL({"oci-layout"}, {"index.json"})), -ENOTSUP, "OCI image, not a root tarball");
    assert_works(unpack(TARBALL({"manifest.json", .text = "{\"name\":\"an app\"}"})));
}

static void a_cut_anywhere_is_noticed(void **state) {
    (void)state;
    static char bytes[20000];
    const struct member members[] = {{"a", .text = "first"}, {"b", .text = "second"}, {0}};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        size_t size = bytes_of(bytes, sizeof bytes, tarball_filtered(members, filters[i]));
        bool is_plain = filters[i] == ARCHIVE_FILTER_NONE;
        for (size_t cut = 0; cut < (is_plain ? 5 * 512 : size); cut += is_plain ? 128 : 1)
            assert_refused(unpack(tarball_of_bytes(bytes, cut)), -EINVAL, "archive");
    }
}

static void a_wrong_gzip_checksum_is_noticed(void **state) {
    (void)state;
    char bytes[1000];
    size_t size = bytes_of(bytes, sizeof bytes, tarball_filtered((struct member[]){{"f"}, {0}}, ARCHIVE_FILTER_GZIP));
    bytes[size - 8] ^= 1;
    assert_refused(unpack(tarball_of_bytes(bytes, size)), -EINVAL, "incorrect data check");
}

static void joined_archives_are_read_to_the_end(void **state) {
    (void)state;
    static char bytes[40000];
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        size_t size = bytes_of(bytes, sizeof bytes, tarball_filtered((struct member[]){{"a"}, {0}}, filters[i]));
        size +=
            bytes_of(bytes + size, sizeof bytes - size, tarball_filtered((struct member[]){{"b"}, {0}}, filters[i]));
        assert_works(unpack(tarball_of_bytes(bytes, size)));
        assert_int_equal(count_entries("root"), 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_compression_is_read),
        scratch_test(absolute_and_dotted_names_are_ordinary),
        scratch_test(implied_directories_inherit_nothing),
        scratch_test(a_later_entry_replaces_an_earlier_one),
        scratch_test(a_symlink_that_stays_inside_is_followed),
        scratch_test(nothing_reaches_outside_the_root),
        scratch_test(random_links_never_lead_outside),
        scratch_test(entries_that_cannot_be_kept_are_named),
        scratch_test(limits_hold),
        scratch_test(what_is_no_root_tarball_is_named),
        scratch_test(a_cut_anywhere_is_noticed),
        scratch_test(a_wrong_gzip_checksum_is_noticed),
        scratch_test(joined_archives_are_read_to_the_end),
    };
    return isolate_mounts() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
