/* Unguessable values from the kernel. */
#pragma once

#include <stddef.h>

void random_bytes(void *out, size_t size);
/* Writes `digits` hexadecimal digits and a NUL. */
void random_hex(char *out, size_t digits);
