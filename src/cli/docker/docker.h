/* dsec-docker: Docker's command line, as harnesses call it. docs/docker.md lists what it takes. */
#pragma once

#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/verb.h"
#include "docker/container.h"

#include <string.h>

/* Lasts as long as the process. */
extern struct pool docker_pool;

extern const struct verb docker_run, docker_create, docker_start, docker_exec, docker_logs, docker_wait, docker_cp,
    docker_stop, docker_kill, docker_rm, docker_ps, docker_port, docker_inspect, docker_pull, docker_images, docker_rmi,
    docker_tag, docker_build, docker_version;

/* lookup.c */
struct strings strings_of(const char *const *list);
/* The same list, ended by NULL. */
const char *const *list_of(struct strings strings);
/* By id, by name, or by the start of an id. -ESRCH if there is none. */
int find_container(struct container *out, dsec_client *client, const char *reference, dsec_error *err);
/* -EBUSY unless it is running, and -EIO if that or its absence is the platform's doing. */
int find_running(struct container *out, dsec_client *client, const char *reference, dsec_error *err);
int list_containers(struct container **out, size_t *count, dsec_client *client, struct strings labels, dsec_error *err);
/* By name, with or without ":latest", or by the start of its digest. */
int find_image(dsec_image **out, dsec_client *client, const char *reference, dsec_error *err);
/* Says it in Docker's words, and returns the verb's status for that. */
int daemon_failed(const struct invocation *call, const dsec_error *err);
/* Applies `act` to each operand, and goes on after a failure. */
int for_each_operand(const struct invocation *call,
                     int (*act)(const struct invocation *call, const char *operand, dsec_error *err));

/* images.c */
int pull_image(dsec_image **out, const struct invocation *call, const char *reference, dsec_error *err);
json_t *inspect_image(const dsec_image *image);

/* format.c: the part of Go's templates that scripts use: {{.A.B}}, {{json .A}} and {{index .A "b" 0}}. */
int format_print(const char *format, const json_t *value, dsec_error *err);

/* run.c and exec.c */
extern const struct flag docker_process_flags[];
/* From --env-file and --env. */
int gather_variables(const char *const **out, const struct options *o, dsec_error *err);
