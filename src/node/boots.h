/* When the node last found that its machine had restarted. Records are not synced, so a loss of power takes the newest
 * with it, and the node cannot name every sandbox that it had. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Blocks, and notes this boot. Gives 0 if no restart is known. */
int boots_note(int64_t *restarted_unix_ms, int state_fd, const char *boot_id, dsec_error *err);
int boots_purge(int state_fd, dsec_error *err);
