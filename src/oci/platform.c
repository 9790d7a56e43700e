#include "oci/platform.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

static const struct {
    const char *alias, *architecture, *variant;
} aliases[] = {
    {"x86_64", "amd64", ""}, {"x86-64", "amd64", ""},    {"aarch64", "arm64", ""},       {"i386", "386", ""},
    {"i686", "386", ""},     {"armhf", "arm", "v7"},     {"armv7l", "arm", "v7"},        {"armel", "arm", "v6"},
    {"armv6l", "arm", "v6"}, {"ppc64el", "ppc64le", ""}, {"loongarch64", "loong64", ""},
};

static void copy_part(char out[PLATFORM_PART_SIZE], const char *text) {
    text_copy(out, PLATFORM_PART_SIZE, text);
    for (; *out; out++) *out = (char)(*out > ' ' && *out <= '~' ? tolower(*out) : '?');
}

static void platform_init(struct platform *out, const char *os, const char *architecture, const char *variant) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (strcasecmp(architecture, aliases[i].alias) != 0) continue;
        architecture = aliases[i].architecture;
        if (!*variant) variant = aliases[i].variant;
    }
    copy_part(out->os, os);
    copy_part(out->architecture, architecture);
    copy_part(out->variant, variant);
}

int platform_parse(struct platform *out, const char *text, dsec_error *err) {
    struct utsname machine;
    if (!*text && uname(&machine) < 0) return error_errno(err, "find this machine's architecture");
    AUTO_FREE char *copy = must_strdup(*text ? text : machine.machine);
    char *rest = copy;
    const char *parts[3] = {"", "", ""};
    size_t count = 0;
    bool is_valid = true;
    for (; rest && count < COUNT_OF(parts); count++) {
        parts[count] = strsep(&rest, "/");
        is_valid = is_valid && *parts[count] && strlen(parts[count]) < PLATFORM_PART_SIZE;
    }
    if (!is_valid || rest || (count == 1 && strcasecmp(parts[0], "linux") == 0))
        return error_set(err, -EINVAL, "\"%.100s\" is not a platform: use OS/ARCH[/VARIANT], such as linux/arm64",
                         text);
    if (count > 1 && strcasecmp(parts[0], "linux") != 0)
        return error_set(err, -EINVAL, "the platform %.100s is not supported: sandboxes run Linux", text);
    platform_init(out, "linux", parts[count > 1], parts[2]);
    return 0;
}

void platform_from_json(struct platform *out, json_t *object) {
    platform_init(out, json_text(object, "os"), json_text(object, "architecture"), json_text(object, "variant"));
}

void platform_format(char out[PLATFORM_TEXT_SIZE], const struct platform *p) {
    snprintf(out, PLATFORM_TEXT_SIZE, "%s/%s%s%s", p->os, p->architecture, *p->variant ? "/" : "", p->variant);
}

/* 82 for v8.2, and negative for a variant that is no such number. */
static int generation(const struct platform *p) {
    if (!*p->variant) return strcmp(p->architecture, "arm64") == 0 ? 80 : strcmp(p->architecture, "arm") == 0 ? 70 : 10;
    const char *number = p->variant + (*p->variant == 'v');
    if (!isdigit(number[0])) return -1;
    if (!number[1]) return 10 * (number[0] - '0');
    return number[1] == '.' && isdigit(number[2]) && !number[3] ? 10 * (number[0] - '0') + number[2] - '0' : -1;
}

int platform_distance(const struct platform *wanted, const struct platform *offered) {
    if ((*offered->os && strcmp(wanted->os, offered->os) != 0) ||
        strcmp(wanted->architecture, offered->architecture) != 0)
        return -1;
    if (strcmp(wanted->variant, offered->variant) == 0) return 0;
    return generation(offered) < 0 ? -1 : generation(wanted) - generation(offered);
}
