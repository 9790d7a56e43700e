#include "cli/docker/docker.h"
#include "cli/program.h"

struct pool docker_pool;

static void print_version(void) {
    printf("Docker version 20.10.0, build dsec-%s\n", dsec_version());
}

static int run_version(const struct invocation *call) {
    dsec_error err;
    if (dsec_ping(call->client, &err) < 0) return daemon_failed(call, &err);
    print_version();
    return 0;
}

const struct verb docker_version = {"version", "", "Show the version, if the daemon answers", .run = run_version};

static const struct verb *const verbs[] = {&docker_run,     &docker_create, &docker_start,   &docker_exec,
                                           &docker_logs,    &docker_wait,   &docker_cp,      &docker_stop,
                                           &docker_kill,    &docker_rm,     &docker_ps,      &docker_port,
                                           &docker_inspect, &docker_pull,   &docker_images,  &docker_rmi,
                                           &docker_tag,     &docker_build,  &docker_version, NULL};

/* Docker's longer spellings. */
static const char *verb_named(char ***words, struct options *given) {
    static const char *const renamed[][3] = {{"container", "ls", "ps"},
                                             {"container", "list", "ps"},
                                             {"image", "ls", "images"},
                                             {"image", "list", "images"},
                                             {"image", "rm", "rmi"}};
    const char *group = *(*words)++;
    if ((strcmp(group, "container") != 0 && strcmp(group, "image") != 0) || !**words) return group;
    const char *name = *(*words)++;
    if (strcmp(name, "inspect") == 0) given->type = group;
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (strcmp(renamed[i][0], group) == 0 && strcmp(renamed[i][1], name) == 0) return renamed[i][2];
    return name;
}

int main(int argc, char **argv) {
    program_begin("dsec-docker");
    char **words = argv + (argc > 0);
    struct options given = {0};
    if (!*words || strcmp(*words, "--help") == 0 || strcmp(*words, "help") == 0) {
        puts("Usage: dsec-docker VERB [FLAGS] [ARGUMENTS]\n\nVerbs:");
        for (const struct verb *const *verb = verbs; *verb; verb++)
            printf("  %-9s %s\n", (*verb)->name, (*verb)->summary);
        return program_flushed(0, STATUS_FAILED);
    }
    if (strcmp(*words, "--version") == 0 || strcmp(*words, "-v") == 0) {
        print_version();
        return program_flushed(0, STATUS_FAILED);
    }
    const char *name = verb_named(&words, &given);
    for (const struct verb *const *verb = verbs; *verb; verb++)
        if (strcmp((*verb)->name, name) == 0) return program_run(*verb, given, words);
    say("\"%s\" is not supported; see `dsec-docker --help`", name);
    return *name == '-' ? STATUS_PLATFORM : STATUS_FAILED;
}
