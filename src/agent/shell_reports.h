/* The pipe on which a shell reports, cut into lines. The workload can write to it too. */
#pragma once

#include "agent/loop.h"
#include "base/buffer.h"

struct shell_reports {
    struct watch watch; /* stopped at end of file */
    struct buffer text;
    int prompt_reads; /* left before reading is rationed */
    void (*on_line)(struct shell_reports *reports, const char *line);
    /* After the lines of a read that the loop made. It may free the reports. */
    void (*on_read)(struct shell_reports *reports);
};

/* The callbacks are set by the caller. */
void shell_reports_start(struct shell_reports *reports, int take_fd);
/* The shell has been given something to answer. */
void shell_reports_expect(struct shell_reports *reports);
void shell_reports_read(struct shell_reports *reports);
void shell_reports_fini(struct shell_reports *reports);
