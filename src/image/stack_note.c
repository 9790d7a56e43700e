#include "image/stack_note.h"

#include "base/memory.h"
#include "image/config.h"

enum { NOTE_FORMAT = 1 };

char *stack_note(const struct stack *s) {
    json_t *layers = json_array(), *images = json_array();
    for (size_t i = 0; i < stack_layer_count(s); i++) {
        json_array_append_new(layers, json_string(stack_layer_digest(s, i)->hex));
        json_array_append_new(images, json_integer(s->image_of[i]));
    }
    json_auto_t *note = json_pack("{s:i, s:o, s:o, s:o}", "format", NOTE_FORMAT, "config",
                                  image_config_to_json(stack_config(s)), "layers", layers, "images", images);
    char *text = json_dumps(note, JSON_COMPACT);
    if (!text) abort();
    return text;
}

/* Pins those without data too, which a new image needs. No sandbox does, so one that cannot be read is passed over. */
static void hold_recalled(struct stack *s, struct mounts *mounts) {
    s->mounts = must_realloc(s->mounts, (s->mount_count + s->recalled_count + 1) * sizeof(struct layer_mount *));
    for (size_t i = 0; i < s->recalled_count; i++) {
        struct layer_mount *layer = s->mounts[s->mount_count++] = mounts_hold(mounts, &s->recalled_layers[i]);
        layer_mount_adopt(mounts, layer, &(dsec_error){0});
    }
}

int stack_recall(struct stack *s, struct mounts *mounts, const char *note, dsec_error *err) {
    json_auto_t *json = json_loads(note, 0, NULL);
    json_t *config = NULL, *layers = NULL, *images = json_object_get(json, "images");
    int format;
    bool is_whole =
        json_unpack(json, "{s:i, s:o, s:o}", "format", &format, "config", &config, "layers", &layers) == 0 &&
        format == NOTE_FORMAT && json_array_size(layers) < STACK_LAYERS_MAX &&
        image_config_from_json(&s->shown.config, config);
    s->recalled_layers = must_calloc(json_array_size(layers) + 1, sizeof *s->recalled_layers);
    while (is_whole && s->recalled_count < json_array_size(layers)) {
        const char *hex = json_string_value(json_array_get(layers, s->recalled_count));
        s->image_of[s->recalled_count] = (uint8_t)json_integer_value(json_array_get(images, s->recalled_count));
        is_whole = hex && digest_parse_hex(&s->recalled_layers[s->recalled_count++], hex);
    }
    if (!is_whole) return error_set(err, -EBADMSG, "the note of its images is damaged, or of a later format");
    hold_recalled(s, mounts);
    s->shown.note = must_strdup(note);
    return 0;
}
