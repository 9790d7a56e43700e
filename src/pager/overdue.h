/* The daemon judges reads from the shared memory, so that a pager that is dead or stuck cannot hide them. */
#pragma once

#include "pager/session.h"

/* Whether any read is stalled, or may be for lack of a pager. */
bool overdue_is_possible(const struct session *session);
/* Calls on_overdue once for each layer that deserves it. Returns whether there was one. */
bool overdue_report(const struct session *session, const struct pager_options *options, bool has_unread_requests);
