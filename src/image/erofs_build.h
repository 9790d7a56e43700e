#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Runs mkfs.erofs to write `file` from the directory `tree`, both named relative to `dir_fd`. The same tree gives the
 * same bytes. Stops with -ECANCELED once *abandoned is set. */
int erofs_build(int dir_fd, const char *file, const char *tree, const atomic_bool *abandoned, dsec_error *err);
