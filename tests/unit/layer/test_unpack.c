#include "base/fd.h"
#include "base/memory.h"
#include "layer/xattrs.h"
#include "unit/base/support.h"
#include "unit/layer/tarball.h"
#include "unit/layer/workshop.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zstd.h>

#define DIRECTORY (S_IFDIR | 0755)
#define SYMLINK (S_IFLNK | 0777)

static dsec_error err;
static const int filters[] = {ARCHIVE_FILTER_NONE, ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_BZIP2, ARCHIVE_FILTER_XZ,
                              ARCHIVE_FILTER_ZSTD};

static struct workshop w;

static int leave(void **state) {
    workshop_fini(&w);
    return scratch_leave(state);
}
#define unpack_test(function) cmocka_unit_test_setup_teardown(function, scratch_enter, leave)

/* Into a fresh tree. */
static int unpack_within(int take_tar_fd, struct unpack_limits limits) {
    workshop_reset(&w);
    w.limits = limits;
    return workshop_unpack(&w, take_tar_fd, false, &err);
}

static int unpack(int take_tar_fd) {
    return unpack_within(take_tar_fd, unpack_default_limits);
}

static int add_layer(int take_tar_fd) {
    return workshop_unpack(&w, take_tar_fd, true, &err);
}

static const struct inode *at(const char *path) {
    static const struct inode missing;
    const struct inode *inode = workshop_find(&w, path);
    return inode ? inode : &missing;
}

static bool has(const char *path) {
    return at(path)->mode != 0;
}

static void assert_holds(const char *path, const char *text) {
    char data[64] = "";
    assert_true(S_ISREG(at(path)->mode) && at(path)->size < sizeof data);
    assert_works(spool_read(data, &w.spool, at(path)->offset, at(path)->size, &err));
    assert_string_equal(data, text);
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
        assert_holds("f", "data");
    }
}

static void absolute_and_dotted_names_are_ordinary(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"/a//b", .text = "1"}, {"./a/./c", .text = "2"}, {"d", .hardlink = "/a/b"},
                                {"./", S_IFDIR | 0711, .mtime = 7}, {"..e", .text = "3"})));
    assert_holds("a/c", "2");
    assert_holds("..e", "3");
    assert_ptr_equal(at("d"), at("a/b"));
    assert_int_equal(at("")->mode, S_IFDIR | 0711);
    assert_int_equal(at("")->mtime, 7);
}

static void implied_directories_inherit_as_from_mkdir(void **state) {
    (void)state;
    static const uint8_t acl[] = {2, 0, 0, 0, 1, 0, 7,  0, 0, 0, 0, 0, 2, 0, 7,  0, 9, 0, 0, 0, 4, 0,
                                  7, 0, 0, 0, 0, 0, 16, 0, 7, 0, 0, 0, 0, 0, 32, 0, 7, 0, 0, 0, 0, 0};
    assert_works(unpack(TARBALL({"shared", S_IFDIR | 02770, .gid = 50, .mtime = 9, .xattr = "system.posix_acl_default",
                                 .xattr_value = acl, .xattr_size = sizeof acl},
                                {"shared/x/y/f"}, {"shared/g"})));
    assert_int_equal(at("shared/x/y")->mode, S_IFDIR | 02777);
    assert_int_equal(at("shared/x/y")->gid, 50);
    assert_int_equal(at("shared/x/y")->xattrs_size, 2 * at("shared")->xattrs_size);
    assert_int_equal(at("shared/g")->gid + at("shared/g")->xattrs_size, 0);
    assert_int_equal(at("shared")->mtime, 9);
    assert_true(xattrs_have(at("shared")->xattrs, at("shared")->xattrs_size, "system.posix_acl_default"));
    assert_refused(unpack(TARBALL({"f", .xattr = "system.posix_acl_access", acl, sizeof acl - 8})), -EINVAL,
                   "malformed");
}

static void a_later_entry_replaces_an_earlier_one(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"l", SYMLINK, "../outside"}, {"l", .text = "new"}, {"d/f"}, {"d", .text = "file"},
                                {"e"}, {"e", DIRECTORY}, {"k/f"}, {"k", S_IFDIR | 0700}, {"l", .hardlink = "l"})));
    assert_holds("l", "new");
    assert_holds("d", "file");
    assert_true(S_ISDIR(at("e")->mode) && has("k/f"));
}

static void a_symlink_that_stays_inside_is_followed(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"usr/lib", DIRECTORY}, {"lib", SYMLINK, "usr/lib"}, {"lib/sub/f", .text = "x"})));
    assert_holds("usr/lib/sub/f", "x");
}

static void nothing_reaches_outside_the_root(void **state) {
    (void)state;
    AUTO_FREE char *here = getcwd(NULL, 0);
    assert_refused(unpack(TARBALL({"../escaped"})), -EINVAL, "\"../escaped\"");
    assert_refused(unpack(TARBALL({"a/../../escaped"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, ".."}, {"up/escaped"})), -EINVAL, "\"up/escaped\": a symlink");
    assert_refused(unpack(TARBALL({"up", SYMLINK, here}, {"up/new/escaped"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, "../escaped"}, {"up/f"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"h", .hardlink = "../outside"})), -EINVAL, "out of the image");
    assert_refused(unpack(TARBALL({"up", SYMLINK, ".."}, {"h", .hardlink = "up/outside"})), -EINVAL,
                   "out of the image");
    assert_refused(unpack(TARBALL({".", SYMLINK, ".."})), -EINVAL, "root must be a directory");
}

static void a_lower_symlink_is_followed_inside_the_image(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"run", DIRECTORY}, {"var/run", SYMLINK, "/run"}, {"host", SYMLINK, "/tmp/x"},
                                {"up", SYMLINK, "../run"}, {"loop", SYMLINK, "loop"})));
    assert_works(add_layer(TARBALL({"var/run/d/f", .text = "x"})));
    assert_holds("run/d/f", "x");
    assert_refused(add_layer(TARBALL({"host/f"})), -EINVAL, "out of the image");
    assert_refused(add_layer(TARBALL({"up/f"})), -EINVAL, "out of the image");
    assert_refused(add_layer(TARBALL({"loop/f"})), -EINVAL, "loop");
    assert_refused(add_layer(TARBALL({"run/.wh..."})), -EINVAL, "out of the image");
}

static void whiteouts_delete_only_what_is_beneath(void **state) {
    (void)state;
    assert_works(unpack(TARBALL({"a/gone"}, {"a/kept"}, {"o/s/old"}, {"d/old"}, {".wh.plain"})));
    assert_works(add_layer(TARBALL({"a/.wh.gone"}, {"o/s/new"}, {"o/.wh..wh..opq"}, {"d/new"}, {".wh.d"}, {"f"},
                                   {".wh.f"}, {"nowhere/.wh.x"})));
    assert_true(has("a/kept") && has("o/s/new") && has("d/new") && has("f") && has(".wh.plain"));
    assert_false(has("a/gone") || has("o/s/old") || has("d/old") || has("nowhere"));
    assert_works(add_layer(TARBALL({"a/new"}, {".wh..wh..opq"})));
    assert_true(has("a/new") && !has("a/kept") && !has("o"));
}

static void a_layer_may_be_empty_or_end_after_its_data(void **state) {
    (void)state;
    static char bytes[20000];
    workshop_reset(&w);
    assert_works(add_layer(tarball_of_bytes("", 0)));
    bytes_of(bytes, sizeof bytes, TARBALL({"f", .text = "data"}));
    assert_works(add_layer(tarball_of_bytes(bytes, 512 + 4)));
    assert_holds("f", "data");
    assert_refused(add_layer(tarball_of_bytes(bytes, 512 + 3)), -EINVAL, "ends early");
}

static void entries_that_cannot_be_kept_are_named(void **state) {
    (void)state;
    assert_refused(unpack(TARBALL({"f", .uid = 1 << 30})), -EINVAL, "\"f\": its owner 1073741824:0");
    assert_refused(unpack(TARBALL({"h", .hardlink = "missing"})), -EINVAL, "no earlier file");
    assert_refused(unpack(TARBALL({"f"}, {"f/g"})), -EINVAL, "not a directory");
    assert_refused(unpack(TARBALL({"w", S_IFCHR | 0600})), -EINVAL, "0:0");
}

static void limits_hold(void **state) {
    (void)state;
    char path[PATH_MAX + 1] = "";
    for (size_t depth = 0; depth < 257; depth++) memcpy(path + 2 * depth, "d/", 3);
    assert_refused(unpack(TARBALL({path, DIRECTORY})), -E2BIG, "256 names deep");
    assert_works(unpack(TARBALL({path + 2, DIRECTORY})));
    memset(path, 'n', 1000);
    assert_refused(unpack(TARBALL({path})), -E2BIG, "255 bytes");
    for (size_t i = 0; i < PATH_MAX; i++) path[i] = i % 100 ? 'n' : '/';
    assert_refused(unpack(TARBALL({path})), -E2BIG, "4095 bytes");
    assert_works(unpack(TARBALL({path + 1})));
    assert_refused(unpack_within(TARBALL({"a/b/c"}), (struct unpack_limits){GIB, 2, GIB, GIB}), -E2BIG, "2 entries");
    assert_refused(unpack_within(TARBALL({path + 1}), (struct unpack_limits){GIB, 100, KIB, GIB}), -E2BIG,
                   "names and attributes");

    assert_int_equal(mkdir("sparse", 0755), 0);
    put_file("sparse/hole", "");
    assert_int_equal(truncate("sparse/hole", 8 * MIB), 0);
    struct unpack_limits small = {MIB, 100, GIB, GIB};
    assert_refused(unpack_within(tarball_by_gnu_tar("sparse", "--sparse"), small), -E2BIG, "limit of 1 MiB");
    assert_works(unpack(tarball_by_gnu_tar("sparse", "--sparse")));
    assert_int_equal(at("hole")->size, 8 * MIB);
    int padded = TARBALL({"f"});
    assert_int_equal(ftruncate(padded, 2 * MIB), 0);
    assert_refused(unpack_within(padded, small), -E2BIG, "limit of 1 MiB");
}

static void a_bomb_is_refused_early(void **state) {
    (void)state;
    AUTO_FREE char *text = memset(must_calloc(1, 16 * MIB + 1), 'x', 16 * MIB);
    const struct member members[] = {{"big", .text = text}, {0}};
    struct unpack_limits limits = {GIB, 100, GIB, MIB, 10};
    assert_refused(unpack_within(tarball_filtered(members, ARCHIVE_FILTER_GZIP), limits), -E2BIG, "bomb");
    assert_in_range(lseek(w.spool.fd, 0, SEEK_END), 0, 2 * MIB);
    assert_works(unpack_within(tarball_filtered(members, ARCHIVE_FILTER_NONE), limits));
}

static void only_one_compression_is_undone(void **state) {
    (void)state;
    char once[1000], twice[1000];
    size_t size = bytes_of(once, sizeof once, tarball_filtered((struct member[]){{"f"}, {0}}, ARCHIVE_FILTER_ZSTD));
    size = ZSTD_compress(twice, sizeof twice, once, size, 1);
    assert_refused(unpack(tarball_of_bytes(twice, size)), -EINVAL, "not a tar archive");
}

/* Puts a pax header before the members of a plain archive. */
static int with_pax_header(const char *records, int take_tar_fd) {
    static char bytes[40000];
    size_t size = 1024;
    bytes_of(bytes, sizeof bytes, TARBALL({"pax", .text = records}));
    bytes[156] = 'x';
    snprintf(bytes + 148, 8, "%06lo", strtoul(bytes + 148, NULL, 8) + 'x' - '0');
    bytes[155] = ' ';
    size += bytes_of(bytes + size, sizeof bytes - size, take_tar_fd);
    return tarball_of_bytes(bytes, size);
}

static void headers_that_readers_take_differently_lose_nothing(void **state) {
    (void)state;
    assert_works(unpack(with_pax_header("74 SCHILY.acl.access=user::rwx,user:7:rwx,group::---,mask::rwx,other::---\n",
                                        TARBALL({"d", S_IFDIR | 0770}))));
    assert_int_equal(at("d")->mode, S_IFDIR | 0770);
    assert_works(unpack(TARBALL({"a"})));
    assert_refused(add_layer(with_pax_header("13 size=1000\n", TARBALL({"b", .hardlink = "a"}, {"next"}))), -EINVAL,
                   "claims to have data");
}

static void an_endless_sparse_map_is_refused(void **state) {
    (void)state;
    AUTO_BUFFER struct buffer map = {0};
    buffer_append_text(&map, "99999999\n");
    while (buffer_size(&map) < 9 * MIB) buffer_append_text(&map, "0000000000000000001\n0000000000000000000\n");
    buffer_append(&map, "", 1);
    AUTO_FD int head = with_pax_header("22 GNU.sparse.major=1\n22 GNU.sparse.minor=0\n", TARBALL({"f"}));
    AUTO_FD int body = TARBALL({"f", .text = (const char *)buffer_data(&map)});
    assert_int_equal(lseek(head, 1024, SEEK_SET), 1024);
    assert_true(sendfile(head, body, NULL, 10 * MIB) > 0 && lseek(head, 0, SEEK_SET) == 0);
    assert_refused(unpack(fd_move(&head)), -E2BIG, "headers of an entry");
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
        assert_int_equal(has("a") + has("b"), 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        unpack_test(every_compression_is_read),
        unpack_test(absolute_and_dotted_names_are_ordinary),
        unpack_test(implied_directories_inherit_as_from_mkdir),
        unpack_test(a_later_entry_replaces_an_earlier_one),
        unpack_test(a_symlink_that_stays_inside_is_followed),
        unpack_test(nothing_reaches_outside_the_root),
        unpack_test(a_lower_symlink_is_followed_inside_the_image),
        unpack_test(whiteouts_delete_only_what_is_beneath),
        unpack_test(a_layer_may_be_empty_or_end_after_its_data),
        unpack_test(a_bomb_is_refused_early),
        unpack_test(only_one_compression_is_undone),
        unpack_test(headers_that_readers_take_differently_lose_nothing),
        unpack_test(an_endless_sparse_map_is_refused),
        unpack_test(entries_that_cannot_be_kept_are_named),
        unpack_test(limits_hold),
        unpack_test(what_is_no_root_tarball_is_named),
        unpack_test(a_cut_anywhere_is_noticed),
        unpack_test(a_wrong_gzip_checksum_is_noticed),
        unpack_test(joined_archives_are_read_to_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
