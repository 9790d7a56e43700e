#include "resource/working_set.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/cgroup_tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { RANGES_MAX = 4096, WINDOW_PAGES = 2048, MAPPINGS_MAX = 100000 };
/* A workload can map terabytes, so only this many pages of files are looked at. */
enum { FILE_PAGES_MAX = 4 << 20 };
/* For a file, the kernel reads no more than its read-ahead window for each piece of advice. */
#define FILE_PIECE_BYTES (128 * KIB)

/* Of /proc/PID/pagemap. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)

struct range {
    uint64_t start, end;
    pid_t pid;
    bool is_of_file;
};

struct survey {
    struct buffer *ranges;
    uint64_t page_bytes, file_pages, mappings;
};

static bool is_full(const struct survey *survey) {
    return buffer_size(survey->ranges) >= RANGES_MAX * sizeof(struct range) || survey->mappings >= MAPPINGS_MAX;
}

static void add_range(struct survey *survey, struct range range) {
    if (range.end > range.start && !is_full(survey)) buffer_append(survey->ranges, &range, sizeof range);
}

/* Only the pages that it has, since the rest of an image's file may never have been fetched. */
static void add_present_pages(struct survey *survey, int pagemap_fd, struct range mapping) {
    uint64_t entries[WINDOW_PAGES], page_bytes = survey->page_bytes;
    struct range run = {mapping.start, mapping.start, mapping.pid, true};
    for (uint64_t at = mapping.start; at < mapping.end && survey->file_pages < FILE_PAGES_MAX;) {
        size_t count = MIN((mapping.end - at) / page_bytes, WINDOW_PAGES), size = count * sizeof *entries;
        if (pread(pagemap_fd, entries, size, (off_t)(at / page_bytes * sizeof *entries)) != (ssize_t)size) break;
        survey->file_pages += count;
        for (size_t i = 0; i < count; i++, at += page_bytes) {
            if (!(entries[i] & PAGE_IS_PRESENT)) {
                add_range(survey, run);
                run.start = at + page_bytes;
            }
            run.end = at + page_bytes;
        }
    }
    add_range(survey, run);
}

/* START-END PERMISSIONS OFFSET DEVICE INODE */
static struct range parse_mapping(const char *line, pid_t pid) {
    char *rest;
    struct range range = {.start = strtoull(line, &rest, 16), .pid = pid};
    range.end = strtoull(rest + 1, &rest, 16);
    range.is_of_file = !strstr(rest, " 00:00 0 ");
    return range;
}

static FILE *open_text(int dir_fd, const char *path) {
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (file) fd_move(&fd);
    return file;
}

static void note_process(struct survey *survey, pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    AUTO_FD int proc_fd = open(path, O_PATH | O_CLOEXEC);
    AUTO_FD int pagemap_fd = openat(proc_fd, "pagemap", O_RDONLY | O_CLOEXEC);
    FILE *smaps = open_text(proc_fd, "smaps");
    if (!smaps) return;
    AUTO_FREE char *line = NULL;
    struct range mapping = {0};
    for (size_t room = 0; !is_full(survey) && getline(&line, &room, smaps) > 0;) {
        if (line[0] < 'A' || line[0] > 'Z') {
            mapping = parse_mapping(line, pid);
            survey->mappings++;
        } else if ((text_starts_with(line, "Rss:") || text_starts_with(line, "Swap:")) &&
                   strtoull(strchr(line, ':') + 1, NULL, 10) > 0) {
            if (mapping.is_of_file)
                add_present_pages(survey, pagemap_fd, mapping);
            else
                add_range(survey, mapping);
            mapping = (struct range){0};
        }
    }
    fclose(smaps);
}

void working_set_note(struct buffer *out, int dir_fd) {
    struct survey survey = {out, (uint64_t)sysconf(_SC_PAGESIZE)};
    AUTO_BUFFER struct buffer pids = {0};
    cgroup_list_members(&pids, dir_fd, ".", "cgroup.procs");
    for (char *rest = (char *)buffer_data(&pids), *line; !is_full(&survey) && (line = strsep(&rest, "\n")) && *line;)
        note_process(&survey, (pid_t)strtol(line, NULL, 10));
}

static void advise(int pidfd, const struct range *range) {
    uint64_t piece = range->is_of_file ? FILE_PIECE_BYTES : GIB;
    for (uint64_t at = range->start; at < range->end; at += piece) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
        struct iovec part = {(void *)(uintptr_t)at, MIN(range->end - at, piece)};
        if (syscall(SYS_process_madvise, pidfd, &part, 1, MADV_WILLNEED, 0) < 0) return;
    }
}

/* Swap goes first, since it cannot wait for the image store. */
void working_set_prefetch(const struct buffer *set) {
    const struct range *ranges = (const struct range *)buffer_data(set);
    size_t count = buffer_size(set) / sizeof *ranges;
    AUTO_FD int pidfd = -1;
    pid_t pid = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const struct range *range = &ranges[i < count ? i : i - count];
        if (range->is_of_file != (i >= count)) continue;
        if (range->pid != pid) {
            fd_close(&pidfd);
            pidfd = pidfd_open(pid = range->pid, 0);
        }
        advise(pidfd, range);
    }
}
