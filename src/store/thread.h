/* What the threads of the drivers share. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a detached thread that takes no signals. Returns whether it could. */
bool thread_start(const char *name, void *(*run)(void *), void *argument);

/* One wait for a condition. False once the monotonic deadline has passed. */
bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);
