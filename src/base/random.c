#include "base/random.h"

#include <assert.h>
#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

void random_bytes(void *out, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(getrandom((char *)out + done, size - done, 0));
        assert(n > 0); /* it cannot fail on a kernel that we run on */
        done += (size_t)n;
    }
}

void random_hex(char *out, size_t digits) {
    random_bytes(out, digits);
    for (size_t i = 0; i < digits; i++) out[i] = "0123456789abcdef"[out[i] & 15];
    out[digits] = '\0';
}
