/* Our own terminal, if we have one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Leaves both alone, and returns false, if no standard descriptor is a terminal that knows its size. */
bool terminal_size(uint32_t *rows, uint32_t *columns);

/* Passes every key on stdin through unchanged until terminal_restore. Does nothing unless stdin is a terminal. */
void terminal_make_raw(void);
void terminal_restore(void);
