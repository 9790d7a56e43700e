#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

#include <string.h>

#define RIGHTS "read, create, exec, files, images, projects, tokens, operate"

static const char *project_of(const struct invocation *call) {
    return call->operands.count ? call->operands.items[0] : NULL;
}

static uint64_t right_named(const char *name) {
    for (unsigned right = 1; right <= DSEC_RIGHT_OPERATE; right <<= 1)
        if (strcmp(dsec_right_name((dsec_right)right), name) == 0) return right;
    return 0;
}

static int read_rights(uint64_t *out, const struct invocation *call) {
    if (!call->options.rights) return 0;
    AUTO_FREE char *names = allocate_text("%s", call->options.rights);
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        name += strspn(name, " ");
        if (!right_named(name)) return verb_misused(call, "--rights: \"%s\" is none of " RIGHTS, name);
        *out |= right_named(name);
    }
    return 0;
}

static int create(const struct invocation *call) {
    dsec_token_opts opts = DSEC_TOKEN_OPTS_INIT;
    opts.ttl_ms = call->options.ttl_ms;
    opts.note = call->options.note;
    int status = read_rights(&opts.rights, call);
    if (status) return status;
    AUTO_RESULT dsec_token *token = NULL;
    dsec_error err;
    if (dsec_token_create(&token, call->client, project_of(call), &opts, &err) < 0) return verb_failed(call, &err);
    if (call->options.json) {
        print_json(token_record(token));
    } else {
        say("token %s is for %s; its secret cannot be shown again", token->id, token->project);
        print_line("%s", token->secret);
    }
    return 0;
}

static void print_table(const dsec_tokens *tokens) {
    struct table table = {0};
    TABLE_ROW(&table, "ID", "PROJECT", "RIGHTS", "CREATED", "EXPIRES", "BY", "NOTE");
    for (size_t i = 0; i < tokens->count; i++) {
        const dsec_token *t = tokens->items[i];
        const char *names[RIGHT_NAMES_SIZE];
        AUTO_FREE char *rights = join(right_names(names, t->rights), ",");
        struct quantity_text expiry = format_time(t->expires_unix_ms);
        TABLE_ROW(&table, t->id, t->project, rights, format_time(t->created_unix_ms).text,
                  t->expires_unix_ms ? expiry.text : "never", t->made_by, t->note);
    }
    table_print(&table);
}

static int list(const struct invocation *call) {
    AUTO_RESULT dsec_tokens *tokens = NULL;
    dsec_error err;
    if (dsec_token_list(&tokens, call->client, project_of(call), &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        PRINT_RECORDS(tokens, token_record);
    else
        print_table(tokens);
    return 0;
}

static int revoke_each(const struct invocation *call) {
    int status = 0;
    json_auto_t *all = json_array();
    for (const char **id = call->operands.items; *id; id++) {
        AUTO_RESULT dsec_strings *revoked = NULL;
        dsec_error err;
        if (dsec_token_revoke(&revoked, call->client, *id, &err) < 0) status = verb_failed(call, &err);
        for (size_t i = 0; revoked && i < revoked->count; i++) {
            if (call->options.json)
                json_array_append_new(all, json_of_text(revoked->items[i]));
            else
                print_line("%s", revoked->items[i]);
        }
    }
    if (call->options.json && (status == 0 || json_array_size(all) > 0)) print_json(json_incref(all));
    return status;
}

static const struct flag create_flags[] = {
    {"rights", 0, FLAG_TEXT, OPTION(rights), "RIGHT,...", "Default: those of the first five that you have"},
    {"ttl", 0, FLAG_QUANTITY, OPTION(ttl_ms), "TIME", "How long it lasts (default: as long as your own)",
     parse_duration, INT64_MAX},
    {"note", 0, FLAG_TEXT, OPTION(note), "TEXT", "What it is for"},
    {0},
};

const struct verb token_create_verb = {
    .name = "token create",
    .operands = "[PROJECT]",
    .summary = "Make a token, and print its secret",
    .details = "The rights are " RIGHTS ". They hold in the project and\n"
               "all beneath it. You can hand on no more than you hold.\n"
               "\n  export DSEC_TOKEN=$(dsec token create /rl --rights read,create,exec --ttl 7d)",
    .operands_max = 1,
    .flags = {create_flags},
    .run = create,
};

const struct verb token_ls_verb = {
    .name = "token ls",
    .operands = "[PROJECT]",
    .summary = "List the tokens of a project and of all beneath it",
    .operands_max = 1,
    .run = list,
};

const struct verb token_revoke_verb = {
    .name = "token revoke",
    .operands = "ID...",
    .summary = "Revoke tokens and all that were made with them, and print their ids",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .run = revoke_each,
};
