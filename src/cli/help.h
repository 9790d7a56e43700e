#pragma once

#include "cli/verb.h"

#include <stdio.h>

/* `verbs` ends with NULL. With a `group` such as "image ", only the verbs whose names start with it. */
void help_overview(FILE *to, const struct verb *const *verbs, const char *group);
void help_verb(const struct verb *verb);
