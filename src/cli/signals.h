/* Signals, for the verbs that have something to do before they die. Caught signals are blocked everywhere but inside
 * signals_poll and signals_write, so the SDK's threads never take one. */
#pragma once

#include <poll.h>
#include <stddef.h>
#include <sys/types.h>

/* Catches SIGINT, SIGTERM and SIGWINCH, and SIGHUP and SIGQUIT unless they are ignored. Ignores SIGPIPE. Must come
 * before any thread starts. */
void signals_catch(void);
/* One that was caught and not yet taken, or 0. */
int signals_take(void);

/* As poll and write, but a caught signal cuts them short. */
int signals_poll(struct pollfd *fds, nfds_t count, int timeout_ms);
ssize_t signals_write(int fd, const void *data, size_t size);

/* From now on signals have their usual effect, apart from SIGPIPE. */
void signals_release(void);
/* Ends the process as that signal would have, so that a calling shell sees it and stops too. */
_Noreturn void signals_die(int number);
