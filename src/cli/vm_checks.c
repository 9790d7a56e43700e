#include "cli/vm_checks.h"

#include "base/vm_paths.h"
#include "cli/allocate.h"

#include <glob.h>
#include <string.h>
#include <unistd.h>

#define KERNEL_PREFIX "/boot/vmlinuz-"

#define FIRST_OF(...) first_of((const char *const[]){__VA_ARGS__, NULL})

static const char *first_of(const char *const *paths) {
    while (*paths && access(*paths, F_OK) < 0) paths++;
    return *paths;
}

static struct finding check_found(const char *path, const char *remedy, const char *consequence) {
    return path ? finding_new(VERDICT_OK, NULL, "%s", path) : finding_new(VERDICT_INFO, remedy, "%s", consequence);
}

struct finding check_tun(void) {
    if (access("/dev/net/tun", F_OK) == 0) return finding_new(VERDICT_OK, NULL, "/dev/net/tun is there");
    return finding_new(VERDICT_INFO, "run `modprobe tun`; in a container, pass in /dev/net/tun",
                       "no /dev/net/tun, which virtual machines need");
}

struct finding check_qemu(void) {
    return check_found(FIRST_OF(QEMU_PATHS), "apt install qemu-system-x86",
                       "not found, so no virtual machines without dsecd --vm-monitor-program");
}

/* The newest that the pattern matches, if it is not before `oldest`. The caller frees it. */
static char *find_kernel(const char *pattern, const char *oldest) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    const char *best = NULL;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (strverscmp(found.gl_pathv[i], best ? best : oldest) >= 0) best = found.gl_pathv[i];
    char *path = best ? allocate_text("%s", best) : NULL;
    globfree(&found);
    return path;
}

struct finding check_guest_kernel(void) {
    AUTO_FREE char *path = find_kernel(KERNEL_FETCHED_DIR KERNEL_PREFIX "*", "");
    if (!path) path = find_kernel(KERNEL_PREFIX "*-cloud-*", KERNEL_PREFIX KERNEL_OLDEST_DEFAULT);
    return check_found(path, "run deploy/fetch-kernel", "not found, so no microVMs without dsecd --vm-kernel");
}

struct finding check_mke2fs(void) {
    return check_found(FIRST_OF(MKE2FS_PATHS), "apt install e2fsprogs", "not found, so no microVMs");
}

struct finding check_ovmf(void) {
    return check_found(FIRST_OF(OVMF_CODE_PATH), "apt install ovmf", "not found, so full VMs can start only by BIOS");
}

struct finding check_kvm(void) {
    static const char remedy[] =
        "turn on virtualisation in the firmware, or nested virtualisation for this VM, and run "
        "`modprobe kvm_intel` or `modprobe kvm_amd`";
    if (access("/dev/kvm", F_OK) < 0)
        return finding_new(VERDICT_INFO, remedy, "no /dev/kvm, so virtual machines are emulated, which is slow");
    if (!file_has_word("/proc/cpuinfo", "vmx") && !file_has_word("/proc/cpuinfo", "svm"))
        return finding_new(VERDICT_INFO, remedy,
                           "the processor shows neither vmx nor svm, so virtual machines will probably be emulated");
    return finding_new(VERDICT_OK, NULL, "/dev/kvm is there, and dsecd uses it if a trial guest starts");
}
