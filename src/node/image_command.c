#include "node/image_command.h"

#include "base/memory.h"

#include <string.h>

static struct oci_words copy(struct oci_words words) {
    struct oci_words own = {words.count ? must_calloc(words.count, sizeof *own.items) : NULL, words.count};
    for (size_t i = 0; i < words.count; i++) own.items[i] = must_strdup(words.items[i]);
    return own;
}

static void discard(struct oci_words *words) {
    while (words->count > 0) free(words->items[--words->count]);
    free(words->items);
    words->items = NULL;
}

void image_command_init(struct image_command *out, struct oci_words entrypoint, struct oci_words cmd) {
    /* ENTRYPOINT [""] is how a Dockerfile clears the one that it inherits. */
    if (entrypoint.count == 1 && !*entrypoint.items[0]) entrypoint.count = 0;
    *out = (struct image_command){copy(entrypoint), copy(cmd)};
}

void image_command_fini(struct image_command *command) {
    discard(&command->entrypoint);
    discard(&command->cmd);
}

static size_t borrow(ProtobufCBinaryData *into, struct oci_words words) {
    for (size_t i = 0; i < words.count; i++)
        into[i] = (ProtobufCBinaryData){strlen(words.items[i]), (uint8_t *)words.items[i]};
    return words.count;
}

int image_command_append(struct buffer *tail, const struct image_command *command, struct words argv, struct words env,
                         dsec_error *err) {
    size_t total = command->entrypoint.count + (argv.count ? argv.count : command->cmd.count);
    if (total == 0)
        return error_set(err, -ENOEXEC, "there is nothing to run: no command is given, and the image has no default");
    AUTO_FREE ProtobufCBinaryData *items = must_calloc(total, sizeof *items);
    ProtobufCBinaryData *rest = items + borrow(items, command->entrypoint);
    if (argv.count > 0)
        memcpy(rest, argv.items, argv.count * sizeof *items);
    else
        borrow(rest, command->cmd);
    struct words line = {items, total};
    if (command_check(line, env, "", "", err) < 0) return error_code(err);
    words_append(tail, line);
    return 0;
}
