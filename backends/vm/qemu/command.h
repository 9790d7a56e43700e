/* The machine that QEMU is asked for, as its command line. This does no I/O. */
#pragma once

#include "backends/vm/monitor.h"

#include <jansson.h>

/* A saved machine fits only the devices that it had, so this must grow with any change to them. */
#define MACHINE_REVISION 2

/* The descriptors that QEMU starts with. */
enum qemu_fd {
    QEMU_FD_QMP = CELL_FIRST_FD,
    QEMU_FD_QMP_CLIENT, /* the daemon's end, which QEMU only holds */
    QEMU_FD_MEMORY,
    QEMU_FD_DEVICES,
    QEMU_FD_KERNEL,
    QEMU_FD_INITRAMFS,
    QEMU_FD_VARIABLES,
    QEMU_FD_DRIVES, /* the files of all drives, in order */
};

enum { CONSOLE_HISTORY_BYTES = 64 << 10, COMMAND_WORDS_MAX = 384 };

struct command_wishes {
    const char *program;
    const struct monitor_plan *plan;
    bool restores;
    bool shares_memory;       /* its RAM lies over QEMU_FD_MEMORY */
    size_t saved_drive_count; /* with `restores` */
    uint64_t drive_bytes[DRIVES_MAX];
    uint32_t tsc_khz; /* the host's, or 0 */
};

struct command {
    char *words[COMMAND_WORDS_MAX + 1];
    size_t count;
    json_t *growth; /* for block_resize, if a restored guest must be told that its first disk has grown */
};

/* -EINVAL for a plan that no machine can have. */
int command_check_plan(const struct monitor_plan *plan, dsec_error *err);
void command_make(struct command *out, const struct command_wishes *wishes);
void command_fini(struct command *command);

/* The id of a port's character device. */
const char *command_port_id(enum guest_port port);
