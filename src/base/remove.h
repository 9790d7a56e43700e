#pragma once

#include "base/error.h"

/* Removes `name` and all beneath it, however deep, with a few descriptors and without following links. A missing name
 * is no error. Nothing else may be changing the tree. Blocks. */
int remove_tree(int dir_fd, const char *name, dsec_error *err);
