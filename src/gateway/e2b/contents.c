/* /files: reading one file, and writing one or several. */
#include "base/text.h"
#include "gateway/e2b/private.h"
#include "gateway/http_form.h"

#define ZLIB_CONST
#include <zlib.h>

enum { FILES_MAX = 10000 };

int serve_read(struct exchange *x, dsec_error *err) {
    char *path;
    if (resolve_path(&path, x, exchange_argument(x, "path"), exchange_argument(x, "username"), err) < 0)
        return error_code(err);
    AUTO_CALL struct call call = {0};
    const Dsec__V1__DownloadResponse *first;
    call_open_download(&call, x->session, x->sandbox_id, path);
    int code = call_receive(&first, &call, err);
    if (code < 0) return code;
    if (code == 0 || first->response_case != DSEC__V1__DOWNLOAD_RESPONSE__RESPONSE_ENTRY ||
        first->entry->type != FILE_TYPE(REGULAR))
        return error_set(err, -EISDIR, "%.300s is a directory, or else not a regular file", path);
    exchange_begin(x, 200, "application/octet-stream", HTTP_CHUNKED);
    ssize_t size;
    for (const void *data; (size = download_next_data(&data, &call, err)) > 0;)
        if (exchange_write(x, data, (size_t)size, err) < 0) return error_code(err);
    return (int)size;
}

struct writing {
    struct exchange *x;
    struct call upload;
    json_t *written;
};

static int end_file(struct writing *w, dsec_error *err) {
    return w->upload.local ? upload_finish(&w->upload, err) : 0;
}

/* The SDKs send a part's name as browsers do, with these three escaped. */
static void unescape_name(char *name) {
    static const char *const escapes[] = {"%22\"", "%0A\n", "%0D\r"};
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        for (char *at = name; (at = memmem(at, strlen(at), escapes[i], 3)); at++) {
            *at = escapes[i][3];
            memmove(at + 1, at + 3, strlen(at + 3) + 1);
        }
}

static int begin_file(void *writing, const char *name, dsec_error *err) {
    struct writing *w = writing;
    struct exchange *x = w->x;
    char *user = exchange_argument(x, "username"), *path = exchange_argument(x, "path");
    if (!*path) unescape_name(path = pool_text(x->pool, "%s", name));
    if (!*path) return error_set(err, -EINVAL, "the file has no path");
    if (json_array_size(w->written) == FILES_MAX) return error_set(err, -E2BIG, "there are over %d files", FILES_MAX);
    if (end_file(w, err) < 0 || exchange_reserve(x, 6 * strlen(path), err) < 0 ||
        resolve_path(&path, x, path, user, err) < 0)
        return error_code(err);
    json_t *shown = json_of_text(path);
    json_array_append_new(w->written, json_pack("{s:s, s:s, s:o}", "name", basename(json_string_value(shown)), "type",
                                                "file", "path", shown));
    call_open_upload(&w->upload, x->session,
                     MESSAGE(UploadStart, upload_start, .sandbox_id = x->sandbox_id, .path = call_bytes(path),
                             .user = user, .keep_attributes = true));
    return upload_entry(&w->upload, MESSAGE(FileEntry, file_entry, .type = FILE_TYPE(REGULAR), .mode = 0644), err);
}

static int write_data(void *writing, const void *data, size_t size, dsec_error *err) {
    return upload_data(&((struct writing *)writing)->upload, data, size, err);
}

static int write_plain(struct writing *w, dsec_error *err) {
    ssize_t size;
    for (const void *data; (size = exchange_read(&data, w->x, err)) > 0;)
        if (write_data(w, data, (size_t)size, err) < 0) return error_code(err);
    return (int)size;
}

static int inflate_all(z_stream *z, struct writing *w, dsec_error *err) {
    uint8_t *piece = pool_array(w->x->pool, CALL_PIECE_BYTES, 1);
    for (int status = Z_OK; status != Z_STREAM_END;) {
        ssize_t size = z->avail_in ? z->avail_in : exchange_read((const void **)&z->next_in, w->x, err);
        if (size < 0) return (int)size;
        z->avail_in = (uInt)size;
        z->next_out = piece;
        z->avail_out = CALL_PIECE_BYTES;
        status = inflate(z, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_set(err, -EINVAL, "the body is not a whole gzip stream");
        if (write_data(w, piece, CALL_PIECE_BYTES - z->avail_out, err) < 0) return error_code(err);
    }
    ssize_t more = z->avail_in ? z->avail_in : exchange_read(&(const void *){NULL}, w->x, err);
    return more > 0 ? error_set(err, -EINVAL, "the body goes on after its gzip stream") : (int)more;
}

static int write_all(struct writing *w, dsec_error *err) {
    const char *encoding = exchange_header(w->x, "Content-Encoding");
    bool is_form = text_starts_with(exchange_header(w->x, "Content-Type"), "multipart/form-data");
    if (*encoding && (is_form || strcasecmp(encoding, "gzip") != 0))
        return error_set(err, -EINVAL, "only gzip is supported, and only for application/octet-stream");
    if (is_form) return form_read_files(w->x, begin_file, write_data, w, err);
    if (begin_file(w, "", err) < 0) return error_code(err);
    if (!*encoding) return write_plain(w, err);
    z_stream z = {0};
    if (inflateInit2(&z, 16 + MAX_WBITS) != Z_OK) abort();
    int code = inflate_all(&z, w, err);
    inflateEnd(&z);
    return code;
}

int serve_write(struct exchange *x, dsec_error *err) {
    json_auto_t *written = json_array();
    struct writing w = {x, .written = written};
    int code = write_all(&w, err) < 0 ? error_code(err) : end_file(&w, err);
    call_close(&w.upload);
    if (code == 0 && json_array_size(written) == 0) return error_set(err, -EINVAL, "the form has no file");
    return code < 0 ? code : exchange_reply(x, 200, json_incref(written));
}
