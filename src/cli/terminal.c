#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios usual;
static bool is_raw;

bool terminal_size(uint32_t *rows, uint32_t *columns) {
    for (int fd = STDERR_FILENO; fd >= STDIN_FILENO; fd--) {
        struct winsize size;
        if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0) continue;
        *rows = size.ws_row;
        *columns = size.ws_col;
        return true;
    }
    return false;
}

void terminal_make_raw(void) {
    if (is_raw || tcgetattr(STDIN_FILENO, &usual) < 0) return;
    struct termios raw = usual;
    cfmakeraw(&raw);
    is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

void terminal_restore(void) {
    if (is_raw) tcsetattr(STDIN_FILENO, TCSANOW, &usual);
    is_raw = false;
}
