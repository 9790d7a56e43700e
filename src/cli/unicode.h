/* Makes bytes from a sandbox, or from anyone else, fit to show. The caller frees each result. */
#pragma once

#include <stddef.h>

/* UTF-8, with U+FFFD for each maximal ill-formed part, as Unicode recommends. NULs stay, and one more follows. */
char *unicode_repair(size_t *repaired_size, const char *bytes, size_t size);

/* One line that cannot steer a terminal: controls, direction overrides and ill-formed bytes become \xNN. */
char *unicode_escape(const char *bytes, size_t size);

/* How many characters well-formed text has. */
size_t unicode_length(const char *text);
