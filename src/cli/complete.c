#include "cli/complete.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/arguments.h"

#include <string.h>
#include <unistd.h>

/* A shell hangs for as long as this program does. */
enum { PATIENCE_S = 2 };

struct offers {
    const char *typed;
    unsigned count;
};

static void offer(struct offers *offers, const char *word) {
    if (!text_starts_with(word, offers->typed)) return;
    puts(word);
    offers->count++;
}

/* The group is "" or a verb's first word and a space. Verbs of one group are listed together. */
static void offer_verbs(struct offers *offers, const struct verb *const *verbs, const char *group) {
    char last[32] = "";
    for (; *verbs; verbs++) {
        if (!text_starts_with((*verbs)->name, group)) continue;
        char word[sizeof last];
        text_copy(word, sizeof word, (*verbs)->name + strlen(group));
        word[strcspn(word, " ")] = '\0';
        if (strcmp(word, last) != 0) offer(offers, word);
        text_copy(last, sizeof last, word);
    }
}

static void offer_flag(struct offers *offers, const struct flag *flag) {
    AUTO_FREE char *spelling = allocate_text("--%s", flag->name);
    offer(offers, spelling);
}

static void offer_flags(struct offers *offers, const struct verb *verb) {
    for (size_t i = 0; i < COUNT_OF(verb->flags) && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++) offer_flag(offers, flag);
    offer_flag(offers, &project_flag);
    if (!verb->has_no_result) offer_flag(offers, &json_flag);
    offer_flag(offers, &help_flag);
}

/* What the word after this one is, such as "IMAGE"; NULL if this one takes no value. */
static const char *value_after(const struct verb *verb, const char *word) {
    if (strcmp(word, "--project") == 0) return project_flag.value_name;
    for (size_t i = 0; i < COUNT_OF(verb->flags) && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            if (word[1] == '-' ? strcmp(word + 2, flag->name) == 0 : word[1] && word[1] == flag->letter && !word[2])
                return flag->value_name;
    return NULL;
}

static bool is_kind(const char *kind, const char *name) {
    kind += *kind == '[';
    return text_starts_with(kind, name) && strchr(" .]", kind[strlen(name)]);
}

static void offer_names(struct offers *offers, const char *kind) {
    dsec_client *client = NULL;
    AUTO_RESULT dsec_sandboxes *sandboxes = NULL;
    AUTO_RESULT dsec_images *images = NULL;
    bool wants_image = is_kind(kind, "IMAGE");
    if (!wants_image && !is_kind(kind, "ID")) return;
    alarm(PATIENCE_S);
    if (dsec_client_new(&client, NULL, NULL) < 0) return;
    if (wants_image && dsec_image_list(&images, client, NULL) == 0)
        for (size_t i = 0; i < images->count; i++) offer(offers, images->items[i]->name);
    if (!wants_image && dsec_sandbox_list(&sandboxes, client, NULL, NULL) == 0)
        for (size_t i = 0; i < sandboxes->count; i++) offer(offers, sandboxes->items[i]->id);
    dsec_client_free(client);
}

static void offer_arguments(struct offers *offers, const struct verb *verb, char *const *words) {
    const char *value = NULL;
    size_t operands = 0;
    for (; words[0] && words[1]; words++) {
        operands += !value && **words != '-';
        value = !value && **words == '-' ? value_after(verb, *words) : NULL;
    }
    bool is_in_command = operands > 0 && verb->flags_end != FLAGS_ANYWHERE;
    if (is_in_command) return;
    if (value)
        offer_names(offers, value);
    else if (*offers->typed == '-')
        offer_flags(offers, verb);
    else if (operands == 0 || verb->operands_max == ANY_NUMBER)
        offer_names(offers, verb->operands);
}

static const struct verb *find(const struct verb *const *verbs, const char *name) {
    while (*verbs && strcmp((*verbs)->name, name) != 0) verbs++;
    return *verbs;
}

int complete(const struct verb *const *verbs, char *const *words) {
    size_t count = 0;
    while (words[count]) count++;
    struct offers offers = {count ? words[count - 1] : ""};
    AUTO_FREE char *group = allocate_text("%s%s", count > 1 ? words[0] : "", count > 1 ? " " : "");
    AUTO_FREE char *two_words = allocate_text("%s%s", group, count > 2 ? words[1] : "");
    const struct verb *verb = find(verbs, two_words);
    if (count <= 2) offer_verbs(&offers, verbs, group);
    if (verb)
        offer_arguments(&offers, verb, words + 2);
    else if (count > 1 && (verb = find(verbs, words[0])))
        offer_arguments(&offers, verb, words + 1);
    return offers.count ? 0 : STATUS_FAILED;
}
