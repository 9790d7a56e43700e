/* Joins a machine's card to the node's network:  guest -- tap0 [the cell's namespace] eth0 -- the node's router. */
#include "backends/vm/translation.h"
#include "backends/vm/vm_private.h"
#include "base/fd.h"
#include "net/net.h"

#include <arpa/inet.h>
#include <string.h>

struct cell_guest vm_card(const struct vm *vm) {
    const struct guest_identity *identity = &vm->description.identity;
    struct cell_guest card = {.gateway = {htonl(MICROVM_GATEWAY)}};
    memcpy(&card.address, identity->ipv4, sizeof card.address);
    if (vm->backend->is_full)
        card = (struct cell_guest){.address = {htonl(FULL_MACHINE_ADDRESS)},
                                   .gateway = {htonl(FULL_MACHINE_GATEWAY)},
                                   .resolver = {inet_addr(NET_RESOLVER)}};
    memcpy(card.mac, identity->mac, sizeof card.mac);
    return card;
}

static int plug(const struct vm *vm, struct endpoint *endpoint, int namespace_fd, dsec_error *err) {
    if (translation_set(namespace_fd, ntohl(vm_card(vm).address.s_addr), endpoint_address(endpoint), err) < 0)
        return error_code(err);
    return endpoint_plug(endpoint, namespace_fd, err);
}

int vm_wire(void *context, int namespace_fd, dsec_error *err) {
    const struct vm *vm = context;
    if (translation_begin(namespace_fd, err) < 0) return error_code(err);
    return vm->endpoint ? plug(vm, vm->endpoint, namespace_fd, err) : 0;
}

int vm_plug(struct backend *b, struct instance *instance, dsec_error *err) {
    const struct vm *vm = instance->state;
    if (!vm->monitor) return 0;
    AUTO_FD int namespace_fd = -1;
    if (b->monitor->open_network(&namespace_fd, vm->monitor, err) < 0) return error_code(err);
    return plug(vm, instance->endpoint, namespace_fd, err);
}
