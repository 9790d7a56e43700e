#include "cli/network_checks.h"

#include "cli/allocate.h"

#include <stdint.h>
#include <string.h>
#include <sys/utsname.h>
#include <zlib.h>

#define STANDARD_KERNEL "boot your distribution's standard kernel; until then, sandboxes can have only loopback"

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
        if (!(found >> i & 1)) names_append(lacking, sizeof lacking, "CONFIG_", options[i]);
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
