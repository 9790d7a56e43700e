/* The changes that a guest reports of its files. */
#include "fuzz/fuzz.h"
#include "layer/change_set.h"
#include "layer/change_wire.h"

#include <fcntl.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FD int directory = open(".", O_PATH | O_CLOEXEC);
    AUTO_BUFFER struct buffer bytes = {0};
    struct progress progress = {0};
    struct change_choice choice = {0};
    struct change_set_options options = {&choice, true, false, directory, &progress};
    struct change_set *set = change_set_new(&options);
    dsec_error err = {0};
    buffer_append(&bytes, data, size);
    accepted(changes_decode(&set->sink, &bytes, &err), &err);
    change_set_free(set);
    return 0;
}
