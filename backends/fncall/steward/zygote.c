#include "backends/fncall/steward/zygote.h"

#include "agent/spawn.h"
#include "backends/fncall/steward/files.h"
#include "backends/fncall/steward/uplink.h"
#include "base/fd.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static const char zygote_source[] = {
#include "zygote.py.inc"
    0};

static const char *value_of(char *const *env, const char *prefix) {
    for (; *env; env++)
        if (text_starts_with(*env, prefix)) return *env + strlen(prefix);
    return NULL;
}

static void add_modules(struct buffer *text, const char *list, bool *is_first) {
    for (size_t length; list && *(list += strspn(list, ", \t")); list += length, *is_first = false) {
        length = strcspn(list, ", \t");
        buffer_printf(text, "%s%.*s", *is_first ? "" : ",", (int)length, list);
    }
}

static char *describe_task(const struct zygote_plan *plan, const struct user *user, char *const *env) {
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "DSEC_ZYGOTE=%u %u %s", user->uid, user->gid, user->group_count ? "" : "-");
    for (size_t i = 0; i < user->group_count; i++) buffer_printf(&text, "%s%u", i ? "," : "", user->groups[i]);
    buffer_append_text(&text, " ");
    bool is_empty = true;
    add_modules(&text, plan->preload, &is_empty);
    add_modules(&text, value_of(env, "DSEC_PRELOAD="), &is_empty);
    if (is_empty) buffer_append_text(&text, "-");
    return must_copy(buffer_data(&text), buffer_size(&text));
}

_Noreturn void zygote_exec(const struct zygote_plan *plan, const struct user *user, const int *fds) {
    char **env = settings_environment(&(struct settings){0}, user->home, false);
    const char *path = value_of(env, "PYTHONPATH=");
    char *own[] = {describe_task(plan, user, env), NULL};
    if (fd_keep_only(fds, ZYGOTE_FD_COUNT) < 0 || setresuid(0, 0, 0) < 0 || chdir(WORKER_CWD) < 0 ||
        asprintf(&own[1], "PYTHONPATH=" ZYGOTE_DIR "%s%s", path ? ":" : "", path ? path : "") < 0)
        _exit(1);
    struct spawn_failure failure;
    struct settings settings = {.env = (const char **)own, .env_count = COUNT_OF(own)};
    spawn_exec(&failure, plan->argv, settings_environment(&settings, user->home, false));
    dprintf(STDERR_FILENO, "%s", failure.error.message);
    _exit(1);
}

static int put_source(int root_fd, dsec_error *err) {
    AUTO_BUFFER struct buffer parcel = {0};
    parcel_add_text(&parcel, ITEM_PATH, ZYGOTE_DIR "/sitecustomize.py");
    parcel_add_text(&parcel, ITEM_FILE, zygote_source);
    return files_put(root_fd, parcel_read(&parcel), IDS_HOST_BASE, IDS_HOST_BASE, err);
}

static void read_text(char *out, size_t size, int fd) {
    ssize_t length = read(fd, out, size - 1);
    if (length > 0) out[length] = '\0';
}

static int await_imports(int control_fd, int output_fd, dsec_error *err) {
    char answer[sizeof err->message] = "", last_output[300] = "";
    struct pollfd fds[] = {{output_fd, POLLIN}, {control_fd, POLLIN}};
    while (uplink_poll(fds, COUNT_OF(fds), UINT64_MAX) && (fds[0].revents & POLLIN || !fds[1].revents)) {
        if (!(fds[0].revents & POLLIN)) fds[0].fd = -1;
        read_text(last_output, sizeof last_output, fds[0].fd);
    }
    read_text(answer, sizeof answer, control_fd);
    if (strcmp(answer, "ready") == 0) return 0;
    if (text_starts_with(answer, "failed ")) return error_set(err, -ENOEXEC, "%s", answer + strlen("failed "));
    if (text_starts_with(answer, "unfit ")) return error_set(err, -ENOTSUP, "%s", answer + strlen("unfit "));
    return error_set(err, -ENOTSUP, "it ended before it could fork: %s", last_output);
}

int zygote_start(int *control_fd, int root_fd, int warden_fd, int pid_namespace_fd, dsec_error *err) {
    if (put_source(root_fd, err) < 0) return error_code(err);
    int control[2], output[2];
    AUTO_FD int input_fd = memfd_create("stdin", MFD_CLOEXEC);
    if (input_fd < 0 || pipe2(output, O_CLOEXEC) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
        return error_errno(err, "make the zygote's streams");
    AUTO_FD int ours = control[0];
    const int fds[ZYGOTE_FD_COUNT] = {
        input_fd, output[1], output[1], [ZYGOTE_FD_CONTROL] = control[1], [ZYGOTE_FD_PID_NAMESPACE] = pid_namespace_fd};
    if (fd_send(warden_fd, "", 1, fds, COUNT_OF(fds)) < 0) return error_errno(err, "reach the worker's warden");
    close(output[1]);
    close(control[1]);
    /* The pipe stays open, so that a late write is no SIGPIPE. */
    int code = await_imports(ours, output[0], err);
    if (code == 0) *control_fd = fd_move(&ours);
    return code;
}
