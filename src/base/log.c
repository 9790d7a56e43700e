#include "base/log.h"

#include "base/fd.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void log_line(const char *level, const char *format, ...) {
    int saved = errno;
    char line[1024];
    time_t now = time(NULL);
    struct tm utc;
    size_t used = strftime(line, sizeof line, "%FT%TZ ", gmtime_r(&now, &utc));
    used += (size_t)snprintf(line + used, sizeof line - used, "%s: ", level);
    va_list args;
    va_start(args, format);
    vsnprintf(line + used, sizeof line - used, format, args);
    va_end(args);
    for (; line[used]; used++)
        if ((unsigned char)line[used] < ' ') line[used] = '?';
    line[used++] = '\n';
    fd_write_all(STDERR_FILENO, line, used);
    errno = saved;
}
