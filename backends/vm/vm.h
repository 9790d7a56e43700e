/* What the backends of virtual machines share. Everything blocks, unless it says otherwise.
 *
 *   STATE/vm-cache/          what can be made again, under names that mean the same in any state directory
 *   STATE/NAMEs/ID/          a machine of the backend NAME: its description, its local files, and
 *                 monitor/   the driver's own
 *                 saved/     its state and memory, while it is paused
 *   STATE/NAMEs/scratch-N/   a capture, or a machine that is no sandbox; the next daemon removes it */
#pragma once

#include "backends/backend.h"
#include "backends/vm/description.h"

#define VM_CACHE_DIR "vm-cache"

/* For an answer that a healthy microVM gives at once, on a busy node and under emulation. */
enum { VM_PATIENCE_MS = 60000 };

struct vm;
struct vm_roster;

struct backend {
    const struct backend_host *host;
    const struct monitor_ops *monitor;
    struct monitor_driver *driver; /* NULL if the monitor is not installed */
    dsec_error lack;               /* its code is 0 if nothing is lacking; the table's `open` may add a reason */
    int cache_fd;
    enum vm_accelerator probed; /* accelerator_choose's */
    void *own;                  /* the table's */

    /* The rest are the shared code's. */
    bool is_full;
    int machines_fd;
    const struct stall_clocks *clocks;
    struct cgroup_slots *slots;
    struct vm_roster *roster;
};

enum vm_flavour { VM_MICRO, VM_FULL };

/* For a table's `open` and `purge`. A missing monitor is a lack, and no failure. `program` may be NULL. */
int vm_backend_open(struct backend **out, const struct backend_host *host, enum vm_flavour flavour,
                    const struct monitor_ops *monitor, const char *program, dsec_error *err);
int vm_backend_purge(const struct backend_host *host, enum vm_flavour flavour, dsec_error *err);

/* These go straight into a table. */
const char *vm_lack(struct backend *b);
void vm_backend_close(struct backend *b);
int vm_adopt(struct backend *b, struct instance *instance, dsec_error *err);
int vm_recover(struct backend *b, struct instance *const *adopted, size_t count, dsec_error *err);
int vm_plug(struct backend *b, struct instance *instance, dsec_error *err);
int vm_destroy(struct backend *b, struct instance *instance, dsec_error *err);
struct slot_path vm_locate_cgroup(struct backend *b, const struct instance *instance);
void vm_find_stuck(struct backend *b, struct suspect *suspects, size_t count);
void vm_read_stalls(struct machine_stalls *out, struct backend *b, struct instance *instance);
void vm_examine(struct backend *b, struct instance *instance, enum machine_symptom symptom,
                struct machine_verdict *out);
/* After a restore, the first that succeeds also sets the guest's clock and entropy. */
int vm_connect(int *out, struct backend *b, struct instance *instance, enum link_start how, uint32_t patience_ms,
               dsec_error *err);
int vm_pause(struct backend *b, struct instance *instance, dsec_error *err);
int vm_resume(struct backend *b, struct instance *instance, dsec_error *err);
int vm_capture(struct capture **out, struct backend *b, struct instance *instance, dsec_error *err);
/* A microVM gets a link and a new identity, but keeps its card's addresses if it has an endpoint. A full machine keeps
 * its identity, and is left without a link. */
int vm_start_copy(struct backend *b, struct instance *instance, const struct image_stack *stack,
                  struct capture *capture, dsec_error *err);
void vm_drop_capture(struct backend *b, struct capture *capture);

/* A start is vm_new, vm_create_file for each local file, vm_boot or vm_restore, and vm_commit; or, after any failure,
 * vm_discard. */

/* Fails if the backend lacks something, and with MACHINE_UNFIT if the instance has more memory than the node. Never
 * blocks. vm_new checks it too. */
int vm_vet(const struct backend *b, const struct instance *instance, dsec_error *err);
int vm_new(struct vm **out, struct backend *b, const struct instance *instance,
           const struct vm_description *description, dsec_error *err);
/* One that is no sandbox, and so is never committed. It chooses its own identity. */
int vm_new_scratch(struct vm **out, struct backend *b, const struct vm_description *description, dsec_error *err);
/* Empty, and open for reading and writing. */
int vm_create_file(int *out, struct vm *vm, const char *name, dsec_error *err);
/* The descriptors are -1 for a full machine. */
int vm_boot(struct vm *vm, int kernel_fd, int initramfs_fd, dsec_error *err);
/* As monitor_ops.restore. */
int vm_restore(struct vm *vm, struct saved_machine *saved, size_t saved_drive_count, dsec_error *err);
/* Sets handle, state and watch_fd, but not link_fd. */
int vm_commit(struct vm *vm, struct instance *instance, dsec_error *err);
void vm_discard(struct vm *take_vm);

/* Calls back once, when its present monitor has ended; but not if the backend is closed first. */
void vm_when_monitor_gone(struct vm *vm, void (*on_gone)(void *context), void *context);
/* Into SAVED_DIR in the directory. The machine may be left stopped, even after a failure. */
int vm_save(struct vm *vm, int dir_fd, dsec_error *err);

/* These never block. The monitor is NULL while the machine is paused. An instance's `state` is its struct vm. */
struct guest vm_guest(const struct vm *vm);
int vm_directory(const struct vm *vm);

/* Whether a failure says only that the node was short of something at that moment. */
static inline bool vm_is_shortage(int code) {
    return code == -ENOSPC || code == -ENOMEM || code == -EMFILE || code == -ENFILE || code == -EAGAIN;
}

/* The hostname and the addresses of a new machine. */
void vm_choose_identity(struct guest_identity *out, const char *id);

/* These never block, and what they give is borrowed. The directory has a copy of each local file. */
const struct vm_description *capture_description(const struct capture *capture);
int capture_directory(const struct capture *capture);
struct saved_files capture_saved_files(const struct capture *capture);
