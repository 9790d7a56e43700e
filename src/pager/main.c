/* dsec-pager: answers the kernel's reads of blobs. */
#include "base/log.h"
#include "base/text.h"
#include "pager/engine.h"
#include "pager/helper.h"

#include <malloc.h>
#include <unistd.h>

int main(int argc, char **argv) {
    /* Chunks come and go by the thousand, and fresh pages for each would cost more than decoding it. The engine gives
     * memory back when it falls idle, which glibc can do in full for its first arena only. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 2 * STORE_READ_MAX);
    mallopt(M_TRIM_THRESHOLD, 16 * STORE_READ_MAX);

    static struct engine engine;
    dsec_error err;
    uint64_t cache_bytes;
    if (helper_enter(&engine.session, argc, argv, ROLE_READER, &err) == 0) {
        if (text_to_number(&cache_bytes, argv[ARG_CACHE_BYTES], UINT64_MAX))
            engine_run(&engine, argv[ARG_STORE_URL], cache_bytes, &err);
        else
            error_describe(&err, -EINVAL, "the size of the cache is not a number");
    }
    log_error("dsec-pager: %s", err.message);
    _exit(1);
}
