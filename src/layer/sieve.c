/* All patterns are tried at once, as the states of an automaton, so the cost of a name does not grow with its depth. */
#include "layer/sieve.h"

#include "base/memory.h"

#include <fnmatch.h>
#include <string.h>

#define WILDCARDS "*?[\\"
#define IN_HOMES(name) "/root/" name, "/home/*/" name

/* docs/changes.md lists these. */
static const char *const history[] = {".bash_history",  ".ash_history",    ".zsh_history",       ".sh_history",
                                      "fish_history",   ".python_history", ".node_repl_history", ".sqlite_history",
                                      ".mysql_history", ".psql_history",   ".lesshst",           ".viminfo",
                                      ".wget-hsts"};
static const char *const temporary[] = {"/tmp/*", "/var/tmp/*"};
static const char *const credentials[] = {".netrc",
                                          ".git-credentials",
                                          ".pypirc",
                                          ".pgpass",
                                          IN_HOMES(".ssh"),
                                          IN_HOMES(".gnupg"),
                                          IN_HOMES(".aws"),
                                          IN_HOMES(".azure"),
                                          IN_HOMES(".kube"),
                                          IN_HOMES(".npmrc"),
                                          IN_HOMES(".docker/config.json"),
                                          IN_HOMES(".config/gcloud"),
                                          IN_HOMES(".config/gh"),
                                          IN_HOMES(".cargo/credentials*"),
                                          IN_HOMES(".cache/huggingface/*token*"),
                                          "/etc/apt/auth.conf",
                                          "/etc/apt/auth.conf.d/*"};
static const char *const mount_points[] = {"/proc", "/sys", "/dev"};
static const char *const platform_files[] = {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/mtab"};

struct step {
    enum { STEP_LITERAL, STEP_WILD, STEP_ANY_DEPTH, STEP_END } kind;
    char *name;
    enum sieve_rule rule;
    enum omission_reason reason;
};

static const struct step *step_at(const struct sieve *sieve, uint32_t index) {
    return (const struct step *)buffer_data(&sieve->steps) + index;
}

static uint32_t step_count(const struct sieve *sieve) {
    return (uint32_t)(buffer_size(&sieve->steps) / sizeof(struct step));
}

static void add_step(struct sieve *sieve, struct step step) {
    uint32_t count = step_count(sieve);
    if (step.kind == STEP_ANY_DEPTH && count > 0 && step_at(sieve, count - 1)->kind == STEP_ANY_DEPTH)
        free(step.name);
    else
        buffer_append(&sieve->steps, &step, sizeof step);
}

void sieve_add(struct sieve *sieve, const char *pattern, size_t literal_length, enum sieve_rule rule,
               enum omission_reason reason) {
    if (*pattern != '/') add_step(sieve, (struct step){STEP_ANY_DEPTH, NULL, rule, reason});
    for (const char *at = pattern; *(at += strspn(at, "/"));) {
        size_t length = strcspn(at, "/");
        struct step step = {STEP_LITERAL, must_copy(at, length), rule, reason};
        if (at >= pattern + literal_length && strpbrk(step.name, WILDCARDS))
            step.kind = strcmp(step.name, "**") == 0 ? STEP_ANY_DEPTH : STEP_WILD;
        at += length;
        /* At the end it means what is in the directory, and not the directory too. */
        if (step.kind == STEP_ANY_DEPTH && !at[strspn(at, "/")]) step.kind = STEP_WILD;
        add_step(sieve, step);
    }
    add_step(sieve, (struct step){STEP_END, NULL, rule, reason});
}

static void add_leftovers(struct sieve *sieve, const char *const *patterns, size_t count, enum omission_reason reason) {
    for (size_t i = 0; i < count; i++) sieve_add(sieve, patterns[i], 0, RULE_LEFTOVER, reason);
}

void sieve_add_choice(struct sieve *sieve, const struct change_choice *choice) {
    add_leftovers(sieve, mount_points, COUNT_OF(mount_points), OMITTED_PLATFORM);
    if (choice->scope != CHANGES_EXACT)
        add_leftovers(sieve, platform_files, COUNT_OF(platform_files), OMITTED_PLATFORM);
    if (choice->scope == CHANGES_TIDY) {
        add_leftovers(sieve, history, COUNT_OF(history), OMITTED_HISTORY);
        add_leftovers(sieve, temporary, COUNT_OF(temporary), OMITTED_TEMPORARY);
        add_leftovers(sieve, credentials, COUNT_OF(credentials), OMITTED_CREDENTIALS);
    }
    for (size_t i = 0; i < choice->of_devices.count; i++)
        sieve_add(sieve, choice->of_devices.items[i], strlen(choice->of_devices.items[i]), RULE_EXCLUDED,
                  OMITTED_PLATFORM);
    for (size_t i = 0; i < choice->excluded.count; i++)
        sieve_add(sieve, choice->excluded.items[i], 0, RULE_EXCLUDED, OMITTED_BY_NAME);
    for (size_t i = 0; i < choice->restored.count; i++)
        sieve_add(sieve, choice->restored.items[i], 0, RULE_RESTORED, OMITTED_BY_NAME);
    for (size_t i = 0; i < choice->kept.count; i++)
        sieve_add(sieve, choice->kept.items[i], 0, RULE_KEPT, OMITTED_BY_NAME);
}

void sieve_fini(struct sieve *sieve) {
    for (uint32_t i = 0; i < step_count(sieve); i++) free(step_at(sieve, i)->name);
    buffer_fini(&sieve->steps);
}

/* Steps come in ascending order, so a repeat is never greater than the last. */
static void activate(struct sieve_state *state, const struct sieve *sieve, uint32_t index) {
    const struct step *step = step_at(sieve, index);
    if (step->kind == STEP_END) {
        state->is_kept |= step->rule == RULE_KEPT;
        if (step->rule == RULE_KEPT || step->rule <= state->rule) return;
        state->rule = step->rule;
        state->reason = step->reason;
        return;
    }
    size_t count = buffer_size(&state->active) / sizeof index;
    if (count > 0 && ((const uint32_t *)buffer_data(&state->active))[count - 1] >= index) return;
    buffer_append(&state->active, &index, sizeof index);
    state->may_hold_kept |= step->rule == RULE_KEPT;
    state->may_hold_restored |= step->rule == RULE_RESTORED;
    if (step->kind == STEP_ANY_DEPTH) activate(state, sieve, index + 1);
}

static void inherit(struct sieve_state *state, const struct sieve_state *parent) {
    *state = (struct sieve_state){parent->rule, parent->reason, parent->is_kept, .active = state->active};
    buffer_consume(&state->active, buffer_size(&state->active));
}

void sieve_begin(struct sieve_state *root, const struct sieve *sieve) {
    inherit(root, &(struct sieve_state){0});
    for (uint32_t i = 0; i < step_count(sieve); i++)
        if (i == 0 || step_at(sieve, i - 1)->kind == STEP_END) activate(root, sieve, i);
}

void sieve_advance(struct sieve_state *out, const struct sieve *sieve, const struct sieve_state *parent,
                   const char *name) {
    inherit(out, parent);
    const uint32_t *active = (const uint32_t *)buffer_data(&parent->active);
    for (size_t i = 0; i < buffer_size(&parent->active) / sizeof *active; i++) {
        const struct step *step = step_at(sieve, active[i]);
        if (step->kind == STEP_ANY_DEPTH) {
            activate(out, sieve, active[i]);
        } else if ((step->kind == STEP_LITERAL ? strcmp(step->name, name) : fnmatch(step->name, name, 0)) == 0) {
            out->is_way_to_restored |= step->rule == RULE_RESTORED;
            activate(out, sieve, active[i] + 1);
        }
    }
}

void sieve_state_fini(struct sieve_state *state) {
    buffer_fini(&state->active);
}

size_t pattern_literal_length(const char *pattern) {
    const char *wild = strpbrk(pattern, WILDCARDS);
    if (*pattern != '/') return 0;
    return wild ? (size_t)((const char *)memrchr(pattern, '/', (size_t)(wild - pattern)) - pattern) : strlen(pattern);
}

bool path_is_of_platform(const char *path) {
    for (size_t i = 0; i < COUNT_OF(platform_files); i++)
        if (strcmp(path, platform_files[i]) == 0) return true;
    return false;
}
