#include "cli/signals.h"

#include "base/memory.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

static const int wanted[] = {SIGTERM, SIGHUP, SIGQUIT, SIGINT, SIGWINCH};
static volatile sig_atomic_t arrived[NSIG];
static sigset_t caught;

static void on_signal(int number) {
    arrived[number] = true;
}

void signals_catch(void) {
    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        struct sigaction before;
        sigaction(wanted[i], NULL, &before);
        if (before.sa_handler == SIG_IGN && (wanted[i] == SIGHUP || wanted[i] == SIGQUIT)) continue;
        sigaddset(&caught, wanted[i]);
        sigaction(wanted[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    signal(SIGPIPE, SIG_IGN);
}

int signals_take(void) {
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        if (!arrived[wanted[i]]) continue;
        arrived[wanted[i]] = false;
        return wanted[i];
    }
    return 0;
}

static bool any_arrived(void) {
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (arrived[wanted[i]]) return true;
    return false;
}

int signals_poll(struct pollfd *fds, nfds_t count, int timeout_ms) {
    sigset_t none;
    sigemptyset(&none);
    /* ppoll delivers no signal when a descriptor is ready at once, as one always is under a flood. */
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    errno = EINTR;
    if (any_arrived()) return -1;
    struct timespec limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    return ppoll(fds, count, timeout_ms < 0 ? NULL : &limit, &none);
}

ssize_t signals_write(int fd, const void *data, size_t size) {
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
    errno = EINTR;
    ssize_t written = any_arrived() ? -1 : write(fd, data, size);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    return written;
}

void signals_release(void) {
    /* The handler absorbs those that are pending: they were meant for a command that is over. */
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (sigismember(&caught, wanted[i])) signal(wanted[i], SIG_DFL);
}

void signals_die(int number) {
    signals_release();
    signal(number, SIG_DFL);
    raise(number);
    _exit(128 + number); /* only as PID 1, or with the signal blocked by our parent */
}
