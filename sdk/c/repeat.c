#include "repeat.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

struct repeat {
    const struct rpc_remote_method *method;
    const ProtobufCMessageDescriptor *type;
    uint64_t began_ns;
    size_t left; /* so that a request which brings daemons down is not passed around for ever */
    size_t size;
    uint8_t request[];
};

int repeat_remember(dsec_op *op, const struct rpc_remote_method *method, const void *request, dsec_error *err) {
    free(op->repeat);
    op->repeat = NULL;
    size_t addresses = rpc_channel_address_count(op->queue->client->channel);
    if (addresses == 1 || !(method->idempotent || op->idempotent)) return 0;
    size_t size = protobuf_c_message_get_packed_size(request);
    struct repeat *r = malloc(sizeof *r + size);
    if (!r) return error_set(err, -ENOMEM, "out of memory");
    *r =
        (struct repeat){method, ((const ProtobufCMessage *)request)->descriptor, clock_monotonic_ns(), addresses, size};
    protobuf_c_message_pack(request, r->request);
    op->repeat = r;
    return 0;
}

bool repeat_is_possible(const dsec_op *op) {
    if (!op->repeat || op->repeat->left == 0 || op->cancelled) return false;
    return op->kind->can_repeat ? op->kind->can_repeat(op) : !op->responded;
}

int repeat_send(dsec_op *op, dsec_error *err) {
    struct repeat *r = op->repeat;
    r->left--;
    uint64_t spent_ms = (clock_monotonic_ns() - r->began_ns) / NS_PER_MS;
    if (op->timeout_ms > 0 && spent_ms >= op->timeout_ms) return error_code(err);
    ProtobufCMessage *request = protobuf_c_message_unpack(r->type, NULL, r->size, r->request);
    if (!request) return error_set(err, -ENOMEM, "out of memory");
    if (op->kind->on_repeat) op->kind->on_repeat(op);
    int code = op_open_stream(op, r->method, request, op->timeout_ms ? op->timeout_ms - spent_ms : 0, err);
    protobuf_c_message_free_unpacked(request, NULL);
    return code;
}

int repeat_keep(void *out, dsec_op *op, const void *request, dsec_error *err) {
    void *copy = arena_copy_message(op->arena, request);
    if (!copy) return error_set(err, -ENOMEM, "out of memory");
    memcpy(out, &copy, sizeof copy);
    return 0;
}

int repeat_after(dsec_op *op, int code) {
    /* Another front-end may still reach the node, or know the token without etcd. */
    bool is_cut_off = code == -EHOSTUNREACH || code == -EHOSTDOWN;
    op->detour += is_cut_off;
    return is_cut_off || code == -ENOTCONN ? OP_RESUME : code;
}
