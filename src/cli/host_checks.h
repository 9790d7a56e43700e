/* Whether this machine can run dsecd. The checks only look, and none needs root. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum verdict { VERDICT_OK, VERDICT_INFO, VERDICT_WARNING, VERDICT_MISSING };

struct finding {
    enum verdict verdict;
    char detail[640];
    const char *remedy; /* NULL if all is well */
};

struct finding finding_new(enum verdict verdict, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* False if it cannot be read. */
bool file_has_word(const char *path, const char *word);
/* Adds to a text of names with commas between them, as far as it fits. */
void names_append(char *list, size_t size, const char *prefix, const char *name);

struct finding check_kernel(void);
struct finding check_overlayfs(void);
struct finding check_erofs(void);
struct finding check_fuse(void);
struct finding check_loop_devices(void);
struct finding check_user_namespaces(void);
struct finding check_seccomp(void);
struct finding check_cgroups(void);
struct finding check_descriptors(void);
/* The directory need not exist yet. */
struct finding check_state_filesystem(const char *state_dir);
struct finding check_state_room(const char *state_dir);
