#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/remove.h"
#include "image/erofs_mount.h"
#include "image/images.h"
#include "unit/base/support.h"
#include "unit/image/tarball.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

static dsec_error err;
static struct images *images;
static const struct image_config no_config = {.cwd = "", .user = ""};
static const atomic_bool never;

static int reopen(void) {
    images_close(images);
    images = NULL;
    AUTO_FREE char *here = getcwd(NULL, 0);
    return images_open(&images, here, &err);
}

static int store_enter(void **state) {
    return scratch_enter(state) < 0 ? -1 : reopen();
}

static int store_leave(void **state) {
    images_close(images);
    images = NULL;
    assert_int_equal(count_entries("images/staging"), 0);
    umount2("images", MNT_DETACH);
    return scratch_leave(state);
}
#define store_test(function) cmocka_unit_test_setup_teardown(function, store_enter, store_leave)

static int import_with(const char *name, const struct image_config *config, const atomic_bool *abandoned, int take_fd) {
    AUTO_FD int fd = take_fd;
    struct image_info *info = NULL;
    int code = images_import(&info, images, name, config, fd, abandoned, &err);
    image_info_free(info);
    return code;
}

static int import(const char *name, int take_fd) {
    return import_with(name, &no_config, &never, take_fd);
}

static const struct image *acquire(const char *name) {
    const struct image *image = NULL;
    assert_works(images_acquire(&image, images, name, &err));
    return image;
}

static const char *inside(const struct image *image, const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", image->layer_paths[0], name);
    return path;
}

static const char *only_match(const char *pattern) {
    static char path[PATH_MAX];
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void random_trees_survive_import(void **state) {
    (void)state;
    for (int round = 0; round < 12; round++) {
        make_random_tree("tree");
        assert_works(import("random", tarball_by_gnu_tar("tree", round % 2 ? "--gzip" : "--numeric-owner")));
        const struct image *image = acquire("random");
        assert_trees_equal("tree", image->layer_paths[0], IDS_HOST_BASE);
        images_release(images, image);
        assert_works(remove_tree(AT_FDCWD, "tree", &err));
    }
}

static void names_keep_their_bytes(void **state) {
    (void)state;
    static const char *const names[] = {"caf\xc3\xa9", "cafe\xcc\x81", "caf\xe9", "a\nb"};
    assert_int_equal(mkdir("tree", 0755), 0);
    assert_int_equal(chdir("tree"), 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) put_file(names[i], names[i]);
    assert_int_equal(chdir(".."), 0);
    assert_works(import("names", tarball_by_gnu_tar("tree", "--numeric-owner")));
    const struct image *image = acquire("names");
    assert_trees_equal("tree", image->layer_paths[0], IDS_HOST_BASE);
    images_release(images, image);
}

static void devices_and_xattrs_survive_but_give_no_access(void **state) {
    (void)state;
    const struct vfs_cap_data raw = {VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE, {{.permitted = 1 << CAP_NET_RAW}}};
    assert_works(import(
        "special", TARBALL({"null", S_IFCHR | 0666, .device = makedev(1, 3)},
                           {"ping", 04755, "x", .uid = IDS_COUNT - 1, .xattr = "security.capability", &raw, sizeof raw},
                           {"note", .xattr = "user.note", "v", 1}, {"mac", .xattr = "com.apple.provenance", "v", 1},
                           {"opaque", S_IFDIR | 0755, .xattr = "trusted.overlay.opaque", "y", 1})));
    const struct image *image = acquire("special");
    assert_int_equal(status_of(inside(image, "null")).st_rdev, makedev(1, 3));
    assert_true(open(inside(image, "null"), O_RDONLY | O_CLOEXEC) < 0 && errno == EACCES);
    assert_true(mkdir(inside(image, "new"), 0700) < 0 && errno == EROFS);
    assert_int_equal(status_of(inside(image, "ping")).st_mode, S_IFREG | 04755);
    assert_int_equal(status_of(inside(image, "ping")).st_uid, INT32_MAX);
    struct vfs_ns_cap_data seen;
    assert_int_equal(getxattr(inside(image, "ping"), "security.capability", &seen, sizeof seen), sizeof seen);
    assert_true(seen.rootid == IDS_HOST_BASE && seen.data[0].permitted == 1 << CAP_NET_RAW);
    assert_int_equal(getxattr(inside(image, "note"), "user.note", NULL, 0), 1);
    assert_true(getxattr(inside(image, "opaque"), "trusted.overlay.opaque", NULL, 0) < 0 && errno == ENODATA);
    images_release(images, image);
}

static void equal_archives_share_a_layer_until_the_last_name_goes(void **state) {
    (void)state;
    assert_works(import("a", TARBALL({"implied/f", .text = "x"})));
    assert_works(import("repo/b:1", TARBALL({"implied/f", .text = "x"})));
    assert_int_equal(status_of(only_match("images/layers/*")).st_nlink, 3);
    const struct image *a = acquire("a"), *b = acquire("repo/b:1");
    assert_string_equal(a->layer_paths[0], b->layer_paths[0]);
    assert_string_equal(a->info.digest, b->info.digest);
    images_release(images, a);
    assert_works(images_remove(images, "a", &err));
    assert_int_equal(count_entries("images/layers"), 1);
    assert_works(images_remove(images, "repo/b:1", &err));
    assert_int_equal(count_entries("images/layers"), 0);
    assert_file_holds(inside(b, "implied/f"), "x");
    images_release(images, b);
    assert_int_equal(count_entries("images/mnt"), 0);
    assert_refused(images_acquire(&a, images, "a", &err), -ENOENT, "no image is named a");
    assert_refused(images_remove(images, "a", &err), -ENOENT, "no image is named a");
}

static void a_name_changes_only_when_its_import_is_whole(void **state) {
    (void)state;
    const atomic_bool abandoned = true;
    assert_works(import("a", TARBALL({"f", .text = "old"})));
    assert_refused(import("a", TARBALL({"f", .text = "bad"}, {"../f"})), -EINVAL, "out of the image");
    assert_refused(import_with("a", &no_config, &abandoned, TARBALL({"f"})), -ECANCELED, "abandoned");
    const struct image *old = acquire("a");
    assert_works(import("a", TARBALL({"f", .text = "new"})));
    const struct image *new = acquire("a");
    assert_file_holds(inside(old, "f"), "old");
    assert_file_holds(inside(new, "f"), "new");
    images_release(images, old);
    images_release(images, new);
    assert_int_equal(count_entries("images/layers") + count_entries("images/mnt"), 2);
}

static void config_is_checked_and_kept(void **state) {
    (void)state;
    char *env[] = {"A=\"\n\xc3\xa9", "B"};
    assert_refused(import_with("a", &(struct image_config){env, 2, "", ""}, &never, -1), -EINVAL, "NAME=VALUE");
    assert_refused(import_with("a", &(struct image_config){env, 1, "w", ""}, &never, -1), -EINVAL, "not absolute");
    assert_refused(import("../a", -1), -EINVAL, "not an image name");
    assert_works(import_with("a", &(struct image_config){env, 1, "/w", "u:g"}, &never, TARBALL({"f"})));
    assert_works(reopen());
    const struct image *image = acquire("a");
    assert_int_equal(image->info.config.env_count, 1);
    assert_string_equal(image->info.config.env[0], env[0]);
    assert_string_equal(image->info.config.cwd, "/w");
    assert_string_equal(image->info.config.user, "u:g");
    images_release(images, image);
}

static void pages_list_every_name_in_order(void **state) {
    (void)state;
    char longest[256] = "";
    memset(longest, 'z', 255);
    const char *names[] = {"0", "a", "a-b", "a.b", "a/../b", "a/b", "a:b", longest}, *after = "";
    for (size_t i = 0; i < COUNT_OF(names); i++) assert_works(import(names[i * 3 % COUNT_OF(names)], TARBALL({"f"})));
    for (size_t seen = 0; seen < COUNT_OF(names); after = names[seen - 1]) {
        AUTO_FREE struct image_info **page = NULL;
        size_t count;
        assert_works(images_list(&page, &count, images, after, 2, &err));
        assert_int_equal(count, 2);
        for (size_t i = 0; i < 2; i++) {
            assert_string_equal(page[i]->name, names[seen++]);
            image_info_free(page[i]);
        }
    }
}

static void start_up_finishes_an_interrupted_change(void **state) {
    (void)state;
    assert_works(import("kept", TARBALL({"k"})));
    assert_works(import("twin", TARBALL({"k"})));
    assert_works(import("gone", TARBALL({"g"})));
    assert_int_equal(rename("images/names/twin", "images/staging/1") + rename("images/names/gone", "images/staging/2"),
                     0);
    assert_works(reopen());
    assert_int_equal(status_of(only_match("images/layers/*")).st_nlink, 2);
}

static void damage_and_later_formats_are_named(void **state) {
    (void)state;
    const struct image *image;
    assert_works(import("a", TARBALL({"f"})));
    assert_int_equal(truncate(only_match("images/layers/*"), 2000), 0);
    assert_refused(images_acquire(&image, images, "a", &err), -EIO, "wrong size");
    put_file("images/names/a/manifest.json", "{\"format\": 2}");
    assert_refused(images_acquire(&image, images, "a", &err), -ENOTSUP, "format 2");
    put_file("images/names/a/manifest.json", "{\"format\": 1");
    assert_refused(images_acquire(&image, images, "a", &err), -EIO, "damaged");
    assert_works(images_remove(images, "a", &err));
    put_file("images/format", "2\n");
    assert_refused(reopen(), -ENOTSUP, "format 2");
}

/* Stores written by every release must go on opening, so this text never changes. */
static void a_manifest_of_format_one_is_read(void **state) {
    (void)state;
    assert_int_equal(mkdir("images/names/a+b", 0700), 0);
    put_file("images/names/a+b/manifest.json",
             "{\"config\":{\"cwd\":\"/w\",\"env\":[\"A=1\"],\"user\":\"u\"},\"created_unix_ms\":5,\"digest\":\"sha256:"
             "74c733f0af3d8c705e0545bf936e7e5dbc62f29726195b806e5590c043cf22d8\",\"format\":1,\"layers\":[{\"digest\":"
             "\"sha256:"
             "0000000000000000000000000000000000000000000000000000000000000000\",\"size\":4096,\"type\":\"erofs\"}],"
             "\"name\":\"a/b\"}");
    AUTO_FREE struct image_info **page = NULL;
    size_t count;
    assert_works(images_list(&page, &count, images, "", 10, &err));
    assert_int_equal(count, 1);
    assert_true(page[0]->size_bytes == 4096 && page[0]->created_unix_ms == 5);
    assert_string_equal(page[0]->name, "a/b");
    image_info_free(page[0]);
}

static void a_full_disk_is_named_and_left_as_it_was(void **state) {
    (void)state;
    images_close(images);
    images = NULL;
    assert_int_equal(mount("small", "images", "tmpfs", 0, "size=1M"), 0);
    assert_works(reopen());
    AUTO_FREE char *text = must_calloc(MIB, 1);
    memset(text, 'x', MIB / 2);
    assert_refused(import("big", TARBALL({"f", .text = text})), -ENOSPC, "disk is full");
    /* Most kernels cannot mount a file on tmpfs directly, so this goes through a loop device. */
    assert_works(import("small", TARBALL({"f", .text = "x"})));
    const struct image *image = acquire("small");
    assert_file_holds(inside(image, "f"), "x");
    images_release(images, image);
}

/* The program on the PATH here is a test double. */
static void a_missing_or_failing_mkfs_is_named(void **state) {
    (void)state;
    AUTO_FREE char *path = must_strdup(getenv("PATH")), *here = getcwd(NULL, 0);
    setenv("PATH", here, 1);
    int missing = import("a", TARBALL({"f"}));
    bool names_package = strstr(err.message, "erofs-utils");
    put_file("mkfs.erofs", "#!/bin/sh\necho 'its own words' >&2\nexit 1\n");
    chmod("mkfs.erofs", 0755);
    int failing = import("a", TARBALL({"f"}));
    setenv("PATH", path, 1);
    assert_true(missing == -ENOTSUP && names_package);
    assert_refused(failing, -EIO, "mkfs.erofs failed: its own words");
}

static void a_loop_device_gives_the_same_mount(void **state) {
    (void)state;
    assert_works(import("a", TARBALL({"f", .uid = 197609})));
    AUTO_FD int file_fd = open(only_match("images/layers/*"), O_RDONLY | O_CLOEXEC), userns_fd = -1, mount_fd = -1;
    assert_works(erofs_idmap_new(&userns_fd, &err));
    assert_works(erofs_mount_loop(&mount_fd, file_fd, userns_fd, &err));
    struct stat st;
    struct statvfs fs;
    assert_int_equal(fstatat(mount_fd, "f", &st, 0), 0);
    assert_int_equal(fstatvfs(mount_fd, &fs), 0);
    assert_int_equal(st.st_uid, IDS_HOST_BASE + 197609);
    assert_int_equal(fs.f_flag & (ST_RDONLY | ST_NODEV), ST_RDONLY | ST_NODEV);
    char autoclear[64];
    snprintf(autoclear, sizeof autoclear, "/sys/dev/block/%u:%u/loop/autoclear", major(st.st_dev), minor(st.st_dev));
    assert_file_holds(autoclear, "1\n");
}

static atomic_bool readers_stop;
static atomic_int reader_failures;

static void *keep_acquiring(void *name) {
    do {
        dsec_error failure;
        const struct image *image = NULL;
        struct stat st;
        AUTO_FD int root =
            images_acquire(&image, images, name, &failure) < 0 ? -1 : open(image->layer_paths[0], O_PATH | O_CLOEXEC);
        if (fstatat(root, "f", &st, 0) < 0) reader_failures++;
        images_release(images, image);
    } while (!readers_stop);
    return NULL;
}

static void threads_share_one_mount_while_names_are_replaced(void **state) {
    (void)state;
    pthread_t readers[4];
    assert_works(import("a", TARBALL({"f"})));
    assert_works(import("b", TARBALL({"f"})));
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        assert_int_equal(pthread_create(&readers[i], NULL, keep_acquiring, i % 2 ? "a" : "b"), 0);
    int failures = 0;
    for (int i = 0; i < 20; i++) failures += import(i % 2 ? "a" : "b", TARBALL({"f", .mtime = i / 2})) < 0;
    readers_stop = true;
    for (size_t i = 0; i < COUNT_OF(readers); i++) pthread_join(readers[i], NULL);
    assert_int_equal(failures + reader_failures, 0);
    images_release(images, acquire("a"));
    images_release(images, acquire("b"));
    assert_int_equal(count_entries("images/mnt"), 1);
    assert_int_equal(count_entries("images/layers"), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        store_test(random_trees_survive_import),
        store_test(names_keep_their_bytes),
        store_test(devices_and_xattrs_survive_but_give_no_access),
        store_test(equal_archives_share_a_layer_until_the_last_name_goes),
        store_test(a_name_changes_only_when_its_import_is_whole),
        store_test(config_is_checked_and_kept),
        store_test(pages_list_every_name_in_order),
        store_test(start_up_finishes_an_interrupted_change),
        store_test(damage_and_later_formats_are_named),
        store_test(a_manifest_of_format_one_is_read),
        store_test(a_full_disk_is_named_and_left_as_it_was),
        store_test(a_missing_or_failing_mkfs_is_named),
        store_test(a_loop_device_gives_the_same_mount),
        store_test(threads_share_one_mount_while_names_are_replaced),
    };
    return isolate_mounts() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
