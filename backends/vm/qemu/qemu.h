/* What the files of the QEMU driver share. A function that is named after one of monitor_ops is that one. */
#pragma once

#include "backends/vm/qemu/command.h"
#include "backends/vm/qemu/qmp.h"
#include "backends/vm/qemu/shared_memory.h"

#include <pthread.h>

/* Generous, since a monitor may be one of hundreds that want the CPU. */
enum { QEMU_PATIENCE_MS = 30000 };

struct monitor_driver {
    char *path, *program_dir;
    struct cell_program *program;
};

struct monitor {
    struct machine_shape shape;
    int dir_fd, log_fd, cell_pidfd;
    pid_t pid;                     /* QEMU's, for as long as the cell lives */
    struct shared_memory *beneath; /* or NULL */
    int watch_fd, news_fd;

    /* These two are taken before `lock`. */
    pthread_mutex_t input_lock; /* held for a whole series of events */
    pthread_mutex_t relay_lock;
    struct relay *relay; /* of the console, to its last client */

    pthread_mutex_t lock; /* recursive; guards the rest */
    struct qmp qmp;
    enum monitor_state state;
    char detail[200];
    bool has_news;     /* `state` may be out of date */
    bool is_inherited; /* and has not yet been put in order */
    bool was_reset;
    bool has_released_drives;   /* for a save; QEMU aborts if it is told to do so twice */
    struct buffer console_news; /* not yet in the history's file */
};

/* process.c */

struct qemu_origin {
    struct shared_memory *memory; /* or NULL */
    int devices_fd;
    size_t drive_count;
    /* Puts the saved machine into QEMU. */
    int (*fill)(struct monitor *m, void *context, dsec_error *err);
    void *context;
};

/* With no `origin`, it boots. */
int qemu_start(struct monitor **out, struct monitor_driver *driver, const struct monitor_plan *plan,
               const struct qemu_origin *origin, dsec_error *err);
int qemu_adopt(struct monitor **out, struct monitor_driver *driver, const struct machine_shape *shape, int dir_fd,
               dsec_error *err);
void qemu_release(struct monitor *m);
/* -ESRCH once `pid` might be another process's. */
int qemu_check_alive(const struct monitor *m, dsec_error *err);

/* calls.c */

static inline struct monitor *qemu_lock(struct monitor *m) {
    pthread_mutex_lock(&m->lock);
    return m;
}

static inline void qemu_unlock(struct monitor **m) {
    pthread_mutex_unlock(&(*m)->lock);
}

/* Until the end of the block. */
#define HOLD_MONITOR(m) __attribute__((cleanup(qemu_unlock), unused)) struct monitor *held_ = qemu_lock(m)

/* These take the lock. */
int qemu_call(json_t **out, struct monitor *m, const char *name, json_t *take_arguments, dsec_error *err);
/* For the next command that names it. */
int qemu_give_fd(struct monitor *m, const char *name, int fd, dsec_error *err);
/* Runs a command whose argument "filename" is where it writes, and gives a memfd of at most `limit` bytes. */
int qemu_call_for_file(int *out, uint64_t *size, struct monitor *m, const char *name, json_t *take_arguments,
                       uint64_t limit, dsec_error *err);
/* A command of the monitor for people, for what QMP lacks. `out` gets a string. */
__attribute__((format(printf, 4, 5))) int qemu_ask(json_t **out, struct monitor *m, dsec_error *err, const char *format,
                                                   ...);

/* status.c */

int qemu_watch(struct monitor *m, int take_qmp_fd, bool is_inherited, dsec_error *err);
/* Forgets how an earlier machine in this directory ended. */
void qemu_forget_ending(int dir_fd);
enum monitor_state qemu_examine(struct monitor *m, char *detail, size_t size);
/* -EIO, with the reason, if the machine has ended. It leaves watch_fd as it is. */
int qemu_check_running(struct monitor *m, dsec_error *err);
int qemu_proceed(struct monitor *m, dsec_error *err);
/* Adds what QEMU last printed to the description of a failure. */
void qemu_explain(struct monitor *m, dsec_error *err);

/* saved.c */

int qemu_save(struct monitor *m, struct saved_files to, dsec_error *err);
int qemu_load(struct saved_machine **out, struct monitor_driver *driver, const struct machine_shape *shape,
              struct saved_files from, bool for_many, dsec_error *err);
void qemu_unload(struct saved_machine *saved);
int qemu_restore(struct monitor **out, struct monitor_driver *driver, const struct monitor_plan *plan,
                 struct saved_machine *saved, size_t saved_drive_count, dsec_error *err);

/* ports.c */

int qemu_dial(int *out, struct monitor *m, enum guest_port port, dsec_error *err);
int qemu_open_network(int *out, struct monitor *m, dsec_error *err);
int qemu_forward(int *out, struct monitor *m, uint16_t port, dsec_error *err);

/* console.c */

void qemu_read_console(struct buffer *out, struct monitor *m);
int qemu_attach_console(int *out, struct buffer *history, struct monitor *m, dsec_error *err);
/* Ends any client's stream. The lock must not be held. */
void qemu_detach_console(struct monitor *m);
/* Takes the console back from a client of an earlier daemon's. */
int qemu_reclaim_console(struct monitor *m, dsec_error *err);

/* screen.c and input.c */

int qemu_screenshot(struct buffer *png, struct monitor *m, dsec_error *err);
int qemu_measure_screen(uint32_t *width, uint32_t *height, struct monitor *m, dsec_error *err);
int qemu_send_input(struct monitor *m, const struct input_event *events, size_t count, dsec_error *err);
