/* Moves.Inspect, List and Remove. Each reads the store on a thread, and decides on the loop what the caller may see. */
#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "front/move_handlers.h"
#include "front/restoration.h"
#include "front/routing.h"
#include "node/fault.h"
#include "node/spec.h"

enum { PAGE_TICKETS_MAX = 256, LATER_MOVES_MAX = 256 };
#define PAGE_BYTES (2 * MIB)

struct lookup {
    struct lane_job job;
    struct rpc_call *call;
    struct front *front;
    char *id;
    struct stored stored;
    char latest_id[SHELF_ID_DIGITS + 1];
};

static struct lookup *lookup_of(struct lane_job *job) {
    return CONTAINER_OF(job, struct lookup, job);
}

static void look_up(struct rpc_call *call, const char *id, struct front *front, struct lane_job job) {
    struct lookup *l = must_new(struct lookup);
    *l = (struct lookup){job, call, front, must_strdup(id)};
    stored_submit(front->node, &l->job);
}

static void conclude(struct lookup *l, const void *response, const dsec_error *failure) {
    answer_call(l->call, response, failure);
    stored_fini(&l->stored);
    free(l->id);
    free(l);
}

/* Otherwise it concludes the call. */
static bool is_found(struct lookup *l, const dsec_error *failure) {
    dsec_error err;
    if (!failure && stored_check_access(&l->stored, l->front, rpc_caller(l->call), &err) == 0) return true;
    conclude(l, NULL, failure ? failure : &err);
    return false;
}

static int find(struct lane_job *job, dsec_error *err) {
    struct lookup *l = lookup_of(job);
    return stored_find(&l->stored, l->front->images, l->id, true, err);
}

static int find_and_follow(struct lane_job *job, dsec_error *err) {
    struct lookup *l = lookup_of(job);
    if (find(job, err) < 0) return error_code(err);
    memcpy(l->latest_id, l->stored.entry.restored_as, sizeof l->latest_id);
    for (int moves = 0; moves < LATER_MOVES_MAX && *l->latest_id; moves++) {
        AUTO_STORED struct stored later = {0};
        int code = stored_find(&later, l->front->images, l->latest_id, false, err);
        if (code < 0 || !*later.entry.restored_as) return code == -ESRCH ? 0 : code;
        memcpy(l->latest_id, later.entry.restored_as, sizeof l->latest_id);
    }
    return 0;
}

static void on_followed(struct lane_job *job, const dsec_error *failure) {
    struct lookup *l = lookup_of(job);
    if (!is_found(l, failure)) return;
    Dsec__V1__StoredSandbox view;
    stored_describe(&view, &l->stored);
    view.latest_id = l->latest_id;
    conclude(l, &view, NULL);
}

void moves_describe(struct rpc_call *call, const char *id, struct front *front) {
    look_up(call, id, front, (struct lane_job){find_and_follow, on_followed});
}

void moves_handle_inspect(struct rpc_call *call, const void *request, void *front) {
    if (routing_reach_store(call, request, front))
        moves_describe(call, ((const Dsec__V1__InspectStoredRequest *)request)->id, front);
}

static int remove_found(struct lane_job *job, dsec_error *err) {
    const struct lookup *l = lookup_of(job);
    return shelf_remove(l->front->images, &l->stored.entry.slot, err) < 0 ? fault_of_node(err) : 0;
}

static void on_removed(struct lane_job *job, const dsec_error *failure) {
    conclude(lookup_of(job), &(Dsec__V1__RemoveStoredResponse)DSEC__V1__REMOVE_STORED_RESPONSE__INIT, failure);
}

static void on_found_for_removal(struct lane_job *job, const dsec_error *failure) {
    struct lookup *l = lookup_of(job);
    if (!is_found(l, failure)) return;
    l->job = (struct lane_job){remove_found, on_removed};
    stored_submit(l->front->node, &l->job);
}

void moves_handle_remove(struct rpc_call *call, const void *request, void *front) {
    if (routing_reach_store(call, request, front))
        look_up(call, ((const Dsec__V1__RemoveStoredRequest *)request)->id, front,
                (struct lane_job){find, on_found_for_removal});
}

struct page {
    struct lane_job job;
    struct rpc_call *call;
    struct front *front;
    Dsec__V1__ListStoredRequest *request;
    struct stored_batch batch;
};

static int read_page(struct lane_job *job, dsec_error *err) {
    struct page *page = CONTAINER_OF(job, struct page, job);
    return stored_read_batch(&page->batch, page->front->images, "", page->request->page_token, PAGE_TICKETS_MAX, err);
}

static bool is_listed(const struct page *page, const struct stored *stored) {
    const Dsec__V1__ListStoredRequest *request = page->request;
    if (!stored->ticket || (*stored->entry.restored_as && !request->include_restored)) return false;
    if (*request->job && !stored_is_of_job(stored, rpc_caller(page->call)->project, request->job)) return false;
    for (size_t i = 0; i < request->n_labels; i++)
        if (!spec_has_label(stored->ticket->spec, request->labels[i]->key, request->labels[i]->value)) return false;
    return stored_check_access(stored, page->front, rpc_caller(page->call), NULL) == 0;
}

static void reply_with_page(struct page *page) {
    const struct stored_batch *batch = &page->batch;
    AUTO_FREE Dsec__V1__StoredSandbox *views = must_calloc(batch->count, sizeof *views);
    AUTO_FREE Dsec__V1__StoredSandbox **pointers = must_calloc(batch->count, sizeof *pointers);
    Dsec__V1__ListStoredResponse response = DSEC__V1__LIST_STORED_RESPONSE__INIT;
    response.sandboxes = pointers;
    size_t done = 0;
    for (size_t bytes = 0; done < batch->count && bytes < PAGE_BYTES; done++) {
        if (!is_listed(page, &batch->items[done])) continue;
        stored_describe(pointers[response.n_sandboxes++] = &views[done], &batch->items[done]);
        bytes += dsec__v1__stored_sandbox__get_packed_size(&views[done]);
    }
    /* The id may be another project's, so the token has only as much of it as sets the next one apart. */
    char token[SHELF_ID_DIGITS + 1] = "";
    if (batch->first + done < batch->ids.count) {
        const char *last = batch->ids.names[batch->first + done - 1], *next = batch->ids.names[batch->first + done];
        for (size_t i = 0; i < SHELF_ID_DIGITS && (token[i] = next[i]) == last[i];) i++;
    }
    response.next_page_token = token;
    rpc_reply(page->call, &response);
}

static void on_page_read(struct lane_job *job, const dsec_error *failure) {
    AUTO_FREE struct page *page = CONTAINER_OF(job, struct page, job);
    if (failure)
        rpc_finish(page->call, failure);
    else
        reply_with_page(page);
    stored_batch_fini(&page->batch);
    message_free(page->request);
}

void moves_handle_list(struct rpc_call *call, const void *request, void *context) {
    struct front *front = context;
    if (!routing_reach_store(call, request, front)) return;
    struct page *page = must_new(struct page);
    *page = (struct page){{read_page, on_page_read}, call, front, rpc_copy_message(request)};
    stored_submit(front->node, &page->job);
}
