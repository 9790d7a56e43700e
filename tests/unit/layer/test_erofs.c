/* The kernel and fsck.erofs judge what the writer makes. */
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/remove.h"
#include "image/erofs_mount.h"
#include "layer/erofs.h"
#include "unit/base/support.h"
#include "unit/layer/tarball.h"
#include "unit/layer/workshop.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static dsec_error err;
static struct workshop w, other;

static int leave(void **state) {
    workshop_fini(&w);
    workshop_fini(&other);
    umount2("layer", MNT_DETACH);
    return scratch_leave(state);
}
#define erofs_test(function) cmocka_unit_test_setup_teardown(function, scratch_enter, leave)

static void assert_passes_fsck(bool has_blob) {
    const char *argv[] = {"fsck.erofs", "--extract", "metadata", has_blob ? "--device=blob" : NULL, NULL};
    pid_t pid;
    int status;
    assert_int_equal(posix_spawnp(&pid, argv[0], NULL, NULL, (char **)argv, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

/* At "layer". Before Linux 6.12 there is only the way through loop devices. */
static void mount_archive(int take_tar_fd, bool through_loop) {
    workshop_reset(&w);
    assert_works(workshop_unpack(&w, take_tar_fd, false, &err));
    const struct layer_view *layer = workshop_build(&w, 1);
    AUTO_BUFFER struct buffer blob = {0};
    workshop_read_blob(&blob, &w, layer);
    AUTO_FD int here = open(".", O_RDONLY | O_CLOEXEC), userns_fd = -1, mount_fd = -1;
    assert_works(file_replace(here, "metadata", layer->erofs, buffer_size(&w.layers[0].file), 0600, &err));
    assert_works(file_replace(here, "blob", buffer_data(&blob), buffer_size(&blob), 0600, &err));
    assert_passes_fsck(layer->blob_bytes > 0);
    AUTO_FD int file_fd = open("metadata", O_RDONLY | O_CLOEXEC);
    AUTO_FD int blob_fd = layer->blob_bytes > 0 ? open("blob", O_RDONLY | O_CLOEXEC) : -1;
    assert_works(erofs_idmap_new(&userns_fd, &err));
    if (through_loop || erofs_mount_file(&mount_fd, file_fd, blob_fd, userns_fd, &err) < 0)
        assert_works(erofs_mount_loop(&mount_fd, file_fd, blob_fd, userns_fd, &err));
    umount2("layer", MNT_DETACH);
    mkdir("layer", 0700);
    assert_int_equal(move_mount(mount_fd, "", AT_FDCWD, "layer", MOVE_MOUNT_F_EMPTY_PATH), 0);
}

static void random_trees_survive(void **state) {
    (void)state;
    for (int round = 0; round < 12; round++) {
        make_random_tree("tree");
        mount_archive(tarball_by_gnu_tar("tree", "--numeric-owner"), round % 4 == 0);
        assert_trees_equal("tree", "layer", IDS_HOST_BASE);
        assert_works(remove_tree(AT_FDCWD, "tree", &err));
    }
}

/* Names of every length, so that directory blocks and inline tails end at every kind of place. */
static void names_and_targets_keep_their_bytes(void **state) {
    (void)state;
    static const char *const names[] = {"caf\xc3\xa9", "cafe\xcc\x81", "caf\xe9", "a\nb", "!", "..!", "lost+found"};
    assert_int_equal(mkdir("tree", 0755) | chdir("tree"), 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) put_file(names[i], names[i]);
    for (size_t length = 1; length <= NAME_MAX; length++) {
        char name[PATH_MAX] = "", target[PATH_MAX] = "";
        memset(target, 't', PATH_MAX - length);
        assert_int_equal(symlink(target, memset(name, 'n', length)), 0);
        if (length < 200) continue;
        assert_int_equal(mkdir(memset(name, 'd', length), 0755), 0);
        for (int i = 0; i < 17; i++) {
            snprintf(name + length, sizeof name - length, "/%0*d", (int)length, i);
            put_file(name, "");
        }
    }
    assert_int_equal(chdir(".."), 0);
    mount_archive(tarball_by_gnu_tar("tree", "--numeric-owner"), false);
    assert_trees_equal("tree", "layer", IDS_HOST_BASE);
}

static void devices_and_xattrs_survive_but_give_no_access(void **state) {
    (void)state;
    static char large[60000], seen_large[sizeof large];
    random_fill(large, sizeof large);
    const struct vfs_cap_data raw = {VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE, {{.permitted = 1 << CAP_NET_RAW}}};
    mount_archive(TARBALL({"null", S_IFCHR | 0666, .device = makedev(1, 3)},
                          {"disk", S_IFBLK | 0666, .device = makedev(4095, 70000)},
                          {"ping", 04755, "x", .uid = IDS_COUNT - 1, .xattr = "security.capability", &raw, sizeof raw},
                          {"note", .text = "data", .xattr = "user.note", large, sizeof large},
                          {"mac", .xattr = "com.apple.provenance", "v", 1},
                          {"opaque", S_IFDIR | 0755, .xattr = "trusted.overlay.opaque", "y", 1}),
                  false);
    assert_int_equal(status_of("layer/disk").st_rdev, makedev(4095, 70000));
    assert_true(open("layer/null", O_RDONLY | O_CLOEXEC) < 0 && errno == EACCES);
    assert_true(mkdir("layer/new", 0700) < 0 && errno == EROFS);
    assert_int_equal(status_of("layer/ping").st_mode, S_IFREG | 04755);
    assert_int_equal(status_of("layer/ping").st_uid, INT32_MAX);
    struct vfs_ns_cap_data seen;
    assert_int_equal(getxattr("layer/ping", "security.capability", &seen, sizeof seen), sizeof seen);
    assert_true(seen.rootid == IDS_HOST_BASE && seen.data[0].permitted == 1 << CAP_NET_RAW);
    assert_int_equal(getxattr("layer/note", "user.note", seen_large, sizeof seen_large), sizeof large);
    assert_memory_equal(seen_large, large, sizeof large);
    assert_file_holds("layer/note", "data");
    assert_int_equal(listxattr("layer/opaque", NULL, 0) + listxattr("layer/mac", NULL, 0), 0);
}

static int random_layer(void) {
    static const char *const paths[] = {"a",           "b",     "c",       "a/a",     "a/b",   "b/a",
                                        "a/b/c",       ".wh.a", "a/.wh.b", "b/.wh.a", ".wh.c", "a/.wh..wh..opq",
                                        ".wh..wh..opq"};
    static const char *const texts[] = {"a", "b", "a/b", "c"};
    struct member members[6] = {0};
    for (size_t i = 0; i < COUNT_OF(members) - 1; i++) {
        members[i] = (struct member){paths[random_below(COUNT_OF(paths))],
                                     (mode_t[]){0600, 0644, S_IFDIR | 0700, S_IFDIR | 0711, S_IFLNK}[random_below(5)],
                                     texts[random_below(COUNT_OF(texts))],
                                     .mtime = (int64_t)random_below(9),
                                     .xattr = random_below(4) ? NULL : "user.x",
                                     "v",
                                     1};
        if (random_below(6) == 0) members[i] = (struct member){members[i].path, .hardlink = paths[random_below(7)]};
    }
    return tarball_filtered(members, ARCHIVE_FILTER_NONE);
}

static void read_back(const struct layer_view *layer) {
    struct blob *blob = &other.layers[other.layer_count++].blob;
    blob_load(blob, layer);
    assert_works(erofs_read(&other.tree, layer, blob, &err));
}

static void assert_same_content(const struct layer_view *left, const struct layer_view *right) {
    struct digest left_digest, right_digest;
    layer_content_digest(&left_digest, left);
    layer_content_digest(&right_digest, right);
    assert_string_equal(left_digest.hex, right_digest.hex);
}

/* So an image's digest does not depend on which of its lower layers the store already had. */
static void a_layer_is_the_same_on_a_base_that_was_read_back(void **state) {
    (void)state;
    int compared = 0;
    for (int round = 0; round < 1500; round++) {
        workshop_reset(&w);
        workshop_reset(&other);
        for (uint32_t layer = 1; layer <= 4; layer++) {
            AUTO_FD int tar_fd = random_layer();
            if (workshop_unpack(&w, dup(tar_fd), true, &err) < 0) break;
            const struct layer_view *made = workshop_build(&w, layer);
            if (layer < 4) {
                read_back(made);
                continue;
            }
            assert_int_equal(lseek(tar_fd, 0, SEEK_SET), 0);
            assert_works(workshop_unpack(&other, fd_move(&tar_fd), true, &err));
            assert_same_content(made, workshop_build(&other, layer));
            compared++;
        }
    }
    assert_true(compared > 10);
}

static void damaged_metadata_is_refused_or_harmless(void **state) {
    (void)state;
    make_random_tree("tree");
    workshop_reset(&w);
    assert_works(workshop_unpack(&w, tarball_by_gnu_tar("tree", "--numeric-owner"), false, &err));
    workshop_build(&w, 1);
    size_t size = buffer_size(&w.layers[0].file), refused = 0;
    for (int round = 0; round < 2000; round++) {
        AUTO_FREE uint8_t *bytes = must_copy(buffer_data(&w.layers[0].file), size);
        for (int i = 0; i < 8; i++) bytes[random_below(i ? size : 2 * KIB)] = (uint8_t)random_below(256);
        struct layer_view view;
        workshop_reset(&other);
        refused += layer_view_init(&view, bytes, size, &err) < 0 ||
                   erofs_read(&other.tree, &view, &other.layers[0].blob, &err) < 0;
    }
    assert_in_range(refused, 1, 1999);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        erofs_test(random_trees_survive),
        erofs_test(names_and_targets_keep_their_bytes),
        erofs_test(devices_and_xattrs_survive_but_give_no_access),
        erofs_test(a_layer_is_the_same_on_a_base_that_was_read_back),
        erofs_test(damaged_metadata_is_refused_or_harmless),
    };
    return isolate_mounts() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
