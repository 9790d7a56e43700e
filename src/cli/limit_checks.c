#include "cli/limit_checks.h"

#include "cli/allocate.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/dqblk_xfs.h>
#include <linux/quota.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct finding check_disk_limit(const char *state_dir) {
    AUTO_FREE char *path = allocate_text("%s", state_dir);
    int fd;
    for (char *at = path; (fd = open(at, O_PATH | O_CLOEXEC)) < 0 && strcmp(at, ".") != 0 && strcmp(at, "/") != 0;)
        at = dirname(at);
    struct fs_quota_statv state = {.qs_version = FS_QSTATV_VERSION1};
    bool has_quotas = syscall(SYS_quotactl_fd, fd, QCMD(Q_XGETQSTATV, PRJQUOTA), 0, &state) == 0 &&
                      state.qs_flags & FS_QUOTA_PDQ_ENFD;
    if (fd >= 0) close(fd);
    if (has_quotas) return finding_new(VERDICT_OK, NULL, "project quotas: a write beyond a container's limit fails");
    return finding_new(VERDICT_INFO,
                       "for an exact limit, give dsecd a --state-dir on XFS or ext4 mounted with prjquota",
                       "a watchdog: a container that goes beyond its limit is ended");
}

/* Its first number. False for a setting that this kernel, or this network namespace, lacks. */
static bool read_setting(uint64_t *out, const char *name) {
    AUTO_FREE char *path = allocate_text("/proc/sys/%s", name);
    for (char *dot; (dot = strchr(path, '.'));) *dot = '/';
    char text[32];
    FILE *file = fopen(path, "re");
    bool has_text = file && fgets(text, sizeof text, file);
    if (file) fclose(file);
    if (has_text) *out = strtoull(text, NULL, 10);
    return has_text;
}

struct finding check_shared_limits(void) {
    /* A little under what was set, since the memory that the kernel counts differs from one boot to the next. */
    uint64_t socket_pages = (uint64_t)sysconf(_SC_PHYS_PAGES) / 5, unreachable = UINT64_C(1) << 36;
    const struct {
        const char *name;
        uint64_t least; /* 0 if it must be 0, which is no limit */
    } settings[] = {{"fs.pipe-user-pages-soft", 0},
                    {"fs.pipe-user-pages-hard", 0},
                    {"fs.epoll.max_user_watches", unreachable},
                    {"fs.aio-max-nr", unreachable},
                    {"fs.file-max", unreachable},
                    {"net.ipv4.tcp_mem", socket_pages},
                    {"net.ipv4.udp_mem", socket_pages},
                    {"kernel.pty.max", 1 << 20},
                    {"kernel.pid_max", 1 << 22},
                    {"net.netfilter.nf_conntrack_max", 1 << 20}};
    char low[400] = "";
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        uint64_t value;
        if (read_setting(&value, settings[i].name) && (settings[i].least ? value < settings[i].least : value != 0))
            names_append(low, sizeof low, "", settings[i].name);
    }
    if (!*low) return finding_new(VERDICT_OK, NULL, "raised beyond what one sandbox can use");
    return finding_new(VERDICT_WARNING, "run `sudo deploy/raise-limits --install`, which changes the whole machine",
                       "a few sandboxes could use up %s", low);
}
