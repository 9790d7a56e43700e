#include "agent/browse.h"
#include "agent/tunnel.h"
#include "base/file.h"
#include "base/memory.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DIRECTORIES_MAX = 65536 };

struct watcher {
    int fd, root_number;
    const char *root;
    uint32_t depth;
    char **names; /* of each watch's directory, by its number: "" or ending in a slash */
};

static int send_change(enum file_change change, const char *name, dsec_error *err) {
    struct wire_listed wire = {.change = change};
    return tunnel_helper_send(
        &(struct frame){.type = FRAME_ENTRY, FRAME_FIXED(wire), .tail = name, .tail_size = strlen(name) + 1}, err);
}

static int watch_tree(struct watcher *w, const char *name, bool is_new, dsec_error *err);

/* What is made in a new directory before it is watched would otherwise never be told. */
static int watch_children(struct watcher *w, const char *path, const char *name, bool is_new, dsec_error *err) {
    AUTO_DIR DIR *directory = opendir(path);
    int code = 0;
    for (const struct dirent *entry; directory && code == 0 && (entry = directory_next(directory));) {
        AUTO_FREE char *child = NULL;
        if (asprintf(&child, "%s%s", name, entry->d_name) < 0) abort();
        if (is_new) code = send_change(FILE_CREATED, child, err);
        if (code == 0 && entry->d_type == DT_DIR) code = watch_tree(w, child, is_new, err);
    }
    return code;
}

static int watch_tree(struct watcher *w, const char *name, bool is_new, dsec_error *err) {
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *prefix = NULL;
    if (asprintf(&path, "%s/%s", w->root, name) < 0 || asprintf(&prefix, "%s%s", name, *name ? "/" : "") < 0) abort();
    int number = inotify_add_watch(w->fd, path,
                                   IN_ONLYDIR | IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB |
                                       (*name ? IN_DONT_FOLLOW : 0));
    if (number < 0) return *name && (errno == ENOENT || errno == ENOTDIR) ? 0 : error_errno(err, "watch %s", path);
    if (number >= DIRECTORIES_MAX)
        return error_set(err, -E2BIG, "a watch covers at most %d directories", DIRECTORIES_MAX);
    if (!*name) w->root_number = number;
    if (!w->names) w->names = must_calloc(DIRECTORIES_MAX, sizeof *w->names);
    free(w->names[number]);
    w->names[number] = must_strdup(prefix);
    return w->depth ? watch_children(w, path, prefix, is_new, err) : 0;
}

static int tell(struct watcher *w, const struct inotify_event *event, dsec_error *err) {
    if (event->mask & IN_Q_OVERFLOW) return error_set(err, -E2BIG, "files changed faster than the changes were read");
    if ((event->mask & IN_IGNORED) && event->wd == w->root_number)
        return error_set(err, -ENOENT, "the watched directory was removed");
    if (!event->len) return 0;
    AUTO_FREE char *name = NULL;
    if (asprintf(&name, "%s%s", w->names[event->wd], event->name) < 0) abort();
    enum file_change change = event->mask & (IN_CREATE | IN_MOVED_TO) ? FILE_CREATED
                              : event->mask & IN_MODIFY               ? FILE_WRITTEN
                              : event->mask & IN_DELETE               ? FILE_REMOVED
                              : event->mask & IN_MOVED_FROM           ? FILE_RENAMED
                                                                      : FILE_ATTRIBUTES;
    if (send_change(change, name, err) < 0) return error_code(err);
    bool is_new_directory = change == FILE_CREATED && (event->mask & IN_ISDIR);
    return w->depth && is_new_directory ? watch_tree(w, name, event->mask & IN_CREATE, err) : 0;
}

/* The process exits afterwards, which frees what this holds. */
int browse_watch(struct frame *request, dsec_error *err) {
    static _Alignas(struct inotify_event) char events[16384];
    struct wire_browse browse;
    frame_fixed(&browse, sizeof browse, request);
    AUTO_FREE char *root = NULL;
    if (browse_locate(&root, request, err) < 0) return error_code(err);
    struct watcher w = {inotify_init1(IN_CLOEXEC), .root = root, .depth = browse.depth};
    if (w.fd < 0) return error_errno(err, "watch %s", root);
    if (watch_tree(&w, "", false, err) < 0 || send_change(0, "", err) < 0) return error_code(err);
    for (;;) {
        struct pollfd fds[] = {{w.fd, POLLIN}, {TUNNEL_HELPER_FD, POLLRDHUP}};
        if (TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), -1)) < 0 || fds[1].revents) return 0;
        ssize_t size = read(w.fd, events, sizeof events);
        if (size < 0) return error_errno(err, "read the changes");
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            if (tell(&w, event, err) < 0) return error_code(err);
            at += sizeof *event + event->len;
        }
    }
}
