/* Failures are a negative errno plus a description in the caller's dsec_error, which may be NULL. */
#pragma once

#include <dsec/error.h>
#include <errno.h>

/* Describes a failure in our own words. */
void error_describe(dsec_error *err, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Describes a failed system call: the text, then ": " and what the code means. Keeps errno. */
void error_describe_system(dsec_error *err, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Puts "what we were doing: " before the message. */
void error_prefix(dsec_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Passes a code through, in a way that lets the compiler and the analyser see that it is negative. */
static inline int error_negative(int code) {
    return code < 0 ? code : -EIO;
}

/* These three evaluate to the code, for `return error_set(...)`. error_wrap needs an err that is not NULL. */
#define error_set(err, code, ...)                      \
    __extension__({                                    \
        int error_code_ = error_negative(code);        \
        error_describe(err, error_code_, __VA_ARGS__); \
        error_code_;                                   \
    })
#define error_errno(err, ...)                                 \
    __extension__({                                           \
        int error_code_ = error_negative(-errno);             \
        error_describe_system(err, error_code_, __VA_ARGS__); \
        error_code_;                                          \
    })
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_negative((err)->code))

/* The code of a failure that a callee has already described. */
#define error_code(err) error_negative((err)->code)

/* "ENOENT" for -ENOENT, and back. What is not known becomes EIO. */
const char *error_name(int code);
int error_from_name(const char *name);
