#include "cli/host_checks.h"

#include "base/quantity.h"
#include "cli/allocate.h"

#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define OTHER_KERNEL "boot your distribution's standard kernel, or one built with "
#define OTHER_FILESYSTEM "give dsecd a --state-dir on ext4, XFS or Btrfs"

enum { ZFS_MAGIC = 0x2fc12fc1, DESCRIPTORS_WANTED = 8192, ROOM_WANTED_GIB = 10 };

struct finding finding_new(enum verdict verdict, const char *remedy, const char *format, ...) {
    struct finding finding = {.verdict = verdict, .remedy = verdict == VERDICT_OK ? NULL : remedy};
    va_list args;
    va_start(args, format);
    vsnprintf(finding.detail, sizeof finding.detail, format, args);
    va_end(args);
    return finding;
}

#define ok(...) finding_new(VERDICT_OK, NULL, __VA_ARGS__)
#define warning(remedy, ...) finding_new(VERDICT_WARNING, remedy, __VA_ARGS__)
#define missing(remedy, ...) finding_new(VERDICT_MISSING, remedy, __VA_ARGS__)

/* Empty if the file cannot be read. The caller frees it. */
static char *read_text(const char *path) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "re");
    bool has_text = file && getdelim(&text, &capacity, '\0', file) > 0;
    if (file) fclose(file);
    if (has_text) return text;
    free(text);
    return allocate_text("%s", "");
}

bool file_has_word(const char *path, const char *word) {
    AUTO_FREE char *text = read_text(path);
    for (char *rest = text, *found; (found = strsep(&rest, " \t\n"));)
        if (strcmp(found, word) == 0) return true;
    return false;
}

void names_append(char *list, size_t size, const char *prefix, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s%s", used ? ", " : "", prefix, name);
}

static struct utsname kernel(void) {
    struct utsname name = {0};
    uname(&name);
    return name;
}

static bool kernel_is_at_least(long major, long minor) {
    struct utsname name = kernel();
    char *rest;
    long found = strtol(name.release, &rest, 10);
    return found > major || (found == major && *rest == '.' && strtol(rest + 1, NULL, 10) >= minor);
}

struct finding check_kernel(void) {
    if (kernel_is_at_least(6, 1)) return ok("Linux %s", kernel().release);
    return missing("boot Linux 6.1 or later, as Debian 12 and Ubuntu 24.04 do", "Linux %s is older than 6.1",
                   kernel().release);
}

static struct finding check_filesystem(const char *name, const char *remedy) {
    if (file_has_word("/proc/filesystems", name)) return ok("in the running kernel");
    AUTO_FREE char *path = allocate_text("/lib/modules/%s/modules.dep", kernel().release);
    AUTO_FREE char *modules = read_text(path), *module = allocate_text("/%s.ko", name);
    if (strstr(modules, module)) return ok("a module, which loads on first use");
    return missing(remedy, "neither in the kernel nor among its modules");
}

struct finding check_overlayfs(void) {
    return check_filesystem("overlay", OTHER_KERNEL "CONFIG_OVERLAY_FS");
}

struct finding check_erofs(void) {
    return check_filesystem("erofs", "on Ubuntu, apt install linux-modules-extra-$(uname -r); otherwise " OTHER_KERNEL
                                     "CONFIG_EROFS_FS");
}

struct finding check_fuse(void) {
    struct finding driver = check_filesystem("fuse", OTHER_KERNEL "CONFIG_FUSE_FS");
    if (driver.verdict != VERDICT_OK) return driver;
    if (access("/dev/fuse", F_OK) == 0) return ok("/dev/fuse is there");
    return missing("run `modprobe fuse`; in a container, pass in /dev/fuse",
                   "no /dev/fuse, through which images load on demand");
}

struct finding check_loop_devices(void) {
    static const char remedy[] = "run `modprobe loop`; in a container, pass in /dev/loop-control and /dev/loop*";
    if (access("/dev/loop-control", F_OK) == 0) return ok("/dev/loop-control is there");
    if (!kernel_is_at_least(6, 12))
        return missing(remedy, "no /dev/loop-control, and before Linux 6.12 every layer needs a loop device");
    return warning(remedy, "no /dev/loop-control, which is needed only if EROFS cannot mount files directly");
}

/* Sandboxes use the host ids from 2^30 up to 2^31. */
static bool has_ids_for_sandboxes(void) {
    AUTO_FREE char *map = read_text("/proc/self/uid_map");
    for (char *rest = map, *line; (line = strsep(&rest, "\n"));) {
        unsigned long long fields[3];
        for (size_t i = 0; i < COUNT_OF(fields); i++) fields[i] = strtoull(line, &line, 10);
        if (fields[0] <= 1ULL << 30 && fields[0] + fields[2] >= 1ULL << 31) return true;
    }
    return false;
}

struct finding check_user_namespaces(void) {
    if (access("/proc/self/ns/user", F_OK) < 0) return missing(OTHER_KERNEL "CONFIG_USER_NS", "not in this kernel");
    AUTO_FREE char *limit = read_text("/proc/sys/user/max_user_namespaces");
    long count = strtol(limit, NULL, 10);
    if (count <= 0) return missing("run `sysctl -w user.max_user_namespaces=65536`", "user.max_user_namespaces is 0");
    if (!has_ids_for_sandboxes())
        return missing("run dsecd on the host or in a VM, not in an unprivileged container",
                       "we are inside one that lacks the ids of sandboxes");
    return ok("up to %ld, and a sandbox takes one", count);
}

struct finding check_seccomp(void) {
    /* A kernel that has filters gets as far as reading this one. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) < 0 && errno == EFAULT) return ok("filters work");
    return missing(OTHER_KERNEL "CONFIG_SECCOMP_FILTER", "no filters");
}

static bool is_mounted_as(const char *path, long type) {
    struct statfs fs;
    return statfs(path, &fs) == 0 && fs.f_type == type;
}

struct finding check_cgroups(void) {
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    bool is_pure = is_mounted_as(CGROUP_ROOT, CGROUP2_SUPER_MAGIC);
    const char *unified = is_pure ? CGROUP_ROOT : CGROUP_ROOT "/unified";
    if (!is_mounted_as(unified, CGROUP2_SUPER_MAGIC))
        return missing("boot with systemd.unified_cgroup_hierarchy=1",
                       "no cgroup v2 at " CGROUP_ROOT " or " CGROUP_ROOT "/unified");
    for (size_t i = 0; i < COUNT_OF(controllers); i++) {
        AUTO_FREE char *hierarchy = allocate_text(CGROUP_ROOT "/%s", controllers[i]);
        if (is_pure ? file_has_word(CGROUP_ROOT "/cgroup.controllers", controllers[i])
                    : is_mounted_as(hierarchy, CGROUP_SUPER_MAGIC))
            continue;
        return missing(
            "take cgroup_disable= off the kernel's command line; in a container, have the controller delegated",
            "no %s controller", controllers[i]);
    }
    struct statvfs fs;
    if (statvfs(unified, &fs) == 0 && fs.f_flag & ST_RDONLY)
        return missing("run dsecd on the host, or in a privileged container", "%s is read-only", unified);
    return ok("%s, with cpu, memory and pids", is_pure ? "v2" : "hybrid");
}

struct finding check_descriptors(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return finding_new(limit.rlim_max >= DESCRIPTORS_WANTED ? VERDICT_OK : VERDICT_WARNING,
                       "raise it for dsecd with `ulimit -Hn 1048576` as root, or LimitNOFILE= in its unit",
                       "the hard limit is %llu, and an idle sandbox takes up to 2", (unsigned long long)limit.rlim_max);
}

/* Of the directory, or of the nearest one above it that exists. */
static struct statfs filesystem_of(const char *directory) {
    struct statfs fs = {0};
    AUTO_FREE char *path = allocate_text("%s", directory);
    for (char *at = path; statfs(at, &fs) < 0 && strcmp(at, ".") != 0 && strcmp(at, "/") != 0;) at = dirname(at);
    return fs;
}

struct finding check_state_filesystem(const char *state_dir) {
    static const char unfit[] = ", which cannot hold an overlay's upper directory";
    static const struct {
        unsigned long type;
        enum verdict verdict;
        const char *name, *remark;
    } known[] = {
        {EXT4_SUPER_MAGIC, VERDICT_OK, "ext4", ""},
        {XFS_SUPER_MAGIC, VERDICT_OK, "XFS", ""},
        {BTRFS_SUPER_MAGIC, VERDICT_OK, "Btrfs", ""},
        {F2FS_SUPER_MAGIC, VERDICT_OK, "F2FS", ""},
        {TMPFS_MAGIC, VERDICT_WARNING, "tmpfs", ", so images and sandboxes' files take memory and are lost on reboot"},
        {ZFS_MAGIC, VERDICT_WARNING, "ZFS", ", which holds an overlay's upper directory only from version 2.2"},
        {OVERLAYFS_SUPER_MAGIC, VERDICT_MISSING, "overlayfs", unfit},
        {NFS_SUPER_MAGIC, VERDICT_MISSING, "NFS", unfit},
        {FUSE_SUPER_MAGIC, VERDICT_MISSING, "FUSE", unfit},
        {V9FS_MAGIC, VERDICT_MISSING, "9p", unfit},
        {MSDOS_SUPER_MAGIC, VERDICT_MISSING, "FAT", unfit},
        {RAMFS_MAGIC, VERDICT_MISSING, "ramfs", unfit},
    };
    struct statfs fs = filesystem_of(state_dir);
    if (fs.f_flags & ST_RDONLY) return missing(OTHER_FILESYSTEM, "%s is on a read-only filesystem", state_dir);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if ((unsigned long)fs.f_type == known[i].type)
            return finding_new(known[i].verdict, OTHER_FILESYSTEM, "%s is on %s%s", state_dir, known[i].name,
                               known[i].remark);
    return warning(OTHER_FILESYSTEM, "%s is on a filesystem (type %#lx) that may not hold an overlay's upper directory",
                   state_dir, (unsigned long)fs.f_type);
}

struct finding check_state_room(const char *state_dir) {
    struct statfs fs = filesystem_of(state_dir);
    uint64_t bytes = (uint64_t)fs.f_bavail * (uint64_t)fs.f_frsize;
    enum verdict verdict = bytes < GIB ? VERDICT_MISSING : bytes < ROOM_WANTED_GIB * GIB ? VERDICT_WARNING : VERDICT_OK;
    return finding_new(verdict,
                       "free some space, or give dsecd another --state-dir: an import needs twice the image's size",
                       "%s free for %s", format_size(bytes).text, state_dir);
}
