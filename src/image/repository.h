/* The images in a store, as one node sees them. docs/images.md lists what each folder holds. */
#pragma once

#include "image/threads.h"
#include "store/store.h"

/* Of manifests, of the folders in a store, and of STATE/images. */
enum { IMAGE_FORMAT = 2 };
/* Of a store, from when a project other than the root first puts anything in it. */
enum { STORE_FORMAT_WITH_PROJECTS = 3 };

#define NAMES_FOLDER "names"
#define PROJECTS_FOLDER "projects"
#define NODES_FOLDER "nodes"
#define LAYERS_FOLDER "layers"
#define INDEXES_FOLDER "indexes"
#define CHAINS_FOLDER "chains"
#define HINT_SCOPE_SEPARATOR ':' /* in a chain's folder, between a layer and the project that supplied it */
#define PINS_FOLDER "pins"
#define CONDEMNED_FOLDER "condemned"
#define DAMAGED_FOLDER "damaged"
/* A daemon checks the format only once, so one that is older than projects may still be running, and would collect
 * their images. It stops at this pin, which never lapses and which it cannot read. */
#define PROJECTS_BARRIER "projects-9000000000000000000"

struct repository {
    struct store *store;
    const char *node_id;
    int staging_fd; /* for temporary files */
    struct pins *pins;
    struct chunk_index *index;
    struct legacy *legacy;
    struct turns turns;
    atomic_bool has_our_format, admits_projects;
};

struct images;

struct repository *images_repository(struct images *images);
/* Waits for as long as the store may take to show another node's write. */
int images_await_settling(struct images *images, dsec_error *err);

struct object_key {
    char text[STORE_KEY_MAX];
};

struct object_key object_key(const char *folder, const char *name);
int objects_remove(struct repository *r, const struct key_set *keys, dsec_error *err);

/* Refuses a store of a later format, and with `for_writing` marks an empty one as ours. Asks the store only once. */
int repository_check(struct repository *r, bool for_writing, dsec_error *err);
/* The same, before a write on behalf of a project. */
int repository_admit(struct repository *r, const char *project, dsec_error *err);

/* For a failure of the store or of the node's disk: replaces the codes that would blame the request. Returns the code.
 */
int fault_not_of_request(dsec_error *err);
