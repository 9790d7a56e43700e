#include "agent/shell_reports.h"

#include "agent/outlet.h"
#include "base/memory.h"

#include <string.h>
#include <unistd.h>

enum { LINE_MAX_SIZE = 256, FLOOD_READ_SIZE = 4096, PROMPT_READS = 8 };

void shell_reports_expect(struct shell_reports *reports) {
    reports->prompt_reads = PROMPT_READS;
}

static void deliver_lines(struct shell_reports *reports) {
    struct buffer *text = &reports->text;
    for (char *end; buffer_size(text) > 0 && (end = memchr(buffer_data(text), '\n', buffer_size(text)));) {
        *end = '\0';
        reports->on_line(reports, (char *)buffer_data(text));
        buffer_consume(text, (size_t)(end - (char *)buffer_data(text)) + 1);
    }
    if (buffer_size(text) > LINE_MAX_SIZE) buffer_consume(text, buffer_size(text));
}

void shell_reports_read(struct shell_reports *reports) {
    if (!watch_is_active(&reports->watch)) return;
    bool flooded = reports->prompt_reads == 0;
    size_t room = flooded ? FLOOD_READ_SIZE : LINE_MAX_SIZE;
    ssize_t size = read(reports->watch.fd, buffer_reserve(&reports->text, room), room);
    /* End of file means that the shell has exited or become another program, whose exit then ends the command. */
    if (size == 0) {
        watch_stop(&reports->watch);
        return;
    }
    outlet_ration(&reports->watch, flooded && size > 0 ? (size_t)size : 0);
    if (size < 0) return;
    if (!flooded) reports->prompt_reads--;
    buffer_commit(&reports->text, (size_t)size);
    deliver_lines(reports);
}

static void on_readable(struct watch *watch, short ready) {
    (void)ready;
    struct shell_reports *reports = CONTAINER_OF(watch, struct shell_reports, watch);
    shell_reports_read(reports);
    reports->on_read(reports);
}

void shell_reports_start(struct shell_reports *reports, int take_fd) {
    watch_start(&reports->watch, take_fd, POLLIN, on_readable);
    shell_reports_expect(reports);
}

void shell_reports_fini(struct shell_reports *reports) {
    watch_stop(&reports->watch);
    buffer_fini(&reports->text);
}
