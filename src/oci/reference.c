#include "oci/reference.h"

#include "base/memory.h"
#include "base/text.h"
#include "oci/oci.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Returns what follows the host, or NULL if there is no host. */
static const char *skip_host(const char *text) {
    if (*text == '[') {
        char address[INET6_ADDRSTRLEN];
        struct in6_addr parsed;
        size_t length = strspn(text + 1, DIGITS "abcdef:");
        if (length >= sizeof address || text[length + 1] != ']') return NULL;
        text_copy(address, length + 1, text + 1);
        return inet_pton(AF_INET6, address, &parsed) == 1 ? text + length + 2 : NULL;
    }
    for (;; text++) {
        size_t length = strspn(text, LOWER DIGITS "-");
        if (length == 0 || text[0] == '-' || text[length - 1] == '-') return NULL;
        text += length;
        if (*text != '.') return text;
    }
}

bool reference_parse_registry(char out[REFERENCE_PART_MAX + 1], const char *text, size_t length) {
    char name[REFERENCE_PART_MAX + 1] = "";
    if (length > REFERENCE_PART_MAX) return false;
    for (size_t i = 0; i < length; i++)
        name[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    const char *rest = skip_host(name);
    uint64_t port;
    if (!rest || (*rest && (*rest != ':' || !text_to_number(&port, rest + 1, UINT16_MAX)))) return false;
    bool is_hub = strcmp(name, "index." DOCKER_HUB) == 0 || strcmp(name, "registry-1." DOCKER_HUB) == 0;
    return text_copy(out, REFERENCE_PART_MAX + 1, is_hub ? DOCKER_HUB : name);
}

static bool is_repository(const char *text) {
    for (;;) {
        size_t length = strspn(text, LOWER DIGITS);
        if (length == 0) return false;
        text += length;
        if (!*text) return true;
        if (*text == '-')
            text += strspn(text, "-");
        else if (strchr("._/", *text))
            text += text[0] == '_' && text[1] == '_' ? 2 : 1;
        else
            return false;
    }
}

static bool is_tag(const char *text) {
    return strspn(text, LOWER UPPER DIGITS "_") > 0 && !text[strspn(text, LOWER UPPER DIGITS "_.-")];
}

static bool is_sha256(const char *text) {
    return strlen(text) == 2 * (size_t)DIGEST_BYTES && !text[strspn(text, DIGITS "abcdef")];
}

static bool is_digest(const char *text) {
    return text_starts_with(text, DIGEST_PREFIX) && is_sha256(text + strlen(DIGEST_PREFIX));
}

/* The length of the first component if that is a registry, or else 0. */
static size_t registry_length(const char *text) {
    size_t length = strcspn(text, "/");
    if (!text[length]) return 0;
    return strcspn(text, ".:" UPPER) < length || strncmp(text, "localhost/", length + 1) == 0 ? length : 0;
}

/* Returns what is wrong, or NULL. */
static const char *split(struct reference *out, char *text) {
    if (strstr(text, "://")) return "leave out the scheme";
    if (is_sha256(text) || is_digest(text)) return "an image's id does not say where to find it";
    char *digest = strchr(text, '@');
    if (digest) {
        *digest++ = '\0';
        if (!is_digest(digest)) return "a digest is " DIGEST_PREFIX " and 64 hexadecimal digits in lower case";
        text_copy(out->digest.hex, sizeof out->digest.hex, digest + strlen(DIGEST_PREFIX));
    }
    size_t length = registry_length(text);
    if (length && !reference_parse_registry(out->registry, text, length)) return "the registry is not HOST[:PORT]";
    char *repository = length ? text + length + 1 : text, *tag = strchr(repository, ':');
    if (tag) {
        *tag++ = '\0';
        if (!is_tag(tag) || !text_copy(out->tag, sizeof out->tag, tag))
            return "a tag is 1 to 128 of A-Z a-z 0-9 _ . -, and does not start with . or -";
    } else if (!digest) {
        text_copy(out->tag, sizeof out->tag, "latest");
    }
    if (strpbrk(repository, UPPER)) return "the repository must be in lower case";
    if (!is_repository(repository)) return "a repository is words of a-z 0-9, joined by one of / . _ __ or by dashes";
    bool is_official = strcmp(out->registry, DOCKER_HUB) == 0 && !strchr(repository, '/');
    if (snprintf(out->repository, sizeof out->repository, "%s%s", is_official ? "library/" : "", repository) >
        REFERENCE_PART_MAX)
        return "the repository is longer than 255 characters";
    return NULL;
}

int reference_parse(struct reference *out, const char *text, dsec_error *err) {
    struct reference parsed = {.registry = DOCKER_HUB};
    AUTO_FREE char *copy = must_strdup(text);
    const char *problem = split(&parsed, copy);
    if (problem) return error_set(err, -EINVAL, "\"%.200s\" is not an image reference: %s", text, problem);
    *out = parsed;
    return 0;
}

bool reference_equal(const struct reference *left, const struct reference *right) {
    return strcmp(left->registry, right->registry) == 0 && strcmp(left->repository, right->repository) == 0 &&
           strcmp(left->tag, right->tag) == 0 && strcmp(left->digest.hex, right->digest.hex) == 0;
}

bool oci_name_is_reference(const char *name) {
    struct reference parsed;
    if (reference_parse(&parsed, name, NULL) < 0) return false;
    /* Capitals alone make a host for Docker, but "Team/tools" is far likelier to be a name in the store. */
    return strchr(name, ':') || strcspn(name, ".") < registry_length(name) || text_starts_with(name, "localhost/");
}
