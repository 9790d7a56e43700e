/* Archives are held in memory. Their JSON is written with ' for ". */
#include "base/memory.h"
#include "base/text.h"
#include "oci/config.h"
#include "oci/resolve.h"
#include "unit/base/support.h"
#include "unit/oci/mutate.h"

#include <stdio.h>
#include <string.h>

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define ROOTFS "'rootfs': {'diff_ids': ['sha256:" HEX "']}"
#define LAYER "{'mediaType': 'application/vnd.oci.image.layer.v1.tar+zstd', 'digest': 'sha256:" HEX "', 'size': 7}"
#define ON(architecture, variant) \
    "'platform': {'os': 'linux', 'architecture': '" architecture "', 'variant': '" variant "'}"
#define TAGGED(name) "'annotations': {'org.opencontainers.image.ref.name': '" name "'}"

static json_t *contents, *texts;
static struct oci_image image;
static dsec_error err;

static int read_member(char **out, size_t *size, struct oci_files *unused, const char *path, size_t max,
                       dsec_error *problem) {
    (void)unused;
    json_t *file = json_object_get(contents, path);
    *size = json_string_length(file);
    if (!file || *size > max) return error_set(problem, file ? -E2BIG : -ENOENT, "cannot read");
    *out = must_copy(json_string_value(file), *size);
    return 0;
}

static struct oci_files files = {read_member};

static int enter(void **state) {
    (void)state;
    contents = json_object();
    texts = json_array();
    return 0;
}

static int leave(void **state) {
    (void)state;
    json_decref(contents);
    json_decref(texts);
    oci_image_fini(&image);
    return 0;
}

/* Lasts until the case ends. */
__attribute__((format(printf, 1, 2))) static const char *text(const char *format, ...) {
    AUTO_FREE char *made = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&made, format, arguments) < 0) abort();
    va_end(arguments);
    for (char *quote = made; (quote = strchr(quote, '\''));) *quote = '"';
    json_t *kept = json_string_nocheck(made);
    json_array_append_new(texts, kept);
    return json_string_value(kept);
}

static void put(const char *path, const char *content) {
    json_object_set_new(contents, path, json_string_nocheck(text("%s", content)));
}

static const char *path_of(const char *content) {
    struct digest digest;
    digest_of_bytes(&digest, text("%s", content), strlen(content));
    return text("blobs/sha256/%s", digest.hex);
}

/* These three store a blob, and give the members of its descriptor. */
static const char *blob(const char *content) {
    put(path_of(content), content);
    return text("'digest': 'sha256:%s', 'size': %zu", strrchr(path_of(content), '/') + 1, strlen(content));
}

static const char *with_config(const char *config) {
    return blob(text("{'config': {%s}, 'layers': [" LAYER "]}", blob(config)));
}

static const char *with_user(const char *user) {
    return with_config(text("{'config': {'User': '%s'}, " ROOTFS "}", user));
}

static void put_index(const char *entries) {
    put("oci-layout", "{'imageLayoutVersion': '1.0.0'}");
    put("index.json", text("{'manifests': [%s]}", entries));
}

static int resolve(const char *platform, const char *tag, const char *name) {
    oci_image_fini(&image);
    return oci_files_resolve(&image, &files, platform, tag, name, &err);
}

static int resolve_only(const char *descriptor) {
    put_index(text("{%s}", descriptor));
    return resolve("linux/amd64", "", "");
}

static void assert_picks(const char *platform, const char *tag, const char *name, const char *user) {
    assert_works(resolve(platform, tag, name));
    assert_string_equal(image.user, user);
}

static const char *joined(const struct oci_words *words) {
    const char *all = "";
    for (size_t i = 0; i < words->count; i++) all = text("%s<%s>", all, words->items[i]);
    return all;
}

static const char full_config[] = "{'os': 'linux', 'architecture': 'amd64', 'history': [{'comment': '\\u0000'}], "
                                  "'config': {'Env': ['A=1', 'B', '=c', 'C=', 'A=2=3'], 'WorkingDir': 'app', "
                                  "'user': '1:2', 'Entrypoint': 'run it', 'Cmd': ['a', '']}, " ROOTFS "}";

static void the_config_is_read_as_docker_reads_it(void **state) {
    (void)state;
    assert_works(resolve_only(with_config(full_config)));
    assert_string_equal(joined(&image.env), "<A=2=3><C=>");
    assert_string_equal(joined(&image.entrypoint), "<run it>");
    assert_string_equal(joined(&image.cmd), "<a><>");
    assert_string_equal(image.cwd, "/app");
    assert_string_equal(image.user, "1:2");
    assert_int_equal(image.layer_count, 1);
    assert_int_equal(image.layers[0].size_bytes, 7);
    assert_string_equal(image.layers[0].diff_id.hex, HEX);
    assert_string_equal(image.layers[0].path, "blobs/sha256/" HEX);

    assert_works(resolve_only(with_config("{'config': {'Env': null, 'User': null, 'Entrypoint': ['']}, " ROOTFS "}")));
    assert_int_equal(image.env.count + image.entrypoint.count + strlen(image.user) + strlen(image.cwd), 0);
    const char *empty = blob("{'config': null, 'rootfs': {'diff_ids': null}}");
    assert_works(resolve_only(blob(text("{'config': {%s}, 'layers': null}", empty))));
    assert_int_equal(image.layer_count, 0);
}

static void what_is_no_usable_image_is_refused_by_name(void **state) {
    (void)state;
    assert_refused(resolve_only(with_config("{'rootfs': {}}")), -EINVAL, "1 layers, but its config has 0");
    assert_refused(resolve_only(with_config("{'rootfs': {'diff_ids': ['md5:0']}}")), -EINVAL, "diff_id of layer 1");
    assert_refused(resolve_only(with_config("{'config': {'Cmd': [1]}, " ROOTFS "}")), -EINVAL, "Cmd");
    assert_refused(resolve_only(with_user("root\\u0000x")), -EINVAL, "User");
    assert_refused(resolve_only(with_config("{'os': 'windows', " ROOTFS "}")), -ENOENT, "windows");
    assert_refused(resolve_only(with_config("{'architecture': 's390x', " ROOTFS "}")), -ENOENT,
                   "s390x, not linux/amd64");
    assert_refused(resolve_only(blob("{'schemaVersion': 1, 'fsLayers': []}")), -EINVAL, "schema 1");
    assert_refused(resolve_only(blob("{'config': {'mediaType': 'a/helm'}}")), -EINVAL,
                   "not a container image, but a/helm");
    assert_refused(resolve_only(blob("{'layers': [{'mediaType': 'a/signature'}]}")), -EINVAL, "a/signature");
    assert_refused(resolve_only(blob("{'layers': [], 'manifests': []}")), -EINVAL, "both");
}

static void digests_and_sizes_are_checked(void **state) {
    (void)state;
    const char *manifest = with_config(full_config);
    assert_refused(resolve_only(text("%s0", manifest)), -EINVAL, "stated for it");
    assert_refused(resolve_only(text("%s000000", manifest)), -E2BIG, "limit");
    assert_refused(resolve_only("'digest': 'sha256:../../x', 'size': 1"), -EINVAL, "not a SHA-256 digest");
    put(path_of(full_config), "{}");
    assert_refused(resolve_only(manifest), -EINVAL, "does not match its digest");
    json_object_del(contents, path_of(full_config));
    assert_refused(resolve_only(manifest), -EINVAL, "lacks blobs/sha256/");
}

static int resolve_with_layers(int count) {
    const char *ids = "'sha256:" HEX "'", *layers = LAYER;
    for (int i = 1; i < count; i++) {
        ids = text("%s, 'sha256:" HEX "'", ids);
        layers = text("%s, " LAYER, layers);
    }
    const char *config = blob(text("{'rootfs': {'diff_ids': [%s]}}", ids));
    return resolve_only(blob(text("{'config': {%s}, 'layers': [%s]}", config, layers)));
}

static void layers_nesting_and_breadth_are_bounded(void **state) {
    (void)state;
    assert_works(resolve_with_layers(OCI_LAYERS_MAX));
    assert_refused(resolve_with_layers(OCI_LAYERS_MAX + 1), -E2BIG, "129 layers");
    const char *nested = with_user("u"), *wide = with_config("{'os': 'plan9'}");
    for (int depth = 1; depth < OCI_INDEX_DEPTH_MAX; depth++) {
        nested = blob(text("{'manifests': [{%s}]}", nested));
        wide = blob(text("{'manifests': [{%s}, {%s}, {%s}, {%s}]}", wide, wide, wide, wide));
    }
    assert_works(resolve_only(nested));
    assert_refused(resolve_only(blob(text("{'manifests': [{%s}]}", nested))), -E2BIG, "nested");
    assert_refused(resolve_only(wide), -E2BIG, "first 32");
}

static void the_nearest_platform_that_is_present_is_picked(void **state) {
    (void)state;
    const char *index = text(
        "{'manifests': [{%s, 'annotations': {'vnd.docker.reference.type': 'attestation-manifest'}},"
        "{%s, " ON("amd64", "v3") "}, {%s, " ON("amd64", "") "}, {%s, " ON(
            "arm", "v5") "},"
                         "{%s, " ON("arm", "v6") "}, {'digest': 'sha256:" HEX "', 'size': 1, " ON("arm", "v7") "}]}",
        with_user("attestation"), with_user("v3"), with_user("v1"), with_user("v5"), with_user("v6"));
    put_index(text("{%s}", blob(index)));
    assert_picks("linux/amd64", "", "", "v1");
    assert_picks("linux/amd64/v4", "", "", "v3");
    assert_picks("linux/arm/v5", "", "", "v5");
    assert_picks("linux/arm/v7", "", "", "v6");
    assert_refused(resolve("linux/arm64", "", ""), -ENOENT,
                   "linux/arm64, only for linux/amd64/v3, linux/amd64, linux/arm/v5");
}

static void tags_are_compared_as_references(void **state) {
    (void)state;
    put_index(text("{%s, " TAGGED("v1") "}, {%s, " TAGGED(
                       "a.test/b:v1") "},"
                                      "{%s, 'annotations': {'io.containerd.image.name': 'docker.io/library/c:latest'}}",
                   with_user("a"), with_user("b"), with_user("c")));
    assert_picks("", "v1", "c", "a");
    assert_picks("", "a.test/b:v1", "", "b");
    assert_picks("", "", "c", "c");
    assert_picks("", "latest", "", "c");
    assert_picks("", "", "mine:v1", "a");
    assert_refused(resolve("", "", "mine"), -EINVAL, "v1, a.test/b:v1, docker.io/library/c:latest");
    assert_refused(resolve("", "v2", "c"), -ENOENT, "no image tagged v2");
    put_index(text("{%s, " TAGGED("v1") "}, {%s, " TAGGED("v2") "}", with_user("a"), with_user("a")));
    assert_picks("", "", "mine", "a");
}

static void put_saved(const char *config_path, const char *layer_path) {
    put("manifest.json", text("[{'Config': '%s', 'RepoTags': null, 'Layers': ['%s']}]", config_path, layer_path));
}

static void manifest_json_serves_where_the_index_is_absent_or_incomplete(void **state) {
    (void)state;
    blob(full_config);
    put_saved(path_of(full_config), "./1/layer.tar");
    assert_picks("amd64", "", "x", "1:2");
    assert_string_equal(image.layers[0].path, "1/layer.tar");
    assert_false(image.layers[0].has_digest);
    assert_non_null(strstr(path_of(full_config), image.origin.hex));
    assert_works(resolve_only("'digest': 'sha256:" HEX "', 'size': 1"));
    put("index.json", "{'manifests': null}");
    assert_picks("amd64", "", "x", "1:2");

    put_saved(path_of(full_config), "1/../../layer.tar");
    assert_refused(resolve("amd64", "", ""), -EINVAL, "escapes");
    put_saved("/config.json", "layer.tar");
    assert_refused(resolve("amd64", "", ""), -EINVAL, "escapes");
    put(HEX ".json", full_config);
    put_saved(HEX ".json", "layer.tar");
    assert_refused(resolve("amd64", "", ""), -EINVAL, "does not match its digest");
}

static void the_index_serves_only_for_what_manifest_json_lacks(void **state) {
    (void)state;
    blob(full_config);
    put_saved(path_of(full_config), "layer.tar");
    put_index(text("{%s, " ON("amd64", "") "}, {%s, " ON("amd64", "v3") "}, {%s, " ON("arm64", "") "}",
                   with_user("out of order"), with_user("v3"), with_user("arm")));
    assert_picks("linux/amd64", "", "", "1:2");
    assert_picks("linux/amd64/v3", "", "", "v3");
    assert_picks("linux/arm64", "", "", "arm");
}

static void a_root_filesystem_with_such_names_is_no_image(void **state) {
    (void)state;
    put("manifest.json", "{'name': 'a web app'}");
    put("index.json", "{'manifests': [{'digest': 'sha256:" HEX "'}]}");
    put("oci-layout", "notes");
    put("repositories", "{'main': {'url': 'x'}}");
    assert_false(oci_files_hold_image(&files));
    put("repositories", "{'debian': {'12': '" HEX "'}}");
    assert_true(oci_files_hold_image(&files));
    json_object_clear(contents);
    put("index.json", text("{'manifests': [{%s}]}", with_user("u")));
    assert_true(oci_files_hold_image(&files));
}

/* Each is mutated before its digest is taken, so that the damage reaches the parser. */
static void mutated_documents_give_a_sound_image_or_a_clean_refusal(void **state) {
    int accepted = 0;
    for (int round = 0; round < 4000; round++) {
        leave(state);
        enter(state);
        const char *document = text("%s", full_config);
        for (int level = 0; level < 4; level++) {
            AUTO_FREE char *changed = level == round % 4 ? mutate(document) : must_strdup(document);
            if (level == 0) document = text("{'config': {%s}, 'layers': [" LAYER "]}", blob(changed));
            if (level == 1)
                document = text("{'manifests': [{%s, " ON("amd64", "") ", " TAGGED("a:1") "}]}", blob(changed));
            if (level == 2) put("index.json", changed);
            if (level == 2) document = text("[{'Config': 'c', 'RepoTags': ['a:1'], 'Layers': ['x/y']}]");
            if (level == 3) put("manifest.json", changed);
        }
        put("c", full_config);
        json_object_del(contents, round % 4 == 3 ? "index.json" : "manifest.json");
        int code = resolve("amd64", "a:1", "");
        if (code < 0) {
            assert_true(code == -EINVAL || code == -ENOENT || code == -E2BIG);
            assert_int_equal(code, err.code);
            assert_true(*err.message && text_is_clean(err.message, strlen(err.message)) &&
                        !strpbrk(err.message, "\n\x1b"));
            continue;
        }
        accepted++;
        assert_true(!*image.cwd || *image.cwd == '/');
        for (size_t i = 0; i < image.env.count; i++) assert_true(strchr(image.env.items[i], '=') > image.env.items[i]);
        for (size_t i = 0; i < image.layer_count; i++) assert_int_not_equal(*image.layers[i].path, '/');
    }
    assert_in_range(accepted, 100, 3900);
}

#define archive_test(function) cmocka_unit_test_setup_teardown(function, enter, leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        archive_test(the_config_is_read_as_docker_reads_it),
        archive_test(what_is_no_usable_image_is_refused_by_name),
        archive_test(digests_and_sizes_are_checked),
        archive_test(layers_nesting_and_breadth_are_bounded),
        archive_test(the_nearest_platform_that_is_present_is_picked),
        archive_test(tags_are_compared_as_references),
        archive_test(manifest_json_serves_where_the_index_is_absent_or_incomplete),
        archive_test(the_index_serves_only_for_what_manifest_json_lacks),
        archive_test(a_root_filesystem_with_such_names_is_no_image),
        archive_test(mutated_documents_give_a_sound_image_or_a_clean_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
