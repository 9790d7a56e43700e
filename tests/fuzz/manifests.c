/* What describes an image or a saved machine. Each parser gets the whole input. */
#include "backends/fullvm/snapshot.h"
#include "backends/vm/description.h"
#include "fuzz/fuzz.h"
#include "image/manifest.h"
#include "image/shelf.h"
#include "oci/config.h"

static void read_manifest(const uint8_t *data, size_t size) {
    struct manifest *first, *second;
    dsec_error err = {0};
    if (!accepted(manifest_parse(&first, data, size, &err), &err)) return;
    first->info.project = must_strdup("/");
    image_info_free(manifest_describe(first));
    if (!first->is_legacy) {
        AUTO_FREE char *text = manifest_format(first);
        int code = manifest_parse(&second, text, strlen(text), &err);
        assert(code == 0 && second->layer_count == first->layer_count);
        manifest_free(second);
    }
    manifest_free(first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_OCI_IMAGE struct oci_image image = {0};
    AUTO_SHELF_ENTRY struct shelf_entry entry = {0};
    static struct vm_description description;
    struct platform platform;
    dsec_error err = {0};
    read_manifest(data, size);
    platform_parse(&platform, "linux/amd64", &err);
    accepted(oci_config_parse(&image, data, size, &platform, 1, &err), &err);
    accepted(shelf_decode(&entry, data, size, &err), &err);
    accepted(snapshot_decode(&(struct snapshot){0}, (const char *)data, size, &err), &err);
    accepted(description_decode(&description, (const char *)data, size, &err), &err);
    return 0;
}
