/* Datagrams from a holder of the key, each after a byte of length, with time passing between them. The whole input is
 * also tried as a sealed datagram and as a saved membership. */
#include "base/clock.h"
#include "cluster/members.h"
#include "fuzz/fuzz.h"
#include "gossip/seal.h"

#include <sys/param.h>

#define PEER "10.0.0.2:7071"

static bool is_asked;

static void on_send(void *context, const char *address, const uint8_t *data, size_t size) {
    (void)context, (void)data;
    assert(strlen(address) < MEMBER_ADDRESS_SIZE && size <= MEMBERS_DATAGRAM_MAX);
}

static void on_terms_asked(void *context, node_id node, const struct member_profile *theirs) {
    (void)context, (void)node, (void)theirs;
    is_asked = true;
}

static int open_members(struct members **out, bool has_seeds, const uint8_t *saved, size_t size) {
    static const struct members_effects effects = {on_send, on_terms_asked};
    static struct rng rng;
    rng = (struct rng){1};
    struct members_options options = {
        1, {"10.0.0.1:7071", "host", "1", "container", "", "", 10}, has_seeds, 5000, 1, saved, size, &rng, &effects};
    return members_new(out, &options, NS_PER_S, &(dsec_error){0});
}

static void converse(struct members *m, const uint8_t *data, size_t size) {
    uint64_t now_ns = NS_PER_S;
    is_asked = false;
    members_set_seeds(m, (const char *[]){PEER}, 1);
    members_set_load(m, &(struct member_load){0}, now_ns);
    members_start(m, now_ns);
    for (size_t at = 0, length; at < size; at += length, now_ns += 300 * NS_PER_MS) {
        length = MIN(data[at], size - at - 1);
        AUTO_FREE uint8_t *datagram = exact_copy(data + ++at, length);
        members_receive(m, PEER, datagram, length, now_ns);
        if (members_deadline_ns(m) <= now_ns) members_tick(m, now_ns);
        if (is_asked) is_asked = false, members_terms_checked(m, NULL, now_ns);
        members_saved(m, members_revision(m), now_ns);
    }
    AUTO_BUFFER struct buffer saved = {0};
    members_save(m, &saved, now_ns);
    members_free(m);
    int reopened = open_members(&m, false, buffer_data(&saved), buffer_size(&saved));
    assert(reopened == 0);
    members_free(m);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct seal *seal;
    uint8_t payload[SEAL_PAYLOAD_MAX];
    struct members *m;
    if (!seal) seal = seal_new(&(struct cluster_key){0}, on_send, NULL);
    enum seal_verdict verdict = seal_open(seal, payload, &(size_t){0}, PEER, data, size, NS_PER_S);
    assert(verdict != SEAL_OPENED);
    if (open_members(&m, false, data, size) == 0) members_free(m);
    if (size > 0 && open_members(&m, *data & 1, NULL, 0) == 0) converse(m, data + 1, size - 1);
    return 0;
}
