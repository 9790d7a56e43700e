/* Saves and restores machines. QEMU writes only the state of its devices, and the memory is copied from its process.
 *
 * The memory file is the guest's RAM, byte for byte. The state file has a header, the devices' state, and then the
 * devices' own blocks of memory, each of them from the start of a page. A snapshot may come from anyone, so only the
 * header is parsed outside the cell. */
#include "backends/vm/qemu/qemu.h"

#include "backends/vm/qemu/ram.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/rng.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define MAGIC "dsecqemu"

enum { FORMAT_VERSION = 1, DEVICES_BYTES_MAX = 64 << 20, LOOK_PERIOD_US = 500 };

struct header {
    char magic[8];
    uint32_t version, revision;
    struct fitting {
        uint32_t kind, accelerator, cpus, reports_free_pages;
        uint64_t memory_bytes, host_cpu;
    } fitting;
    uint64_t devices_bytes;
    uint64_t block_bytes[RAM_BLOCKS_MAX]; /* then zeros */
};

struct saved_machine {
    struct header header;
    int state_fd, devices_fd;
    struct shared_memory *shared;
    int memory_fd; /* where it is not shared */
};

/* A microVM knows the host's processor: with KVM its features, and without it the rate of its TSC. This is a hash of
 * the processor's signature and name. */
static uint64_t host_cpu(const struct machine_shape *shape) {
    uint64_t hash = 0;
#ifdef __x86_64__
    static const unsigned leaves[] = {1, 0x80000002, 0x80000003, 0x80000004};
    for (size_t i = 0; shape->kind == KIND_MICRO && i < COUNT_OF(leaves); i++) {
        unsigned words[4] = {0};
        __get_cpuid(leaves[i], &words[0], &words[1], &words[2], &words[3]);
        /* The rest of the first leaf differs from core to core. */
        for (size_t j = 0; j < (i == 0 ? 1 : COUNT_OF(words)); j++) hash = rng_mix(hash ^ words[j]);
    }
#endif
    return hash;
}

static struct fitting fitting_of(const struct machine_shape *shape) {
    return (struct fitting){shape->kind,         shape->accelerator,
                            shape->cpus,         shape->kind == KIND_MICRO && shape->reports_free_pages,
                            shape->memory_bytes, host_cpu(shape)};
}

static uint64_t blocks_offset(const struct header *header) {
    return PAGE_BYTES + roundup(header->devices_bytes, PAGE_BYTES);
}

static int open_ram(struct ram *out, const struct monitor *m, dsec_error *err) {
    if (ram_open(out, m->pid, m->shape.memory_bytes, err) < 0) return error_code(err);
    return qemu_check_alive(m, err);
}

/* NULL unless just one has this size. */
static const struct ram_block *find_block(const struct ram *ram, uint64_t bytes) {
    const struct ram_block *found = NULL;
    for (size_t i = 0; i < ram->other_count; i++) {
        if (ram->others[i].bytes != bytes) continue;
        if (found) return NULL;
        found = &ram->others[i];
    }
    return found;
}

/* A microVM's blocks are all firmware, which has done its work. */
static int write_state(int to_fd, struct header *header, int devices_fd, const struct ram *ram, dsec_error *err) {
    if (place_copy((struct place){to_fd, PAGE_BYTES}, (struct place){devices_fd}, header->devices_bytes, err) < 0)
        return error_code(err);
    uint64_t offset = blocks_offset(header);
    for (size_t i = 0, count = 0; header->fitting.kind != KIND_MICRO && i < ram->other_count; i++) {
        const struct ram_block *block = find_block(ram, ram->others[i].bytes);
        if (!block) continue;
        if (pages_copy((struct place){to_fd, offset}, (struct place){ram->memory_fd, block->address}, block->bytes,
                       NULL, err) < 0)
            return error_code(err);
        offset += header->block_bytes[count++] = block->bytes;
    }
    if (ftruncate(to_fd, (off_t)offset) < 0) return error_errno(err, "write");
    return place_write((struct place){to_fd}, header, sizeof *header, err);
}

static int save_devices(int *out, uint64_t *size, struct monitor *m, dsec_error *err) {
    HOLD_MONITOR(m);
    /* The first check also lets an inherited machine run, which must not come after the stop. */
    if (qemu_check_running(m, err) < 0 || qemu_call(NULL, m, "stop", NULL, err) < 0 || qemu_check_running(m, err) < 0)
        return error_code(err);
    /* `stop` writes out what QEMU holds of a qcow2 file, but only releasing the drives reports a failure to do so. */
    bool releases = m->shape.kind != KIND_MICRO && !m->has_released_drives;
    m->has_released_drives = true;
    return qemu_call_for_file(out, size, m, "xen-save-devices-state", json_pack("{s:b}", "live", releases),
                              DEVICES_BYTES_MAX, err);
}

int qemu_save(struct monitor *m, struct saved_files to, dsec_error *err) {
    struct header header = {.version = FORMAT_VERSION, .revision = MACHINE_REVISION, .fitting = fitting_of(&m->shape)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    AUTO_FD int devices_fd = -1;
    AUTO_RAM struct ram ram = RAM_CLOSED;
    if (save_devices(&devices_fd, &header.devices_bytes, m, err) < 0 || open_ram(&ram, m, err) < 0)
        return error_wrap(err, "save the machine");
    qemu_read_console(NULL, m);
    if (ftruncate(to.memory_fd, 0) < 0 || ftruncate(to.state_fd, 0) < 0) return error_errno(err, "save the machine");
    if (ram_save(to.memory_fd, &ram, m->beneath, err) < 0) return error_code(err);
    if (write_state(to.state_fd, &header, devices_fd, &ram, err) < 0)
        return error_wrap(err, "save the machine's state");
    /* A dying process has no pages, which would have passed for untouched memory. */
    return qemu_call(NULL, m, "query-status", NULL, err);
}

static int read_header(struct header *out, const struct machine_shape *shape, struct saved_files from,
                       dsec_error *err) {
    struct stat state, memory;
    if (fstat(from.state_fd, &state) < 0 || fstat(from.memory_fd, &memory) < 0) return error_errno(err, "measure it");
    if (state.st_size < PAGE_BYTES) return error_set(err, -EINVAL, "its state is cut short");
    if (place_read(out, (struct place){from.state_fd}, sizeof *out, err) < 0) return error_code(err);
    if (memcmp(out->magic, MAGIC, sizeof out->magic) != 0) return error_set(err, -EINVAL, "QEMU did not save it");
    if (out->version != FORMAT_VERSION || out->revision != MACHINE_REVISION)
        return error_set(err, -EINVAL, "another version of dsec saved it");
    struct fitting wanted = fitting_of(shape);
    if (memcmp(&out->fitting, &wanted, sizeof wanted) != 0)
        return error_set(err, -EINVAL, "it was saved with another shape, or on another kind of processor");
    bool is_sane = out->devices_bytes <= DEVICES_BYTES_MAX;
    uint64_t end = blocks_offset(out);
    for (size_t i = 0; i < RAM_BLOCKS_MAX; i++) {
        is_sane &= out->block_bytes[i] <= RAM_BLOCK_BYTES_MAX;
        end += out->block_bytes[i];
    }
    if (!is_sane || end > (uint64_t)state.st_size) return error_set(err, -EINVAL, "its state is damaged");
    if ((uint64_t)memory.st_size < shape->memory_bytes) return error_set(err, -EINVAL, "its memory is cut short");
    return 0;
}

static int fill_saved(struct saved_machine *saved, const struct machine_shape *shape, struct saved_files from,
                      bool for_many, dsec_error *err) {
    if (read_header(&saved->header, shape, from, err) < 0) return error_code(err);
    if ((saved->state_fd = fcntl(from.state_fd, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (saved->devices_fd = memfd_create("dsec-devices", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0)
        return error_errno(err, "keep its state");
    if (place_copy((struct place){saved->devices_fd}, (struct place){from.state_fd, PAGE_BYTES},
                   saved->header.devices_bytes, err) < 0)
        return error_code(err);
    if (fcntl(saved->devices_fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_errno(err, "seal its state");
    if (for_many) return shared_memory_new(&saved->shared, from.memory_fd, shape->memory_bytes, err);
    saved->memory_fd = fcntl(from.memory_fd, F_DUPFD_CLOEXEC, 0);
    return saved->memory_fd < 0 ? error_errno(err, "keep its memory") : 0;
}

int qemu_load(struct saved_machine **out, struct monitor_driver *driver, const struct machine_shape *shape,
              struct saved_files from, bool for_many, dsec_error *err) {
    (void)driver;
    struct saved_machine *saved = must_new(struct saved_machine);
    saved->state_fd = saved->devices_fd = saved->memory_fd = -1;
    if (fill_saved(saved, shape, from, for_many, err) < 0) {
        qemu_unload(saved);
        return error_wrap(err, "load a saved machine");
    }
    *out = saved;
    return 0;
}

void qemu_unload(struct saved_machine *saved) {
    if (!saved) return;
    shared_memory_unref(saved->shared);
    fd_close(&saved->state_fd);
    fd_close(&saved->devices_fd);
    fd_close(&saved->memory_fd);
    free(saved);
}

/* What is written into the process is anonymous memory, charged to its own cgroup. */
static int write_memory(const struct monitor *m, const struct saved_machine *saved, dsec_error *err) {
    AUTO_RAM struct ram ram = RAM_CLOSED;
    if (open_ram(&ram, m, err) < 0 ||
        (!saved->shared && pages_copy_file((struct place){ram.memory_fd, ram.main.address}, saved->memory_fd,
                                           ram.main.bytes, NULL, err) < 0))
        return error_code(err);
    struct place from = {saved->state_fd, blocks_offset(&saved->header)};
    for (size_t i = 0; i < RAM_BLOCKS_MAX; from.offset += saved->header.block_bytes[i++]) {
        const struct ram_block *block = find_block(&ram, saved->header.block_bytes[i]);
        if (block && pages_update((struct place){ram.memory_fd, block->address}, from, block->bytes, err) < 0)
            return error_code(err);
    }
    return 0;
}

/* Not by xen-load-devices-state, which aborts QEMU 7.2. Later versions want a file named, which 8.2 first allows. */
static int load_devices(struct monitor *m, dsec_error *err) {
    json_auto_t *version = NULL;
    int major = 0, minor = 0;
    if (qemu_call(&version, m, "query-version", NULL, err) < 0) return error_code(err);
    json_unpack(version, "{s:{s:i, s:i}}", "qemu", "major", &major, "minor", &minor);
    bool takes_file = major > 8 || (major == 8 && minor >= 2);
    json_t *uri = json_sprintf("%s%d", takes_file ? "file:/proc/self/fd/" : "fd:", QEMU_FD_DEVICES);
    if (qemu_call(NULL, m, "migrate-incoming", json_pack("{s:o}", "uri", uri), err) < 0) return error_code(err);
    /* It is done within a few turns of QEMU's main loop, and if it fails QEMU exits. */
    uint64_t deadline_ns = clock_monotonic_ns() + QEMU_PATIENCE_MS * NS_PER_MS;
    for (; clock_monotonic_ns() < deadline_ns; usleep(LOOK_PERIOD_US)) {
        json_auto_t *answer = NULL;
        if (qemu_call(&answer, m, "query-status", NULL, err) < 0) return error_code(err);
        if (strcmp(qmp_text(answer, "status"), "inmigrate") != 0) return 0;
    }
    return error_set(err, -ETIMEDOUT, "QEMU has not loaded the machine's devices");
}

/* The devices come last, since they read their queues as they load. */
static int fill_machine(struct monitor *m, void *context, dsec_error *err) {
    const struct saved_machine *saved = context;
    if ((!saved->shared || saved->header.block_bytes[0] > 0) && write_memory(m, saved, err) < 0)
        return error_wrap(err, "restore the guest's memory");
    return load_devices(m, err);
}

int qemu_restore(struct monitor **out, struct monitor_driver *driver, const struct monitor_plan *plan,
                 struct saved_machine *saved, size_t saved_drive_count, dsec_error *err) {
    struct fitting wanted = fitting_of(&plan->shape);
    if (memcmp(&saved->header.fitting, &wanted, sizeof wanted) != 0)
        return error_set(err, -EINVAL, "the machine was saved with another shape");
    struct qemu_origin origin = {saved->shared, saved->devices_fd, saved_drive_count, fill_machine, saved};
    return qemu_start(out, driver, plan, &origin, err);
}
