/* Sandboxes.List. A node's page token is the serial of the last sandbox given, and a cluster's is NODE:SERIAL. */
#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "front/errand.h"
#include "front/sandbox_handlers.h"
#include "front/selection.h"
#include "front/standing.h"
#include "gossip/gossip.h"

#include <utlist.h>

enum { PAGE_MAX = 1000, ROUND_NODES_MAX = 32, LIST_TIMEOUT_MS = 5000, TOKEN_SIZE = 32 };
/* A node's page ends with the sandbox that passes the first, so it always fits the second. */
#define NODE_PAGE_BYTES (2 * MIB)
#define CLUSTER_PAGE_BYTES (3 * MIB)

static size_t limit_of(const Dsec__V1__ListRequest *request) {
    return request->page_size && request->page_size < PAGE_MAX ? request->page_size : PAGE_MAX;
}

static void refuse_token(struct rpc_call *call, const char *token) {
    rpc_fail(call, -EINVAL, "\"%.100s\" is not a page token", token);
}

static void list_here(struct rpc_call *call, const Dsec__V1__ListRequest *request, const struct node *node) {
    uint64_t after = 0;
    if (*request->page_token && !text_to_number(&after, request->page_token, UINT64_MAX)) {
        refuse_token(call, request->page_token);
        return;
    }
    size_t limit = limit_of(request), bytes = 0;
    AUTO_FREE Dsec__V1__Sandbox *views = must_calloc(limit, sizeof *views);
    AUTO_FREE Dsec__V1__Sandbox **pointers = must_calloc(limit, sizeof *pointers);
    AUTO_FREE Dsec__V1__Usage *usages = must_calloc(request->with_usage ? limit : 0, sizeof *usages);
    Dsec__V1__ListResponse response = DSEC__V1__LIST_RESPONSE__INIT;
    response.sandboxes = pointers;
    char token[TOKEN_SIZE];
    for (const struct sandbox *s = node ? node_first_after(node, after) : NULL; s; s = sandbox_next(s)) {
        if ((sandbox_state(s) == SANDBOX_ENDED && !request->include_ended) || !IS_SELECTED(s, call, request)) continue;
        if (*request->job && !sandbox_is_of_job(s, rpc_caller(call)->project, request->job)) continue;
        if (response.n_sandboxes == limit || bytes > NODE_PAGE_BYTES) {
            snprintf(token, sizeof token, "%" PRIu64, after);
            response.next_page_token = token;
            break;
        }
        Dsec__V1__Sandbox *view = &views[response.n_sandboxes];
        sandbox_describe(view, s);
        if (request->with_usage) sandbox_describe_usage(view->usage = &usages[response.n_sandboxes], s);
        bytes += dsec__v1__sandbox__get_packed_size(view);
        pointers[response.n_sandboxes++] = view;
        after = sandbox_serial(s);
    }
    rpc_reply(call, &response);
}

/* A page of the cluster's list, filled in rounds that each share what room is left between several nodes. Only a node
 * can say where its answer stops, so an answer is taken whole or not at all. */
struct page {
    struct errand errand;
    /* Where the list goes on. Past the highest id, `node` is beyond what a node_id holds. */
    uint64_t node, after;
    size_t round_nodes, bytes;
    size_t count, answer_count, unreachable_count;
    Dsec__V1__Sandbox *sandboxes[PAGE_MAX];
    Dsec__V1__ListResponse *answers[PAGE_MAX]; /* which own the sandboxes */
    struct node_id_text *unreachable;
};

static size_t room_of(const struct page *page) {
    return limit_of(page->errand.request) - page->count;
}

static bool take_answer(struct page *page, struct reply *reply) {
    Dsec__V1__ListResponse *answer = reply->message;
    if (answer->n_sandboxes == 0) return true;
    size_t bytes = dsec__v1__list_response__get_packed_size(answer);
    if (answer->n_sandboxes > room_of(page) || (page->count > 0 && page->bytes + bytes > CLUSTER_PAGE_BYTES))
        return false;
    memcpy(page->sandboxes + page->count, answer->sandboxes, answer->n_sandboxes * sizeof *answer->sandboxes);
    page->count += answer->n_sandboxes;
    page->bytes += bytes;
    page->answers[page->answer_count++] = answer;
    reply->message = NULL;
    return true;
}

static void add_unreachable(struct page *page, node_id node) {
    page->unreachable = must_realloc(page->unreachable, (page->unreachable_count + 1) * sizeof *page->unreachable);
    page->unreachable[page->unreachable_count++] = node_id_format(node);
}

/* Returns whether the page can take more. */
static bool take_round(struct page *page) {
    size_t fullest = 0;
    struct reply *reply;
    DL_FOREACH (page->errand.replies, reply) {
        const Dsec__V1__ListResponse *answer = reply->message;
        if (answer && !take_answer(page, reply)) return false;
        if (answer && text_to_number(&page->after, answer->next_page_token, UINT64_MAX)) {
            page->node = reply->node;
            page->round_nodes = 1;
            return room_of(page) > 0 && page->bytes <= NODE_PAGE_BYTES;
        }
        if (!answer) add_unreachable(page, reply->node);
        if (answer && answer->n_sandboxes > fullest) fullest = answer->n_sandboxes;
        page->node = (uint64_t)reply->node + 1;
        page->after = 0;
    }
    /* A node with more than its share wastes the answers of those after it, so shares are twice what was needed. */
    size_t nodes = fullest ? room_of(page) / (2 * fullest) + 1 : ROUND_NODES_MAX;
    page->round_nodes = nodes < ROUND_NODES_MAX ? nodes : ROUND_NODES_MAX;
    return room_of(page) > 0;
}

static size_t next_nodes(node_id out[ROUND_NODES_MAX], const struct page *page) {
    size_t count, found = 0;
    const struct member *const *members = gossip_members(page->errand.front->gossip, &count);
    for (size_t i = 0; i < count && found < page->round_nodes; i++) {
        enum standing standing = standing_of_member(members[i]);
        if (members[i]->id >= page->node && (standing == STANDING_ANSWERS || standing == STANDING_SILENT))
            out[found++] = members[i]->id;
    }
    return found;
}

static void start_round(struct page *page, const node_id *nodes, size_t count) {
    Dsec__V1__ListRequest request = *(Dsec__V1__ListRequest *)page->errand.request;
    char token[TOKEN_SIZE];
    request.page_size = (uint32_t)((room_of(page) + count - 1) / count);
    request.page_token = token;
    for (size_t i = 0; i < count; i++) {
        snprintf(token, sizeof token, "%" PRIu64, nodes[i] == page->node ? page->after : 0);
        errand_ask(&page->errand, nodes[i], &request);
    }
    errand_await(&page->errand);
}

static void send_page(struct page *page, bool is_last) {
    AUTO_FREE char **unreachable = must_calloc(page->unreachable_count, sizeof *unreachable);
    for (size_t i = 0; i < page->unreachable_count; i++) unreachable[i] = page->unreachable[i].text;
    char token[TOKEN_SIZE];
    snprintf(token, sizeof token, "%s:%" PRIu64, node_id_format((node_id)page->node).text, page->after);
    Dsec__V1__ListResponse response = DSEC__V1__LIST_RESPONSE__INIT;
    response.sandboxes = page->sandboxes;
    response.n_sandboxes = page->count;
    response.unreachable_nodes = unreachable;
    response.n_unreachable_nodes = page->unreachable_count;
    if (!is_last) response.next_page_token = token;
    errand_reply(&page->errand, &response);
}

static void step_page(struct errand *errand) {
    struct page *page = (struct page *)errand;
    bool goes_on = !errand->replies || (take_round(page) && errand_age_ms(errand) < LIST_TIMEOUT_MS);
    errand_clear_replies(errand);
    node_id nodes[ROUND_NODES_MAX];
    size_t count = next_nodes(nodes, page);
    if (goes_on && count > 0)
        start_round(page, nodes, count);
    else
        send_page(page, count == 0);
}

static void fini_page(struct errand *errand) {
    struct page *page = (struct page *)errand;
    for (size_t i = 0; i < page->answer_count; i++) message_free(page->answers[i]);
    free(page->unreachable);
}

static void list_cluster(struct rpc_call *call, const Dsec__V1__ListRequest *request, struct front *front) {
    static const struct errand_kind kind = {
        sizeof(struct page), step_page, fini_page, "/dsec.v1.Sandboxes/List", &dsec__v1__list_response__descriptor,
        LIST_TIMEOUT_MS};
    const char *token = request->page_token;
    node_id node = 0;
    uint64_t after = 0;
    if (*token && (!node_id_parse(&node, token) || token[8] != ':' || !text_to_number(&after, token + 9, UINT64_MAX))) {
        refuse_token(call, token);
        return;
    }
    struct page *page = errand_new(&kind, call, request, front);
    page->node = node;
    page->after = after;
    page->round_nodes = after ? 1 : ROUND_NODES_MAX;
    step_page(&page->errand);
}

void sandboxes_handle_list(struct rpc_call *call, const void *request, void *context) {
    struct front *front = context;
    dsec_error err;
    if (!call_spans_cluster(call, front))
        list_here(call, request, front->node);
    else if (selection_check(request, &err) < 0 || standing_check_joined(front, &err) < 0)
        rpc_finish(call, &err);
    else
        list_cluster(call, request, front);
}
