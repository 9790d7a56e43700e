/* The Nodes service. */
#include "base/clock.h"
#include "base/memory.h"
#include "front/errand.h"
#include "front/move_handlers.h"
#include "front/standing.h"
#include "gossip/gossip.h"
#include "iam/iam.h"
#include "node/node.h"
#include "rpc/peers.h"

enum { DESCRIBE_TIMEOUT_MS = 2000 };

/* A message with room for what it does not borrow from the node or from gossip. */
struct description {
    Dsec__V1__Node message;
    struct node_id_text id;
    char **backends, **devices, **labels;
    Dsec__V1__ImageTraffic images;
    Dsec__V1__GossipTraffic gossip;
};

static void description_fini(struct description *d) {
    free(d->backends);
    free(d->devices);
    free(d->labels);
}

/* What a node itself does not keep. */
static void add_membership(struct description *d, const struct member *member) {
    Dsec__V1__Node *m = &d->message;
    m->state = (Dsec__V1__NodeState)member->state;
    m->address = (char *)member->profile->address;
    m->devices = d->devices = must_split(&m->n_devices, member->profile->devices);
    m->front_only = member->profile->front_only;
    m->cloud = member->profile->cloud;
}

static void describe_member(struct description *d, const struct member *member) {
    *d = (struct description){.message = DSEC__V1__NODE__INIT, .id = node_id_format(member->id)};
    Dsec__V1__Node *m = &d->message;
    m->id = d->id.text;
    m->hostname = (char *)member->profile->hostname;
    m->version = (char *)member->profile->version;
    m->backends = d->backends = must_split(&m->n_backends, member->profile->backends);
    m->labels = d->labels = must_split(&m->n_labels, member->profile->labels);
    m->max_sandboxes = member->profile->max_sandboxes;
    m->sandboxes = member->load.sandboxes;
    m->starting = member->load.starting;
    m->memory_used = member->load.memory_used;
    m->cpu_pressure = member->load.cpu_pressure;
    m->memory_pressure = member->load.memory_pressure;
    m->admission = (Dsec__V1__Admission)member->load.admission;
    add_membership(d, member);
}

static void add_image_traffic(struct description *d, struct images *images) {
    struct images_stats stats;
    images_read_stats(&stats, images);
    d->images = (Dsec__V1__ImageTraffic)DSEC__V1__IMAGE_TRAFFIC__INIT;
    d->images.fetched_bytes = stats.pager.fetched_bytes;
    d->images.touched_bytes = stats.pager.touched_bytes;
    d->images.cache_written_bytes = stats.pager.cache_written_bytes;
    d->images.cache_bytes = stats.pager.cache_bytes;
    d->images.cache_hits = stats.pager.cache_hits;
    d->images.cache_misses = stats.pager.cache_misses;
    d->images.waited_ms = stats.pager.waited_ns / NS_PER_MS;
    d->images.failing_ms = stats.pager.failing_ns / NS_PER_MS;
    d->images.mounted_layers = stats.mounted_layers;
    d->message.images = &d->images;
}

static void add_gossip_traffic(struct description *d, const struct gossip *gossip) {
    struct gossip_counts counts = gossip_read_counts(gossip);
    d->gossip = (Dsec__V1__GossipTraffic)DSEC__V1__GOSSIP_TRAFFIC__INIT;
    d->gossip.sent = counts.sent;
    d->gossip.received = counts.received;
    d->gossip.sent_bytes = counts.sent_bytes;
    d->gossip.received_bytes = counts.received_bytes;
    d->gossip.unauthenticated = counts.unauthenticated;
    d->gossip.replayed = counts.replayed;
    d->gossip.malformed = counts.malformed;
    d->message.gossip = &d->gossip;
}

static void describe_self(struct description *d, const struct front *front) {
    if (front->node) {
        *d = (struct description){0};
        node_describe(&d->message, front->node);
        add_image_traffic(d, front->images);
        if (front->gossip) add_membership(d, gossip_self(front->gossip));
    } else {
        describe_member(d, gossip_self(front->gossip));
    }
    if (front->gossip) add_gossip_traffic(d, front->gossip);
}

void front_describe_self(const struct front *front,
                         void (*use)(void *owner, const struct front *front, const Dsec__V1__Node *node), void *owner) {
    struct description self;
    describe_self(&self, front);
    use(owner, front, &self.message);
    description_fini(&self);
}

static void reply_with_list(struct rpc_call *call, Dsec__V1__Node **nodes, size_t count) {
    Dsec__V1__ListNodesResponse response = DSEC__V1__LIST_NODES_RESPONSE__INIT;
    response.nodes = nodes;
    response.n_nodes = count;
    rpc_reply(call, &response);
}

/* Members and replies are both sorted, but members may have come and gone since they were asked. */
static void step_list(struct errand *errand) {
    size_t count;
    const struct member *const *members = gossip_members(errand->front->gossip, &count);
    AUTO_FREE struct description *descriptions = must_calloc(count, sizeof *descriptions);
    AUTO_FREE Dsec__V1__Node **nodes = must_calloc(count, sizeof *nodes);
    const struct reply *reply = errand->replies;
    for (size_t i = 0; i < count; i++) {
        while (reply && reply->node < members[i]->id) reply = reply->next;
        const Dsec__V1__ListNodesResponse *answer = reply && reply->node == members[i]->id ? reply->message : NULL;
        if (answer && answer->n_nodes == 1) {
            nodes[i] = answer->nodes[0];
            nodes[i]->state = (Dsec__V1__NodeState)members[i]->state;
            continue;
        }
        if (members[i]->id == errand->front->self)
            describe_self(&descriptions[i], errand->front);
        else
            describe_member(&descriptions[i], members[i]);
        nodes[i] = &descriptions[i].message;
    }
    reply_with_list(errand->call, nodes, count);
    for (size_t i = 0; i < count; i++) description_fini(&descriptions[i]);
    errand_free(errand);
}

static void list_nodes(struct rpc_call *call, const void *request, void *context) {
    static const struct errand_kind kind = {sizeof(struct errand), step_list, .path = "/dsec.v1.Nodes/List",
                                            &dsec__v1__list_nodes_response__descriptor, DESCRIBE_TIMEOUT_MS};
    struct front *front = context;
    if (!call_spans_cluster(call, front)) {
        struct description self;
        describe_self(&self, front);
        reply_with_list(call, (Dsec__V1__Node *[]){&self.message}, 1);
        description_fini(&self);
        return;
    }
    struct errand *errand = errand_new(&kind, call, request, front);
    size_t count;
    const struct member *const *members = gossip_members(front->gossip, &count);
    for (size_t i = 0; i < count; i++)
        if (members[i]->id != front->self) errand_ask(errand, members[i]->id, request);
    errand_await(errand);
}

static int find_node(node_id *out, const struct front *front, const char *text, dsec_error *err) {
    if (!node_id_parse(out, text) || strcmp(text, node_id_format(*out).text) != 0)
        return error_set(err, -EINVAL, "\"%.100s\" is not a node's id, which is 8 hexadecimal digits", text);
    if (*out == front->self || (front->gossip && gossip_find(front->gossip, *out))) return 0;
    if (front->gossip && standing_check_joined(front, err) < 0) return error_code(err);
    return error_set(err, -ESRCH, "no such node: %s", text);
}

/* Nodes belong to no project but the root, wherever the call acts. */
static void audit(const struct front *front, const struct rpc_call *call, const char *action, node_id node) {
    struct caller caller = *rpc_caller(call);
    caller.project = PROJECT_ROOT;
    iam_audit(front->iam, &caller, action, node_id_format(node).text);
}

static int check_drainable(const struct rpc_call *call, const struct front *front, node_id node, dsec_error *err) {
    enum standing standing = front->gossip ? standing_of(front, node) : STANDING_ANSWERS;
    if (standing == STANDING_EMPTY)
        return error_set(err, -EINVAL, "node %s is only a front-end, and takes no sandboxes",
                         node_id_format(node).text);
    if (node == front->self || (standing == STANDING_ANSWERS && !rpc_is_from_peer(call))) return 0;
    return standing_silent_error(node, err);
}

bool nodes_drain_here(struct rpc_call *call, const void *request, struct front *front, const char *name, bool undo) {
    node_id node;
    dsec_error err;
    if (find_node(&node, front, name, &err) < 0 || check_drainable(call, front, node, &err) < 0 ||
        (node == front->self && node_drain(front->node, !undo, &err) < 0)) {
        rpc_finish(call, &err);
        return false;
    }
    if (node == front->self)
        audit(front, call, undo ? "node.undrain" : "node.drain", node);
    else
        peers_forward(front->peers, node, call, request);
    return node == front->self;
}

static void drain(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__DrainRequest *request = message;
    if (!nodes_drain_here(call, request, front, request->node, request->undo)) return;
    struct description self;
    describe_self(&self, front);
    rpc_reply(call, &self.message);
    description_fini(&self);
}

static int fence_node(const struct rpc_call *call, const struct front *front, node_id node, dsec_error *err) {
    if (node == front->self)
        return error_set(err, -EBUSY, "node %s answers, and only a silent one can be fenced",
                         node_id_format(node).text);
    if (gossip_find(front->gossip, node)->state == MEMBER_FENCED) return 0;
    if (gossip_fence(front->gossip, node, err) < 0) return error_code(err);
    audit(front, call, "node.fence", node);
    return 0;
}

static void fence(struct rpc_call *call, const void *request, void *context) {
    const struct front *front = context;
    node_id node;
    dsec_error err;
    if (find_node(&node, front, ((const Dsec__V1__FenceRequest *)request)->node, &err) < 0 ||
        fence_node(call, front, node, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    struct description fenced;
    describe_member(&fenced, gossip_find(front->gossip, node));
    rpc_reply(call, &fenced.message);
    description_fini(&fenced);
}

const struct rpc_method front_node_methods[] = {
    {"/dsec.v1.Nodes/List", &dsec__v1__list_nodes_request__descriptor, list_nodes, .rights = RIGHT_READ},
    {"/dsec.v1.Nodes/Drain", &dsec__v1__drain_request__descriptor, drain, .rights = RIGHT_OPERATE},
    {"/dsec.v1.Nodes/Fence", &dsec__v1__fence_request__descriptor, fence, .rights = RIGHT_OPERATE},
    {0},
};
