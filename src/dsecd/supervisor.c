#include "dsecd/supervisor.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define VARIABLE "NOTIFY_SOCKET"
#define READY "READY=1"

static struct sockaddr_un address = {AF_UNIX};
static size_t path_length;

void supervisor_init(void) {
    const char *path = getenv(VARIABLE);
    if (path && text_copy(address.sun_path, sizeof address.sun_path, path)) path_length = strlen(path);
    if (*address.sun_path == '@') *address.sun_path = '\0';
    unsetenv(VARIABLE);
}

void supervisor_report_ready(void) {
    if (!path_length) return;
    AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path_length);
    if (fd < 0 || sendto(fd, READY, strlen(READY), MSG_NOSIGNAL, (struct sockaddr *)&address, size) < 0)
        log_warning("tell systemd that the daemon is ready: %s", strerror(errno));
}
