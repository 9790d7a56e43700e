#include "cli/allocate.h"
#include "cli/pull_list.h"
#include "unit/base/support.h"

#include <stdlib.h>
#include <string.h>

#define BOM "\xef\xbb\xbf"

/* "LINE REFERENCE NAME;" for each entry, with its fault, if any, in brackets. */
static char *summary_of(const char *text) {
    AUTO_FREE char *copy = allocate_text("%s", text);
    struct pull_list list;
    pull_list_parse(&list, copy);
    struct text_builder b;
    text_builder_begin(&b);
    for (size_t i = 0; i < list.count; i++) {
        const struct pull_entry *e = &list.entries[i];
        fprintf(b.stream, "%zu %s %s", e->line, e->reference, e->name);
        if (e->fault) fprintf(b.stream, " [%s]", e->fault);
        fputc(';', b.stream);
    }
    pull_list_fini(&list);
    return text_builder_end(&b);
}

static void check(const char *text, const char *expected) {
    AUTO_FREE char *found = summary_of(text);
    assert_string_equal(found, expected);
}

static void comments_blanks_and_repeats_give_no_entry(void **state) {
    (void)state;
    check("", "");
    check(BOM "# top\r\n\r\n a:1\t# why\r\nb:1 \t x #y z\ra:1 a:1\n" BOM "a:1 y", "3 a:1 a:1;4 b:1 x;6 a:1 y;");
}

static void an_ambiguous_line_is_a_fault_and_spares_the_rest(void **state) {
    (void)state;
    check("a x\nb x\nc y z\nd y\n", "1 a x;2 b x [line 1 gives the name x to a];"
                                    "3 c y [a line is REFERENCE [NAME], and \"z\" is a third word];4 d y;");
}

#define PICK(...) ((const char *[]){__VA_ARGS__})[random_below(COUNT_OF(((const char *[]){__VA_ARGS__})))]

static void any_spelling_of_a_list_gives_each_name_once_in_order(void **state) {
    (void)state;
    for (int round = 0; round < 300; round++) {
        bool seen[64] = {0};
        struct text_builder list, expected;
        text_builder_begin(&list);
        text_builder_begin(&expected);
        for (size_t line = 1, lines = random_below(100); line <= lines; line++) {
            unsigned n = (unsigned)random_below(COUNT_OF(seen));
            fputs(PICK("", " ", "\t", BOM), list.stream);
            fprintf(list.stream, "r:%u%sn%u", n, PICK(" ", "\t", "   "), n);
            fputs(PICK("", " ", " # a b c"), list.stream);
            fputs(PICK("\n", "\r\n", "\r"), list.stream);
            if (!seen[n]) fprintf(expected.stream, "%zu r:%u n%u;", line, n, n);
            seen[n] = true;
        }
        AUTO_FREE char *text = text_builder_end(&list), *summary = text_builder_end(&expected);
        check(text, summary);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(comments_blanks_and_repeats_give_no_entry),
        cmocka_unit_test(an_ambiguous_line_is_a_fault_and_spares_the_rest),
        cmocka_unit_test(any_spelling_of_a_list_gives_each_name_once_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
