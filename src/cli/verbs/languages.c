#include "base/memory.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

static void print_table(const dsec_languages *languages) {
    struct table table = {0};
    TABLE_ROW(&table, "NAME", "ALIASES", "EXTENSIONS", "SOURCE", "COMPILER", "RUN");
    for (size_t i = 0; i < languages->count; i++) {
        const dsec_language *language = languages->items[i];
        AUTO_FREE char *aliases = join(language->aliases, ","), *extensions = join(language->extensions, ","),
                       *command = join(language->run, " ");
        TABLE_ROW(&table, language->name, *aliases ? aliases : "-", *extensions ? extensions : "-", language->source,
                  *language->compile ? *language->compile : "-", command);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    AUTO_RESULT dsec_languages *languages = NULL;
    dsec_error err;
    if (dsec_language_list(&languages, call->client, &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        PRINT_RECORDS(languages, language_record);
    else
        print_table(languages);
    return 0;
}

const struct verb languages_verb = {
    .name = "languages",
    .operands = "",
    .summary = "List the languages of function calls",
    .details = "An image need not have the toolchain of each. --json has their whole command lines.",
    .run = run,
};
