#include "base/text.h"
#include "cli/allocate.h"
#include "cli/arguments.h"
#include "cli/complete.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/program.h"

#include <string.h>

static const struct verb *const verbs[] = {&run_verb,
                                           &call_verb,
                                           &languages_verb,
                                           &create_verb,
                                           &exec_verb,
                                           &shell_verb,
                                           &cp_verb,
                                           &port_verb,
                                           &rules_verb,
                                           &publish_verb,
                                           &unpublish_verb,
                                           &execs_verb,
                                           &attach_verb,
                                           &signal_verb,
                                           &ls_verb,
                                           &inspect_verb,
                                           &wait_verb,
                                           &extend_verb,
                                           &kill_verb,
                                           &pause_verb,
                                           &resume_verb,
                                           &fork_verb,
                                           &commit_verb,
                                           &diff_verb,
                                           &log_verb,
                                           &replay_verb,
                                           &grade_verb,
                                           &store_verb,
                                           &restore_verb,
                                           &stored_ls_verb,
                                           &stored_inspect_verb,
                                           &stored_rm_verb,
                                           &snapshot_verb,
                                           &screenshot_verb,
                                           &type_verb,
                                           &key_verb,
                                           &mouse_verb,
                                           &console_verb,
                                           &image_pull_verb,
                                           &image_import_verb,
                                           &image_build_verb,
                                           &image_tag_verb,
                                           &image_ls_verb,
                                           &image_inspect_verb,
                                           &image_rm_verb,
                                           &image_verify_verb,
                                           &image_prune_verb,
                                           &image_gc_verb,
                                           &job_open_verb,
                                           &job_renew_verb,
                                           &job_ls_verb,
                                           &job_inspect_verb,
                                           &project_create_verb,
                                           &project_set_verb,
                                           &project_ls_verb,
                                           &project_rm_verb,
                                           &project_audit_verb,
                                           &token_create_verb,
                                           &token_ls_verb,
                                           &token_revoke_verb,
                                           &top_verb,
                                           &bench_verb,
                                           &nodes_verb,
                                           &nodes_drain_verb,
                                           &nodes_undrain_verb,
                                           &nodes_fence_verb,
                                           &cluster_init_verb,
                                           &doctor_verb,
                                           NULL};

#define PROJECT_FLAG "--project"

static int dispatch(const char *name, struct options given, char *const *words) {
    for (const struct verb *const *verb = verbs; *verb; verb++)
        if (strcmp((*verb)->name, name) == 0) return program_run(*verb, given, words);
    say("unknown verb \"%s\"; see `dsec --help`", name);
    return STATUS_USAGE;
}

/* The word and a space, if it begins a verb of two words. `nodes` is also a verb by itself, unless a word follows. */
static const char *group_of(char *const *word) {
    static const char *const groups[] = {"image ", "job ", "project ", "token ", "cluster ", "nodes ", "stored "};
    if (strcmp(*word, nodes_verb.name) == 0 && (!word[1] || *word[1] == '-')) return NULL;
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (strlen(*word) + 1 == strlen(groups[i]) && text_starts_with(groups[i], *word)) return groups[i];
    return NULL;
}

/* For a flag that stands before its verb. It too must not look like the status of a command. */
static int refuse_early_flag(char *const *words, bool lacks_value) {
    if (lacks_value)
        say(PROJECT_FLAG " needs a value: %s", project_flag.value_name);
    else
        say("unknown flag %s; a verb's flags go after it; see `dsec --help`", *words);
    for (; *words; words++)
        for (const struct verb *const *verb = verbs; *verb; verb++)
            if ((*verb)->relays_status && strcmp((*verb)->name, *words) == 0) return STATUS_PLATFORM;
    return STATUS_USAGE;
}

int main(int argc, char **argv) {
    program_begin("dsec");
    if (argc > 1 && strcmp(argv[1], "--complete") == 0)
        return program_flushed(complete(verbs, argv + 2), STATUS_FAILED);
    struct options given = {0};
    const char *group = "";
    for (char **word = argv + (argc > 0); *word; word++) {
        if (strcmp(*word, "--json") == 0) {
            given.json = true;
        } else if (strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0 || strcmp(*word, "help") == 0) {
            given.help = true;
        } else if (strcmp(*word, "--version") == 0) {
            printf("dsec %s\n", dsec_version());
            return program_flushed(0, STATUS_FAILED);
        } else if (strcmp(*word, PROJECT_FLAG) == 0 || text_starts_with(*word, PROJECT_FLAG "=")) {
            const char *equals = strchr(*word, '=');
            given.project = equals ? equals + 1 : word[1];
            if (!given.project || !*given.project) return refuse_early_flag(word, true);
            word += !equals;
        } else if (**word == '-') {
            return refuse_early_flag(word, false);
        } else if (!*group && group_of(word)) {
            group = group_of(word);
        } else {
            AUTO_FREE char *name = allocate_text("%s%s", group, *word);
            return dispatch(name, given, word + 1);
        }
    }
    help_overview(given.help ? stdout : stderr, verbs, group);
    return program_flushed(given.help ? 0 : STATUS_USAGE, STATUS_FAILED);
}
