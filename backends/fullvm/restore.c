/* A start from a snapshot. It either goes on from the saved moment or fails: the disk is never booted instead. */
#include "backends/fullvm/snapshot.h"
#include "backends/fullvm/start.h"
#include "backends/microvm/accelerator.h"
#include "backends/vm/memory_map.h"
#include "backends/vm/saved.h"
#include "base/fd.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define TEMPORARY_FILE "restoring"
/* The devices' state with the video memory; and all the flash that a PC can map. */
#define STATE_BYTES_MAX (256 * MIB)
#define VARIABLES_BYTES_MAX (8 * MIB)

static int open_part(struct stack_file *out, const struct start *start, const char *path, uint64_t bytes_max,
                     dsec_error *err) {
    int code = stack_file_open(out, start->backend->host, start->stack, path, err);
    if (code == -ENOENT) return error_set(err, MACHINE_UNFIT, "the snapshot is damaged: it has no %s", path);
    if (code == 0 && (out->volume.bytes == 0 || out->volume.bytes > bytes_max))
        return error_set(err, MACHINE_UNFIT, "the snapshot is damaged: %s has the wrong size", path);
    return code;
}

static int read_description(struct snapshot *out, const struct stack_file *file, dsec_error *err) {
    char text[SNAPSHOT_DESCRIPTION_BYTES_MAX];
    if (file->volume.bytes > sizeof text)
        return error_set(err, MACHINE_UNFIT, "the snapshot is damaged: its description is too long");
    if (stack_file_read(text, file, 0, sizeof text, err) < 0) return error_code(err);
    return snapshot_decode(out, text, file->volume.bytes, err);
}

static int check_shape(const struct start *start, const struct machine_shape *shape, dsec_error *err) {
    const struct instance *instance = start->instance;
    enum firmware firmware = shape->kind == KIND_FULL_UEFI ? FIRMWARE_UEFI : FIRMWARE_BIOS;
    if (instance->limits.memory_bytes < shape->memory_bytes)
        return error_set(err, MACHINE_UNFIT,
                         "the snapshot has %" PRIu64 " MiB of memory, and needs a limit of at least that",
                         shape->memory_bytes / MIB);
    if (instance->limits.millicpus && start_wanted_cpus(start) != shape->cpus)
        return error_set(err, MACHINE_UNFIT, "the snapshot has %" PRIu32 " CPUs, and cannot go on with %" PRIu32,
                         shape->cpus, start_wanted_cpus(start));
    if (shape->cpus > sysconf(_SC_NPROCESSORS_ONLN))
        return error_set(err, MACHINE_UNFIT, "the snapshot has %" PRIu32 " CPUs, which is more than the node",
                         shape->cpus);
    if (instance->wishes.firmware != FIRMWARE_DEFAULT && instance->wishes.firmware != firmware)
        return error_set(err, MACHINE_UNFIT, "the snapshot was booted by %s, and cannot change its firmware",
                         firmware == FIRMWARE_UEFI ? "UEFI" : "BIOS");
    if (shape->accelerator == ACCELERATOR_KVM && accelerator_choose(start->backend) != ACCELERATOR_KVM)
        return error_set(err, MACHINE_UNFIT, "the snapshot was made with KVM, which this node does not use");
    return 0;
}

static int add_overlay(struct start *start, uint32_t number, dsec_error *err) {
    char path[SNAPSHOT_PATH_SIZE];
    snprintf(path, sizeof path, SNAPSHOT_OVERLAY, number);
    AUTO_DISK struct disk overlay = DISK_NONE;
    if (open_part(&overlay.file, start, path, UINT64_MAX, err) < 0) return error_code(err);
    if (disk_examine(&overlay, DISK_QCOW2, err) < 0) return error_wrap(err, "read %s", path);
    drive_add_volume(&start->description.drives[0], &overlay.file.volume.name, true);
    start->disk_bytes = overlay.bytes;
    return 0;
}

static int add_overlays(struct start *start, uint32_t depth, dsec_error *err) {
    for (uint32_t number = 1; number <= depth; number++)
        if (add_overlay(start, number, err) < 0) return error_code(err);
    uint64_t wanted = roundup(start->instance->wishes.disk_bytes, SECTOR_BYTES);
    if (wanted && wanted != start->disk_bytes)
        return error_set(err, MACHINE_UNFIT, "the snapshot's disk has %" PRIu64 " bytes, and cannot change its size",
                         start->disk_bytes);
    return 0;
}

static int copy_part(int fd, const struct start *start, const char *path, uint64_t bytes_max, dsec_error *err) {
    AUTO_STACK_FILE struct stack_file file = STACK_FILE_NONE;
    if (open_part(&file, start, path, bytes_max, err) < 0) return error_code(err);
    return stack_file_copy(fd, &file, 0, file.volume.bytes, err);
}

static int copy_variables(const struct start *start, dsec_error *err) {
    if (start->description.shape.kind != KIND_FULL_UEFI) return 0;
    AUTO_FD int fd = -1;
    if (vm_create_file(&fd, start->vm, VM_VARIABLES_FILE, err) < 0) return error_code(err);
    return copy_part(fd, start, SNAPSHOT_VARIABLES, VARIABLES_BYTES_MAX, err);
}

static int copy_memory(int fd, const struct start *start, dsec_error *err) {
    AUTO_STACK_FILE struct stack_file memory = STACK_FILE_NONE;
    AUTO_STACK_FILE struct stack_file map = STACK_FILE_NONE;
    if (open_part(&memory, start, SNAPSHOT_MEMORY, start->description.shape.memory_bytes, err) < 0 ||
        open_part(&map, start, SNAPSHOT_MEMORY_MAP, UINT64_MAX, err) < 0)
        return error_code(err);
    return memory_map_copy(fd, &memory, &map, err);
}

static int create_temporary(int *out, struct vm *vm, dsec_error *err) {
    if (vm_create_file(out, vm, TEMPORARY_FILE, err) < 0) return error_code(err);
    return unlinkat(vm_directory(vm), TEMPORARY_FILE, 0) < 0 ? error_errno(err, "remove a temporary file") : 0;
}

/* The driver gets local copies, since it would wait for a failing store without end. */
static int load(struct saved_machine **out, const struct start *start, dsec_error *err) {
    const struct backend *b = start->backend;
    AUTO_SAVED struct saved_files files = SAVED_FILES_NONE;
    if (create_temporary(&files.state_fd, start->vm, err) < 0 ||
        create_temporary(&files.memory_fd, start->vm, err) < 0 ||
        copy_part(files.state_fd, start, SNAPSHOT_STATE, STATE_BYTES_MAX, err) < 0 ||
        copy_memory(files.memory_fd, start, err) < 0)
        return error_code(err);
    int code = b->monitor->load(out, b->driver, &start->description.shape, files, false, err);
    return code == -EINVAL ? (err->code = MACHINE_UNFIT) : code;
}

int start_by_restoring(struct start *start, const struct stack_file *description, dsec_error *err) {
    struct snapshot snapshot;
    if (read_description(&snapshot, description, err) < 0 || check_shape(start, &snapshot.shape, err) < 0 ||
        add_overlays(start, snapshot.depth, err) < 0)
        return error_code(err);
    start->description.shape = snapshot.shape;
    memcpy(start->description.identity.mac, snapshot.mac, sizeof snapshot.mac);
    struct saved_machine *saved = NULL;
    if (start_make_machine(start, err) < 0 || copy_variables(start, err) < 0 || load(&saved, start, err) < 0)
        return error_code(err);
    int code = vm_restore(start->vm, saved, start->description.drive_count, err);
    start->backend->monitor->unload(saved);
    return code < 0 ? start_assign_blame(start, err) : 0;
}
