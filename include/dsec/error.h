/* How libdsec reports failure. Included by <dsec/dsec.h>. */
#ifndef DSEC_ERROR_H
#define DSEC_ERROR_H

/* Filled in by a call that fails, and left alone by one that succeeds. */
typedef struct dsec_error {
    int code;          /* the negative errno value that the call returned */
    char message[508]; /* names the cause; always NUL-terminated */
} dsec_error;

#endif
