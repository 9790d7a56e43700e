/* The user's Docker credentials. A credential helper can take a second, so each registry's are kept for a while. */
#pragma once

#include <dsec/dsec.h>

struct login;

/* `cache` starts as NULL. The strings last until the next call. */
int logins_fill(dsec_pull_opts *opts, struct login **cache, const char *reference, dsec_error *err);
void logins_free(struct login *cache);
