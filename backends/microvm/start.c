/* A microVM starts as a copy of its shape's template, with its drives plugged in; or, failing that, boots with them. */
#include "backends/microvm/start.h"

#include "backends/microvm/accelerator.h"
#include "backends/microvm/blank_disk.h"
#include "backends/microvm/nursery.h"
#include "backends/microvm/sizing.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#define DISK_FILE "disk"
#define DATA_DISK_FILE "data-disk"
#define TIMING_FILE "start.json"

enum { DATA_BYTES_PER_INODE = 8192 };

/* Where a start's time went. Whatever is in none of these was spent in the daemon. */
struct timing {
    uint64_t began_ns, template_ns, monitor_ns, guest_kernel_ns, guest_code_ns;
};

struct start {
    struct backend *backend;
    struct instance *instance;
    struct volume_set volumes;
    struct vm_description description;
    struct timing timing;
    bool blames_template; /* the failure came at a step where a bad template would show */
};

static uint64_t since(uint64_t began_ns) {
    return clock_monotonic_ns() - began_ns;
}

static void describe(struct start *start) {
    struct backend *b = start->backend;
    const struct instance *instance = start->instance;
    struct vm_description *d = &start->description;
    enum drive_bus buses[VOLUMES_MAX];
    uint64_t pmem_cost = sizing_choose_buses(buses, &start->volumes, b->host->vm.layers);
    d->shape =
        (struct machine_shape){.kind = KIND_MICRO,
                               .accelerator = accelerator_choose(b),
                               .memory_bytes = sizing_memory(instance->limits.memory_bytes, pmem_cost),
                               .cpus = sizing_cpus(instance->limits.millicpus, (uint32_t)sysconf(_SC_NPROCESSORS_ONLN)),
                               .reports_free_pages = !b->host->vm.keeps_memory};
    vm_choose_identity(&d->identity, instance->id);
    d->disk_bytes = MAX(instance->wishes.disk_bytes, instance->wishes.data_disk_bytes);
    drive_add_local(description_add_drive(d, DRIVE_BLOCK), DISK_FILE, false);
    if (instance->wishes.data_disk_bytes) drive_add_local(description_add_drive(d, DRIVE_BLOCK), DATA_DISK_FILE, false);
    for (size_t i = 0; i < start->volumes.count; i++)
        drive_add_volume(description_add_drive(d, buses[i]), &start->volumes.volumes[i].name, false);
}

static int make_disk(struct vm *vm, int cache_fd, const char *name, struct blank_disk disk, dsec_error *err) {
    AUTO_FD int fd = -1;
    if (vm_create_file(&fd, vm, name, err) < 0 || blank_disk_write(fd, cache_fd, disk, err) < 0)
        return error_wrap(err, "make the sandbox's disk");
    return 0;
}

static int make_disks(const struct start *start, struct vm *vm, dsec_error *err) {
    const struct machine_wishes *wishes = &start->instance->wishes;
    int cache_fd = start->backend->cache_fd;
    struct blank_disk root = {GUEST_DISK_LABEL, wishes->disk_bytes,
                              allowances_filled(start->instance->allowances).max_inodes};
    if (make_disk(vm, cache_fd, DISK_FILE, root, err) < 0) return error_code(err);
    if (!wishes->data_disk_bytes) return 0;
    struct blank_disk data = {GUEST_DATA_DISK_LABEL, wishes->data_disk_bytes,
                              wishes->data_disk_bytes / DATA_BYTES_PER_INODE};
    return make_disk(vm, cache_fd, DATA_DISK_FILE, data, err);
}

static int launch(struct start *start, struct vm *vm, const struct template *template, dsec_error *err) {
    uint64_t began_ns = clock_monotonic_ns();
    int code = template ? vm_restore(vm, template_saved(template), 0, err) : nursery_boot(start->backend->own, vm, err);
    start->timing.monitor_ns += since(began_ns);
    if (code < 0 || template) return code;
    began_ns = clock_monotonic_ns();
    code = guest_await_boot(vm_guest(vm), err);
    start->timing.guest_kernel_ns += since(began_ns);
    return code;
}

static int set_up(int *link_fd, struct start *start, struct vm *vm, dsec_error *err) {
    struct guest_setup setup = {.identity = start->description.identity,
                                .limits = start->instance->limits,
                                .max_terminals = allowances_filled(start->instance->allowances).max_terminals,
                                .layout = &start->volumes.layout,
                                .protected_paths = start->instance->protected_paths,
                                .protected_count = start->instance->protected_count,
                                .has_data_disk = start->instance->wishes.data_disk_bytes > 0,
                                .reclaims = !start->backend->host->vm.keeps_memory};
    uint64_t told_ns = 0, began_ns = clock_monotonic_ns();
    if (guest_set_up(&told_ns, vm_guest(vm), &setup, err) < 0 ||
        guest_connect(link_fd, vm_guest(vm), LINK_FRESH, VM_PATIENCE_MS, err) < 0)
        return error_code(err);
    /* The daemon only waits here, and while the agent is not running, the guest's kernel is. */
    uint64_t elapsed_ns = since(began_ns), own_ns = MIN(told_ns, elapsed_ns);
    start->timing.guest_code_ns += own_ns;
    start->timing.guest_kernel_ns += elapsed_ns - own_ns;
    return 0;
}

/* For whoever measures starts. Nothing reads it back, so a failure does not matter. */
static void write_timing(const struct timing *t, const struct vm *vm, bool is_cold) {
    uint64_t total_ns = since(t->began_ns);
    uint64_t daemon_ns = total_ns - t->template_ns - t->monitor_ns - t->guest_kernel_ns - t->guest_code_ns;
    AUTO_FD int fd = openat(vm_directory(vm), TIMING_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return;
    dprintf(fd,
            "{\"version\":1,\"cold\":%s,\"total_ns\":%" PRIu64 ",\"template_ns\":%" PRIu64 ",\"daemon_ns\":%" PRIu64
            ",\"monitor_ns\":%" PRIu64 ",\"guest_kernel_ns\":%" PRIu64 ",\"guest_code_ns\":%" PRIu64 "}\n",
            is_cold ? "true" : "false", total_ns, t->template_ns, daemon_ns, t->monitor_ns, t->guest_kernel_ns,
            t->guest_code_ns);
}

static int bring_up(int *link_fd, struct start *start, struct vm *vm, const struct template *template,
                    dsec_error *err) {
    if (make_disks(start, vm, err) < 0) return error_code(err);
    int code = launch(start, vm, template, err);
    if (code == 0 && (code = set_up(link_fd, start, vm, err)) == -ENOEXEC) return err->code = MACHINE_UNFIT;
    start->blames_template = code < 0;
    return code < 0 ? code : vm_commit(vm, start->instance, err);
}

static int attempt(struct start *start, const struct template *template, dsec_error *err) {
    struct vm *vm = NULL;
    AUTO_FD int link_fd = -1;
    if (vm_new(&vm, start->backend, start->instance, &start->description, err) < 0 ||
        bring_up(&link_fd, start, vm, template, err) < 0) {
        vm_discard(vm);
        return error_code(err);
    }
    start->instance->link_fd = fd_move(&link_fd);
    write_timing(&start->timing, vm, !template);
    return 0;
}

static void put_template(void *template) {
    template_put(template);
}

/* Whether the template was at fault shows in whether a cold boot does better. */
static int fall_back(struct start *start, struct template *template, dsec_error *err) {
    dsec_error first = *err;
    if (!start->blames_template || attempt(start, NULL, err) < 0) return error_code(err);
    log_warning("sandbox %s booted cold, and its template is dropped: %s", start->instance->id, first.message);
    template_condemn(template);
    return 0;
}

static int start_from(struct start *start, struct template *take_template, dsec_error *err) {
    if (attempt(start, take_template, err) == 0) {
        /* The monitor keeps the template's memory alive, so a later start must find that and not load it again. */
        vm_when_monitor_gone(start->instance->state, put_template, take_template);
        return 0;
    }
    int code = fall_back(start, take_template, err);
    template_put(take_template);
    return code;
}

static struct template *find_template(struct start *start) {
    const struct backend *b = start->backend;
    if (b->host->vm.boots_cold || !b->monitor->adds_drives) return NULL;
    struct template *template = NULL;
    dsec_error ignored; /* a cold boot either does without, or fails with the same */
    uint64_t began_ns = clock_monotonic_ns();
    nursery_get_template(&template, b->own, &start->description.shape, &ignored);
    start->timing.template_ns = since(began_ns);
    return template;
}

int microvm_start(struct backend *b, struct instance *instance, const struct image_stack *stack, dsec_error *err) {
    if (vm_vet(b, instance, err) < 0) return error_code(err);
    struct start start = {.backend = b, .instance = instance, .timing.began_ns = clock_monotonic_ns()};
    if (images_make_volumes(&start.volumes, b->host->images, stack, err) < 0) return error_code(err);
    describe(&start);
    struct template *template = find_template(&start);
    int code = template ? start_from(&start, template, err) : attempt(&start, NULL, err);
    volume_set_fini(&start.volumes);
    return code < 0 ? error_wrap(err, "start a microVM") : 0;
}
