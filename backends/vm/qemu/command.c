#include "backends/vm/qemu/command.h"

#include "base/memory.h"
#include "base/vm_paths.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* x86-64-v3, which QEMU has emulated since 7.2, spelt out so that it means the same in every later version. It lacks
 * ERMS, with which memset and memcpy would be emulated a byte at a time. */
#define PORTABLE_CPU                                                                                              \
    "qemu64-v1,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+xsave,+xsaveopt,+avx,+avx2,+fma,+f16c,+bmi1," \
    "+bmi2,+abm,+movbe,+rdrand,+rdtscp,+fsgsbase,+arat"

/* The guest's clocks are the host's, so whatever would test them by timing is off: it fails on a busy host. The
 * guest's kernel holds no secret to keep from the workload. */
#define KERNEL_OPTIONS                                                                                                \
    "console=ttyS0 8250.nr_uarts=1 quiet loglevel=3 panic=-1 reboot=t tsc=reliable no_timer_check nowatchdog "        \
    "rcupdate.rcu_cpu_stall_suppress=1 mitigations=off lsm=landlock audit=0 psi=0 init_on_alloc=0 cryptomgr.notests " \
    "transparent_hugepage=madvise swiotlb=noforce"

enum { CPUS_MAX = 255, MEMORY_MIN_MIB = 32, PMEM_ROOM_GIB = 256 };

/* Each device has a fixed place on the PCI bus, so that a machine is restored as it was saved. */
enum { SLOT_PORTS = 2, SLOT_FIRST_DISK, SLOT_BALLOON, SLOT_VGA, SLOT_NETWORK, SLOT_TABLET, SLOT_USB, SLOT_DRIVES };
enum { PLACEHOLDER_BYTES = 512 };

static void add(struct command *c, const char *word) {
    assert(c->count < COMMAND_WORDS_MAX);
    c->words[c->count++] = must_strdup(word);
}

__attribute__((format(printf, 3, 4))) static void option(struct command *c, const char *name, const char *format, ...) {
    char value[1024];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    assert(length >= 0 && (size_t)length < sizeof value);
    add(c, name);
    add(c, value);
}

static void json_option(struct command *c, const char *name, json_t *take_value) {
    AUTO_FREE char *text = json_dumps(take_value, JSON_COMPACT);
    json_decref(take_value);
    assert(text);
    add(c, name);
    add(c, text);
}

const char *command_port_id(enum guest_port port) {
    return port == GUEST_PORT_CONTROL ? "control" : "agent";
}

static int check_drive(const struct drive *drive, enum machine_kind kind, dsec_error *err) {
    if (drive->file_count < 1 || drive->file_count > DRIVE_FILES_MAX)
        return error_set(err, -EINVAL, "a drive has from 1 to %d files", DRIVE_FILES_MAX);
    if (drive->bus == DRIVE_PMEM &&
        (kind != KIND_MICRO || drive->is_writable || drive->file_count > 1 || drive->files[0].is_qcow2))
        return error_set(err, -EINVAL, "pmem is for a microVM, and is one raw file that cannot be written");
    for (size_t i = 1; i < drive->file_count; i++)
        if (!drive->files[i].is_qcow2) return error_set(err, -EINVAL, "only a qcow2 file can lie over another");
    return 0;
}

int command_check_plan(const struct monitor_plan *plan, dsec_error *err) {
    const struct machine_shape *shape = &plan->shape;
    if (shape->cpus < 1 || shape->cpus > CPUS_MAX)
        return error_set(err, -EINVAL, "a machine has from 1 to %d CPUs", CPUS_MAX);
    if (shape->memory_bytes < MEMORY_MIN_MIB * MIB || shape->memory_bytes % MIB != 0)
        return error_set(err, -EINVAL, "a machine's memory is a whole number of MiB, and at least %d", MEMORY_MIN_MIB);
    if (plan->drive_count > DRIVES_MAX) return error_set(err, -EINVAL, "a machine has at most %d drives", DRIVES_MAX);
    size_t file_count = 0;
    for (size_t i = 0; i < plan->drive_count; i++) {
        if (check_drive(&plan->drives[i], shape->kind, err) < 0) return error_code(err);
        file_count += plan->drives[i].file_count;
    }
    if (QEMU_FD_DRIVES - CELL_FIRST_FD + file_count > CELL_FDS_MAX)
        return error_set(err, -EINVAL, "a machine's drives have too many files");
    return 0;
}

static void add_process(struct command *c, const struct command_wishes *w) {
    add(c, w->program);
    add(c, "-no-user-config");
    add(c, "-nodefaults");
    add(c, "-S");
    option(c, "-display", "none");
    option(c, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    option(c, "-object", "main-loop,id=loop,thread-pool-max=8");
    option(c, "-chardev", "socket,id=qmp,fd=%d", QEMU_FD_QMP);
    option(c, "-mon", "chardev=qmp,mode=control");
    if (w->restores) option(c, "-incoming", "defer");
    /* What xen-save-devices-state writes has neither a configuration nor, for suppress-vmdesc, a description. */
    option(c, "-global", "migration.send-configuration=off");
    option(c, "-action", "shutdown=pause,panic=pause,reboot=%s",
           w->plan->shape.kind == KIND_MICRO ? "shutdown" : "reset");
}

static void add_processors(struct command *c, const struct machine_shape *shape) {
    bool is_emulated = shape->accelerator == ACCELERATOR_NONE;
    /* The cache of translated code is private, and only grows. */
    if (is_emulated)
        option(c, "-accel", "tcg,tb-size=%d", shape->kind == KIND_MICRO ? 64 : 128);
    else
        option(c, "-accel", "kvm");
    /* A saved microVM goes only to nodes with the same processor, but a full machine's snapshot may go to any. */
    option(c, "-cpu", "%s", !is_emulated && shape->kind == KIND_MICRO ? "host" : PORTABLE_CPU);
    option(c, "-smp", "%" PRIu32 ",sockets=1,cores=%" PRIu32 ",threads=1", shape->cpus, shape->cpus);
    option(c, "-global", "apic-common.vapic=off");
}

static void add_memory(struct command *c, const struct command_wishes *w) {
    uint64_t mib = w->plan->shape.memory_bytes / MIB;
    if (w->plan->shape.kind == KIND_MICRO)
        option(c, "-m", "%" PRIu64 "M,maxmem=%" PRIu64 "M", mib, mib + PMEM_ROOM_GIB * 1024);
    else
        option(c, "-m", "%" PRIu64 "M", mib);
    if (w->shares_memory)
        option(c, "-object", "memory-backend-file,id=ram,size=%" PRIu64 "M,share=off,mem-path=/proc/self/fd/%d", mib,
               QEMU_FD_MEMORY);
    else
        option(c, "-object", "memory-backend-ram,id=ram,size=%" PRIu64 "M", mib);
}

/* The ports' sockets are never dialled: QEMU is given each connection. */
static void add_links(struct command *c) {
    option(c, "-chardev", "ringbuf,id=console,size=%d", CONSOLE_HISTORY_BYTES);
    option(c, "-device", "isa-serial,chardev=console");
    option(c, "-device", "pvpanic");
    option(c, "-device", "virtio-serial-pci,max_ports=3,addr=%x", SLOT_PORTS);
    for (enum guest_port port = GUEST_PORT_CONTROL; port <= GUEST_PORT_AGENT; port++) {
        const char *id = command_port_id(port);
        option(c, "-chardev", "socket,id=%s,path=%s,abstract=on,server=on,wait=off", id, id);
        option(c, "-device", "virtserialport,nr=%d,chardev=%s,name=dsec.%s", port + 1, id, id);
    }
}

/* Not the older chipset: its table of interrupts is an AML loop, which costs an emulated guest a quarter of a second
 * for each device. */
static void add_board(struct command *c, enum machine_kind kind) {
    option(c, "-machine",
           "pc-q35-7.2,memory-backend=ram,suppress-vmdesc=on,mem-merge=off,dump-guest-core=off,vmport=off,smm=off,"
           "smbus=off,sata=off%s",
           kind == KIND_MICRO       ? ",i8042=off,hpet=off"
           : kind == KIND_FULL_UEFI ? ",pflash0=code,pflash1=variables"
                                    : "");
    option(c, "-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off");
    option(c, "-global", "ICH9-LPC.disable_s3=1");
    option(c, "-global", "ICH9-LPC.disable_s4=1");
}

static void add_micro_machine(struct command *c, const struct command_wishes *w) {
    if (w->plan->shape.reports_free_pages)
        option(c, "-device", "virtio-balloon-pci,free-page-reporting=on,addr=%x", SLOT_BALLOON);
    if (w->restores) return;
    option(c, "-kernel", "/proc/self/fd/%d", QEMU_FD_KERNEL);
    option(c, "-initrd", "/proc/self/fd/%d", QEMU_FD_INITRAMFS);
    char clock[32] = "";
    if (w->tsc_khz > 0) snprintf(clock, sizeof clock, " tsc_early_khz=%" PRIu32, w->tsc_khz);
    /* Free pages on a CPU's own list are never reported, and an idle guest would keep tens of MiB there. */
    option(c, "-append", KERNEL_OPTIONS "%s%s", clock,
           w->plan->shape.reports_free_pages ? " sysctl.vm.percpu_pagelist_high_fraction=4096" : "");
}

/* The host's disk is not flushed for a guest, which would not outlive the host anyway. */
static json_t *offer_file(struct command *c, int fd, bool is_writable) {
    option(c, "-add-fd", "fd=%d,set=%d", fd, fd);
    return json_pack("{s:s, s:o, s:s, s:b, s:{s:b}}", "driver", "file", "filename", json_sprintf("/dev/fdset/%d", fd),
                     "locking", "off", "read-only", !is_writable, "cache", "no-flush", true);
}

static void add_node(struct command *c, const char *name, json_t *take_node) {
    json_object_set_new(take_node, "node-name", json_string(name));
    json_option(c, "-blockdev", take_node);
}

static void add_full_machine(struct command *c, const struct command_wishes *w) {
    if (w->plan->shape.kind == KIND_FULL_UEFI) {
        add_node(c, "code",
                 json_pack("{s:s, s:s, s:s, s:b}", "driver", "file", "filename", OVMF_CODE_PATH, "locking", "off",
                           "read-only", true));
        add_node(c, "variables", offer_file(c, QEMU_FD_VARIABLES, true));
    }
    /* The size of the ROM sets it apart from QEMU's other blocks of memory; see ram.h. */
    option(c, "-device", "VGA,vgamem_mb=16,romsize=%d,addr=%x", 512 << 10, SLOT_VGA);
    /* Cloud kernels lack USB, and others lack virtio. Events go to the one whose driver started last. */
    option(c, "-device", "virtio-tablet-pci,addr=%x", SLOT_TABLET);
    option(c, "-device", "qemu-xhci,p2=1,p3=1,addr=%x", SLOT_USB);
    option(c, "-device", "usb-tablet");
}

static void add_card(struct command *c, const struct cell_guest *guest) {
    const uint8_t *mac = guest->mac;
    option(c, "-netdev", "tap,id=network,ifname=" CELL_TAP ",script=no,downscript=no,vhost=off,vnet_hdr=on");
    option(c, "-device", "virtio-net-pci,netdev=network,romfile=,mac=%02x:%02x:%02x:%02x:%02x:%02x,addr=%x", mac[0],
           mac[1], mac[2], mac[3], mac[4], mac[5], SLOT_NETWORK);
}

static json_t *add_pmem(struct command *c, size_t index, int fd, uint64_t bytes) {
    option(c, "-object",
           "memory-backend-file,id=drive%zu,size=%" PRIu64 ",align=2M,share=on,readonly=on,mem-path=/proc/self/fd/%d",
           index, bytes, fd);
    return json_pack("{s:s, s:o}", "driver", "virtio-pmem-pci", "memdev", json_sprintf("drive%zu", index));
}

/* Discards and zeroing are off because they rest on fallocate, which may do nothing here. */
static json_t *disk_device(const char *node) {
    return json_pack("{s:s, s:s, s:s, s:s, s:b, s:b, s:i}", "driver", "virtio-blk-pci", "drive", node, "werror", "stop",
                     "rerror", "stop", "discard", false, "write-zeroes", false, "num-queues", 1);
}

/* Every format and every backing file is named, so QEMU probes nothing and follows no name in a header. */
static json_t *add_disk(struct command *c, size_t index, int first_fd, const struct drive *drive) {
    char name[48] = "";
    for (size_t i = 0; i < drive->file_count; i++) {
        bool is_writable = drive->is_writable && i + 1 == drive->file_count;
        json_t *node = offer_file(c, first_fd + (int)i, is_writable);
        if (drive->files[i].is_qcow2)
            node = json_pack("{s:s, s:o, s:b, s:s?}", "driver", "qcow2", "file", node, "read-only", !is_writable,
                             "backing", i > 0 ? name : NULL);
        snprintf(name, sizeof name, "drive%zu-%zu", index, i);
        add_node(c, name, node);
    }
    return disk_device(name);
}

static void plug(struct command *c, json_t *take_device, size_t slot) {
    json_object_set_new(take_device, "addr", json_sprintf("%zx", slot));
    json_option(c, "-device", take_device);
}

/* ACPI's hot-plug would be much of the time that a clone takes to start. So a microVM that has no first disk boots with
 * a placeholder, and a clone's disk takes that over and only grows. Other drives are simply there when the guest scans
 * its bus again. */
static void add_drives(struct command *c, const struct command_wishes *w) {
    const struct monitor_plan *plan = w->plan;
    const struct drive *first = plan->drive_count > 0 ? &plan->drives[0] : NULL;
    bool is_micro = plan->shape.kind == KIND_MICRO;
    bool has_first_disk = is_micro && first && first->is_writable && !first->files[0].is_qcow2;
    if (is_micro && !has_first_disk) {
        add_node(c, "placeholder",
                 json_pack("{s:s, s:i, s:b}", "driver", "null-co", "size", PLACEHOLDER_BYTES, "read-zeroes", true));
        plug(c, disk_device("placeholder"), SLOT_FIRST_DISK);
    }
    if (has_first_disk && w->restores && w->saved_drive_count == 0)
        c->growth = json_pack("{s:s, s:I}", "node-name", "drive0-0", "size", (json_int_t)w->drive_bytes[0]);
    int fd = QEMU_FD_DRIVES;
    for (size_t i = 0; i < plan->drive_count; fd += (int)plan->drives[i++].file_count) {
        const struct drive *drive = &plan->drives[i];
        json_t *device = drive->bus == DRIVE_PMEM ? add_pmem(c, i, fd, w->drive_bytes[i]) : add_disk(c, i, fd, drive);
        if (!is_micro) json_object_set_new(device, "bootindex", json_integer((json_int_t)i));
        plug(c, device, i == 0 && has_first_disk ? SLOT_FIRST_DISK : SLOT_DRIVES + i);
    }
}

void command_make(struct command *out, const struct command_wishes *wishes) {
    *out = (struct command){0};
    add_process(out, wishes);
    add_processors(out, &wishes->plan->shape);
    add_memory(out, wishes);
    add_board(out, wishes->plan->shape.kind);
    if (wishes->plan->shape.kind == KIND_MICRO)
        add_micro_machine(out, wishes);
    else
        add_full_machine(out, wishes);
    if (wishes->plan->home.guest) add_card(out, wishes->plan->home.guest);
    add_links(out);
    add_drives(out, wishes);
}

void command_fini(struct command *command) {
    for (size_t i = 0; i < command->count; i++) free(command->words[i]);
    json_decref(command->growth);
    *command = (struct command){0};
}
