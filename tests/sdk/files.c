/* Files in memory, and trees on disk. */
#include "support.h"

#include <unistd.h>

static dsec_file *read_file(const char *path, size_t max_size) {
    dsec_file *file;
    assert_ok(dsec_file_read(&file, client, sandbox, path, max_size, &err));
    return hold(file);
}

static dsec_copy *upload(const char *source, const char *destination, uint32_t flags) {
    dsec_copy *copy;
    assert_ok(dsec_upload(&copy, client, sandbox, source, destination, OPTS(dsec_copy_opts, .flags = flags), &err));
    return hold(copy);
}

static dsec_copy *download(const char *source, const char *destination, uint32_t flags) {
    dsec_copy *copy;
    assert_ok(dsec_download(&copy, client, sandbox, source, destination, OPTS(dsec_copy_opts, .flags = flags), &err));
    return hold(copy);
}

TEST(files_of_any_size_come_back_whole) {
    const size_t sizes[] = {0, 1, DSEC_WRITE_MAX - 1, DSEC_WRITE_MAX, DSEC_WRITE_MAX + 1, 9 << 20};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *data = noise(sizes[i]);
        assert_ok(dsec_file_write(client, sandbox, "new/\xff dir/f", data, sizes[i], NULL, &err));
        dsec_file *file = read_file("/new/\xff dir/f", sizes[i]);
        assert_int_equal(file->content.size, sizes[i]);
        assert_true(memcmp(file->content.data, data, sizes[i]) == 0);
        assert_int_equal(file->content.data[sizes[i]], 0);
        assert_int_equal(file->mode, 0644);
    }
}

TEST(a_replaced_file_keeps_its_mode_and_owner_unless_told) {
    assert_ok(
        dsec_file_write(client, sandbox, "/f", "1", 1, OPTS(dsec_write_opts, .user = "12:34", .mode = 0750), &err));
    assert_ok(dsec_file_write(client, sandbox, "/f", "2", 1, NULL, &err));
    dsec_file *file = read_file("/f", 0);
    assert_bytes(file->content, "2");
    assert_true(file->mode == 0750 && file->uid == 12 && file->gid == 34 && file->mtime_unix_ns > 0);
    assert_ok(dsec_file_write(client, sandbox, "/f", "3", 1, OPTS(dsec_write_opts, .mode = 0600), &err));
    assert_int_equal(read_file("/f", 0)->mode, 0600);
}

TEST(a_read_is_whole_or_refused) {
    output_of("printf 12345 > /f; ln -s f /link; mkfifo /fifo");
    assert_bytes(read_file("/link", 5)->content, "12345");
    assert_refused(dsec_file_read(NULL, client, sandbox, "/f", 4, &err), EFBIG, "limit of 4 bytes");
    assert_refused(dsec_file_read(NULL, client, sandbox, "/usr", 0, &err), EISDIR, "/usr");
    assert_refused(dsec_file_read(NULL, client, sandbox, "/fifo", 0, &err), EINVAL, "not a regular file");
    assert_refused(dsec_file_read(NULL, client, sandbox, "/absent", 0, &err), ENOENT, "/absent");
    assert_refused(dsec_file_write(client, sandbox, "/usr", noise(9 << 20), 9 << 20, NULL, &err), EISDIR, "/usr");
}

TEST(an_asynchronous_write_borrows_nothing) {
    char path[] = "/f", data[] = "before";
    assert_ok(dsec_file_write_async(NULL, queue, NULL, sandbox, path, data, strlen(data), NULL, &err));
    path[1] = data[0] = 'X';
    assert_null(next_event(DSEC_EVENT_DONE)->error);
    assert_ok(dsec_file_read_async(NULL, queue, NULL, sandbox, "/f", 0, &err));
    const dsec_file *file = next_event(DSEC_EVENT_DONE)->file;
    assert_bytes(file->content, "before");
}

TEST(a_tree_survives_both_ways) {
    local("mkdir -p t/sub t/empty; cd t; echo hi > run.sh; chmod 755 run.sh; ln run.sh sub/hard; ln -s sub l\n"
          "ln -s nowhere d; : > 'a b.txt'; : > $'\\xff\\n'; mkfifo fifo; head -c 1000000 /dev/urandom > big\n"
          "chown 197609:12 big; chmod 500 empty; touch -d 2001-02-03 big sub");
    dsec_copy *up = upload("t", "/t", DSEC_COPY_OWNERS), *down = download("/t", "back", DSEC_COPY_OWNERS);
    assert_true(up->entries == 11 && down->entries == 11);
    assert_true(up->bytes == 1000003 && down->bytes == 1000003);
    local("describe() { find $1 -printf '%P %y %m %U:%G %n %l %T@\\n' | sort; }\n"
          "diff -a <(describe t) <(describe back); cmp t/big back/big");
    download("/t/big", "mine", 0);
    local("[ $(stat -c %u mine) = $(id -u) ]");
}

TEST(destinations_follow_docker_cp) {
    local("mkdir -p src/in; echo x > src/in/f; ln -s src/in/f link; mkdir exists");
    output_of("mkdir -p /w/exists /w/contents");
    upload("src", "/w/new", 0);
    upload("src/", "/w/exists", 0);
    upload("src/.", "/w/contents", 0);
    upload("src/in/f", "/w", 0);
    upload("link", "/w/link", 0);
    upload("link", "/w/followed", DSEC_COPY_FOLLOW);
    assert_string_equal(output_of("cd /w; find . ! -type d -printf '%P:%y\\n' | sort | xargs"),
                        "contents/in/f:f exists/src/in/f:f f:f followed:f link:l new/in/f:f\n");
    download("/w/new", "exists", 0);
    download("/w/new/.", "exists", 0);
    download("/w/f", "exists/", 0);
    local("[ \"$(find exists -type f | sort | xargs)\" = 'exists/f exists/in/f exists/new/in/f' ]");
    assert_refused(dsec_download(NULL, client, sandbox, "/w/f", "absent/", NULL, &err), ENOTDIR, "absent/");
    assert_refused(dsec_download(NULL, client, sandbox, "/absent", "x", NULL, &err), ENOENT, "/absent");
    assert_refused(dsec_upload(NULL, client, sandbox, "absent", "/x", NULL, &err), ENOENT, "absent");
    assert_int_equal(access("x", F_OK), -1);
}

TEST(sockets_are_reported_and_setuid_is_dropped) {
#define MAKE_SOCKET "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('t/s')\""
    local("mkdir t; " MAKE_SOCKET);
    dsec_copy *copy = upload("t", "/up", 0);
    assert_true(copy->entries == 1 && copy->skipped_count == 1);
    assert_string_equal(copy->skipped[0], "s");
    output_of("mkdir t; cp /bin/true t/suid; chmod 6755 t/suid; " MAKE_SOCKET);
    copy = download("/t", "down", DSEC_COPY_OWNERS);
    assert_string_equal(copy->skipped[0], "s");
    assert_null(copy->skipped[1]);
    local("[ $(ls down) = suid ]; [ $(stat -c %a down/suid) = 755 ]");
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        SANDBOX_CASE(files_of_any_size_come_back_whole),
        SANDBOX_CASE(a_replaced_file_keeps_its_mode_and_owner_unless_told),
        SANDBOX_CASE(a_read_is_whole_or_refused),
        QUEUE_CASE(an_asynchronous_write_borrows_nothing),
        SANDBOX_CASE(a_tree_survives_both_ways),
        SANDBOX_CASE(destinations_follow_docker_cp),
        SANDBOX_CASE(sockets_are_reported_and_setuid_is_dropped),
    };
    return RUN_CASES(cases, argc, argv);
}
