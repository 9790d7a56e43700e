/* What a stack is made of, as text from which a later daemon recalls it. The functions are those of volumes.h. */
#pragma once

#include "image/stack.h"

char *stack_note(const struct stack *s);
int stack_recall(struct stack *s, struct mounts *mounts, const char *note, dsec_error *err);
