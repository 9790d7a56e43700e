/* The pager's processes live in a cgroup of the node's, where they outlast the daemon and a purge finds them. */
#pragma once

#include "pager/pager.h"
#include "resource/cgroup_root.h"

/* Borrows the root. */
struct pager_home pager_home_in(struct cgroup_root *root);
