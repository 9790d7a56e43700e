#include "calls/languages.h"

#include "base/buffer.h"
#include "base/ini_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "calls/task_rules.h"

#include <string.h>

static const char built_in[] = {
#include "languages.ini.inc"
    0};

enum { LANGUAGES_MAX = 256 };

struct languages {
    struct entry {
        struct language language;
        unsigned keys_seen; /* in the file that is being read */
        Dsec__V1__Language description;
    } entries[LANGUAGES_MAX];
    size_t count;
    Dsec__V1__Language *descriptions[LANGUAGES_MAX];
    Dsec__V1__LanguagesResponse response;
};

/* Commas separate the words of a LIST too. */
enum syntax { LIST, COMMAND, LINE };

static const struct key {
    const char *name;
    enum syntax syntax;
    size_t offset;
} keys[] = {
    {"aliases", LIST, offsetof(struct language, aliases)},
    {"extensions", LIST, offsetof(struct language, extensions)},
    {"source", LIST, offsetof(struct language, source)},
    {"compile", COMMAND, offsetof(struct language, compile)},
    {"artifacts", LIST, offsetof(struct language, artifacts)},
    {"run", COMMAND, offsetof(struct language, run)},
    {"fork", LIST, offsetof(struct language, fork)},
    {"preload", LIST, offsetof(struct language, preload)},
    {"probe", LINE, offsetof(struct language, probe)},
};

static struct word_list *list_of(struct language *language, const struct key *key) {
    return (struct word_list *)((char *)language + key->offset);
}

static void list_add(struct word_list *list, const char *word, size_t length) {
    list->items = must_realloc(list->items, (list->count + 1) * sizeof *list->items);
    list->items[list->count++] = must_copy(word, length);
}

static void list_clear(struct word_list *list) {
    while (list->count > 0) free(list->items[--list->count]);
    free(list->items);
    list->items = NULL;
}

static void list_remove(struct word_list *list, const char *word) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (strcasecmp(list->items[i], word) == 0)
            free(list->items[i]);
        else
            list->items[kept++] = list->items[i];
    list->count = kept;
}

static bool list_has(struct word_list list, const char *word) {
    for (size_t i = 0; i < list.count; i++)
        if (strcasecmp(list.items[i], word) == 0) return true;
    return false;
}

char *word_list_join(struct word_list list, const char *separator) {
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) buffer_append_text(&text, separator);
        buffer_append_text(&text, list.items[i]);
    }
    return must_copy(buffer_data(&text), buffer_size(&text));
}

static int add_words(struct word_list *list, const char *text, enum syntax syntax, dsec_error *err) {
    const char *gaps = syntax == LIST ? " \t," : " \t";
    AUTO_FREE char *word = must_strdup(text);
    while (*(text += strspn(text, gaps)) && *text != '#') {
        if (syntax == COMMAND && (strchr("&|<>", *text) || text_starts_with(text, "2>")))
            return error_set(err, -EINVAL, "no shell reads \"%s\"; quote it, or use sh -c '...'", text);
        size_t length = 0;
        char quote = 0;
        for (; *text && (quote || !strchr(gaps, *text)); text++)
            if (*text == quote)
                quote = 0;
            else if (!quote && (*text == '"' || *text == '\''))
                quote = *text;
            else
                word[length++] = *text;
        if (quote) return error_set(err, -EINVAL, "a quote is not closed; \" ;\" starts a comment even in quotes");
        list_add(list, word, length);
    }
    return 0;
}

static int check_name(const char *name, dsec_error *err) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+#.");
    if (length > 0 && length <= LANGUAGE_NAME_MAX && !name[length]) return 0;
    return error_set(err, -EINVAL, "the name \"%s\" is not 1 to %d letters, digits and _-+#.", name, LANGUAGE_NAME_MAX);
}

static size_t index_of(const struct languages *table, const char *name) {
    size_t i = 0;
    while (i < table->count && strcasecmp(table->entries[i].language.name, name) != 0) i++;
    return i;
}

static int open_section(struct entry **out, struct languages *table, const char *name, dsec_error *err) {
    size_t index = index_of(table, name);
    if (index == table->count) {
        if (check_name(name, err) < 0) return error_code(err);
        if (index == LANGUAGES_MAX) return error_set(err, -E2BIG, "there are more than %d languages", LANGUAGES_MAX);
        for (size_t i = 0; i < index; i++) list_remove(&table->entries[i].language.aliases, name);
        table->entries[table->count++].language.name = must_strdup(name);
    }
    *out = &table->entries[index];
    return 0;
}

static int check_word(const struct languages *table, const struct language *language, const struct word_list *list,
                      const char *word, dsec_error *err) {
    if (list == &language->aliases && index_of(table, word) < table->count)
        return error_set(err, -EINVAL, "\"%s\" is the name of a language", word);
    if (list == &language->aliases) return check_name(word, err);
    if (list == &language->extensions && (*word != '.' || !word[1]))
        return error_set(err, -EINVAL, "the extension \"%s\" is not a dot and more", word);
    if (list == &language->source && list->count > 1) return error_set(err, -EINVAL, "source names more than one file");
    if (list == &language->source || list == &language->artifacts)
        return task_path_check(word, list == &language->artifacts, err);
    if (list == &language->fork && (list->count > 1 || (strcmp(word, "on") != 0 && strcmp(word, "off") != 0)))
        return error_set(err, -EINVAL, "fork is either on or off");
    if (list == &language->preload && (!*word || strpbrk(word, " \t,")))
        return error_set(err, -EINVAL, "\"%s\" is not the name of a module", word);
    if ((list == &language->compile || list == &language->run) && !*list->items[0])
        return error_set(err, -EINVAL, "the command's name is empty");
    return 0;
}

/* A key replaces what an earlier file said, and adds to what this one has. */
static int on_value(void *context, const struct ini_entry *line, dsec_error *err) {
    struct languages *table = context;
    const char *section = line->section, *name = line->name, *value = line->value;
    if (!*section && strcmp(name, "version") != 0)
        return error_set(err, -EINVAL, "%s needs a [language] above it", name);
    if (!*section)
        return *value == '1' && strchr(" \t", value[1]) ? 0 : error_set(err, -EINVAL, "only version 1 is known");
    if (!text_is_clean(value, strlen(value))) return error_set(err, -EINVAL, "it is not UTF-8 text");

    const struct key *key = keys;
    while (strcmp(key->name, name) != 0)
        if (++key == keys + COUNT_OF(keys)) return error_set(err, -EINVAL, "unknown key \"%s\"", name);
    struct entry *entry;
    if (open_section(&entry, table, section, err) < 0) return error_code(err);
    struct language *language = &entry->language;
    struct word_list *list = list_of(language, key);
    unsigned bit = 1u << (key - keys);
    if (!(entry->keys_seen & bit)) list_clear(list);
    entry->keys_seen |= bit;

    if (key->syntax != LINE && add_words(list, value, key->syntax, err) < 0) return error_code(err);
    if (key->syntax == LINE && *value) list_add(list, value, strlen(value));
    for (size_t i = 0; i < list->count; i++) {
        if (check_word(table, language, list, list->items[i], err) < 0) return error_code(err);
        if (list != &language->aliases && list != &language->extensions) continue;
        for (struct entry *other = table->entries; other < table->entries + table->count; other++)
            if (other != entry) list_remove(list_of(&other->language, key), list->items[i]);
    }
    return 0;
}

static const char *find_lack(const struct language *language) {
    if (!language->source.count) return "needs a source";
    if (!language->run.count) return "needs a run line";
    if (language->artifacts.count && !language->compile.count) return "has artifacts, so it needs a compile line";
    for (size_t i = 0; i < language->artifacts.count; i++)
        if (task_paths_clash(language->artifacts.items[i], language->source.items[0]))
            return "has its source among its artifacts; a run gets the source anyway";
    const char *program = language->run.items[0];
    if (language->compile.count && !language->artifacts.count && text_starts_with(program, "./") &&
        strcmp(program + 2, language->source.items[0]) != 0)
        return "needs artifacts, since a run gets nothing else that the compiler wrote";
    return NULL;
}

static void describe(struct languages *table, size_t index) {
    struct language *language = &table->entries[index].language;
    Dsec__V1__Language *out = table->descriptions[index] = &table->entries[index].description;
    dsec__v1__language__init(out);
    out->name = language->name;
    out->source = language->source.items[0];
    out->aliases = language->aliases.items;
    out->n_aliases = language->aliases.count;
    out->extensions = language->extensions.items;
    out->n_extensions = language->extensions.count;
    out->compile = language->compile.items;
    out->n_compile = language->compile.count;
    out->run = language->run.items;
    out->n_run = language->run.count;
}

static int fill(struct languages *table, const char *path, dsec_error *err) {
    if (ini_text_read(built_in, "the built-in languages", on_value, table, err) < 0) return error_code(err);
    for (size_t i = 0; i < table->count; i++) table->entries[i].keys_seen = 0;
    if (path && ini_file_read(path, on_value, table, err) < 0) return error_code(err);
    for (size_t i = 0; i < table->count; i++) {
        struct language *language = &table->entries[i].language;
        const char *lack = find_lack(language);
        if (lack) return error_set(err, -EINVAL, "%s: [%s] %s", path ? path : "built in", language->name, lack);
        language->is_forked = list_has(language->fork, "on");
        describe(table, i);
    }
    dsec__v1__languages_response__init(&table->response);
    table->response.languages = table->descriptions;
    table->response.n_languages = table->count;
    return 0;
}

int languages_load(struct languages **out, const char *path, dsec_error *err) {
    struct languages *table = must_new(struct languages);
    if (fill(table, path, err) < 0) {
        languages_free(table);
        return error_code(err);
    }
    *out = table;
    return 0;
}

void languages_free(struct languages *languages) {
    for (size_t i = 0; languages && i < languages->count; i++) {
        struct language *language = &languages->entries[i].language;
        for (size_t k = 0; k < COUNT_OF(keys); k++) list_clear(list_of(language, &keys[k]));
        free(language->name);
    }
    free(languages);
}

const Dsec__V1__LanguagesResponse *languages_describe(const struct languages *languages) {
    return &languages->response;
}

int languages_find(const struct language **out, const struct languages *languages, const char *name, dsec_error *err) {
    char *names[LANGUAGES_MAX];
    for (size_t i = 0; i < languages->count; i++) {
        const struct language *language = &languages->entries[i].language;
        if (strcasecmp(language->name, *name ? name : "python") == 0 || list_has(language->aliases, name)) {
            *out = language;
            return 0;
        }
        names[i] = language->name;
    }
    AUTO_FREE char *known = word_list_join((struct word_list){names, languages->count}, ", ");
    return error_set(err, -ENOTSUP, "unknown language \"%.100s\"; this node has %s", name, known);
}
