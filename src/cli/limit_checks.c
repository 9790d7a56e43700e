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
#include <sys/utsname.h>
#include <unistd.h>
#include <zlib.h>

#define STANDARD_KERNEL "boot your distribution's standard kernel; until then, sandboxes can have only loopback"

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

static void add_name(char *list, size_t size, const char *prefix, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s%s", used ? ", " : "", prefix, name);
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
            add_name(low, sizeof low, "", settings[i].name);
    }
    if (!*low) return finding_new(VERDICT_OK, NULL, "raised beyond what one sandbox can use");
    return finding_new(VERDICT_WARNING, "run `sudo deploy/raise-limits --install`, which changes the whole machine",
                       "a few sandboxes could use up %s", low);
}

/* gzopen reads a plain file too. */
static gzFile open_kernel_config(void) {
    struct utsname kernel = {0};
    uname(&kernel);
    AUTO_FREE char *path = allocate_text("/boot/config-%s", kernel.release);
    gzFile file = gzopen("/proc/config.gz", "re");
    return file ? file : gzopen(path, "re");
}

/* Asking the kernel itself would take root, and load modules. */
static struct finding check_options(const char *const *options, size_t count) {
    gzFile config = open_kernel_config();
    if (!config)
        return finding_new(VERDICT_INFO, STANDARD_KERNEL, "not known: the kernel's configuration is not there");
    uint32_t found = 0;
    for (char line[256]; gzgets(config, line, sizeof line);) {
        if (strncmp(line, "CONFIG_", strlen("CONFIG_")) != 0) continue;
        line[strcspn(line, "=")] = '\0';
        for (size_t i = 0; i < count; i++) found |= (uint32_t)(strcmp(line + strlen("CONFIG_"), options[i]) == 0) << i;
    }
    gzclose(config);
    char lacking[400] = "";
    for (size_t i = 0; i < count; i++)
        if (!(found >> i & 1)) add_name(lacking, sizeof lacking, "CONFIG_", options[i]);
    if (!*lacking) return finding_new(VERDICT_OK, NULL, "in the kernel or among its modules");
    return finding_new(VERDICT_WARNING, STANDARD_KERNEL, "the kernel was built without %s", lacking);
}

struct finding check_nftables(void) {
    static const char *const options[] = {"NF_TABLES",     "NFT_CT",       "NFT_NAT",
                                          "NFT_MASQ",      "NFT_LIMIT",    "NFT_REJECT_IPV4",
                                          "NFT_CONNLIMIT", "NFT_LOG",      "NETFILTER_NETLINK_LOG",
                                          "NF_CT_NETLINK", "NFT_FIB_IPV4", "IP_MULTIPLE_TABLES"};
    return check_options(options, COUNT_OF(options));
}

struct finding check_veth(void) {
    return check_options((const char *const[]){"VETH"}, 1);
}

struct finding check_tun(void) {
    if (access("/dev/net/tun", F_OK) == 0) return finding_new(VERDICT_OK, NULL, "/dev/net/tun is there");
    return finding_new(VERDICT_INFO, "run `modprobe tun`; in a container, pass in /dev/net/tun",
                       "no /dev/net/tun, which virtual machines need");
}
