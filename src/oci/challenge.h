/* The WWW-Authenticate header of RFC 7235, as far as registries use it. */
#pragma once

enum challenge_scheme { CHALLENGE_UNKNOWN, CHALLENGE_BASIC, CHALLENGE_BEARER };

enum { CHALLENGE_VALUE_SIZE = 2048 };

/* The strings are a bearer's, and "" where it has none. */
struct challenge {
    enum challenge_scheme scheme;
    char realm[CHALLENGE_VALUE_SIZE], service[CHALLENGE_VALUE_SIZE], scope[CHALLENGE_VALUE_SIZE];
};

/* Of several challenges, takes the first Bearer, or else Basic. */
void challenge_parse(struct challenge *out, const char *header);
