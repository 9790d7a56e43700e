#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { HIGHEST_ERRNO = EHWPOISON };

/* Long names give way, so that the cause at the end of a message always fits. */
enum { CONTEXT_MAX = 300 };

static void append(dsec_error *err, const char *text) {
    size_t used = strlen(err->message);
    size_t size = strnlen(text, sizeof err->message - 1 - used);
    memcpy(err->message + used, text, size);
    err->message[used + size] = '\0';
}

void error_describe(dsec_error *err, int code, const char *format, ...) {
    if (!err) return;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->code = code;
}

void error_describe_system(dsec_error *err, int code, const char *format, ...) {
    if (!err) return;
    int saved = errno;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, CONTEXT_MAX, format, args);
    va_end(args);
    const char *meaning = strerrordesc_np(-code);
    append(err, ": ");
    append(err, meaning ? meaning : "unknown error");
    err->code = code;
    errno = saved;
}

void error_prefix(dsec_error *err, const char *format, ...) {
    dsec_error inner = *err;
    size_t room = sizeof err->message - strlen(inner.message);
    if (room < 16) return;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, room - 2, format, args);
    va_end(args);
    append(err, ": ");
    append(err, inner.message);
}

const char *error_name(int code) {
    if (code == -ENOTSUP) return "ENOTSUP"; /* libc prefers its other name */
    const char *name = code < 0 && code >= -HIGHEST_ERRNO ? strerrorname_np(-code) : NULL;
    return name ? name : "EIO";
}

int error_from_name(const char *name) {
    if (strcmp(name, "EIO") == 0) return -EIO;
    for (int code = -1; code >= -HIGHEST_ERRNO; code--)
        if (strcmp(error_name(code), name) == 0) return code;
    return -EIO;
}
