#include "unary.h"

#include "unreachable.h"

#include <string.h>

struct unary {
    dsec_op op;
    const struct unary_method *method;
    struct arena *keeper; /* where the response goes */
    const void **response;
    bool answered;
};

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    struct unary *u = (struct unary *)op;
    if (u->answered) return error_protocol(err, "it answered twice");
    int code = op_keep_response(op, u->keeper, err);
    if (code < 0) return code;
    u->answered = true;
    if (u->response) *u->response = response;
    if (u->method->convert) u->method->convert(op->done, response);
    return 0;
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    return op_end_by_answer(((struct unary *)op)->answered, code, err);
}

static const struct op_kind unary_kind = {.size = sizeof(struct unary), .on_response = on_response, .on_end = on_end};

static int unary_new(struct unary **out, dsec_queue *queue, void *context, const struct unary_method *method,
                     dsec_error *err) {
    int code = op_new(out, &unary_kind, queue, context, err);
    if (code < 0) return code;
    struct unary *u = *out;
    u->method = method;
    u->keeper = u->op.arena;
    u->op.timeout_ms = method->waits_for_sandbox ? 0 : queue->client->call_timeout_ms;
    return 0;
}

int unary_start(dsec_op **out, dsec_queue *queue, void *context, const struct unary_method *method, const void *request,
                dsec_error *err) {
    struct unary *u;
    int code = unary_new(&u, queue, context, method, err);
    return code < 0 ? code : op_start(out, &u->op, 0, &method->remote, request, err);
}

int unary_call(void *out, dsec_client *client, const struct unary_method *method, const void *request,
               dsec_error *err) {
    return BLOCKING(out, client, err, unary_start(NULL, queue, NULL, method, request, err));
}

void unary_convert_list(struct event *done, const void *items, size_t count,
                        const void *(*convert)(struct arena *arena, const void *item)) {
    struct result_list *list = arena_make(done->arena, struct result_list);
    const void **converted = arena_array(done->arena, count + 1, sizeof *converted);
    if (!list || !converted) return;
    for (size_t i = 0; i < count; i++) converted[i] = convert(done->arena, ((const void *const *)items)[i]);
    *list = (struct result_list){count, converted};
    done->result = list;
}

static int start_page(const void **page, struct arena *keeper, dsec_queue *queue, const struct unary_method *method,
                      const void *request, dsec_error *err) {
    struct unary *u;
    int code = unary_new(&u, queue, NULL, method, err);
    if (code < 0) return code;
    u->keeper = keeper;
    u->response = page;
    return op_start(NULL, &u->op, 0, &method->remote, request, err);
}

static const void *field_at(const void *message, size_t offset) {
    return (const char *)message + offset;
}

int paged_call(void *out, dsec_client *client, const struct paged_method *method, const void *request,
               char **page_token, dsec_error *err) {
    AUTO_ARENA struct arena *arena = arena_new();
    AUTO_GROWING struct growing converted = {0};
    AUTO_GROWING struct growing unreachable = {0};
    struct unary_method one_page = {.remote = method->remote};
    do {
        const void *page = NULL;
        int code = BLOCKING(NULL, client, err, start_page(&page, arena, queue, &one_page, request, err));
        if (code < 0 || !page) return code;
        size_t count = *(const size_t *)field_at(page, method->count_offset);
        const void *const *items = *(const void *const *const *)field_at(page, method->items_offset);
        for (size_t i = 0; i < count; i++) {
            const void *item = method->convert(arena, items[i]);
            code = growing_append(&converted, &item, sizeof item, err);
            if (code < 0) return code;
        }
        if (method->unreachable_of) code = unreachable_add(&unreachable, method->unreachable_of(page), err);
        if (code < 0) return code;
        char *next = *(char *const *)field_at(page, method->token_offset);
        if (*next && strcmp(next, *page_token) == 0) return error_protocol(err, "it sent the same page again");
        *page_token = next;
    } while (**page_token);
    struct result_list *list = arena_make(arena, struct result_list);
    dsec_bytes items = growing_move(&converted, arena);
    if (list)
        *list = (struct result_list){items.size / sizeof(void *), (const void *const *)items.data,
                                     growing_move_strings(&unreachable, arena)};
    return arena_deliver(out, &arena, list, err);
}
