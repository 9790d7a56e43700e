#include "cli/help.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/arguments.h"
#include "cli/program.h"

void help_overview(FILE *to, const struct verb *const *verbs, const char *group) {
    fprintf(to, "Usage: dsec %sVERB [FLAGS] [ARGUMENTS]\n\nVerbs:\n", group);
    for (; *verbs; verbs++)
        if (text_starts_with((*verbs)->name, group)) fprintf(to, "  %-16s%s\n", (*verbs)->name, (*verbs)->summary);
    fputs("\n`dsec VERB --help` describes a verb, --json prints its result as JSON, and `dsec --version` prints the "
          "version.\n"
          "\nEnvironment:\n"
          "  DSEC_HOST     unix:PATH or HOST:PORT, or several with commas (default " DSEC_DEFAULT_HOST ")\n"
          "  DSEC_TOKEN    The token that HOST:PORT needs\n"
          "  DSEC_PROJECT  The project to act in, unless --project names one\n"
          "  DSEC_JOB      NAME[:EPOCH]: the job that new sandboxes join\n"
          "  DSEC_TLS_CA   Use TLS, and trust this PEM file, or \"system\"\n",
          to);
}

static void print_flag(const struct flag *flag) {
    AUTO_FREE char *spelling = allocate_text("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    printf("  %-4s%-26s  %s\n", flag->letter ? (char[]){'-', flag->letter, ',', '\0'} : "", spelling, flag->help);
}

void help_verb(const struct verb *verb) {
    printf("Usage: %s %s [FLAGS]%s%s\n\n%s.\n", program_name, verb->name, *verb->operands ? " " : "", verb->operands,
           verb->summary);
    if (verb->details) printf("\n%s\n", verb->details);
    if (verb->relays_status && !verb->explains_status)
        puts(
            "\nExits with the command's status: 128+N for signal N, 124 for a timeout, 126 or 127 if it cannot start.\n"
            "125 means that dsec or the platform failed, and says nothing about the command.");
    puts("\nFlags:");
    for (size_t i = 0; i < COUNT_OF(verb->flags) && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++) print_flag(flag);
    print_flag(&project_flag);
    if (!verb->has_no_result) print_flag(&json_flag);
    print_flag(&help_flag);
}
