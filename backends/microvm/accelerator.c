#include "backends/microvm/accelerator.h"

#include "backends/microvm/boot_files.h"
#include "backends/microvm/sizing.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"

#include <cpuid.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>

/* It takes under a second where KVM works. Where it is only imitated, a guest is slower than under emulation. */
enum { PROBE_MS_MAX = 10000 };

/* The device can be there without this, and a guest then never gets as far as init. */
static bool processor_can_virtualise(void) {
    enum { INTEL_VMX = 1 << 5, AMD_SVM = 1 << 2 };
    unsigned a, b, c, d;
    return (__get_cpuid(1, &a, &b, &c, &d) && (c & INTEL_VMX)) ||
           (__get_cpuid(0x80000001, &a, &b, &c, &d) && (c & AMD_SVM));
}

static int time_boot(uint64_t *elapsed_ms, struct backend *b, const struct boot_files *files, dsec_error *err) {
    struct vm_description description = {
        .shape = {.kind = KIND_MICRO, .accelerator = ACCELERATOR_KVM, .memory_bytes = sizing_memory(0, 0), .cpus = 1}};
    struct vm *vm = NULL;
    uint64_t began_ns = clock_monotonic_ns();
    int code = vm_new_scratch(&vm, b, &description, err);
    if (code == 0) code = vm_boot(vm, files->kernel_fd, files->initramfs_fd, err);
    /* Any request shows that init runs, and this one can be given a deadline. */
    if (code == 0) code = guest_refresh(vm_guest(vm), NULL, PROBE_MS_MAX, err);
    *elapsed_ms = (clock_monotonic_ns() - began_ns) / NS_PER_MS;
    vm_discard(vm);
    return code;
}

static int probe(struct backend *b, dsec_error *err) {
    if (!processor_can_virtualise()) return error_set(err, -ENOTSUP, "the processor has neither vmx nor svm");
    AUTO_FD int kvm_fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm_fd < 0) return error_errno(err, "open /dev/kvm");
    struct boot_files files;
    uint64_t elapsed_ms;
    if (boot_files_open(&files, b->cache_fd, b->host->vm.kernel, b->host->program_dir, err) < 0)
        return error_wrap(err, "there is no guest to try KVM with");
    int code = time_boot(&elapsed_ms, b, &files, err);
    boot_files_fini(&files);
    if (code < 0) return error_wrap(err, "a guest did not reach init with KVM in %d s", PROBE_MS_MAX / 1000);
    log_info("virtual machines of %s use KVM: a guest reached init in %" PRIu64 " ms", b->monitor->name, elapsed_ms);
    return 0;
}

enum accelerator accelerator_choose(struct backend *b) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    enum vm_accelerator choice = b->host->vm.accelerator;
    if (choice == VM_ACCELERATOR_PROBE) {
        pthread_mutex_lock(&lock);
        dsec_error err;
        if (b->probed == VM_ACCELERATOR_PROBE && probe(b, &err) < 0) {
            log_info("virtual machines run without KVM: %s", err.message);
            if (!vm_is_shortage(err.code)) b->probed = VM_ACCELERATOR_NONE;
        } else if (b->probed == VM_ACCELERATOR_PROBE) {
            b->probed = VM_ACCELERATOR_KVM;
        }
        choice = b->probed;
        pthread_mutex_unlock(&lock);
    }
    return choice == VM_ACCELERATOR_KVM ? ACCELERATOR_KVM : ACCELERATOR_NONE;
}
