/* Short texts that people and registries write. Each parser gets the whole input. */
#include "base/job_name.h"
#include "base/quantity.h"
#include "base/text.h"
#include "cli/shell_syntax.h"
#include "dsecd/options.h"
#include "fuzz/fuzz.h"
#include "net/rules.h"
#include "net/url_path.h"
#include "oci/challenge.h"
#include "oci/platform.h"
#include "oci/reference.h"

#include <stdio.h>

static void read_rule(char *text) {
    struct policy *first, *second;
    dsec_error err = {0};
    if (!accepted(policy_parse(&first, &text, strlen(text) % 2, &text, 1, &err), &err)) return;
    int code = policy_from_text(&second, policy_text(first), &err);
    assert(code == 0 && strcmp(policy_text(first), policy_text(second)) == 0);
    policy_unref(first);
    policy_unref(second);
}

static void read_path(const char *text) {
    static char once[URL_PATH_SIZE], twice[URL_PATH_SIZE];
    if (url_path_resolve(once, text))
        assert(!strstr(once, "/../") && url_path_resolve(twice, once) && !strcmp(once, twice));
    if (url_path_fold(once, text)) url_path_covers(once, "/simple/some-package/1.0/some-package.whl");
}

static void read_settings(const uint8_t *data, size_t size) {
    AUTO_FD int file = file_holding(data, size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct options options;
    dsec_error err = {0};
    if (!accepted(options_parse(&options, 3, (char *[]){"dsecd", "--config", path}, &err), &err))
        assert(strstr(err.message, ", line ") || strstr(err.message, "NUL"));
    options_fini(&options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = must_copy(data, size);
    static struct challenge challenge;
    static struct shell_syntax syntax;
    struct reference reference;
    uint64_t value;
    char name[JOB_NAME_MAX + 1];
    dsec_error err = {0};
    read_rule(text);
    read_path(text);
    read_settings(data, size);
    challenge_parse(&challenge, text);
    accepted(reference_parse(&reference, text, &err), &err);
    accepted(platform_parse(&(struct platform){0}, text, &err), &err);
    accepted(job_claim_parse(name, &value, text, &err), &err);
    quantity_parser *const parsers[] = {parse_count, parse_size, parse_duration, parse_cpus};
    for (size_t i = 0; i < COUNT_OF(parsers); i++) assert(parsers[i](&value, text, GIB) || (value > 0 && value <= GIB));
    syntax = (struct shell_syntax){0};
    for (char *rest = text; rest;) shell_syntax_feed(&syntax, strsep(&rest, "\n"));
    return 0;
}
