/* Importing and looking after images. Each is stacked on the test's image to be looked at. */
#include "support.h"

#include <fcntl.h>
#include <locale.h>
#include <unistd.h>

static dsec_image *import(const char *name, const char *path, const dsec_import_opts *opts) {
    dsec_image *imported;
    assert_ok(dsec_image_import(&imported, client, name, path, opts, &err));
    return hold(imported);
}

static const dsec_image *find(const char *name) {
    dsec_images *images;
    assert_ok(dsec_image_list(&images, client, &err));
    hold(images);
    for (size_t i = 0; i < images->count; i++)
        if (strcmp(images->items[i]->name, name) == 0) return images->items[i];
    return NULL;
}

TEST(a_directory_keeps_all_that_a_root_needs) {
    require(setlocale(LC_ALL, "C.UTF-8"));
    local("mkdir -p root/t; ln -s root link; cd root/t; echo data > f; chown 197609:197121 f; chmod 4751 f; ln f hard\n"
          "ln -s $'\\xfe' sym; echo x > $'\\xff\\xc3'; echo y > $'\\xc3\\xa9'$(printf %0200d 0); mknod null c 1 3\n"
          "mkfifo fifo; truncate -s 3000000 sparse; echo z >> sparse; : > acl; touch -d @1000000000 f\n"
          "python3 -c \"import os, socket, struct; os.setxattr('f', 'user.k', b'\\0v')\n"
          "entries = (1, 6, -1), (2, 4, 77), (4, 4, -1), (16, 4, -1), (32, 0, -1)\n"
          "os.setxattr('acl', 'system.posix_acl_access', b'\\2\\0\\0\\0' + b''.join(struct.pack('<HHi', *e) for e in "
          "entries))\n"
          "socket.socket(socket.AF_UNIX).bind('socket')\"");
    import("sdk/directory", "link", NULL);
    sandbox = create(OPTS(dsec_create_opts, .layers = LIST("sdk/directory"), .cwd = "/t"))->id;
    assert_string_equal(output_of("stat -c '%u:%g %a %h %Y' hard; cat f $'\\xff\\xc3' $'\\xc3\\xa9'0*; readlink sym"),
                        "197609:197121 4751 2 1000000000\ndata\nx\ny\n\xfe\n");
    assert_string_equal(output_of("stat -c '%F %t,%T' null fifo; tail -c +3000001 sparse; [ ! -e socket ]"),
                        "character special file 1,3\nfifo 0,0\nz\n");
    assert_string_equal(output_of("python3 -c \"import os; print(os.getxattr('f', 'user.k'),"
                                  " len(os.getxattr('acl', 'system.posix_acl_access')))\""),
                        "b'\\x00v' 44\n");
    assert_ok(dsec_image_remove(client, "sdk/directory", &err));
}

TEST(an_archive_comes_by_path_or_descriptor) {
    local("mkdir root; head -c 1000000 /dev/urandom > root/f; tar -C root -czf root.tgz .");
    const dsec_import_opts *opts = OPTS(dsec_import_opts, .env = LIST("A=1"), .cwd = "/w", .user = "12");
    dsec_image *by_path = import("sdk/path", "root.tgz", opts), *by_descriptor;
    int fd = open("root.tgz", O_RDONLY | O_CLOEXEC);
    assert_ok(dsec_image_import_fd(&by_descriptor, client, "sdk/descriptor", fd, opts, &err));
    hold(by_descriptor);
    assert_int_equal(close(fd), 0);
    assert_string_equal(by_path->digest, by_descriptor->digest);
    const dsec_image *listed = find("sdk/path");
    require(listed);
    assert_string_equal(listed->digest, by_path->digest);
    assert_string_equal(listed->env[0], "A=1");
    assert_string_equal(listed->cwd, "/w");
    assert_string_equal(listed->user, "12");
    assert_true(listed->size_bytes >= 1000000 && listed->created_unix_ms > 0);
    assert_ok(dsec_image_remove(client, "sdk/path", &err));
    assert_ok(dsec_image_remove(client, "sdk/descriptor", &err));
    assert_null(find("sdk/path"));
    assert_refused(dsec_image_remove(client, "sdk/path", &err), ENOENT, "sdk/path");
}

struct steps {
    int count;
    uint64_t upload_total;
};

static void note_step(void *context, const dsec_progress *progress) {
    struct steps *steps = context;
    steps->count++;
    if (strcmp(progress->step, "upload") == 0) steps->upload_total = progress->total_bytes;
}

TEST(an_image_reports_progress_and_can_be_inspected_and_verified) {
    local("mkdir root; head -c 300000 /dev/urandom > root/f; tar -C root -cf root.tar .; truncate -s 409600 root.tar");
    struct steps importing = {0}, verifying = {0};
    import("sdk/looked-at", "root.tar",
           OPTS(dsec_import_opts, .path = "/opt/x", .entrypoint = LIST("wc", "-c"), .cmd = LIST("/opt/x/f"),
                .on_progress = note_step, .context = &importing));
    assert_int_equal(importing.upload_total, 409600);
    dsec_image *seen;
    assert_ok(dsec_image_inspect(&seen, client, "sdk/looked-at", &err));
    hold(seen);
    assert_string_equal(seen->entrypoint[1], "-c");
    assert_string_equal(seen->source, "");
    assert_int_equal(seen->layer_count, 1);
    assert_true(seen->stored_bytes >= 300000 && seen->layers[0]->stored_bytes >= 300000);

    dsec_verify_report *report;
    const dsec_verify_opts *opts = OPTS(dsec_verify_opts, .on_progress = note_step, .context = &verifying);
    assert_ok(dsec_image_verify(&report, client, "sdk/looked-at", opts, &err));
    hold(report);
    assert_true(report->problem_count == 0 && report->checked_bytes >= 300000 && verifying.count > 0);

    sandbox = create(OPTS(dsec_create_opts, .layers = LIST("sdk/looked-at")))->id;
    dsec_exec *usual;
    assert_ok(dsec_exec_run(&usual, client, sandbox, NULL, OPTS(dsec_exec_opts, .flags = DSEC_EXEC_ENTRYPOINT), &err));
    assert_bytes(((dsec_exec *)hold(usual))->out, "300000 /opt/x/f\n");
    assert_ok(dsec_image_remove(client, "sdk/looked-at", &err));
    assert_refused(dsec_image_inspect(NULL, client, "sdk/looked-at", &err), ENOENT, "sdk/looked-at");
}

TEST(a_failed_import_names_the_cause_and_makes_no_image) {
    local("mkdir -p root/secret; head -c 20000000 /dev/urandom > root/noise; chmod 0 root/secret; chmod 755 .");
    assert_refused(dsec_image_import(NULL, client, "-bad name", "root", NULL, &err), EINVAL, "name");
    assert_refused(dsec_image_import(NULL, client, "sdk/failed", "root/noise", NULL, &err), EINVAL, "");
    assert_refused(dsec_image_import_fd(NULL, client, "sdk/failed", -1, NULL, &err), EBADF, "read the archive");
    require(seteuid(65534) == 0);
    int code = dsec_image_import(NULL, client, "sdk/failed", "root", NULL, &err);
    require(seteuid(0) == 0);
    assert_refused(code, EACCES, "secret");
    assert_null(find("sdk/failed"));
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        CASE(a_directory_keeps_all_that_a_root_needs),
        CASE(an_archive_comes_by_path_or_descriptor),
        CASE(an_image_reports_progress_and_can_be_inspected_and_verified),
        CASE(a_failed_import_names_the_cause_and_makes_no_image),
    };
    return RUN_CASES(cases, argc, argv);
}
