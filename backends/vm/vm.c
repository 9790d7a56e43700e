/* One machine, from its directory to its monitor and back. */
#include "backends/vm/vm_private.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/remove.h"
#include "base/text.h"
#include "image/volumes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define STALE_FILE "stale"

/* A monitor's plan, with the descriptors that it borrows. */
struct launch {
    struct monitor_plan plan;
    struct drive drives[DRIVES_MAX];
    struct cell_guest card;
};

struct vm_name scratch_name(void) {
    struct vm_name name = {"scratch-"};
    random_hex(name.text + strlen(name.text), 16);
    return name;
}

void clear_away(int dir_fd, const char *name) {
    dsec_error err;
    if (remove_tree(dir_fd, name, &err) < 0) log_warning("clear away %s: %s", name, err.message);
}

struct vm *vm_alloc(struct backend *b, const char *name, int take_dir_fd, const struct vm_description *description) {
    struct vm *vm = must_new(struct vm);
    vm->backend = b;
    text_copy(vm->name.text, sizeof vm->name.text, name);
    vm->dir_fd = take_dir_fd;
    vm->description = *description;
    vm->slot = (struct vm_slot){.slots = b->slots,
                                .clocks = b->clocks,
                                .is_v1 = b->host->cgroups->v1,
                                .uses_kvm = description->shape.accelerator == ACCELERATOR_KVM};
    pthread_mutex_init(&vm->slot.lock, NULL);
    return vm;
}

void vm_free(struct vm *vm) {
    roster_remove(vm);
    if (vm->monitor) vm->backend->monitor->release(vm->monitor);
    pthread_mutex_destroy(&vm->slot.lock);
    fd_close(&vm->dir_fd);
    free(vm);
}

/* A microVM's kernel holds the workload to its limit. The monitor's is for a guest that lifts that, and has room for
 * the agent and the devices. */
uint32_t vm_ceiling(const struct backend *b, const struct limits *limits) {
    enum { ROOM_MILLICPUS = 250 };
    return limits->millicpus && !b->is_full ? limits->millicpus + ROOM_MILLICPUS : limits->millicpus;
}

uid_t vm_uid(const struct vm *vm) {
    return ids_monitor(2 * vm->slot.number + vm->backend->is_full);
}

struct guest vm_guest(const struct vm *vm) {
    return (struct guest){vm->backend->monitor, vm->monitor};
}

int vm_directory(const struct vm *vm) {
    return vm->dir_fd;
}

int vm_vet(const struct backend *b, const struct instance *instance, dsec_error *err) {
    if (b->lack.code) return error_set(err, b->lack.code, "%s", b->lack.message);
    const struct limits *limits = &instance->limits;
    uint64_t node_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (limits->memory_bytes > node_bytes)
        return error_set(err, MACHINE_UNFIT,
                         "a virtual machine cannot have more memory than its node: %" PRIu64
                         " MiB were asked for, and the node has %" PRIu64,
                         limits->memory_bytes / MIB, node_bytes / MIB);
    return 0;
}

static int make(struct vm **out, struct backend *b, const char *name, const struct vm_description *description,
                bool is_latency, dsec_error *err) {
    int dir_fd;
    if (directory_ensure(&dir_fd, b->machines_fd, name, 0700, err) < 0) {
        clear_away(b->machines_fd, name);
        return error_code(err);
    }
    struct vm *vm = vm_alloc(b, name, dir_fd, description);
    text_copy(vm->description.driver, sizeof vm->description.driver, b->monitor->name);
    vm->slot.is_latency = is_latency;
    if (vm_slot_acquire(&vm->slot, &description->shape, err) < 0) {
        vm_discard(vm);
        return error_code(err);
    }
    *out = vm;
    return 0;
}

int vm_new(struct vm **out, struct backend *b, const struct instance *instance,
           const struct vm_description *description, dsec_error *err) {
    if (vm_vet(b, instance, err) < 0 || make(out, b, instance->id, description, instance->limits.is_latency, err) < 0)
        return error_code(err);
    (*out)->endpoint = instance->endpoint;
    return 0;
}

int vm_new_scratch(struct vm **out, struct backend *b, const struct vm_description *description, dsec_error *err) {
    struct vm_name name = scratch_name();
    if (make(out, b, name.text, description, false, err) < 0) return error_code(err);
    vm_choose_identity(&(*out)->description.identity, name.text);
    return 0;
}

/* The uid goes with the cgroup, so it is another after a pause. */
static int open_local(int *out, const struct vm *vm, const char *name, int flags, dsec_error *err) {
    AUTO_FD int fd = openat(vm->dir_fd, name, flags | O_CLOEXEC, 0600);
    if (fd < 0 || fchown(fd, vm_uid(vm), vm_uid(vm)) < 0) return error_errno(err, "open the machine's file %s", name);
    *out = fd_move(&fd);
    return 0;
}

int vm_create_file(int *out, struct vm *vm, const char *name, dsec_error *err) {
    return open_local(out, vm, name, O_RDWR | O_CREAT | O_EXCL, err);
}

static void launch_fini(struct launch *launch) {
    fd_close(&launch->plan.dir_fd);
    fd_close(&launch->plan.variables_fd);
    for (size_t i = 0; i < DRIVES_MAX; i++)
        for (size_t j = 0; j < launch->drives[i].file_count; j++) fd_close(&launch->drives[i].files[j].fd);
}
#define AUTO_LAUNCH __attribute__((cleanup(launch_fini)))

static int open_drive(struct drive *out, const struct vm *vm, const struct vm_drive *drive, dsec_error *err) {
    out->bus = drive->bus;
    for (size_t i = 0; i < drive->file_count; i++) {
        const struct vm_file *file = &drive->files[i];
        struct digest volume = {0};
        int fd = -1;
        out->is_writable = file->is_local && i + 1 == drive->file_count;
        if (!file->is_local) digest_parse_hex(&volume, file->name);
        int code = file->is_local ? open_local(&fd, vm, file->name, out->is_writable ? O_RDWR : O_RDONLY, err)
                                  : images_open_volume(&fd, vm->backend->host->images, &volume, err);
        if (code < 0) return code;
        out->files[out->file_count++] = (struct drive_file){fd, file->is_qcow2};
    }
    return 0;
}

static int place_monitor(void *context, pid_t pid, dsec_error *err) {
    const struct vm *vm = context;
    return cgroup_slot_add(vm->slot.slots, vm->slot.number, pid, err);
}

/* A monitor writes its disks, with qcow2's tables; the guest's memory, when Firecracker saves it; and small things such
 * as a screenshot. */
static uint64_t most_file_bytes(const struct vm_description *d) {
    return MAX(d->disk_bytes + d->disk_bytes / 64, d->shape.memory_bytes) + 64 * MIB;
}

/* It needs launch_fini even after a failure. */
static int launch_init(struct launch *launch, struct vm *vm, dsec_error *err) {
    const struct vm_description *d = &vm->description;
    struct monitor_plan *plan = &launch->plan;
    *launch = (struct launch){.plan = {.shape = d->shape,
                                       .home = {.uid = vm_uid(vm),
                                                .place = place_monitor,
                                                .context = vm,
                                                .guest = &launch->card,
                                                .wire = vm_wire,
                                                .file_bytes_max = most_file_bytes(d)},
                                       .dir_fd = -1,
                                       .kernel_fd = -1,
                                       .initramfs_fd = -1,
                                       .variables_fd = -1,
                                       .drives = launch->drives,
                                       .drive_count = d->drive_count},
                              .card = vm_card(vm)};
    if (mkdirat(vm->dir_fd, MONITOR_DIR, 0700) < 0 && errno != EEXIST)
        return error_errno(err, "make the monitor's directory");
    if (open_local(&plan->dir_fd, vm, MONITOR_DIR, O_RDONLY | O_DIRECTORY, err) < 0) return error_code(err);
    if (d->shape.kind == KIND_FULL_UEFI &&
        open_local(&plan->variables_fd, vm, VM_VARIABLES_FILE, O_RDWR | O_CREAT, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < d->drive_count; i++)
        if (open_drive(&launch->drives[i], vm, &d->drives[i], err) < 0) return error_code(err);
    return 0;
}

int vm_boot(struct vm *vm, int kernel_fd, int initramfs_fd, dsec_error *err) {
    AUTO_LAUNCH struct launch launch;
    if (launch_init(&launch, vm, err) < 0) return error_code(err);
    launch.plan.kernel_fd = kernel_fd;
    launch.plan.initramfs_fd = initramfs_fd;
    return vm->backend->monitor->boot(&vm->monitor, vm->backend->driver, &launch.plan, err);
}

static int restore(struct vm *vm, struct saved_machine *saved, size_t saved_drive_count, bool stays_stopped,
                   dsec_error *err) {
    AUTO_LAUNCH struct launch launch;
    if (launch_init(&launch, vm, err) < 0) return error_code(err);
    launch.plan.stays_stopped = stays_stopped;
    return vm->backend->monitor->restore(&vm->monitor, vm->backend->driver, &launch.plan, saved, saved_drive_count,
                                         err);
}

int vm_restore(struct vm *vm, struct saved_machine *saved, size_t saved_drive_count, dsec_error *err) {
    /* A microVM is told the time along with its identity, before it is anyone's. */
    if (vm->backend->is_full && vm_mark_stale(vm, err) < 0) return error_code(err);
    return restore(vm, saved, saved_drive_count, false, err);
}

int vm_restore_stopped(struct vm *vm, struct saved_machine *saved, dsec_error *err) {
    return restore(vm, saved, vm->description.drive_count, true, err);
}

void vm_when_monitor_gone(struct vm *vm, void (*on_gone)(void *context), void *context) {
    vm->on_monitor_gone = on_gone;
    vm->context = context;
}

int vm_commit(struct vm *vm, struct instance *instance, dsec_error *err) {
    vm->millicpus = vm_ceiling(vm->backend, &instance->limits);
    vm->description.slot = vm->slot.number;
    vm_slot_leave_readings(&vm->slot, vm->dir_fd);
    /* A running machine does not outlast the host, so its description need not. */
    if (vm_slot_set_ceiling(&vm->slot, vm->millicpus, err) < 0 ||
        description_write(vm->dir_fd, &vm->description, false, err) < 0)
        return error_code(err);
    roster_add(vm, instance);
    return 0;
}

int vm_end_monitor(struct vm *vm, dsec_error *err) {
    if (vm->monitor) vm->backend->monitor->release(vm->monitor);
    vm->monitor = NULL;
    int code = vm_slot_release(&vm->slot, err);
    if (vm->on_monitor_gone) vm->on_monitor_gone(vm->context);
    vm->on_monitor_gone = NULL;
    return code;
}

static int demolish(struct vm *take_vm, dsec_error *err) {
    int code = vm_end_monitor(take_vm, err);
    if (code == 0) code = remove_tree(take_vm->backend->machines_fd, take_vm->name.text, err);
    vm_free(take_vm);
    return code;
}

void vm_discard(struct vm *take_vm) {
    dsec_error err;
    if (take_vm && demolish(take_vm, &err) < 0) log_warning("clear away a virtual machine: %s", err.message);
}

int vm_destroy(struct backend *b, struct instance *instance, dsec_error *err) {
    (void)b;
    struct vm *vm = instance->state;
    fd_close(&instance->link_fd);
    instance->state = NULL;
    instance->watch_fd = -1;
    return vm ? demolish(vm, err) : 0;
}

int vm_mark_stale(struct vm *vm, dsec_error *err) {
    if (mknodat(vm->dir_fd, STALE_FILE, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_errno(err, "write to the machine's directory");
    vm->is_stale = true;
    return 0;
}

void vm_recall_staleness(struct vm *vm) {
    vm->is_stale = faccessat(vm->dir_fd, STALE_FILE, F_OK, 0) == 0;
}

int vm_connect(int *out, struct backend *b, struct instance *instance, enum link_start how, uint32_t patience_ms,
               dsec_error *err) {
    (void)b;
    struct vm *vm = instance->state;
    if (!vm->monitor) return error_set(err, -ENOTCONN, "the machine is paused");
    if (vm->is_stale) {
        if (guest_refresh(vm_guest(vm), NULL, patience_ms, err) < 0) return error_code(err);
        vm->is_stale = false;
        unlinkat(vm->dir_fd, STALE_FILE, 0);
    }
    return guest_connect(out, vm_guest(vm), how, patience_ms, err);
}

void vm_read_stalls(struct machine_stalls *out, struct backend *b, struct instance *instance) {
    (void)b;
    struct vm *vm = instance->state;
    *out = vm_slot_stalls(&vm->slot);
}
