#include "backends/fullvm/start.h"

#include "backends/fullvm/firmware.h"
#include "backends/fullvm/qcow2_io.h"
#include "backends/fullvm/snapshot.h"
#include "backends/microvm/accelerator.h"
#include "backends/microvm/sizing.h"
#include "base/fd.h"
#include "base/memory.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

uint32_t start_wanted_cpus(const struct start *start) {
    return sizing_cpus(start->instance->limits.millicpus, (uint32_t)sysconf(_SC_NPROCESSORS_ONLN));
}

static int make_overlay(struct vm *vm, uint64_t bytes, dsec_error *err) {
    AUTO_FD int fd = -1;
    return vm_create_file(&fd, vm, OVERLAY_FILE, err) < 0 ? error_code(err) : qcow2_write_empty(fd, bytes, err);
}

int start_make_machine(struct start *start, dsec_error *err) {
    drive_add_local(&start->description.drives[0], OVERLAY_FILE, true);
    start->description.disk_bytes = start->disk_bytes;
    if (vm_new(&start->vm, start->backend, start->instance, &start->description, err) < 0) return error_code(err);
    return make_overlay(start->vm, start->disk_bytes, err);
}

static int try_without_image(const struct start *start, dsec_error *err) {
    struct vm_description blank = {.shape = start->description.shape, .disk_bytes = start->disk_bytes};
    drive_add_local(description_add_drive(&blank, DRIVE_BLOCK), OVERLAY_FILE, true);
    struct vm *vm = NULL;
    int code = vm_new_scratch(&vm, start->backend, &blank, err);
    if (code == 0) code = make_overlay(vm, start->disk_bytes, err);
    if (code == 0) code = vm_boot(vm, -1, -1, err);
    vm_discard(vm);
    return code;
}

/* Only the monitor reads all of a disk's or a snapshot's structure, and its refusal looks like any other failure.
 * Failures count against the node, so anyone with a bad image could otherwise take it out of service. */
int start_assign_blame(struct start *start, dsec_error *err) {
    vm_discard(start->vm);
    start->vm = NULL;
    if (err->code == -ETIMEDOUT || vm_is_shortage(err->code)) return error_code(err);
    dsec_error control;
    int code = try_without_image(start, &control);
    bool lacks_firmware = code == -ENOENT && start->description.shape.kind == KIND_FULL_UEFI;
    if (code == 0) error_prefix(err, "the image cannot be run");
    return code == 0 || lacks_firmware ? (err->code = MACHINE_UNFIT) : error_code(err);
}

static int choose_shape(struct machine_shape *out, const struct start *start, const struct disk *disk,
                        dsec_error *err) {
    uint64_t limit = start->instance->limits.memory_bytes;
    if (limit < FULLVM_MEMORY_MIN)
        return error_set(err, MACHINE_UNFIT, "a full VM needs at least %" PRIu64 " MiB of memory",
                         FULLVM_MEMORY_MIN / MIB);
    enum firmware firmware = start->instance->wishes.firmware;
    if (firmware == FIRMWARE_DEFAULT && firmware_for_disk(&firmware, disk, err) < 0) return error_code(err);
    *out = (struct machine_shape){.kind = firmware == FIRMWARE_UEFI ? KIND_FULL_UEFI : KIND_FULL_BIOS,
                                  .accelerator = accelerator_choose(start->backend),
                                  .memory_bytes = limit - limit % FULLVM_MEMORY_STEP,
                                  .cpus = start_wanted_cpus(start)};
    return 0;
}

int start_by_booting(struct start *start, const struct disk *disk, dsec_error *err) {
    uint64_t wanted = roundup(start->instance->wishes.disk_bytes, SECTOR_BYTES);
    if (wanted && wanted < disk->bytes)
        return error_set(err, MACHINE_UNFIT, "the image's disk has %" PRIu64 " bytes, and cannot shrink to %" PRIu64,
                         disk->bytes, wanted);
    start->disk_bytes = MAX(wanted, disk->bytes);
    if (choose_shape(&start->description.shape, start, disk, err) < 0 || start_make_machine(start, err) < 0)
        return error_code(err);
    return vm_boot(start->vm, -1, -1, err) < 0 ? start_assign_blame(start, err) : 0;
}
