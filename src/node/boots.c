#include "node/boots.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Three lines: "format N", "restarted UNIX_MS", and the kernel's boot id. */
#define FILE_NAME "boot"
enum { FORMAT = 1 };

int boots_note(int64_t *restarted_unix_ms, int state_fd, const char *boot_id, dsec_error *err) {
    char text[256] = "";
    ssize_t size = file_read(text, sizeof text, state_fd, FILE_NAME, err);
    if (size < 0 && size != -ENOENT) return (int)size;
    uint64_t format = text_statistic(text, "format ");
    if (format > FORMAT)
        return error_set(err, -ENOTSUP,
                         "the file \"" FILE_NAME "\" is in format %" PRIu64 ", and this version reads up to %d", format,
                         FORMAT);
    *restarted_unix_ms = (int64_t)text_statistic(text, "restarted ");
    if (strstr(text, boot_id)) return 0;
    if (size >= 0) *restarted_unix_ms = clock_unix_ms();
    size = snprintf(text, sizeof text, "format %d\nrestarted %" PRId64 "\n%s", FORMAT, *restarted_unix_ms, boot_id);
    /* A daemon must be able to start on a full disk. */
    if (file_replace(state_fd, FILE_NAME, text, (size_t)size, 0644, err) < 0) log_warning("%s", err->message);
    return 0;
}

int boots_purge(int state_fd, dsec_error *err) {
    return unlinkat(state_fd, FILE_NAME, 0) < 0 && errno != ENOENT ? error_errno(err, "remove \"" FILE_NAME "\"") : 0;
}
