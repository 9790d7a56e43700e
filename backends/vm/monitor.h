/* A driver for one kind of virtual machine monitor. Each monitor is a jailed process that outlives the daemon.
 * Everything blocks, for a bounded time, and is thread-safe. What a monitor says is not trusted. */
#pragma once

#include "backends/machine.h"
#include "jail/cell.h"

struct monitor_driver;
struct monitor;
/* A saved machine, ready to be restored. */
struct saved_machine;

enum machine_kind { KIND_MICRO, KIND_FULL_BIOS, KIND_FULL_UEFI };
enum accelerator { ACCELERATOR_NONE, ACCELERATOR_KVM };

/* A machine is restored with the shape that it was saved with. */
struct machine_shape {
    enum machine_kind kind;
    enum accelerator accelerator;
    uint64_t memory_bytes;
    uint32_t cpus;
    bool reports_free_pages;
};

/* Every full machine's address, and its gateway's: 10.0.2.15 and 10.0.2.2, as is usual under QEMU. */
enum { FULL_MACHINE_ADDRESS = 0x0a00020f, FULL_MACHINE_GATEWAY = 0x0a000202 };

enum { DRIVES_MAX = 12, DRIVE_FILES_MAX = 18 };

struct drive {
    enum drive_bus { DRIVE_PMEM, DRIVE_BLOCK } bus;
    bool is_writable; /* in its last file; never for DRIVE_PMEM */
    /* Lowest first. Only a full machine's disk has more than one: each then lies over the one before, as qcow2. */
    struct drive_file {
        int fd;
        bool is_qcow2;
    } files[DRIVE_FILES_MAX];
    size_t file_count;
};

/* Its descriptors are borrowed for the call. */
struct monitor_plan {
    struct machine_shape shape;
    struct cell_home home;       /* with a guest, if the shape has a card */
    int dir_fd;                  /* the driver's own, for its sockets and the console's history; made by the caller */
    int kernel_fd, initramfs_fd; /* for KIND_MICRO: an ELF file, and a cpio archive */
    int variables_fd;            /* for KIND_FULL_UEFI: the firmware's own store, which `boot` fills if it is empty */
    const struct drive *drives;
    size_t drive_count;
    bool stays_stopped; /* `restore`, which then gets no new drives, leaves the machine for `proceed` to run */
};

/* Both are sparse files. */
struct saved_files {
    int state_fd, memory_fd;
};

enum guest_port { GUEST_PORT_CONTROL, GUEST_PORT_AGENT };

enum monitor_state {
    MONITOR_RUNNING,
    MONITOR_POWERED_OFF,
    MONITOR_PANICKED,
    MONITOR_RESET,       /* a microVM's guest asked for one, or made a triple fault */
    MONITOR_WROTE_LAYER, /* to read-only pmem */
    MONITOR_DISK_FAILED, /* the node could not read or write a drive's file */
    MONITOR_DIED,
};

struct monitor_options {
    const char *program;     /* its path, or NULL to look for it */
    const char *program_dir; /* as for cell_start */
};

struct monitor_ops {
    const char *name;
    bool adds_drives; /* `restore` takes drives that the saved machine did not have, so templates are possible */

    /* -ENOENT if the monitor is not installed. Starts no machine. */
    int (*open)(struct monitor_driver **out, const struct monitor_options *options, dsec_error *err);
    void (*close)(struct monitor_driver *driver);
    /* Changes whenever what it saves might not be restored any more. */
    const char *(*version)(struct monitor_driver *driver);

    /* These two return with the machine running. A failure leaves no process. */
    int (*boot)(struct monitor **out, struct monitor_driver *driver, const struct monitor_plan *plan, dsec_error *err);
    /* The first `saved_drive_count` drives are those that it had; the rest are plugged in. */
    int (*restore)(struct monitor **out, struct monitor_driver *driver, const struct monitor_plan *plan,
                   struct saved_machine *saved, size_t saved_drive_count, dsec_error *err);
    /* Finds an earlier daemon's monitor, and lets it run if it was left stopped. -ESRCH if it has gone. */
    int (*adopt)(struct monitor **out, struct monitor_driver *driver, const struct machine_shape *shape, int dir_fd,
                 dsec_error *err);
    /* Frees the handle. The process goes on: it is ended through its cgroup. */
    void (*release)(struct monitor *monitor);

    /* Leaves the machine stopped and its drives' files complete, even if it fails. */
    int (*save)(struct monitor *monitor, struct saved_files to, dsec_error *err);
    int (*proceed)(struct monitor *monitor, dsec_error *err);
    /* With `for_many`, the machines share its memory until they write to it, and none can change it for another.
     * The files may be removed once this has returned, and it may be unloaded while they run. */
    int (*load)(struct saved_machine **out, struct monitor_driver *driver, const struct machine_shape *shape,
                struct saved_files from, bool for_many, dsec_error *err);
    void (*unload)(struct saved_machine *saved);

    /* A byte stream to the guest, which ends any earlier one to that port. Nothing need be listening. */
    int (*dial)(int *out, struct monitor *monitor, enum guest_port port, dsec_error *err);
    /* The network namespace of its cell. */
    int (*open_network)(int *out, struct monitor *monitor, dsec_error *err);
    /* Borrowed. It becomes readable when `examine` may have news, and `examine` quiets it. */
    int (*watch_fd)(struct monitor *monitor);
    /* The state lasts until it is asked for, even with no daemon. `detail` gets the last that the monitor said. */
    enum monitor_state (*examine)(struct monitor *monitor, char *detail, size_t size);
    /* Appends the last 64 KiB, at most, that the guest wrote to its serial port. */
    void (*read_console)(struct buffer *out, struct monitor *monitor);

    /* For full machines, as in machine_ops; NULL in a driver that has none. */
    int (*screenshot)(struct buffer *png, struct monitor *monitor, dsec_error *err);
    int (*send_input)(struct monitor *monitor, const struct input_event *events, size_t count, dsec_error *err);
    int (*open_stream)(int *out, struct buffer *history, struct monitor *monitor, struct stream_wish wish,
                       dsec_error *err);
};

extern const struct monitor_ops qemu_monitor, firecracker_monitor;
