/* Reading 3FS through memory shared with its FUSE daemon. A channel belongs to the thread that opened it. */
#pragma once

#include "store/store.h"

struct usrbio_channel;

/* For the 3FS mount that holds `root`. Loads the client library the first time, which may lower the process's hard
 * limit on descriptors. -ENOTSUP if there is no library, and -ENODEV if `root` is not on 3FS. */
int usrbio_open(struct usrbio_channel **out, const char *root, dsec_error *err);
void usrbio_close(struct usrbio_channel *channel);

/* Fills the whole of `read` from `fd`, or fails: -ENOTCONN if the channel is of no more use, as when the daemon has
 * gone; -ENODATA if the file is short; and -EIO if only this read failed. Leaves read->failure alone. */
int usrbio_read(struct usrbio_channel *channel, int fd, const struct store_read *read);
