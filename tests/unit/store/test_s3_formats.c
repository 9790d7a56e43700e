/* The parts of the s3 driver that use no network. */
#include "base/memory.h"
#include "store/s3_sign.h"
#include "store/s3_xml.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>

static int clear_environment(void **state) {
    (void)state;
    return clearenv();
}

static void assert_location(const char *location, const char *url, const char *region) {
    dsec_error err;
    struct s3_settings s;
    char joined[512];
    assert_works(s3_settings_init(&s, location, &err));
    snprintf(joined, sizeof joined, "%s%s%s", s.origin, s.bucket_path, s.prefix);
    assert_string_equal(joined, url);
    assert_string_equal(s.region, region);
    s3_settings_fini(&s);
}

static void url_goes_before_the_environment(void **state) {
    (void)state;
    assert_location("b", "https://b.s3.us-east-1.amazonaws.com/", "us-east-1");
    assert_location("a.b/p//q/?region=cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn/a.b/p/q/", "cn-north-1");
    setenv("AWS_DEFAULT_REGION", "third", 1);
    setenv("AWS_ENDPOINT_URL", "http://127.0.0.3", 1);
    setenv("AWS_REGION", "", 1);
    assert_location("b/p", "http://127.0.0.3/b/p/", "third");
    setenv("AWS_REGION", "second", 1);
    setenv("AWS_ENDPOINT_URL_S3", "https://[::1]:2/under/", 1);
    assert_location("b/p", "https://[::1]:2/under/b/p/", "second");
    assert_location("b?endpoint=http%3A%2F%2F127.0.0.1:1&region=first", "http://127.0.0.1:1/b/", "first");
}

static void assert_unusable(const char *location, int code, const char *words) {
    dsec_error err;
    struct s3_settings s;
    assert_refused(s3_settings_init(&s, location, &err), code, words);
    assert_null(strstr(err.message, "hush"));
    s3_settings_fini(&s);
}

static void bad_settings_are_named_without_their_secrets(void **state) {
    (void)state;
    assert_unusable("", -EINVAL, "needs a bucket");
    assert_unusable("key:hush@b/p", -EINVAL, "AWS_ACCESS_KEY_ID");
    assert_unusable("b/../p", -EINVAL, "prefix");
    assert_unusable("b?secret=hush", -EINVAL, "only endpoint");
    assert_unusable("b?region=a&region=b", -EINVAL, "once each");
    assert_unusable("b?region=a/b", -EINVAL, "region");
    assert_unusable("b?endpoint=127.0.0.1", -EINVAL, "http://HOST");
    assert_unusable("b?endpoint=http://user:hush@127.0.0.1", -EINVAL, "http://HOST");
    assert_unusable("b?endpoint=http://127.0.0.1:99999", -EINVAL, "http://HOST");
    setenv("AWS_SECRET_ACCESS_KEY", "hush", 1);
    assert_unusable("b", -EINVAL, "both");
    setenv("AWS_ACCESS_KEY_ID", "hush\r", 1);
    assert_unusable("b", -EINVAL, "AWS_ACCESS_KEY_ID holds a line end");
    setenv("AWS_ACCESS_KEY_ID", "hush", 1);
    setenv("AWS_CA_BUNDLE", "/no/such/file", 1);
    assert_unusable("b", -ENOENT, "AWS_CA_BUNDLE");
}

/* The listing example in Amazon's "Signature Calculations for the Authorization Header", with its made-up keys. */
static void signature_matches_the_published_example(void **state) {
    (void)state;
    struct s3_settings settings = {.host = "examplebucket.s3.amazonaws.com",
                                   .region = "us-east-1",
                                   .access_key = "AKIAIOSFODNN7EXAMPLE",
                                   .secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    struct curl_slist *headers =
        s3_sign(&settings, &(struct s3_message){"GET", "/", "max-keys=2&prefix=J", .time = 1369353600});
    assert_string_equal(headers->next->next->next->data,
                        "authorization: AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/"
                        "aws4_request, SignedHeaders=host;x-amz-content-sha256;x-amz-date, "
                        "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    curl_slist_free_all(headers);
}

static int parse_page(const char *text, size_t size, dsec_error *err) {
    AUTO_BUFFER struct buffer body = {0};
    AUTO_LISTING struct store_listing listing = {0};
    AUTO_FREE char *token = must_strdup("this");
    buffer_append(&body, text, size);
    return s3_parse_page(&listing, &token, &body, "p/", err) < 0 ? err->code : (int)listing.count;
}

#define PAGE(inside) "<ListBucketResult xmlns=\"s3\">" inside "</ListBucketResult>"
#define LAST "<IsTruncated>false</IsTruncated>"
#define MORE "<IsTruncated>true</IsTruncated>"

static void doubtful_listing_is_a_failure(void **state) {
    (void)state;
    dsec_error err;
    const char *pages[] = {"<html>Welcome</html>",
                           PAGE(""),
                           PAGE(MORE),
                           PAGE(MORE "<NextContinuationToken>this</NextContinuationToken>"),
                           PAGE(LAST "<Contents><Key>q/a</Key></Contents>"),
                           "<!DOCTYPE a [<!ENTITY b \"c\">]>" PAGE(LAST)};
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        assert_refused(parse_page(pages[i], strlen(pages[i]), &err), -EIO, "listing");
}

static void listing_that_is_cut_short_or_damaged_is_safe(void **state) {
    (void)state;
    dsec_error err;
    const char page[] = PAGE(LAST "<Prefix>p/</Prefix><Contents><Key>p/</Key></Contents>"
                                  "<Contents><Key>p/a&#43;b</Key></Contents><Contents><Key>p/not ours</Key></Contents>"
                                  "<CommonPrefixes><Prefix>p/c/</Prefix></CommonPrefixes>");
    assert_int_equal(parse_page(page, sizeof page - 1, &err), 2);
    for (size_t size = 0; size < sizeof page - 1; size++) assert_int_equal(parse_page(page, size, &err), -EIO);
    for (int round = 0; round < 3000; round++) {
        char damaged[sizeof page];
        memcpy(damaged, page, sizeof page);
        random_fill(damaged + random_below(sizeof page - 1), 1);
        int result = parse_page(damaged, sizeof page - 1, &err);
        assert_true(result == -EIO || (result >= 1 && result <= 3));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(url_goes_before_the_environment, clear_environment),
        cmocka_unit_test_setup(bad_settings_are_named_without_their_secrets, clear_environment),
        cmocka_unit_test(signature_matches_the_published_example),
        cmocka_unit_test(doubtful_listing_is_a_failure),
        cmocka_unit_test(listing_that_is_cut_short_or_damaged_is_safe),
    };
    random_below(1); /* reads DSEC_SEED while there is still an environment */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
