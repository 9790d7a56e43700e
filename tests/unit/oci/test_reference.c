#include "base/memory.h"
#include "oci/oci.h"
#include "oci/platform.h"
#include "oci/reference.h"
#include "unit/base/support.h"
#include "unit/oci/mutate.h"

#include <regex.h>
#include <stdio.h>
#include <string.h>

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static const struct {
    const char *text;
    struct reference parts;
} examples[] = {
    {"debian", {"docker.io", "library/debian", "latest"}},
    {"python:3.12-slim", {"docker.io", "library/python", "3.12-slim"}},
    {"team/a__b.c---d:_V1", {"docker.io", "team/a__b.c---d", "_V1"}},
    {"index.docker.io/debian", {"docker.io", "library/debian", "latest"}},
    {"registry-1.docker.io/a/b/c", {"docker.io", "a/b/c", "latest"}},
    {"localhost/x", {"localhost", "x", "latest"}},
    {"localhost:5000", {"docker.io", "library/localhost", "5000"}},
    {"Host/x", {"host", "x", "latest"}},
    {"example.test:5000/x:1", {"example.test:5000", "x", "1"}},
    {"[::1]:5000/x", {"[::1]:5000", "x", "latest"}},
    {"x@sha256:" HEX, {"docker.io", "library/x", "", {HEX}}},
    {"10.0.0.1/x:1@sha256:" HEX, {"10.0.0.1", "x", "1", {HEX}}},
};

static void references_get_dockers_defaults(void **state) {
    (void)state;
    dsec_error err;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct reference parsed;
        assert_works(reference_parse(&parsed, examples[i].text, &err));
        if (!reference_equal(&parsed, &examples[i].parts)) fail_msg("%s is misread", examples[i].text);
    }
}

static void bad_references_are_refused_with_the_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "repository"},
        {"Debian", "lower case"},
        {"a//b", "repository"},
        {"a/../b", "repository"},
        {"a___b", "repository"},
        {"a-", "repository"},
        {"a?b", "repository"},
        {"a:", "a tag"},
        {"a:-1", "a tag"},
        {"a:" HEX HEX "0", "tag"},
        {"a@sha256:12", "a digest"},
        {"a@sha512:" HEX HEX, "a digest"},
        {HEX, "image's id"},
        {"sha256:" HEX, "image's id"},
        {"https://a.test/b", "scheme"},
        {"a.test:70000/b", "HOST[:PORT]"},
        {"-a.test/b", "HOST"},
        {"[::g]/b", "HOST"},
        {"a/" HEX HEX HEX HEX, "255"},
    };
    dsec_error err;
    struct reference parsed;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(reference_parse(&parsed, cases[i][0], &err), -EINVAL, cases[i][1]);
}

static void only_a_host_a_tag_or_a_digest_makes_a_name_a_reference(void **state) {
    (void)state;
    static const char *const references[] = {"debian:12", "a.test/b", "localhost/b", "h:1/b", ("b@sha256:" HEX)};
    static const char *const names[] = {"base", "team/tools", "Team/tools", "python3.12", "a/b.c", "Tools:1", ""};
    for (size_t i = 0; i < COUNT_OF(references); i++) assert_true(oci_name_is_reference(references[i]));
    for (size_t i = 0; i < COUNT_OF(names); i++) assert_false(oci_name_is_reference(names[i]));
}

#define WORD "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
#define PATH_AND_VERSION WORD "(/" WORD ")*(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@sha256:[0-9a-f]{64})?$"

/* The oracle is the grammar of the distribution specification. */
static void mutated_references_agree_with_the_grammar(void **state) {
    (void)state;
    regex_t grammar;
    assert_int_equal(
        regcomp(&grammar, "^(\\[[0-9a-f:]+]|[a-z0-9.-]+)(:[0-9]+)?/" PATH_AND_VERSION, REG_EXTENDED | REG_NOSUB), 0);
    for (int round = 0; round < 3000; round++) {
        AUTO_FREE char *text = mutate(examples[random_below(COUNT_OF(examples))].text);
        struct reference parsed, again;
        char full[1024];
        snprintf(full, sizeof full, "h:1/%s", text);
        assert_int_equal(reference_parse(&parsed, full, NULL) == 0, regexec(&grammar, full, 0, NULL, 0) == 0);

        if (reference_parse(&parsed, text, NULL) < 0 || !strpbrk(parsed.registry, ".:")) continue;
        snprintf(full, sizeof full, "%s/%s%s%s%s%s", parsed.registry, parsed.repository, *parsed.tag ? ":" : "",
                 parsed.tag, *parsed.digest.hex ? "@sha256:" : "", parsed.digest.hex);
        assert_int_equal(regexec(&grammar, full, 0, NULL, 0), 0);
        assert_int_equal(reference_parse(&again, full, NULL), 0);
        assert_true(reference_equal(&parsed, &again));
    }
    regfree(&grammar);
}

static int distance(const char *wanted_text, const char *offered_text) {
    dsec_error err;
    struct platform wanted, offered;
    assert_works(platform_parse(&wanted, wanted_text, &err));
    assert_works(platform_parse(&offered, offered_text, &err));
    return platform_distance(&wanted, &offered);
}

static void a_platform_runs_its_aliases_and_older_variants(void **state) {
    (void)state;
    assert_int_equal(distance("x86_64", "linux/amd64/v1"), 0);
    assert_int_equal(distance("Linux/aarch64", "linux/arm64/v8"), 0);
    assert_int_equal(distance("linux/arm", "armhf"), 0);
    assert_in_range(distance("linux/arm/v7", "linux/arm/v6"), 1, distance("linux/arm/v7", "linux/arm/v5") - 1);
    assert_true(distance("linux/arm64/v8.2", "linux/arm64") > 0);
    assert_true(distance("linux/amd64", "linux/amd64/v3") < 0);
    assert_true(distance("linux/amd64", "linux/arm64") < 0);
    dsec_error err;
    struct platform platform;
    assert_refused(platform_parse(&platform, "windows/amd64", &err), -EINVAL, "Linux");
    static const char *const bad[] = {"linux", "linux/", "/amd64", "linux/arm/v7/x", ("linux/" HEX)};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(platform_parse(&platform, bad[i], &err), -EINVAL, "OS/ARCH");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(references_get_dockers_defaults),
        cmocka_unit_test(bad_references_are_refused_with_the_cause),
        cmocka_unit_test(only_a_host_a_tag_or_a_digest_makes_a_name_a_reference),
        cmocka_unit_test(mutated_references_agree_with_the_grammar),
        cmocka_unit_test(a_platform_runs_its_aliases_and_older_variants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
