/* Gives QEMU commands. */
#include "backends/vm/qemu/qemu.h"

#include "base/fd.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

int qemu_call(json_t **out, struct monitor *m, const char *name, json_t *take_arguments, dsec_error *err) {
    HOLD_MONITOR(m);
    return qmp_call(out, &m->qmp, (struct qmp_command){name, take_arguments, NULL, QEMU_PATIENCE_MS}, err);
}

int qemu_give_fd(struct monitor *m, const char *name, int fd, dsec_error *err) {
    HOLD_MONITOR(m);
    return qmp_call(NULL, &m->qmp,
                    (struct qmp_command){"getfd", json_pack("{s:s}", "fdname", name), &fd, QEMU_PATIENCE_MS}, err);
}

int qemu_call_for_file(int *out, uint64_t *size, struct monitor *m, const char *name, json_t *take_arguments,
                       uint64_t limit, dsec_error *err) {
    HOLD_MONITOR(m);
    json_auto_t *arguments = take_arguments;
    json_auto_t *offer = NULL;
    AUTO_FD int fd = memfd_create(name, MFD_CLOEXEC);
    /* QEMU takes only a descriptor whose access is just what it would have opened the file with. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    AUTO_FD int writing_fd = fd < 0 ? -1 : open(path, O_WRONLY | O_CLOEXEC);
    if (writing_fd < 0) return error_errno(err, "make a file for %s", name);
    if (qmp_call(&offer, &m->qmp, (struct qmp_command){"add-fd", NULL, &writing_fd, QEMU_PATIENCE_MS}, err) < 0)
        return error_code(err);
    json_int_t set = json_integer_value(json_object_get(offer, "fdset-id"));
    json_object_set_new(arguments, "filename", json_sprintf("/dev/fdset/%" JSON_INTEGER_FORMAT, set));
    int code = qemu_call(NULL, m, name, json_incref(arguments), err);
    if (code != -ETIMEDOUT) qemu_call(NULL, m, "remove-fd", json_pack("{s:I}", "fdset-id", set), NULL);
    if (code < 0) return code;
    struct stat status;
    if (fstat(fd, &status) < 0) return error_errno(err, "measure the result of %s", name);
    if ((uint64_t)status.st_size > limit) return error_set(err, -EIO, "the result of %s is too large", name);
    *size = (uint64_t)status.st_size;
    *out = fd_move(&fd);
    return 0;
}

int qemu_ask(json_t **out, struct monitor *m, dsec_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *line = json_vsprintf(format, arguments);
    va_end(arguments);
    json_auto_t *answer = NULL;
    if (qemu_call(&answer, m, "human-monitor-command", json_pack("{s:o}", "command-line", line), err) < 0)
        return error_code(err);
    if (!json_is_string(answer)) return error_set(err, -EPROTO, "QEMU's answer is not text");
    if (out) *out = json_incref(answer);
    return 0;
}
