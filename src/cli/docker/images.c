/* `pull`, `images`, `rmi`, `tag` and `build`. */
#include "base/image_spelling.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/building.h"
#include "cli/docker/docker.h"
#include "cli/logins.h"
#include "cli/table.h"

#include <fnmatch.h>

json_t *inspect_image(const dsec_image *image) {
    struct image_facts facts = {image->name,
                                image->digest,
                                image->source,
                                image->cwd,
                                image->user,
                                strings_of(image->env),
                                strings_of(image->entrypoint),
                                strings_of(image->cmd),
                                strings_of(image->labels),
                                image->size_bytes,
                                image->created_unix_ms};
    return image_inspect(&docker_pool, &facts);
}

/* The spelling that the store has already, if any, so that the old image does not stay beside the new one. */
static const char *stored_name(dsec_client *client, const char *name) {
    struct image_spelling other;
    bool has_other = image_spell_otherwise(&other, name) && dsec_image_inspect(NULL, client, name, NULL) == -ENOENT &&
                     dsec_image_inspect(NULL, client, other.text, NULL) == 0;
    return has_other ? pool_text(&docker_pool, "%s", other.text) : name;
}

int pull_image(dsec_image **out, const struct invocation *call, const char *reference, dsec_error *err) {
    dsec_pull_opts opts = DSEC_PULL_OPTS_INIT;
    struct login *logins = NULL;
    opts.platform = call->options.platform;
    opts.name = stored_name(call->client, reference);
    int code = logins_fill(&opts, &logins, reference, err);
    if (code >= 0) code = dsec_image_pull(out, call->client, reference, &opts, err);
    logins_free(logins);
    return code;
}

static int run_pull(const struct invocation *call) {
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    if (pull_image(&image, call, call->operands.items[0], &err) < 0) return daemon_failed(call, &err);
    const char *name = image_full_name(&docker_pool, image->name), *digest = strrchr(image->source, '@');
    if (!call->options.quiet)
        printf("Digest: %s\nStatus: Downloaded newer image for %s\n", digest ? digest + 1 : image->digest, name);
    puts(name);
    return 0;
}

static const struct flag pull_flags[] = {
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only its name"},
    {"platform", 0, FLAG_TEXT, OPTION(platform), "OS/ARCH", "Default: the node's"},
    {0},
};

const struct verb docker_pull = {"pull", "REFERENCE",  "Pull an image",       NULL,           1,
                                 1,      {pull_flags}, .has_no_result = true, .run = run_pull};

static int run_images(const struct invocation *call) {
    const struct options *o = &call->options;
    const char *wanted = call->operands.count ? call->operands.items[0] : NULL;
    AUTO_RESULT dsec_images *images = NULL;
    struct table table = {0};
    dsec_error err;
    if (dsec_image_list(&images, call->client, &err) < 0) return daemon_failed(call, &err);
    if (!o->quiet && !o->format) TABLE_ROW(&table, "REPOSITORY", "TAG", "IMAGE ID", "CREATED", "SIZE");
    for (size_t i = 0; i < images->count; i++) {
        const dsec_image *image = images->items[i];
        const char *name = image_full_name(&docker_pool, image->name), *tag = image_tag_of(name) + 1;
        const char *repository = pool_copy(&docker_pool, name, (size_t)(tag - 1 - name));
        if ((!o->all && text_starts_with(name, DSEC_BUILD_CACHE_PREFIX)) || !*image->digest ||
            (wanted && fnmatch(wanted, *image_tag_of(wanted) ? name : repository, 0) != 0))
            continue;
        const char *id = o->none ? image->digest : pool_text(&docker_pool, "%.12s", image->digest + strlen("sha256:"));
        struct quantity_text created = format_time(image->created_unix_ms), size = format_size(image->size_bytes);
        json_auto_t *row = json_pack("{s:s, s:s, s:s, s:s, s:s}", "Repository", repository, "Tag", tag, "ID", id,
                                     "CreatedAt", created.text, "Size", size.text);
        if (o->quiet)
            puts(id);
        else if (!o->format)
            TABLE_ROW(&table, repository, tag, id, created.text, size.text);
        else if (format_print(o->format, row, &err) < 0)
            return verb_failed(call, &err);
    }
    table_print(&table);
    return 0;
}

static const struct flag images_flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Those of the build cache too"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only ids"},
    {"format", 0, FLAG_TEXT, OPTION(format), "TEMPLATE", "Such as {{.Repository}}:{{.Tag}}, or json"},
    {"no-trunc", 0, FLAG_SWITCH, OPTION(none), NULL, "Print whole ids"},
    {0},
};

const struct verb docker_images = {"images",       "[REPOSITORY[:TAG]]",  "List images",    NULL, 0, 1,
                                   {images_flags}, .has_no_result = true, .run = run_images};

static int remove_one(const struct invocation *call, const char *reference, dsec_error *err) {
    AUTO_RESULT dsec_image *image = NULL;
    int code = find_image(&image, call->client, reference, err);
    if (code == -ENOENT && call->options.force) return 0;
    if (code < 0 || dsec_image_remove(call->client, image->name, err) < 0) return error_code(err);
    printf("Untagged: %s\n", image_full_name(&docker_pool, image->name));
    return 0;
}

static int run_rmi(const struct invocation *call) {
    return for_each_operand(call, remove_one);
}

static const struct flag rmi_flags[] = {
    {"force", 'f', FLAG_SWITCH, OPTION(force), NULL, "One that is missing is no error"},
    {0},
};

const struct verb docker_rmi = {"rmi",      "IMAGE...",  "Remove images",       NULL,          1,
                                ANY_NUMBER, {rmi_flags}, .has_no_result = true, .run = run_rmi};

static int run_tag(const struct invocation *call) {
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    if (find_image(&image, call->client, call->operands.items[0], &err) < 0 ||
        dsec_image_tag(NULL, call->client, image->name, stored_name(call->client, call->operands.items[1]), &err) < 0)
        return daemon_failed(call, &err);
    return 0;
}

const struct verb docker_tag = {
    "tag", "IMAGE NAME", "Give an image another name", NULL, 2, 2, .has_no_result = true, .run = run_tag};

static int run_build(const struct invocation *call) {
    const struct options *o = &call->options;
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    bool has_network;
    char unnamed[] = "unnamed:000000000000";
    random_hex(unnamed + strlen("unnamed:"), 12);
    if (container_network(&has_network, o->network, &err) < 0 || container_check_platform(o->platform, &err) < 0)
        return verb_failed(call, &err);
    int status = building_run(&image, call, call->operands.items[0],
                              o->names.count ? stored_name(call->client, o->names.items[0]) : unnamed, has_network);
    for (size_t i = 1; status == 0 && i < o->names.count; i++)
        if (dsec_image_tag(NULL, call->client, image->name, stored_name(call->client, o->names.items[i]), &err) < 0)
            status = daemon_failed(call, &err);
    if (status == 0 && o->quiet) puts(image->digest);
    if (status == 0 && !o->quiet) printf("Successfully built %.12s\n", image->digest + strlen("sha256:"));
    return status;
}

static const struct flag docker_build_flags[] = {
    {"tag", 't', FLAG_LIST, OPTION(names), "NAME", "Its name; repeats"},
    {"network", 0, FLAG_TEXT, OPTION(network), "default|none", "The open internet, or loopback only"},
    {"platform", 0, FLAG_TEXT, OPTION(platform), "OS/ARCH", "Only the node's own"},
    {"progress", 0, FLAG_TEXT, OPTION(type), "KIND", "It is always plain"},
    {"rm", 0, FLAG_SWITCH, OPTION(remove), NULL, "Its sandboxes are always removed"},
    {"force-rm", 0, FLAG_SWITCH, OPTION(remove), NULL, "The same"},
    {"load", 0, FLAG_SWITCH, OPTION(start), NULL, "The image always goes to the store"},
    {0},
};

const struct verb docker_build = {"build",
                                  "CONTEXT",
                                  "Make an image from a Dockerfile",
                                  NULL,
                                  1,
                                  1,
                                  {build_flags, docker_build_flags},
                                  .has_no_result = true,
                                  .run = run_build};
