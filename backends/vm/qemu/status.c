/* Follows the state of QEMU's machine. */
#include "backends/vm/qemu/qemu.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* QEMU's state is the same after a reset as after a power-off. Only an event tells them apart, and it comes once. */
#define RESET_NAME "reset"
/* Nor does its state show a panic once the guest has been let go on. */
#define PANIC_NAME "panic"

enum { STATUS_PATIENCE_MS = 5000, EXIT_PATIENCE_MS = 5000, LAST_WORDS_MAX = 150 };
enum { PANIC_LOOKS = 100, PANIC_LOOK_PERIOD_US = 20000 };

static void note_news(struct monitor *m) {
    m->has_news = true;
    eventfd_write(m->news_fd, 1);
}

static void on_event(struct qmp *qmp, const char *name, const json_t *data) {
    struct monitor *m = CONTAINER_OF(qmp, struct monitor, qmp);
    if (strcmp(name, "STOP") == 0) note_news(m);
    if (strcmp(name, "SHUTDOWN") == 0 && strcmp(qmp_text(data, "reason"), "guest-reset") == 0) {
        m->was_reset = true;
        mknodat(m->dir_fd, RESET_NAME, S_IFREG | 0600, 0);
    }
    if (strcmp(name, "BLOCK_IO_ERROR") == 0 && m->state == MONITOR_RUNNING)
        snprintf(m->detail, sizeof m->detail, "a %.8s failed: %.100s", qmp_text(data, "operation"),
                 qmp_text(data, "reason"));
}

void qemu_forget_ending(int dir_fd) {
    unlinkat(dir_fd, RESET_NAME, 0);
    unlinkat(dir_fd, PANIC_NAME, 0);
}

/* The last lines of the log, on one. */
static void read_last_words(char *out, size_t size, const struct monitor *m) {
    AUTO_BUFFER struct buffer log = {0};
    cell_read_log(&log, m->log_fd);
    size_t length = buffer_size(&log);
    const uint8_t *text = buffer_data(&log);
    while (length > 0 && text[length - 1] <= ' ') length--;
    size_t start = length < size ? 0 : length - size + 1;
    const uint8_t *line_end = start > 0 ? memchr(text + start, '\n', length - start) : NULL;
    if (line_end) start = (size_t)(line_end - text) + 1;
    for (; start < length; start++) *out++ = (char)(text[start] >= ' ' && text[start] <= '~' ? text[start] : ' ');
    *out = '\0';
}

static void describe_death(char *out, size_t size, const struct monitor *m) {
    if (m->qmp.broken.code == -EPROTO) {
        text_copy(out, size, m->qmp.broken.message);
        return;
    }
    fd_await(m->cell_pidfd, POLLIN, EXIT_PATIENCE_MS);
    char words[LAST_WORDS_MAX];
    read_last_words(words, sizeof words, m);
    const char *colon = *words ? ": " : "";
    int status = cell_exit_status(m->log_fd);
    if (status < 0)
        snprintf(out, size, "QEMU was killed%s%s", colon, words);
    else if (WIFSIGNALED(status))
        snprintf(out, size, "QEMU died of signal %d%s%s", WTERMSIG(status), colon, words);
    else
        snprintf(out, size, "QEMU exited with status %d%s%s", WEXITSTATUS(status), colon, words);
}

void qemu_explain(struct monitor *m, dsec_error *err) {
    char words[sizeof m->detail];
    dsec_error cause = *err;
    if (m->qmp.broken.code) {
        describe_death(words, sizeof words, m);
        error_describe(err, -EIO, "%s", words);
        return;
    }
    read_last_words(words, sizeof words, m);
    if (*words) error_describe(err, cause.code, "%s (%s)", cause.message, words);
}

/* KVM cannot emulate every instruction that writes to read-only memory. The writes that it can emulate are dropped, as
 * all are without KVM. */
static enum monitor_state judge_internal_error(struct monitor *m) {
    AUTO_BUFFER struct buffer log = {0};
    cell_read_log(&log, m->log_fd);
    static const char sign[] = "emulation failure";
    bool is_of_guest = buffer_size(&log) > 0 && memmem(buffer_data(&log), buffer_size(&log), sign, strlen(sign));
    text_copy(m->detail, sizeof m->detail,
              is_of_guest ? "KVM could not emulate an instruction" : "KVM had an internal error");
    if (!is_of_guest) return MONITOR_DIED;
    return m->shape.kind == KIND_MICRO ? MONITOR_WROTE_LAYER : MONITOR_PANICKED;
}

/* Linux tells of a panic before it prints what it had to hold back, which after some faults is everything. A microVM's
 * kernel then resets the machine. */
static void let_panic_finish(struct monitor *m) {
    dsec_error ignored;
    if (mknodat(m->dir_fd, PANIC_NAME, S_IFREG | 0600, 0) < 0 || qemu_call(NULL, m, "cont", NULL, &ignored) < 0) return;
    m->has_news = false;
    for (int looks = 0; looks < PANIC_LOOKS && qmp_drain(&m->qmp, NULL) == 0 && !m->has_news; looks++)
        usleep(PANIC_LOOK_PERIOD_US);
    qemu_call(NULL, m, "stop", NULL, &ignored);
}

static enum monitor_state judge(struct monitor *m, const char *status) {
    if (m->is_inherited && faccessat(m->dir_fd, PANIC_NAME, F_OK, 0) == 0) return MONITOR_PANICKED;
    if (strcmp(status, "guest-panicked") == 0) {
        if (m->shape.kind == KIND_MICRO) let_panic_finish(m);
        return MONITOR_PANICKED;
    }
    if (strcmp(status, "io-error") == 0) return MONITOR_DISK_FAILED;
    if (strcmp(status, "internal-error") == 0) return judge_internal_error(m);
    if (strcmp(status, "shutdown") != 0) return MONITOR_RUNNING;
    return m->was_reset || faccessat(m->dir_fd, RESET_NAME, F_OK, 0) == 0 ? MONITOR_RESET : MONITOR_POWERED_OFF;
}

/* An earlier daemon may have stopped the machine to save it, or to hand over the console. */
static void put_in_order(struct monitor *m, const char *status) {
    dsec_error err;
    m->is_inherited = false;
    if (m->shape.kind != KIND_MICRO) qemu_reclaim_console(m, &err);
    if (m->state == MONITOR_RUNNING && strcmp(status, "running") != 0 && qemu_call(NULL, m, "cont", NULL, &err) < 0 &&
        err.code == -EIO) {
        m->state = MONITOR_DIED;
        text_copy(m->detail, sizeof m->detail, err.message);
    }
}

/* QEMU is asked only after an event, since its answer would itself make watch_fd readable. */
static void refresh(struct monitor *m, int patience_ms) {
    if (qmp_drain(&m->qmp, NULL) == 0 && m->has_news && m->state == MONITOR_RUNNING) {
        json_auto_t *answer = NULL;
        m->has_news = false;
        if (qmp_call(&answer, &m->qmp, (struct qmp_command){"query-status", .patience_ms = patience_ms}, NULL) < 0)
            m->has_news = true;
        else
            m->state = judge(m, qmp_text(answer, "status"));
        if (answer && m->is_inherited) put_in_order(m, qmp_text(answer, "status"));
    }
    if (m->qmp.broken.code && m->state == MONITOR_RUNNING) {
        m->state = MONITOR_DIED;
        describe_death(m->detail, sizeof m->detail, m);
    }
}

enum monitor_state qemu_examine(struct monitor *m, char *detail, size_t size) {
    HOLD_MONITOR(m);
    eventfd_t ignored;
    eventfd_read(m->news_fd, &ignored);
    refresh(m, STATUS_PATIENCE_MS);
    if (m->qmp.broken.code) epoll_ctl(m->watch_fd, EPOLL_CTL_DEL, m->qmp.fd, NULL);
    if (m->state != MONITOR_RUNNING) eventfd_read(m->news_fd, &ignored);
    if (size > 0) {
        text_copy(detail, size, m->state == MONITOR_RUNNING ? "" : m->detail);
        text_scrub(detail);
    }
    return m->state;
}

int qemu_check_running(struct monitor *m, dsec_error *err) {
    static const char *const reasons[] = {[MONITOR_POWERED_OFF] = "the guest has powered off",
                                          [MONITOR_PANICKED] = "the guest has panicked",
                                          [MONITOR_RESET] = "the guest has reset the machine",
                                          [MONITOR_WROTE_LAYER] = "the guest has written to a layer",
                                          [MONITOR_DISK_FAILED] = "the node's disk has failed",
                                          [MONITOR_DIED] = "the monitor has died"};
    HOLD_MONITOR(m);
    m->has_news = true;
    refresh(m, QEMU_PATIENCE_MS);
    if (m->state != MONITOR_RUNNING)
        return error_set(err, -EIO, "%s%s%s", reasons[m->state], *m->detail ? ": " : "", m->detail);
    return 0;
}

int qemu_proceed(struct monitor *m, dsec_error *err) {
    HOLD_MONITOR(m);
    /* After a failed write, `cont` would try it again and hide that the machine had ended. */
    if ((m->has_news || m->state != MONITOR_RUNNING) && qemu_check_running(m, err) < 0) return error_code(err);
    if (qemu_call(NULL, m, "cont", NULL, err) < 0) return error_code(err);
    m->has_released_drives = false;
    return 0;
}

int qemu_watch(struct monitor *m, int take_qmp_fd, bool is_inherited, dsec_error *err) {
    qmp_init(&m->qmp, take_qmp_fd, is_inherited, on_event);
    struct epoll_event readable = {.events = EPOLLIN};
    if ((m->watch_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 || (m->news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(m->watch_fd, EPOLL_CTL_ADD, m->qmp.fd, &readable) < 0 ||
        epoll_ctl(m->watch_fd, EPOLL_CTL_ADD, m->news_fd, &readable) < 0)
        return error_errno(err, "watch QEMU");
    /* The first examination does the rest, so that a slow monitor cannot hold up the daemon's start. */
    m->is_inherited = is_inherited;
    if (is_inherited) note_news(m);
    return 0;
}
