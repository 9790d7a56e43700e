#pragma once

/* A malloc'ed copy with a few seeded edits: pieces dropped, repeated or overwritten, and punctuation put in. */
char *mutate(const char *text);
