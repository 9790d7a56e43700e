#include "store/s3_xml.h"

#include "base/memory.h"
#include "base/text.h"
#include "store/driver.h"

#include <expat.h>
#include <string.h>

/* Takes the text of each element as it ends, with the names that lead to it, as in "/Error/Code". */
typedef void element_cb(void *context, const char *path, const char *text);

struct walk {
    XML_Parser parser;
    struct buffer path, text;
    element_cb *on_element;
    void *context;
};

static void on_start(void *data, const char *name, const char **attributes) {
    (void)attributes;
    struct walk *w = data;
    buffer_append_text(&w->path, "/");
    buffer_append_text(&w->path, name);
    buffer_consume(&w->text, buffer_size(&w->text));
}

static void on_text(void *data, const char *text, int length) {
    buffer_append(&((struct walk *)data)->text, text, (size_t)length);
}

static void on_end(void *data, const char *name) {
    struct walk *w = data;
    *buffer_reserve(&w->path, 1) = *buffer_reserve(&w->text, 1) = '\0';
    w->on_element(w->context, (const char *)buffer_data(&w->path), (const char *)buffer_data(&w->text));
    w->path.end -= strlen(name) + 1;
    buffer_consume(&w->text, buffer_size(&w->text));
}

/* S3 sends none, and entities defined in one could expand without bound. */
static void on_doctype(void *data, const char *name, const char *system, const char *public, int has_subset) {
    (void)name, (void)system, (void)public, (void)has_subset;
    XML_StopParser(((struct walk *)data)->parser, XML_FALSE);
}

/* Whether the body is one whole document. */
static bool walk(const struct buffer *body, element_cb *on_element, void *context) {
    struct walk w = {.parser = XML_ParserCreate(NULL), .on_element = on_element, .context = context};
    if (!w.parser) abort();
    XML_SetUserData(w.parser, &w);
    XML_SetElementHandler(w.parser, on_start, on_end);
    XML_SetCharacterDataHandler(w.parser, on_text);
    XML_SetStartDoctypeDeclHandler(w.parser, on_doctype);
    bool is_whole = buffer_size(body) > 0 && XML_Parse(w.parser, (const char *)buffer_data(body),
                                                       (int)buffer_size(body), XML_TRUE) == XML_STATUS_OK;
    XML_ParserFree(w.parser);
    buffer_fini(&w.path);
    buffer_fini(&w.text);
    return is_whole;
}

static void on_error_element(void *code, const char *path, const char *text) {
    if (strcmp(path, "/Error/Code") != 0) return;
    if (store_is_key_part(text, strlen(text))) text_copy(code, S3_CODE_MAX, text);
}

void s3_parse_error(char code[S3_CODE_MAX], const struct buffer *body) {
    *code = '\0';
    walk(body, on_error_element, code);
}

struct page {
    struct store_listing *listing;
    const char *prefix;
    char *next_token;
    bool is_last, is_truncated, has_stray;
};

static void on_page_element(void *context, const char *path, const char *text) {
    struct page *page = context;
    if (strcmp(path, "/ListBucketResult/IsTruncated") == 0) {
        page->is_truncated = strcmp(text, "true") == 0;
        page->is_last = strcmp(text, "false") == 0;
    } else if (strcmp(path, "/ListBucketResult/NextContinuationToken") == 0 && *text && !page->next_token) {
        page->next_token = must_strdup(text);
    } else if (strcmp(path, "/ListBucketResult/Contents/Key") == 0 ||
               strcmp(path, "/ListBucketResult/CommonPrefixes/Prefix") == 0) {
        size_t length = strlen(page->prefix);
        if (strncmp(text, page->prefix, length) != 0)
            page->has_stray = true;
        else
            store_listing_add(page->listing, text + length, strcspn(text + length, "/"));
    }
}

int s3_parse_page(struct store_listing *out, char **token, const struct buffer *body, const char *prefix,
                  dsec_error *err) {
    struct page page = {.listing = out, .prefix = prefix};
    bool is_whole = walk(body, on_page_element, &page);
    AUTO_FREE char *next = page.next_token;
    /* Collection trusts a listing to be complete, so any doubt is a failure. */
    if (!is_whole || !(page.is_last || page.is_truncated)) return error_set(err, -EIO, "the answer is not a listing");
    if (page.has_stray) return error_set(err, -EIO, "the listing has keys from another folder");
    if (page.is_truncated && (!next || (*token && strcmp(next, *token) == 0)))
        return error_set(err, -EIO, "the listing is cut short, and leads to no next page");
    free(*token);
    *token = page.is_truncated ? must_strdup(next) : NULL;
    return 0;
}
