/* One rule, from and to text. */
#pragma once

#include "base/buffer.h"
#include "net/rules.h"

/* On success the rule owns its strings, until rule_fini. -EINVAL quotes the text. */
int rule_parse(struct rule *out, const char *text, bool denies, dsec_error *err);
void rule_fini(struct rule *rule);

/* The one spelling of all that mean the same. It is never longer than the one given. */
void rule_format(struct buffer *out, const struct rule *rule);
