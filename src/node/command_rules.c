#include "node/command_rules.h"

#include "base/memory.h"

#include <limits.h>
#include <string.h>

/* The kernel's limit on one argument, less its NUL. */
#define WORD_MAX (128 * KIB - 1)
/* With the sandbox's and the image's variables, this stays under the 2 MiB that the kernel takes by default. */
#define ALL_WORDS_MAX MIB
enum { VARIABLES_MAX = 4096, USER_MAX = 511 };

int bytes_check(const char *what, ProtobufCBinaryData bytes, size_t max, dsec_error *err) {
    if (bytes.len > max)
        return error_set(err, -E2BIG, "%s is too long: %zu bytes, and the limit is %zu", what, bytes.len, max);
    if (bytes.len > 0 && memchr(bytes.data, '\0', bytes.len))
        return error_set(err, -EINVAL, "%s holds a NUL byte", what);
    return 0;
}

int duration_check(const char *what, uint64_t ms, dsec_error *err) {
    return ms <= DURATION_MAX_MS ? 0 : error_set(err, -EINVAL, "%s is longer than the limit of 30 days", what);
}

static int check_words(size_t *total, const char *what, struct words words, dsec_error *err) {
    for (size_t i = 0; i < words.count; i++) {
        if (bytes_check(what, words.items[i], WORD_MAX, err) < 0) return error_code(err);
        *total += words.items[i].len + 1 + sizeof(char *);
    }
    if (*total <= ALL_WORDS_MAX) return 0;
    return error_set(err, -E2BIG, "the arguments and environment are too long: the limit is 1 MiB together");
}

int command_check(struct words argv, struct words env, const char *cwd, const char *user, dsec_error *err) {
    size_t total = 0;
    if (check_words(&total, "an argument", argv, err) < 0 || check_words(&total, "a variable", env, err) < 0)
        return error_code(err);
    if (argv.count > 0 && argv.items[0].len == 0) return error_set(err, -EINVAL, "the command's name is empty");
    if (env.count > VARIABLES_MAX) return error_set(err, -E2BIG, "there are more than %d variables", VARIABLES_MAX);
    for (size_t i = 0; i < env.count; i++) {
        const ProtobufCBinaryData *v = &env.items[i];
        if (v->len == 0 || v->data[0] == '=' || !memchr(v->data, '=', v->len))
            return error_set(err, -EINVAL, "variable \"%.*s\" is not of the form NAME=VALUE",
                             v->len < 100 ? (int)v->len : 100, v->len ? (const char *)v->data : "");
    }
    if (strlen(cwd) >= PATH_MAX)
        return error_set(err, -E2BIG, "the working directory is too long: the limit is %d bytes", PATH_MAX - 1);
    if (strlen(user) > USER_MAX) return error_set(err, -E2BIG, "the user is too long: the limit is %d bytes", USER_MAX);
    return 0;
}

void words_append(struct buffer *tail, struct words words) {
    for (size_t i = 0; i < words.count; i++) frame_add_string(tail, words.items[i].data, words.items[i].len);
}
