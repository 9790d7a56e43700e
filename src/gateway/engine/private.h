#pragma once

#include "base/memory.h"
#include "docker/container.h"
#include "gateway/engine/engine.h"
#include "gateway/fields.h"
#include "workflow/file_calls.h"
#include "workflow/sandbox_calls.h"

/* lookup.c */
/* By id, by name, or by the start of an id. -ESRCH if there is none. */
int engine_find(struct container *out, struct exchange *x, const char *reference, dsec_error *err);
/* -EBUSY unless it is running. */
int engine_find_running(struct container *out, struct exchange *x, const char *reference, dsec_error *err);
/* Those that have the labels, and have not gone. */
int engine_list(struct container **out, size_t *count, struct exchange *x, struct strings labels, dsec_error *err);
bool engine_flag(const struct exchange *x, const char *name);

serve_fn engine_create, engine_start, engine_stop, engine_kill, engine_remove, engine_put_archive; /* containers.c */
serve_fn engine_inspect, engine_ps;                                                                /* lookup.c */
serve_fn engine_exec_create, engine_exec_start, engine_exec_inspect;                               /* execs.c */
serve_fn engine_images, engine_image_inspect, engine_pull, engine_image_remove;                    /* images.c */
