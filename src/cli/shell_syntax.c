#include "cli/shell_syntax.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

enum construct {
    /* These hold commands. */
    TOP,
    SUBSHELL,
    SUBSTITUTION,
    GROUP,
    IF,
    LOOP,
    CASE,
    /* These hold words, and no keywords. */
    ARRAY,
    TEST,
    /* These are parts of one word. */
    ARITHMETIC,
    PARAMETER,
    DOUBLE_QUOTES,
    SINGLE_QUOTES,
    ANSI_QUOTES,
    BACKQUOTES,
};

#define WORD_ENDS " \t;&|()<>"

static const struct {
    const char *word;
    enum construct opens, closes;
    bool command_follows;
} keywords[] = {
    {"if", IF, TOP, true},      {"fi", TOP, IF, false},       {"while", LOOP, TOP, true}, {"until", LOOP, TOP, true},
    {"for", LOOP, TOP, false},  {"select", LOOP, TOP, false}, {"done", TOP, LOOP, false}, {"case", CASE, TOP, false},
    {"esac", TOP, CASE, false}, {"{", GROUP, TOP, true},      {"}", TOP, GROUP, false},   {"[[", TEST, TOP, false},
    {"then", TOP, TOP, true},   {"else", TOP, TOP, true},     {"elif", TOP, TOP, true},   {"do", TOP, TOP, true},
    {"!", TOP, TOP, true},      {"time", TOP, TOP, true},
};

static enum construct innermost(const struct shell_syntax *s) {
    return s->depth ? s->open[s->depth - 1] : TOP;
}

static void push(struct shell_syntax *s, enum construct construct) {
    if (s->depth == SHELL_NESTING_MAX)
        s->overflowed = true;
    else
        s->open[s->depth++] = construct;
    if (construct == SUBSHELL || construct == SUBSTITUTION) s->in_word = s->in_arguments = s->in_pattern = false;
}

static bool is_word(const char *at, const char *word) {
    return text_starts_with(at, word) && strcspn(at, WORD_ENDS) == strlen(word);
}

/* Each scanner consumes at least one character, and returns how many. */

static size_t scan_word_part(struct shell_syntax *s, const char *at) {
    static const struct {
        const char *opener;
        enum construct construct;
        bool in_double_quotes;
    } parts[] = {{"$((", ARITHMETIC, true},   {"$(", SUBSTITUTION, true}, {"${", PARAMETER, true},
                 {"`", BACKQUOTES, true},     {"$'", ANSI_QUOTES, false}, {"'", SINGLE_QUOTES, false},
                 {"\"", DOUBLE_QUOTES, false}};
    s->in_word = true;
    if (at[0] == '\\' || text_starts_with(at, "$$")) return at[1] ? 2 : 1;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!text_starts_with(at, parts[i].opener) || (innermost(s) == DOUBLE_QUOTES && !parts[i].in_double_quotes))
            continue;
        push(s, parts[i].construct);
        if (parts[i].construct == ARITHMETIC) push(s, ARITHMETIC); /* one for each parenthesis */
        return strlen(parts[i].opener);
    }
    return 1;
}

static size_t scan_inside_word(struct shell_syntax *s, const char *at) {
    static const char closers[] = {[ARITHMETIC] = ')',     [PARAMETER] = '}',    [DOUBLE_QUOTES] = '"',
                                   [SINGLE_QUOTES] = '\'', [ANSI_QUOTES] = '\'', [BACKQUOTES] = '`'};
    enum construct inside = innermost(s);
    if (*at == closers[inside]) {
        s->depth--;
        return 1;
    }
    if (inside == ARITHMETIC && *at == '(') push(s, ARITHMETIC);
    if (inside == SINGLE_QUOTES || (inside > SINGLE_QUOTES && *at != '\\')) return 1;
    return scan_word_part(s, at);
}

static size_t scan_heredoc_operator(struct shell_syntax *s, const char *start) {
    struct heredoc heredoc = {.strips_tabs = start[2] == '-'};
    const char *at = start + 2 + heredoc.strips_tabs;
    at += strspn(at, " \t");
    size_t length = 0;
    for (char quote = 0; *at && (quote || !strchr(WORD_ENDS, *at)); at++) {
        if (quote ? *at == quote : *at == '\'' || *at == '"') {
            quote = (char)(quote ? 0 : *at);
            continue;
        }
        if (!quote && *at == '\\' && at[1]) at++;
        if (length < sizeof heredoc.delimiter - 1) heredoc.delimiter[length] = *at;
        length++;
    }
    if (length >= sizeof heredoc.delimiter || s->heredoc_count == SHELL_HEREDOCS_MAX)
        s->overflowed = true;
    else
        s->heredocs[s->heredoc_count++] = heredoc;
    return (size_t)(at - start);
}

static size_t scan_parenthesis(struct shell_syntax *s, const char *at) {
    if (*at == ')') {
        enum construct inside = innermost(s);
        if (inside == SUBSHELL || inside == SUBSTITUTION || inside == ARRAY) s->depth--;
        s->in_word = inside == SUBSTITUTION;
        s->in_arguments = inside == SUBSTITUTION || inside == ARRAY;
        s->in_pattern = s->in_pattern && inside == ARRAY;
        return 1;
    }
    size_t gap = strspn(at + 1, " \t");
    if (at[1 + gap] == ')') { /* name() awaits its body */
        s->needs_command = true;
        s->in_arguments = false;
        return gap + 2;
    }
    s->needs_command = false;
    if (at[1] == '(' && innermost(s) != TEST) {
        push(s, ARITHMETIC);
        push(s, ARITHMETIC);
        return 2;
    }
    if (!s->in_pattern) push(s, innermost(s) == TEST || innermost(s) == ARRAY ? ARRAY : SUBSHELL);
    return 1;
}

static size_t scan_operator(struct shell_syntax *s, const char *at) {
    s->in_word = false;
    if (*at == ' ' || *at == '\t') return 1;
    if (*at == '(' || *at == ')') return scan_parenthesis(s, at);
    if (text_starts_with(at, "<<<")) return 3;
    if (text_starts_with(at, "<<")) return scan_heredoc_operator(s, at);
    if (text_starts_with(at, "<(") || text_starts_with(at, ">(")) {
        push(s, SUBSTITUTION);
        return 2;
    }
    if (*at == '<' || *at == '>' || text_starts_with(at, "&>")) {
        s->in_arguments = true;
        return at[1] == '&' || at[1] == '|' ? 2 : 1;
    }
    size_t length = strspn(at, *at == ';' ? ";&" : "&|");
    s->needs_command = *at == '|' || text_starts_with(at, "&&");
    if (!s->in_pattern || *at != '|') s->in_arguments = false;
    if (*at == ';' && length > 1 && innermost(s) == CASE) s->in_pattern = true;
    return length;
}

static size_t scan_word_start(struct shell_syntax *s, const char *at) {
    enum construct inside = innermost(s);
    bool may_be_keyword = !s->in_arguments && inside < ARRAY && (!s->in_pattern || is_word(at, "esac"));
    s->in_arguments = !s->names_function;
    s->needs_command = s->names_function;
    s->names_function = may_be_keyword && is_word(at, "function");
    if (inside == TEST && is_word(at, "]]")) s->depth--;
    for (size_t i = 0; may_be_keyword && i < COUNT_OF(keywords); i++) {
        if (!is_word(at, keywords[i].word)) continue;
        if (keywords[i].opens != TOP) push(s, keywords[i].opens);
        if (keywords[i].closes != TOP && keywords[i].closes == inside) s->depth--;
        s->in_pattern = keywords[i].opens == CASE;
        s->in_arguments = !keywords[i].command_follows && keywords[i].closes == TOP;
    }
    return scan_word_part(s, at);
}

static size_t scan(struct shell_syntax *s, const char *at) {
    if (innermost(s) >= ARITHMETIC) return scan_inside_word(s, at);
    if (s->in_word && text_starts_with(at, "=(")) {
        push(s, ARRAY);
        s->in_word = false;
        return 2;
    }
    if (strchr(WORD_ENDS, *at)) return scan_operator(s, at);
    if (s->in_word) return scan_word_part(s, at);
    return *at == '#' ? strlen(at) : scan_word_start(s, at);
}

static void feed_heredoc(struct shell_syntax *s, const char *line) {
    const struct heredoc *heredoc = &s->heredocs[s->heredocs_read];
    if (strcmp(line + (heredoc->strips_tabs ? strspn(line, "\t") : 0), heredoc->delimiter) != 0) return;
    s->in_heredoc = ++s->heredocs_read < s->heredoc_count;
    if (!s->in_heredoc) s->heredoc_count = s->heredocs_read = 0;
}

bool shell_syntax_feed(struct shell_syntax *s, const char *line) {
    if (s->in_heredoc) {
        feed_heredoc(s, line);
    } else {
        for (; *line; line += scan(s, line))
            if (strcmp(line, "\\") == 0) return false;
        if (innermost(s) >= ARITHMETIC) return false;
        s->in_word = s->in_arguments = false;
        s->in_heredoc = s->heredoc_count > 0;
    }
    return s->depth == 0 && !s->in_heredoc && !s->needs_command && !s->overflowed;
}
