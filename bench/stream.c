/* A gibibyte through stdout, and as a file in each direction. */
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "baseline.h"
#include "bench.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { TURNS = 3 };
enum side { PIPE, STDOUT, LOCAL_COPY, UPLOAD, DOWNLOAD, SIDE_COUNT };

static const char *const producer[] = {"dd", "if=/dev/zero", "bs=128K", "count=8192", "status=none", NULL};
static char chunk[128 * KIB];

static size_t through_pipe(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) die("cannot make a pipe");
    AUTO_FD int read_fd = ends[0];
    pid_t pid = baseline_start(producer, ends[1]);
    close(ends[1]);
    size_t total = 0;
    for (ssize_t size; (size = read(read_fd, chunk, sizeof chunk)) > 0;) total += (size_t)size;
    baseline_wait(pid);
    return total;
}

static size_t through_stdout(struct bench *b, const char *id) {
    dsec_queue *queue;
    dsec_exec_opts opts = DSEC_EXEC_OPTS_INIT;
    opts.flags = DSEC_EXEC_STREAM;
    MUST(dsec_queue_new(&queue, b->client, &err));
    MUST(dsec_exec_run_async(NULL, queue, NULL, id, producer, &opts, &err));
    size_t total = 0;
    for (bool done = false; !done;) {
        dsec_event *event;
        MUST(dsec_queue_next(&event, queue, -1, &err));
        if (event->error) die("%s", event->error->message);
        total += event->data.size;
        done = event->type == DSEC_EVENT_DONE;
        if (done) expect_success(event->exec);
        dsec_free(event);
    }
    dsec_queue_free(queue);
    return total;
}

static size_t transfer(struct bench *b, enum side side, const char *id) {
    if (side == PIPE) return through_pipe();
    if (side == STDOUT) return through_stdout(b, id);
    if (side == LOCAL_COPY) {
        baseline_run((const char *[]){"cp", "--reflink=never", "original", "copy", NULL});
        return GIB;
    }
    dsec_copy *copy;
    if (side == UPLOAD)
        MUST(dsec_upload(&copy, b->client, id, "original", "/copy", NULL, &err));
    else
        MUST(dsec_download(&copy, b->client, id, "/copy", "copy", NULL, &err));
    size_t total = copy->bytes;
    dsec_free(copy);
    return total;
}

static void make_original(void) {
    AUTO_FD int fd = open("original", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    for (size_t size = 0; size < GIB; size += sizeof chunk) {
        random_bytes(chunk, sizeof chunk);
        if (fd_write_all(fd, chunk, sizeof chunk) < 0) die("cannot write a gibibyte here");
    }
    fsync(fd);
}

void bench_stream(struct bench *b) {
    static const char *const names[SIDE_COUNT] = {"local pipe", "dsec stdout", "local cp", "dsec upload",
                                                  "dsec download"};
    double rates[SIDE_COUNT][TURNS], medians[SIDE_COUNT];
    make_original();
    double resident_kib = process_figure(b->daemon, "status", "VmRSS:");
    for (int turn = 0; turn < TURNS; turn++) {
        dsec_sandbox *sandbox;
        MUST(dsec_sandbox_create(&sandbox, b->client, IMAGE, NULL, &err));
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            double start = now_ms();
            if (transfer(b, side, sandbox->id) != GIB) die("%s moved the wrong number of bytes", names[side]);
            rates[side][turn] = 1024 * 1000 / (now_ms() - start);
            if (side == DOWNLOAD) baseline_run((const char *[]){"cmp", "original", "copy", NULL});
            unlink("copy");
        }
        MUST(dsec_sandbox_kill(b->client, sandbox->id, &err));
        dsec_free(sandbox);
        await_rest(b);
    }
    unlink("original");
    printf("1 GiB: median of %d\n", TURNS);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        medians[side] = percentile(rates[side], TURNS, 0.5);
        printf("  %-14s %6.0f MiB/s\n", names[side], medians[side]);
    }
    target(b, "stdout, as a share of the pipe's speed", medians[STDOUT] / medians[PIPE], AT_LEAST, 0.2);
    target(b, "upload, as a share of the pipe's speed", medians[UPLOAD] / medians[PIPE], AT_LEAST, 0.2);
    target(b, "download, as a share of the pipe's speed", medians[DOWNLOAD] / medians[PIPE], AT_LEAST, 0.2);
    target(b, "MiB that the daemon grew at its peak",
           (process_figure(b->daemon, "status", "VmHWM:") - resident_kib) / 1024, AT_MOST, 32);
}
