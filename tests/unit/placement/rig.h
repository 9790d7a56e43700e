/* A placer, and members that a test changes by hand. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "cluster/placement.h"
#include "cluster/summary.h"
#include "unit/base/support.h"

enum { RIG_NODES_MAX = 160 };

struct rig_node {
    struct member member;
    struct member_profile profile;
    bool is_linked;
    uint32_t placed;
};

struct rig {
    struct placer *placer;
    struct rig_node nodes[RIG_NODES_MAX];
    uint32_t count;
    uint64_t now_ns, image;
    struct rng rng;
    struct demand demand; /* a container of `image` */
};

/* The nodes are alive, linked, empty and known to the placer. Each one's id is its index. */
struct rig *rig_new(uint32_t count, uint32_t max_sandboxes);
void rig_free(struct rig *rig);

/* Tells the placer of the node as it is now, with a new report of its load. */
void rig_report(struct rig *rig, node_id node);
/* The same after a change of its profile. */
void rig_restart(struct rig *rig, node_id node);

enum placement rig_try(struct rig *rig);
/* Must succeed, and leaves the sandbox in flight. */
node_id rig_place(struct rig *rig);
/* Must succeed, and the node answers that it runs the sandbox. */
node_id rig_run(struct rig *rig);
/* Places until that fails, and returns how many it took. */
uint32_t rig_fill(struct rig *rig);
