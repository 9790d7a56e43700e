/* Says, name by name down a tree, which paths a change_choice leaves out. */
#pragma once

#include "base/buffer.h"
#include "layer/change_choice.h"

/* Zeroed means that it leaves out nothing. */
struct sieve {
    struct buffer steps;
};

/* From the weakest to the strongest. The last stands apart, and is never a state's. */
enum sieve_rule { RULE_NONE, RULE_LEFTOVER, RULE_EXCLUDED, RULE_RESTORED, RULE_KEPT };

/* Where a path stands. */
struct sieve_state {
    enum sieve_rule rule; /* that covers it */
    enum omission_reason reason;
    bool is_kept, may_hold_kept, may_hold_restored;
    bool is_way_to_restored; /* a restored pattern names it as one of its directories */
    struct buffer active;    /* the steps that a name in it is to be tried against */
};

void sieve_add_choice(struct sieve *sieve, const struct change_choice *choice);
/* The first `literal_length` bytes of the pattern hold no wildcards, whatever they look like. */
void sieve_add(struct sieve *sieve, const char *pattern, size_t literal_length, enum sieve_rule rule,
               enum omission_reason reason);
void sieve_fini(struct sieve *sieve);

/* These two take a state that is zeroed or was used before. */
void sieve_begin(struct sieve_state *root, const struct sieve *sieve);
void sieve_advance(struct sieve_state *out, const struct sieve *sieve, const struct sieve_state *parent,
                   const char *name);
void sieve_state_fini(struct sieve_state *state);

/* Of the whole names at its front that have no wildcard. 0 for a pattern that is not absolute. */
size_t pattern_literal_length(const char *pattern);
/* Whether it is one of the files that each sandbox gets afresh. */
bool path_is_of_platform(const char *path);
