#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/verb.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#define NOT_FOR_A_TERMINAL "is a terminal, and a PNG file is not text"

static int save(const char *path, dsec_bytes png) {
    FILE *file = fopen(path, "we");
    bool is_terminal = file && isatty(fileno(file));
    bool is_saved = file && !is_terminal && fwrite(png.data, 1, png.size, file) == png.size;
    if (file && fclose(file) != 0) is_saved = false;
    if (is_terminal)
        say("%s " NOT_FOR_A_TERMINAL, path);
    else if (!is_saved)
        say("write %s: %s", path, strerror(errno));
    return is_saved ? 0 : STATUS_FAILED;
}

static json_t *json_of_base64(dsec_bytes bytes) {
    AUTO_FREE char *text = allocate((bytes.size + 2) / 3 * 4 + 1);
    EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)bytes.data, (int)bytes.size);
    return json_string_nocheck(text);
}

static int run(const struct invocation *call) {
    const char *path = call->operands.items[1];
    if (path && strcmp(path, "-") == 0) path = NULL;
    if (!path && !call->options.json && isatty(STDOUT_FILENO))
        return verb_misused(call, "stdout " NOT_FOR_A_TERMINAL ": name a FILE");
    AUTO_RESULT dsec_screenshot *shot = NULL;
    dsec_error err;
    if (dsec_screenshot_take(&shot, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    if (path && save(path, shot->png) != 0) return STATUS_FAILED;
    if (call->options.json)
        print_json(json_pack("{s:I, s:I, s:o}", "width", (json_int_t)shot->width, "height", (json_int_t)shot->height,
                             path ? "path" : "png_base64", path ? json_of_text(path) : json_of_base64(shot->png)));
    else if (!path)
        fwrite(shot->png.data, 1, shot->png.size, stdout);
    return 0;
}

const struct verb screenshot_verb = {
    .name = "screenshot",
    .operands = "ID [FILE]",
    .summary = "Save a full VM's screen as a PNG file",
    .details = "Without FILE, or with -, it goes to stdout, which must not be a terminal; with --json, in base64.",
    .operands_min = 1,
    .operands_max = 2,
    .run = run,
};
