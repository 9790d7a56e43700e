#include "layer/spool.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/room.h"
#include "layer/bytes.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ROOM_CHECK_BYTES MIB

/* Not O_TMPFILE, which some filesystems lack. */
int spool_open(struct spool *out, int directory_fd, dsec_error *err) {
    char name[17];
    random_hex(name, sizeof name - 1);
    AUTO_FD int fd = openat(directory_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(directory_fd, name, 0) < 0) return error_errno(err, "make a temporary file");
    *out = (struct spool){fd_move(&fd), .unchecked_bytes = ROOM_CHECK_BYTES};
    return 0;
}

void spool_close(struct spool *spool) {
    fd_close(&spool->fd);
}

int spool_write(struct spool *spool, uint64_t offset, const void *data, size_t size, dsec_error *err) {
    if (bytes_are_zero(data, size)) return 0;
    if ((spool->unchecked_bytes += size) >= ROOM_CHECK_BYTES) {
        if (room_check(spool->fd, ROOM_CHECK_BYTES, err) < 0) return error_code(err);
        spool->unchecked_bytes = 0;
    }
    for (size_t done = 0; done < size;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pwrite(spool->fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (n < 0) return error_errno(err, "write a temporary file");
        done += (size_t)n;
    }
    return 0;
}

int spool_read(void *out, const struct spool *spool, uint64_t offset, size_t size, dsec_error *err) {
    size_t done = 0;
    for (ssize_t n = 1; done < size && n > 0; done += (size_t)n) {
        n = TEMP_FAILURE_RETRY(pread(spool->fd, (char *)out + done, size - done, (off_t)(offset + done)));
        if (n < 0) return error_errno(err, "read a temporary file");
    }
    memset((char *)out + done, 0, size - done); /* zeros at the end were never written */
    return 0;
}

uint64_t spool_hole_bytes(const struct spool *spool, uint64_t offset, uint64_t size) {
    off_t data = lseek(spool->fd, (off_t)offset, SEEK_DATA);
    if (data < 0) return errno == ENXIO ? size : 0;
    return MIN((uint64_t)data - offset, size);
}
