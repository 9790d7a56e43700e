#include "front/vigil.h"

#include "base/memory.h"
#include "front/answers.h"

void vigil_add(struct vigil *vigil, struct sandbox *sandbox) {
    if (vigil->count == vigil->capacity) {
        vigil->capacity = vigil->capacity * 2 + 1;
        vigil->sandboxes = must_realloc(vigil->sandboxes, vigil->capacity * sizeof *vigil->sandboxes);
    }
    vigil->sandboxes[vigil->count++] = sandbox;
    sandbox_ref(sandbox);
}

static void vigil_free(struct vigil *vigil) {
    for (size_t i = 0; i < vigil->count; i++) {
        if (vigil->watchers) sandbox_unwatch(&vigil->watchers[i]);
        sandbox_unref(vigil->sandboxes[i]);
    }
    for (size_t i = 0; i < vigil->unknown_count; i++) free(vigil->unknown_ids[i]);
    free(vigil->unknown_ids);
    free(vigil->next_page_token);
    free(vigil->watchers);
    free(vigil->sandboxes);
    free(vigil);
}

static void vigil_check(struct vigil *vigil) {
    if (vigil->running > 0) return;
    vigil->answer(vigil);
    vigil_free(vigil);
}

static void on_vigil_change(struct sandbox_watcher *watcher) {
    struct vigil *vigil = watcher->owner;
    if (sandbox_state(watcher->sandbox) != SANDBOX_ENDED) return;
    sandbox_unwatch(watcher);
    vigil->running--;
    vigil_check(vigil);
}

static void on_vigil_cancel(void *owner) {
    struct vigil *vigil = owner;
    rpc_finish(vigil->call, &front_cancelled);
    vigil_free(vigil);
}

void vigil_start(struct vigil *vigil, struct rpc_call *call, void (*answer)(const struct vigil *)) {
    static const struct rpc_events events = {.on_cancel = on_vigil_cancel};
    vigil->call = call;
    vigil->answer = answer;
    vigil->watchers = must_calloc(vigil->count, sizeof *vigil->watchers);
    for (size_t i = 0; i < vigil->count; i++) {
        if (sandbox_state(vigil->sandboxes[i]) == SANDBOX_ENDED) continue;
        sandbox_watch(&vigil->watchers[i], vigil->sandboxes[i], on_vigil_change, vigil);
        vigil->running++;
    }
    rpc_watch(call, &events, vigil);
    vigil_check(vigil);
}
