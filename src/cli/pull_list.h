/* The list that `image pull --from-file` reads: lines of REFERENCE [NAME]. */
#pragma once

#include <stddef.h>

struct pull_entry {
    const char *reference, *name; /* the name is the reference unless the line gives one */
    size_t line;                  /* from 1; 0 for an entry that is not from a list */
    char *fault;                  /* why the line cannot be used, or NULL */
};

struct pull_list {
    struct pull_entry *entries;
    size_t count;
};

/* Splits `text` in place, and the entries point into it. Comments, blank lines and repeats give none. */
void pull_list_parse(struct pull_list *out, char *text);
void pull_list_fini(struct pull_list *list);
