/* What an import is given: a tar archive, which must become a well-formed layer if it is taken; or a qcow2 disk. */
#include "fuzz/fuzz.h"
#include "image/qcow2.h"
#include "unit/layer/workshop.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct workshop workshop;
    dsec_error err = {0};
    AUTO_FD int file = file_holding(data, size);
    accepted(qcow2_check(&(uint64_t){0}, (struct qcow2_file){file, size}, &err), &err);
    workshop_reset(&workshop);
    workshop.limits.bytes = MIB;
    if (accepted(workshop_unpack(&workshop, fd_move(&file), size % 2, &err), &err)) workshop_build(&workshop, 1);
    workshop_fini(&workshop);
    return 0;
}
