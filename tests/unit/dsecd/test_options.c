#include "base/fd.h"
#include "base/memory.h"
#include "dsecd/options.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define PARSE(...) parse((char *[]){"dsecd", __VA_ARGS__, NULL})
#define BOM "\xef\xbb\xbf"

static struct options options;
static dsec_error err;

static int parse(char *const *argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    options_fini(&options);
    return options_parse(&options, argc, argv, &err);
}

static int parse_file(const char *text) {
    put_file("d.conf", text);
    return PARSE("--config", "d.conf");
}

static void flags_take_either_form_and_the_last_wins(void **state) {
    (void)state;
    assert_works(PARSE("-h"));
    assert_string_equal(options.state_dir, "/var/lib/dsec");
    assert_true(options.help && !options.purge && !options.listen && options.keep_ended_s == 3600);
    assert_works(PARSE("--state-dir", "/a", "--purge", "--state-dir=/b=c", "--keep-ended=0", "--listen", "[::1]:0"));
    assert_string_equal(options.state_dir, "/b=c");
    assert_true(options.purge && options.keep_ended_s == 0);
}

static void a_bad_flag_is_refused_by_name(void **state) {
    (void)state;
    assert_refused(PARSE("--state"), -EINVAL, "unknown option --state");
    assert_refused(PARSE("start"), -EINVAL, "unexpected argument \"start\"");
    assert_refused(PARSE("--http=x"), -EINVAL, "--http: \"x\" is not HOST:PORT");
    assert_refused(PARSE("--run-code-image=x"), -EINVAL, "needs --http");
    assert_refused(PARSE("--purge=no"), -EINVAL, "takes no value");
    assert_refused(PARSE("--state-dir"), -EINVAL, "needs a value");
    assert_refused(PARSE("--state-dir="), -EINVAL, "needs a value");
    assert_refused(PARSE("--tls-key=k"), -EINVAL, "go together");
    assert_refused(PARSE("--tls-key=k", "--tls-cert=c"), -EINVAL, "is for --listen");
    char *numbers[] = {"0", "100001", "-1", "1.5", "1k", "18446744073709551617"};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        assert_refused(PARSE("--max-sandboxes", numbers[i]), -EINVAL, "from 1 to 100000");
    char *addresses[] = {"7070", "localhost:", "localhost:65536", "[::1]", "unix:1"};
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        assert_refused(PARSE("--listen", addresses[i]), -EINVAL, "not HOST:PORT");
}

static void a_size_takes_the_usual_suffixes(void **state) {
    (void)state;
    static const struct {
        char *text;
        uint64_t bytes;
    } sizes[] = {{"4M", 4 * MIB},   {"4096k", 4 * MIB}, {"4194305", 4 * MIB + 1}, {"2g", 2 * GIB},  {"2GB", 2 * GIB},
                 {"2GiB", 2 * GIB}, {"3T", 3072 * GIB}, {"1.5G", 1536 * MIB},     {"8Mi", 8 * MIB}, {"8 MB", 8 * MIB}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_works(PARSE("--cache-size", sizes[i].text));
        assert_int_equal(options.cache_bytes, sizes[i].bytes);
    }
    char *wrong[] = {"0", "4095K", "1025T", "G", "1,5G", "-8M", "8X", "8MM", "8388608iB", "18014398509481992K"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_refused(PARSE("--cache-size", wrong[i]), -EINVAL, "from 4M to 1024T");
}

static void image_settings_have_defaults_and_can_be_in_the_file(void **state) {
    (void)state;
    assert_works(PARSE("-h"));
    assert_true(!options.store && !options.cache_bytes && options.pull_on_create);
    assert_true(options.store_patience_s == 60 && options.keep_mounted_s == 300);
    assert_works(parse_file("store = s3://b/p\npull-on-create = off\ncache-size = 1G\nkeep-mounted = 0\n"));
    assert_string_equal(options.store, "s3://b/p");
    assert_true(!options.pull_on_create && options.cache_bytes == GIB && options.keep_mounted_s == 0);
    assert_refused(PARSE("--pull-on-create=maybe"), -EINVAL, "neither on nor off");
    assert_refused(PARSE("--store-patience=0"), -EINVAL, "from 1s to 1d");
}

static void assert_in_cwd(const char *text, const char *scheme, const char *name) {
    char cwd[PATH_MAX], expected[2 * PATH_MAX];
    assert_non_null(getcwd(cwd, sizeof cwd));
    snprintf(expected, sizeof expected, "%s%s/%s", scheme, cwd, name);
    assert_string_equal(text, expected);
}

static void machine_settings_reach_the_backends(void **state) {
    (void)state;
    assert_works(PARSE("-h"));
    struct vm_settings vm = options_vm(&options);
    assert_string_equal(vm.monitor, "qemu");
    assert_true(!vm.kernel && !vm.monitor_program && !vm.boots_cold && !vm.keeps_memory);
    assert_true(vm.accelerator == VM_ACCELERATOR_PROBE && vm.layers == VM_LAYERS_CHEAPEST);
    assert_works(parse_file("vm-monitor = firecracker\nvm-accelerator = none\nvm-layers = pmem\nvm-cold-boot = on\n"));
    vm = options_vm(&options);
    assert_string_equal(vm.monitor, "firecracker");
    assert_true(vm.accelerator == VM_ACCELERATOR_NONE && vm.layers == VM_LAYERS_PMEM && vm.boots_cold);
    assert_works(PARSE("--vm-accelerator=kvm", "--vm-layers=block", "--vm-keep-memory", "--vm-kernel=k"));
    vm = options_vm(&options);
    assert_true(vm.accelerator == VM_ACCELERATOR_KVM && vm.layers == VM_LAYERS_BLOCK && vm.keeps_memory);
    assert_in_cwd(vm.kernel, "", "k");
    assert_refused(PARSE("--vm-layers=pme"), -EINVAL, "is not one of cheapest|pmem|block");
    assert_refused(PARSE("--vm-accelerator=kvm|none"), -EINVAL, "is not one of");
}

static void relative_paths_become_absolute(void **state) {
    (void)state;
    assert_works(PARSE("--store=dir:a/b", "--registry-auth=auth.json"));
    assert_in_cwd(options.store, "dir:", "a/b");
    assert_in_cwd(options.registry_auth, "", "auth.json");
    assert_works(PARSE("--store=3fs:c"));
    assert_in_cwd(options.store, "3fs:", "c");
    assert_works(PARSE("--store=dir:/d"));
    assert_string_equal(options.store, "dir:/d");
}

static void credentials_are_where_docker_keeps_them(void **state) {
    (void)state;
    setenv("HOME", "/home/someone", 1);
    setenv("DOCKER_CONFIG", "/docker", 1);
    assert_works(PARSE("-h"));
    assert_string_equal(options.registry_auth, "/docker/config.json");
    unsetenv("DOCKER_CONFIG");
    assert_works(PARSE("-h"));
    assert_string_equal(options.registry_auth, "/home/someone/.docker/config.json");
}

static void flags_win_over_the_file_wherever_they_stand(void **state) {
    (void)state;
    put_file("d.conf", "max-sandboxes = 1\nkeep-ended = 2\nstate-dir = /file\n");
    assert_works(PARSE("--max-sandboxes=8", "--config=d.conf", "--keep-ended=9"));
    assert_true(options.max_sandboxes == 8 && options.keep_ended_s == 9);
    assert_string_equal(options.state_dir, "/file");
}

static const char *either(const char *one, const char *other) {
    return random_below(2) ? one : other;
}

static void a_file_means_the_same_however_it_was_saved(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        const char *end = either("\n", "\r\n"), *quote = either("", either("\"", "'"));
        char text[1024], *at = stpcpy(text, either("", BOM));
        at += sprintf(at, "%s%s", either("[dsecd]", either("", "# keep-ended = 1")), end);
        at += sprintf(at, "%smax-sandboxes%s12%s%s", either("", "  "), either("=", " = "), either("", " ; few"), end);
        at += sprintf(at, "%s %0*d%s%s", either("#", " ;"), (int)random_below(500), 0, end, either("", end));
        sprintf(at, "%sstate-dir = %s/my d\xc3\xa9#1%s%s%s", either("", "\t"), quote, quote, either("", " "),
                either("", end));
        assert_works(parse_file(text));
        assert_true(options.max_sandboxes == 12 && options.keep_ended_s == 3600);
        assert_string_equal(options.state_dir, "/my d\xc3\xa9#1");
    }
}

static void a_bad_file_is_refused_with_its_line(void **state) {
    (void)state;
    assert_refused(PARSE("--config=missing.conf"), -ENOENT, "missing.conf");
    assert_refused(parse_file("# one\r\n\r\nkeep-ended = soon\r\n"), -EINVAL, "d.conf, line 3: --keep-ended: \"soon\"");
    assert_refused(parse_file("\nkeep-ended\n"), -EINVAL, "line 2: expected NAME = VALUE");
    assert_refused(parse_file("colour = red\nsize = 1\n"), -EINVAL, "line 1: unknown option --colour");
    assert_refused(parse_file("[other]\nkeep-ended = 1\n"), -EINVAL, "unknown section [other]");
    assert_refused(parse_file("purge = no\n"), -EINVAL, "can only be a flag");
    assert_refused(parse_file("config = d.conf\n"), -EINVAL, "can only be a flag");
    assert_refused(parse_file("state-dir = \"\"\n"), -EINVAL, "needs a value");
    char text[6000];
    snprintf(text, sizeof text, "state-dir = /%05000d\n", 0);
    assert_refused(parse_file(text), -EINVAL, "longer than");
    AUTO_FD int fd = open("utf16.conf", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(fd_write_all(fd, "\xff\xfe#\0\n\0", 6), 0);
    assert_refused(PARSE("--config=utf16.conf"), -EINVAL, "save it as UTF-8");
}

static void comments_quotes_and_flags_never_end_up_in_a_value(void **state) {
    (void)state;
    assert_works(parse_file("state-dir = /srv/a b # big disk\ntls-cert = \"/c #1\" # ours\ntls-key=k\nlisten=unix1:7"));
    assert_string_equal(options.state_dir, "/srv/a b");
    assert_string_equal(options.tls_cert, "/c #1");
    assert_refused(parse_file("state-dir = \"/a ;b\"\n"), -EINVAL, "unmatched quotes");
    assert_refused(parse_file("oops\nkeep-ended = soon\n"), -EINVAL, "line 1: expected NAME = VALUE");
    assert_refused(PARSE("--state-dir", "--purge"), -EINVAL, "needs a value");
    char text[400];
    snprintf(text, sizeof text, BOM "# %0300d\n", 0);
    assert_works(parse_file(text));
}

static void cluster_settings_must_go_together(void **state) {
    (void)state;
    assert_refused(PARSE("--gossip=:7"), -EINVAL, "needs --cluster-key");
    assert_refused(PARSE("--cluster-key=k"), -EINVAL, "--cluster-key needs --gossip or --join");
    assert_refused(PARSE("--front-only"), -EINVAL, "--front-only needs --gossip or --join");
    assert_refused(PARSE("--cluster-key=k", "--join=a:1", "--front-only", "--cloud"), -EINVAL, "not for --front-only");
    assert_refused(PARSE("--cluster-key=k", "--join=a:1,b"), -EINVAL, "--join: \"b\" is not HOST:PORT");
    assert_refused(PARSE("--cluster-key=k", "--join=http://a:1"), -EINVAL, "not HOST:PORT");
    assert_refused(PARSE("--node-labels==x"), -EINVAL, "--node-labels");
    assert_refused(PARSE("--move-records=to-etcd"), -EINVAL, "needs --etcd");
    assert_refused(PARSE("--etcd=http://a", "--move-records=away"), -EINVAL, "neither to-etcd nor to-sqlite");
    assert_refused(PARSE("--etcd=http://a", "--etcd-key=k"), -EINVAL, "go together");
}

static void a_list_grows_when_repeated_and_flags_replace_the_files(void **state) {
    (void)state;
    put_file("d.conf", "cluster-key = k\njoin = a:1\njoin = b:2\nnode-labels = x=1\nfront-only = on\ncloud = off\n");
    assert_works(PARSE("--config=d.conf", "--node-labels=y=2", "--node-labels", "z=3"));
    assert_string_equal(options.join, "a:1,b:2");
    assert_string_equal(options.node_labels, "y=2,z=3");
    assert_true(options.front_only && !options.cloud && options.cloud_above_percent == 80);
    assert_works(PARSE("--front-only=off", "--config=d.conf"));
    assert_false(options.front_only);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(flags_take_either_form_and_the_last_wins),
        scratch_test(a_bad_flag_is_refused_by_name),
        scratch_test(a_size_takes_the_usual_suffixes),
        scratch_test(image_settings_have_defaults_and_can_be_in_the_file),
        scratch_test(relative_paths_become_absolute),
        scratch_test(machine_settings_reach_the_backends),
        scratch_test(credentials_are_where_docker_keeps_them),
        scratch_test(flags_win_over_the_file_wherever_they_stand),
        scratch_test(a_file_means_the_same_however_it_was_saved),
        scratch_test(a_bad_file_is_refused_with_its_line),
        scratch_test(comments_quotes_and_flags_never_end_up_in_a_value),
        scratch_test(cluster_settings_must_go_together),
        scratch_test(a_list_grows_when_repeated_and_flags_replace_the_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
