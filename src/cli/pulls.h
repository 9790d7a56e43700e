/* Pulls a list of images, several at a time, with the user's credentials. A node that is at its limit is waited for. */
#pragma once

#include "cli/pull_list.h"

#include <dsec/dsec.h>

struct pulls {
    /* Set by the caller. */
    const struct pull_list *list;
    size_t jobs;
    uint32_t flags; /* of dsec_pull_opts */
    const char *platform;
    bool shows_count; /* rather than each pull's own progress */
    /* For each entry that was tried, as it ends. One of `image` and `failure` is NULL. */
    void (*on_outcome)(void *context, const struct pull_entry *entry, const dsec_image *image,
                       const dsec_error *failure);
    void *context;

    /* Results. The rest were not tried, because the daemon was out of reach. */
    size_t succeeded, failed;
};

int pulls_run(struct pulls *pulls, dsec_client *client, dsec_error *err);
