#include "resource/cgroup_layout.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>

#define OTHERS                                                                  \
    "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,errors=remount-ro\n" \
    "23 22 0:40 / /mnt/a\\040-\\040cgroup2\\040b rw - tmpfs cgroup2 rw\n"
#define V2(root, point) "30 22 0:26 " root " " point " rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1(root, list) "31 22 0:27 " root " /sys/fs/cgroup/" list " rw,nosuid - cgroup cgroup rw," list "\n"
#define ALL_V1(root) V1(root, "cpu,cpuacct") V1(root, "cpuset") V1(root, "memory") V1(root, "pids")

static struct cgroup_layout layout;
static dsec_error err;

static void assert_unified(const char *mountinfo, const char *membership, const char *path) {
    assert_works(cgroup_layout_parse(&layout, mountinfo, membership, &err));
    for (int h = 0; h < HIERARCHY_COUNT; h++) assert_string_equal(layout.paths[h], path);
    assert_false(cgroup_layout_is_v1(&layout));
}

static void pure_v2_has_one_directory(void **state) {
    (void)state;
    static const char host[] = OTHERS V2("/", "/sys/fs/cgroup") OTHERS;
    assert_unified(host, "0::/user.slice/session-2.scope\n", "/sys/fs/cgroup/user.slice/session-2.scope");
    assert_unified(host, "1:name=systemd:/x\n0::/pod.slice:cri:a b\n", "/sys/fs/cgroup/pod.slice:cri:a b");
    assert_unified(host, "0::/\n", "/sys/fs/cgroup");
}

static void a_hybrid_host_has_a_directory_for_each_controller(void **state) {
    (void)state;
    assert_works(cgroup_layout_parse(&layout, OTHERS V2("/", "/sys/fs/cgroup/unified") ALL_V1("/"),
                                     "9:cpuset:/s\n8:pids:/p\n5:memory:/m\n3:cpu,cpuacct:/\n0::/u\n", &err));
    assert_string_equal(layout.paths[HIERARCHY_UNIFIED], "/sys/fs/cgroup/unified/u");
    assert_string_equal(layout.paths[HIERARCHY_MEMORY], "/sys/fs/cgroup/memory/m");
    assert_string_equal(layout.paths[HIERARCHY_CPU], "/sys/fs/cgroup/cpu,cpuacct");
    assert_string_equal(layout.paths[HIERARCHY_PIDS], "/sys/fs/cgroup/pids/p");
    assert_true(cgroup_layout_is_v1(&layout));
}

static void a_container_sees_only_the_subtree_mounted_in_it(void **state) {
    (void)state;
    static const char container[] = V2("/", "/cg") V2("/docker/ab", "/cg") V2("/docker/a", "/other");
    assert_unified(container, "0::/docker/ab\n", "/cg");
    assert_unified(container, "0::/docker/ab/inner\n", "/cg/inner");
    assert_unified(V2("/a\\040b", "/my\\040cgroups\\134\\011"), "0::/a b/c\\040\n", "/my cgroups\\\t/c\\040");
}

static void an_unusable_layout_is_refused_with_its_cause(void **state) {
    (void)state;
    static const char v1[] = "3:pids:/\n2:memory:/\n1:cpu,cpuacct:/\n0::/\n";
    static const char partial[] = V2("/", "/cg") V1("/", "memory") V1("/", "cpuset");
    assert_refused(cgroup_layout_parse(&layout, OTHERS ALL_V1("/"), v1, &err), -ENOTSUP, "no cgroup2");
    assert_refused(cgroup_layout_parse(&layout, partial, v1, &err), -ENOTSUP, "the cpu cgroup controller");
    assert_refused(cgroup_layout_parse(&layout, partial, "2:memory:/\n0::/\n", &err), -ENOTSUP, "split");
    char deep[PATH_MAX + 8];
    snprintf(deep, sizeof deep, "0::/%0*d", PATH_MAX - 3, 0);
    assert_true(cgroup_layout_parse(&layout, partial, deep, &err) < 0);
}

static void any_mount_point_survives_the_kernels_escaping(void **state) {
    (void)state;
    static const char alphabet[] = " \t\n\\-047a\xff";
    for (int round = 0; round < 500; round++) {
        char path[32] = "/", escaped[128] = "/", mountinfo[256], *end = escaped + 1;
        for (size_t i = 1, length = random_below(sizeof path); i < length; i++) {
            path[i] = alphabet[random_below(sizeof alphabet - 1)];
            end += strchr(" \t\n\\", path[i]) ? sprintf(end, "\\%03o", path[i]) : sprintf(end, "%c", path[i]);
        }
        snprintf(mountinfo, sizeof mountinfo, V2("/", "%s"), escaped);
        assert_unified(mountinfo, "0::/\n", path);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pure_v2_has_one_directory),
        cmocka_unit_test(a_hybrid_host_has_a_directory_for_each_controller),
        cmocka_unit_test(a_container_sees_only_the_subtree_mounted_in_it),
        cmocka_unit_test(an_unusable_layout_is_refused_with_its_cause),
        cmocka_unit_test(any_mount_point_survives_the_kernels_escaping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
