/* The thread that holds the daemon's share of the session, and keeps a keeper running.
 *
 * Waiting reads fail only once the last descriptor of the device has closed, and an unmount waits for them. So whoever
 * has the device must not have the layers' mounts, nor share descriptors with a thread that can wait for the pager.
 * This thread has a descriptor table and a mount namespace of its own, and the helpers inherit the latter. */
#pragma once

#include "pager/session.h"

struct holder;

/* The thread gets a copy of every descriptor and mount that exists now, and none that comes later. It borrows the
 * options and the session's memory. `in_use` is as for holder_stop, in case this fails. */
int holder_start(struct holder **out, const struct session *session, const struct pager_options *options, bool in_use,
                 dsec_error *err);
/* Ends the helpers too, unless `in_use`. */
void holder_stop(struct holder *take_holder, bool in_use);
