/* What a progress bar looks like. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* One line that is narrower than `columns` and cannot steer a terminal. The label is the first to be cut. There is no
 * bar if `total` is 0. The caller frees it. */
char *progress_text(size_t columns, const char *label, uint64_t done, uint64_t total, const char *amounts);
