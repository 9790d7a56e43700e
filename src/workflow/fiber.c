#include "workflow/fiber.h"

#include "base/memory.h"

#include <sys/mman.h>
#include <ucontext.h>

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/common_interface_defs.h>
#define BEFORE_SWITCH(saved, bottom, size) __sanitizer_start_switch_fiber(saved, bottom, size)
#define AFTER_SWITCH(saved, bottom, size) __sanitizer_finish_switch_fiber(saved, bottom, size)
#else
#define BEFORE_SWITCH(saved, bottom, size) ((void)(saved))
#define AFTER_SWITCH(saved, bottom, size) ((void)(saved))
#endif

/* Only the pages that a fiber touches take memory. The guard is larger than any frame. */
#define STACK_BYTES (512 * KIB)
#define GUARD_BYTES (128 * KIB)
enum { SPARE_STACKS_MAX = 32 };

struct fiber {
    ucontext_t own, outer;
    char *mapping;
    void (*run)(void *context);
    void *context;
    const void *outer_bottom;
    size_t outer_size;
    bool has_returned;
};

static char *spare_stacks[SPARE_STACKS_MAX];
static size_t spare_count;
static struct fiber *entering; /* makecontext passes only integers */

static void begin(void) {
    struct fiber *fiber = entering;
    AFTER_SWITCH(NULL, &fiber->outer_bottom, &fiber->outer_size);
    fiber->run(fiber->context);
    fiber->has_returned = true;
    BEFORE_SWITCH(NULL, fiber->outer_bottom, fiber->outer_size);
}

static char *take_stack(void) {
    if (spare_count > 0) return spare_stacks[--spare_count];
    char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    if (mprotect(mapping + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0) return mapping;
    munmap(mapping, GUARD_BYTES + STACK_BYTES);
    return NULL;
}

static void prepare(struct fiber *fiber) {
    getcontext(&fiber->own);
    fiber->own.uc_stack = (stack_t){.ss_sp = fiber->mapping + GUARD_BYTES, .ss_size = STACK_BYTES};
    fiber->own.uc_link = &fiber->outer;
    makecontext(&fiber->own, begin, 0);
}

struct fiber *fiber_new(void (*run)(void *context), void *context) {
    char *mapping = take_stack();
    if (!mapping) return NULL;
    struct fiber *fiber = must_new(struct fiber);
    *fiber = (struct fiber){.mapping = mapping, .run = run, .context = context};
    prepare(fiber);
    return fiber;
}

bool fiber_enter(struct fiber *fiber) {
    void *saved = NULL;
    entering = fiber;
    BEFORE_SWITCH(&saved, fiber->mapping + GUARD_BYTES, STACK_BYTES);
    swapcontext(&fiber->outer, &fiber->own);
    AFTER_SWITCH(saved, NULL, NULL);
    if (!fiber->has_returned) return true;
    if (spare_count < SPARE_STACKS_MAX)
        spare_stacks[spare_count++] = fiber->mapping;
    else
        munmap(fiber->mapping, GUARD_BYTES + STACK_BYTES);
    free(fiber);
    return false;
}

void fiber_yield(struct fiber *fiber) {
    void *saved = NULL;
    BEFORE_SWITCH(&saved, fiber->outer_bottom, fiber->outer_size);
    swapcontext(&fiber->own, &fiber->outer);
    AFTER_SWITCH(saved, &fiber->outer_bottom, &fiber->outer_size);
}
