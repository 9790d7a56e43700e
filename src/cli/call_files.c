#include "cli/call_files.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/allocate.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_MAX = 128 << 20, FIRST_READ = 64 << 10 };

static const char *name_of(const char *path) {
    return strcmp(path, "-") == 0 ? "stdin" : path;
}

/* It may be a pipe, so its size is not known ahead. A NUL follows the data. */
int call_read_input(dsec_bytes *out, const char *path, dsec_error *err) {
    bool is_stdin = strcmp(path, "-") == 0;
    AUTO_FD int fd = is_stdin ? -1 : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (!is_stdin && fd < 0) return error_errno(err, "open %.300s", path);
    AUTO_FREE char *data = NULL;
    for (size_t size = 0, room = FIRST_READ; size <= FILE_MAX; room = MIN(2 * room, FILE_MAX + 1)) {
        data = reallocate(data, room);
        ssize_t count = fd_read_all(is_stdin ? STDIN_FILENO : fd, data + size, room - size);
        if (count < 0) return error_errno(err, "read %.300s", name_of(path));
        size += (size_t)count;
        if (size == room) continue;
        data[size] = '\0';
        *out = (dsec_bytes){reallocate(data, size + 1), size};
        data = NULL;
        return 0;
    }
    return error_set(err, -EFBIG, "%.300s is larger than %d MiB, the most that a call takes", name_of(path),
                     FILE_MAX >> 20);
}

int call_read_code(dsec_bytes *out, const char *path, dsec_error *err) {
    if (call_read_input(out, path, err) < 0) return error_code(err);
    char *text = (char *)out->data, *to = text;
    if (text_starts_with(text, "\xff\xfe") || text_starts_with(text, "\xfe\xff"))
        return error_set(err, -EINVAL, "%.300s is UTF-16; save it as UTF-8", name_of(path));
    if (strlen(text) < out->size) return 0;
    /* If the first line ends in a plain line feed, a carriage return is meant. */
    const char *first_end = strchr(text, '\n');
    bool has_crlf = first_end && first_end > text && first_end[-1] == '\r';
    for (const char *at = text + text_mark_length(text, SIZE_MAX); *at; at++) {
        if (*at == '\r' && !first_end)
            *to++ = '\n';
        else if (!has_crlf || at[0] != '\r' || at[1] != '\n')
            *to++ = *at;
    }
    out->size = (size_t)(to - text);
    return 0;
}

int call_read_file(dsec_call_file *out, const char *argument, dsec_error *err) {
    const char *colon = access(argument, F_OK) == 0 ? NULL : strrchr(argument, ':');
    AUTO_FREE char *local =
        allocate_text("%.*s", (int)(colon ? (size_t)(colon - argument) : strlen(argument)), argument);
    if (strcmp(local, "-") == 0) return error_set(err, -EINVAL, "--file does not read stdin; for that, use -i");
    if (call_read_input(&out->content, local, err) < 0) return error_code(err);
    const char *path = colon ? colon + 1 : "", *slash = strrchr(local, '/');
    bool names_directory = !*path || path[strlen(path) - 1] == '/';
    out->path = allocate_text("%s%s", path, !names_directory ? "" : slash ? slash + 1 : local);
    struct stat st;
    out->executable = stat(local, &st) == 0 && st.st_mode & S_IXUSR;
    return 0;
}

static int enter(int *dir_fd, const char *name) {
    if (mkdirat(*dir_fd, name, 0777) < 0 && errno != EEXIST) return -1;
    AUTO_FD int above = *dir_fd;
    return *dir_fd = openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* What was there goes first, since it may be a link to a file elsewhere. */
static int write_anew(int dir_fd, const char *name, const dsec_call_file *file) {
    if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT) return -1;
    AUTO_FD int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->executable ? 0777 : 0666);
    return fd < 0 || fd_write_all(fd, file->content.data, file->content.size) < 0 ? -1 : close(fd_move(&fd));
}

int call_save_file(const char *directory, const dsec_call_file *file, dsec_error *err) {
    if (directory_make_all(directory, 0777, (uid_t)-1, (gid_t)-1, err) < 0) return error_code(err);
    AUTO_FD int dir_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *names = allocate_text("%s", file->path);
    int status = dir_fd;
    for (char *rest = names; status >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        if (strcmp(name, "..") == 0)
            return error_set(err, -EINVAL, "%.200s is not saved, since it could lead out of %.200s", file->path,
                             directory);
        if (!rest)
            status = write_anew(dir_fd, name, file);
        else if (*name)
            status = enter(&dir_fd, name);
    }
    return status < 0 ? error_errno(err, "save %.200s in %.200s", file->path, directory) : 0;
}
