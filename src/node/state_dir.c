#include "node/state_dir.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Two lines: "format N" and "id HEX". */
#define IDENTITY_NAME "node"
enum { FORMAT = 1 };

static int load_identity(struct state_dir *state, dsec_error *err) {
    char text[256];
    ssize_t size = file_read(text, sizeof text, state->fd, IDENTITY_NAME, err);
    if (size == -ENOENT) {
        random_hex(state->node_id, NODE_ID_DIGITS);
        size = snprintf(text, sizeof text, "format %d\nid %s\n", FORMAT, state->node_id);
        return file_replace(state->fd, IDENTITY_NAME, text, (size_t)size, 0644, err);
    }
    if (size < 0) return (int)size;
    uint64_t format = text_statistic(text, "format ");
    if (format > FORMAT)
        return error_set(err, -ENOTSUP, "it is in format %lu, and this version reads up to %d", format, FORMAT);
    const char *id = strstr(text, "\nid ");
    if (format == 0 || !id || strspn(id + 4, "0123456789abcdef") != NODE_ID_DIGITS)
        return error_set(err, -EBADMSG, "its file \"" IDENTITY_NAME "\" is damaged");
    text_copy(state->node_id, sizeof state->node_id, id + 4);
    return 0;
}

/* The lock is on a file that only root can open, or any user could keep the daemon from starting. */
static int lock(struct state_dir *state, dsec_error *err) {
    state->lock_fd = openat(state->fd, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (state->lock_fd < 0) return error_errno(err, "open its lock");
    /* A lock of this kind is not shared with a child between fork and exec, so it goes the moment the daemon does. */
    if (lockf(state->lock_fd, F_TLOCK, 0) == 0) return 0;
    if (errno != EAGAIN && errno != EACCES) return error_errno(err, "lock it");
    return error_set(err, -EBUSY, "another dsecd is running there; its pid is in dsecd.pid");
}

int state_dir_open(struct state_dir *out, const char *path, dsec_error *err) {
    struct state_dir state = {.fd = -1, .lock_fd = -1};
    int code = directory_make_all(path, 0755, (uid_t)-1, (gid_t)-1, err);
    if (code == 0 && !realpath(path, state.path)) code = error_errno(err, "resolve it");
    if (code == 0) code = directory_ensure(&state.fd, AT_FDCWD, state.path, 0755, err);
    if (code == 0) code = lock(&state, err);
    if (code == 0) code = load_identity(&state, err);
    if (code < 0) {
        state_dir_close(&state);
        return error_wrap(err, "state directory %s", path);
    }
    *out = state;
    return 0;
}

void state_dir_close(struct state_dir *state) {
    fd_close(&state->lock_fd);
    fd_close(&state->fd);
}
