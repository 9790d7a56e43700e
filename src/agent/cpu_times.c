#include "agent/cpu_times.h"

#include "agent/agent.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum { TICK_US = 10000 };

static int file_fd = -1;
static uint64_t count, idle_ticks; /* the second is each processor's */

void cpu_times_claim(const char *path, uint32_t millicpus) {
    fd_close(&file_fd);
    count = howmany(millicpus, 1000);
    idle_ticks = 0;
    if (count > 0) file_fd = open(path, O_WRONLY | O_CLOEXEC);
    if (file_fd >= 0) unlink(path);
    cpu_times_refresh();
}

static uint64_t now_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return ((uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec) / NS_PER_US;
}

static void add_times(struct buffer *text, uint64_t user, uint64_t system, uint64_t idle) {
    buffer_printf(text, " %" PRIu64 " 0 %" PRIu64 " %" PRIu64 " 0 0 0 0 0 0\n", user, system, idle);
}

/* No figure ever falls, so the text never gets shorter. */
void cpu_times_refresh(void) {
    char statistics[1024];
    if (file_fd < 0 || file_read(statistics, sizeof statistics, AGENT_FD_WORK, "cpu.stat", NULL) < 0) return;
    uint64_t user = text_statistic(statistics, "user_usec ") / TICK_US / count;
    uint64_t system = text_statistic(statistics, "system_usec ") / TICK_US / count;
    uint64_t uptime_us = now_us(CLOCK_BOOTTIME), ticks = uptime_us / TICK_US;
    idle_ticks = MAX(idle_ticks, ticks - MIN(ticks, user + system));
    AUTO_BUFFER struct buffer text = {0};
    buffer_append_text(&text, "cpu ");
    add_times(&text, user * count, system * count, idle_ticks * count);
    for (uint64_t cpu = 0; cpu < count; cpu++) {
        buffer_printf(&text, "cpu%" PRIu64, cpu);
        add_times(&text, user, system, idle_ticks);
    }
    buffer_printf(&text,
                  "intr 0\nctxt 0\nbtime %" PRIu64 "\nprocesses 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n",
                  (now_us(CLOCK_REALTIME) - uptime_us) / (NS_PER_S / NS_PER_US));
    if (pwrite(file_fd, buffer_data(&text), buffer_size(&text), 0) < 0) fd_close(&file_fd);
}
