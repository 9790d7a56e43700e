/* A claim goes to a key's first home, which asks the second and records its answer. So the second puts rival claims in
 * order, and either of the two alone knows every id that was ever started. */
#include "base/memory.h"
#include "claims/claims_private.h"

enum { EXPIRY_PERIOD_MS = 60000 };
/* The longest lifetime, and the longest that an ended sandbox is kept. */
#define KEEP_MAX_MS (UINT64_C(61) * 24 * 3600 * 1000)

struct hearing {
    struct clerk_task task;
    struct claims *claims;
    struct rpc_call *call;
    Dsec__Internal__ClaimRequest *request;
    Dsec__Internal__Claimed **answers;
    node_id witness;
    bool awaits_witness;
};

static void forget_answers(struct hearing *h) {
    for (size_t i = 0; i < h->request->n_claims; i++) {
        if (h->answers[i]) dsec__internal__claimed__free_unpacked(h->answers[i], NULL);
        h->answers[i] = NULL;
    }
}

static void hearing_free(struct hearing *h) {
    forget_answers(h);
    free(h->answers);
    dsec__internal__claim_request__free_unpacked(h->request, NULL);
    free(h);
}

static bool has_conflict(const struct hearing *h, size_t i) {
    return h->answers[i] && h->answers[i]->conflict;
}

static void merge(struct clerk_task *task, struct claim_table *table) {
    struct hearing *h = CONTAINER_OF(task, struct hearing, task);
    enum merging how = h->awaits_witness ? MERGE_LOOK : h->request->is_copy ? MERGE_COPY : MERGE_CONFIRM;
    for (size_t i = 0; i < h->request->n_claims; i++) {
        if (has_conflict(h, i)) continue;
        if (h->answers[i]) dsec__internal__claimed__free_unpacked(h->answers[i], NULL);
        h->answers[i] = claim_table_merge(table, h->request->claims[i], how);
    }
}

static bool places_are_sound(Dsec__Internal__Place *const *places, size_t place_count, uint32_t count) {
    for (size_t i = 0; i < place_count; i++)
        if (places[i]->index >= count || places[i]->id.len != SANDBOX_ID_SIZE) return false;
    return place_count <= count;
}

static void replace_places(Dsec__Internal__Claim *claim, const Dsec__Internal__Claimed *with) {
    for (size_t i = 0; i < claim->n_places; i++) dsec__internal__place__free_unpacked(claim->places[i], NULL);
    claim->places = must_realloc(claim->places, (with->n_places + 1) * sizeof *claim->places);
    claim->n_places = with->n_places;
    for (size_t i = 0; i < with->n_places; i++) {
        Dsec__Internal__Place *place = claim->places[i] = must_copy(with->places[i], sizeof *place);
        place->id.data = must_copy(place->id.data, place->id.len);
        place->base.n_unknown_fields = 0;
        place->base.unknown_fields = NULL;
    }
}

static void on_witness_response(void *owner, const void *message) {
    struct hearing *h = owner;
    const Dsec__Internal__ClaimResponse *response = message;
    if (response->n_claims != h->request->n_claims) return;
    for (size_t i = 0; i < response->n_claims; i++) {
        const Dsec__Internal__Claimed *answer = response->claims[i];
        if (!places_are_sound(answer->places, answer->n_places, h->request->claims[i]->count)) return;
        replace_places(h->request->claims[i], answer);
        h->answers[i]->conflict |= answer->conflict;
    }
    h->awaits_witness = false;
}

static void on_witness_end(void *owner, const dsec_error *failure, bool was_sent) {
    (void)was_sent;
    struct hearing *h = owner;
    if (!failure && !h->awaits_witness) {
        clerk_submit(&h->claims->clerk, &h->task);
        return;
    }
    Dsec__Internal__ClaimResponse response = DSEC__INTERNAL__CLAIM_RESPONSE__INIT;
    response.witness_down = true;
    rpc_reply(h->call, &response);
    hearing_free(h);
}

/* It is offered what would stand here, so a new second home learns what the first already has. */
static void ask_witness(struct hearing *h) {
    static const struct peer_events events = {on_witness_response, on_witness_end};
    for (size_t i = 0; i < h->request->n_claims; i++) replace_places(h->request->claims[i], h->answers[i]);
    Dsec__Internal__ClaimRequest request = DSEC__INTERNAL__CLAIM_REQUEST__INIT;
    request.is_copy = true;
    request.claims = h->request->claims;
    request.n_claims = h->request->n_claims;
    peers_call(h->claims->peers,
               &(struct peer_request){h->witness, CLAIM_PATH, &CALLER_NODE, &request,
                                      &dsec__internal__claim_response__descriptor, CLAIM_PATIENCE_MS, &events, h});
}

static void on_merged(struct clerk_task *task, const dsec_error *failure) {
    struct hearing *h = CONTAINER_OF(task, struct hearing, task);
    if (!failure && h->awaits_witness && h->claims->peers) {
        ask_witness(h);
        return;
    }
    Dsec__Internal__ClaimResponse response = DSEC__INTERNAL__CLAIM_RESPONSE__INIT;
    response.claims = h->answers;
    response.n_claims = h->request->n_claims;
    if (failure)
        rpc_finish(h->call, failure);
    else if (h->awaits_witness)
        rpc_fail(h->call, -ENOTCONN, "the daemon is shutting down");
    else
        rpc_reply(h->call, &response);
    hearing_free(h);
}

static bool is_sound(const Dsec__Internal__ClaimRequest *request) {
    size_t answered = 0;
    for (size_t i = 0; i < request->n_claims; i++) {
        const Dsec__Internal__Claim *claim = request->claims[i];
        if (claim->key.len != KEY_DIGEST_SIZE || claim->request.len != KEY_DIGEST_SIZE || claim->count == 0 ||
            claim->count > ORDER_COUNT_MAX || claim->keep_ms > KEEP_MAX_MS ||
            !places_are_sound(claim->places, claim->n_places, claim->count))
            return false;
        answered += claim->wants_all ? claim->count : claim->n_places;
    }
    return answered <= ORDER_COUNT_MAX;
}

void claims_serve(struct claims *claims, struct rpc_call *call, const Dsec__Internal__ClaimRequest *request) {
    node_id witness = 0;
    if (!is_sound(request) || (*request->witness && !node_id_parse(&witness, request->witness))) {
        rpc_fail(call, -EINVAL, "the claim is malformed");
        return;
    }
    struct hearing *h = must_new(struct hearing);
    *h = (struct hearing){.task = {merge, on_merged},
                          .claims = claims,
                          .call = call,
                          .request = rpc_copy_message(request),
                          .answers = must_calloc(request->n_claims + 1, sizeof *h->answers),
                          .witness = witness,
                          .awaits_witness = *request->witness};
    clerk_submit(&claims->clerk, &h->task);
}

static void expire(struct clerk_task *task, struct claim_table *table) {
    CONTAINER_OF(task, struct claims, expiry)->has_more_expired = claim_table_expire(table);
}

static void on_expiry_due(uv_timer_t *timer) {
    struct claims *claims = CONTAINER_OF(timer, struct claims, expiry_timer);
    clerk_submit(&claims->clerk, &claims->expiry);
}

static void on_expired(struct clerk_task *task, const dsec_error *failure) {
    struct claims *claims = CONTAINER_OF(task, struct claims, expiry);
    if (claims->peers)
        uv_timer_start(&claims->expiry_timer, on_expiry_due,
                       claims->has_more_expired && !failure ? 1 : EXPIRY_PERIOD_MS, 0);
}

int claims_open(struct claims **out, uv_loop_t *loop, const char *state_dir, node_id self, dsec_error *err) {
    struct claim_table *table;
    if (claim_table_open(&table, state_dir, err) < 0) return error_code(err);
    struct claims *claims = must_new(struct claims);
    *claims = (struct claims){.self = self, .clerk = {loop, table}, .expiry = {expire, on_expired}};
    uv_timer_init(loop, &claims->expiry_timer);
    uv_timer_init(loop, &claims->handoff.timer);
    *out = claims;
    return 0;
}

void claims_start(struct claims *claims, struct peers *peers) {
    claims->peers = peers;
    uv_timer_start(&claims->expiry_timer, on_expiry_due, EXPIRY_PERIOD_MS, 0);
}

void claims_quiesce(struct claims *claims) {
    claims->peers = NULL;
    uv_timer_stop(&claims->expiry_timer);
    uv_timer_stop(&claims->handoff.timer);
}

static void on_all_closed(uv_handle_t *timer) {
    free(CONTAINER_OF((uv_timer_t *)timer, struct claims, expiry_timer));
}

static void on_handoff_closed(uv_handle_t *timer) {
    struct claims *claims = CONTAINER_OF((uv_timer_t *)timer, struct claims, handoff.timer);
    uv_close((uv_handle_t *)&claims->expiry_timer, on_all_closed);
}

void claims_close(struct claims *claims) {
    if (!claims) return;
    handoff_fini(&claims->handoff);
    claim_table_close(claims->clerk.table);
    uv_close((uv_handle_t *)&claims->handoff.timer, on_handoff_closed);
}
