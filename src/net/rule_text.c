#include "net/rule_text.h"

#include "base/memory.h"
#include "base/text.h"
#include "net/url_path.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

enum { LABEL_BYTES_MAX = 63, QUOTED_BYTES_MAX = 200 };

/* As inet_aton reads one, so that no name is an address to some other program. */
static bool is_number(const char *label) {
    if (text_starts_with(label, "0x")) return !label[2 + strspn(label + 2, DIGITS "abcdef")];
    return !label[strspn(label, DIGITS)];
}

const char *host_name_parse(char out[HOST_NAME_SIZE], const char *text, size_t length) {
    if (length > 0 && text[length - 1] == '.') length--;
    if (length == 0) return "the name is empty";
    if (length >= HOST_NAME_SIZE) return "a name has at most 253 characters";
    size_t label = 0;
    for (size_t i = 0; i <= length; i++) {
        unsigned char c = i < length ? (unsigned char)text[i] : '.';
        if (c > '~') return "a name must be ASCII; write an international one in its xn-- form";
        if (!isalnum(c) && c != '-' && c != '_' && c != '.')
            return "a name holds only letters, digits, '-', '_' and '.'";
        out[i] = (char)tolower(c);
        if (c != '.') continue;
        if (i == label) return "the name has an empty label";
        if (i - label > LABEL_BYTES_MAX) return "a label has at most 63 characters";
        if (i < length) label = i + 1;
    }
    out[length] = '\0';
    return is_number(out + label) ? "an IPv4 address is four numbers from 0 to 255, without leading zeros" : NULL;
}

bool service_name_is_valid(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz" DIGITS "-_");
    return islower((unsigned char)name[0]) && !name[length] && length <= LABEL_BYTES_MAX &&
           strcmp(name, "internet") != 0;
}

static int malformed(dsec_error *err, const char *why) {
    return error_set(err, -EINVAL, "%s", why);
}

/* Ends the text at the first `mark`, and returns what followed it, or NULL. */
static char *split_at(char *text, char mark) {
    char *found = strchr(text, mark);
    if (found) *found++ = '\0';
    return found;
}

static bool is_ipv6(const char *text) {
    char head[RULE_BYTES_MAX + 1];
    struct in6_addr address;
    text_copy(head, sizeof head, text);
    split_at(head, '/');
    return head[0] == '[' || strstr(head, "::") || inet_pton(AF_INET6, head, &address) == 1;
}

static int check_form(const char *text, dsec_error *err) {
    if (!*text) return malformed(err, "it is empty");
    if (strlen(text) > RULE_BYTES_MAX) return error_set(err, -EINVAL, "it is longer than %d bytes", RULE_BYTES_MAX);
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ') return malformed(err, "it holds a space or a control character");
    if (strstr(text, "://")) return malformed(err, "it is a URL; give a host and a port, as in example.org:443");
    if (is_ipv6(text)) return malformed(err, "sandboxes have no IPv6");
    return 0;
}

static int parse_ports(struct rule *rule, char *text, dsec_error *err) {
    const char *second = split_at(text, '-');
    uint64_t first, last;
    if (!text_to_number(&first, text, UINT16_MAX) || !text_to_number(&last, second ? second : text, UINT16_MAX) ||
        !first)
        return malformed(err, "a port is a number from 1 to 65535, or a range such as 8000-8100");
    if (first > last) return malformed(err, "the range of ports runs backwards");
    rule->first_port = (uint16_t)first;
    rule->last_port = (uint16_t)last;
    return 0;
}

static const char *dotted(char out[INET_ADDRSTRLEN], uint32_t address) {
    return inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, out, INET_ADDRSTRLEN);
}

static int parse_cidr(struct rule *rule, uint32_t address, const char *prefix, dsec_error *err) {
    uint64_t length = 32;
    char network[INET_ADDRSTRLEN];
    if (prefix && !text_to_number(&length, prefix, 32))
        return malformed(err, "after an address, '/' takes a prefix length from 0 to 32, or tcp or udp");
    uint32_t mask = prefix_mask((uint8_t)length);
    if (address & ~mask)
        return error_set(err, -EINVAL, "it has host bits set; the network is %s/%u", dotted(network, address & mask),
                         (unsigned)length);
    rule->target = RULE_CIDR;
    rule->address = address;
    rule->prefix_length = (uint8_t)length;
    return 0;
}

static int parse_name(struct rule *rule, const char *text, dsec_error *err) {
    char name[HOST_NAME_SIZE];
    rule->target = text_starts_with(text, "*.") ? RULE_DOMAIN : RULE_HOST;
    if (rule->target == RULE_DOMAIN) text += 2;
    if (strchr(text, '*'))
        return malformed(err, "'*' may only stand first, as in *.example.org; for everything, say internet");
    const char *why = host_name_parse(name, text, strlen(text));
    if (why) return malformed(err, why);
    rule->name = must_strdup(name);
    return 0;
}

static int parse_destination(struct rule *rule, char *text, dsec_error *err) {
    static const char *const no_path = "only tcp or udp may follow that '/'; paths are for services";
    if (strchr(text, ',')) return malformed(err, "it holds a comma; give each target or port as a rule of its own");
    char *last = strrchr(text, '/');
    if (last && strcasecmp(last, "/tcp") == 0) rule->protocol = IPPROTO_TCP;
    if (last && strcasecmp(last, "/udp") == 0) rule->protocol = IPPROTO_UDP;
    if (last && rule->protocol) *last = '\0';
    char *ports = split_at(text, ':');
    if (ports && strchr(ports, '/')) return malformed(err, no_path);
    if (ports && parse_ports(rule, ports, err) < 0) return -EINVAL;
    const char *prefix = split_at(text, '/');
    struct in_addr address;
    if (inet_pton(AF_INET, text, &address) == 1) return parse_cidr(rule, ntohl(address.s_addr), prefix, err);
    rule->target = RULE_INTERNET;
    if (strcasecmp(text, "internet") != 0 && parse_name(rule, text, err) < 0) return -EINVAL;
    return prefix ? malformed(err, no_path) : 0;
}

static int parse_service(struct rule *rule, const char *text, size_t length, dsec_error *err) {
    char *name = must_copy(text, length), folded[URL_PATH_SIZE];
    const char *path = text + length;
    rule->target = RULE_SERVICE;
    rule->name = name;
    for (char *at = name; *at; at++) *at = (char)tolower((unsigned char)*at);
    if (!service_name_is_valid(name))
        return malformed(err, "a word without a dot names a service: a letter, then letters, digits, '-' and '_'");
    if (*path == ':') return malformed(err, "a service takes no port; end a host's name with a dot if it has none");
    if (!path[strspn(path, "/")]) return 0;
    if (!rule->denies) return malformed(err, "a path can only be denied; allow the whole service");
    if (strstr(path, "/..") || !url_path_fold(folded, path))
        return malformed(err, "a path is ASCII, without \"..\", a query, ';', '#' or '\\'");
    if (*folded) rule->path = must_strdup(folded);
    return 0;
}

static int parse(struct rule *rule, const char *text, dsec_error *err) {
    if (check_form(text, err) < 0) return -EINVAL;
    char copy[RULE_BYTES_MAX + 1];
    text_copy(copy, sizeof copy, text);
    size_t word = strcspn(text, ":/");
    bool is_internet = word == strlen("internet") && strncasecmp(text, "internet", word) == 0;
    bool is_service = !is_internet && strcspn(text, ".*,") >= word && strspn(text, DIGITS) < word;
    return is_service ? parse_service(rule, text, word, err) : parse_destination(rule, copy, err);
}

/* Short enough to leave room for the reason, and fit for any message. */
static void quote(char out[QUOTED_BYTES_MAX + 4], const char *text) {
    if (!text_copy(out, QUOTED_BYTES_MAX + 1, text)) memcpy(out + QUOTED_BYTES_MAX, "...", 4);
    text_scrub(out);
    for (char *at = out; *at; at++)
        if (iscntrl((unsigned char)*at)) *at = '?';
}

int rule_parse(struct rule *out, const char *text, bool denies, dsec_error *err) {
    struct rule rule = {.denies = denies, .last_port = UINT16_MAX};
    dsec_error why;
    if (parse(&rule, text, &why) < 0) {
        char quoted[QUOTED_BYTES_MAX + 4];
        rule_fini(&rule);
        quote(quoted, text);
        return error_set(err, -EINVAL, "%s rule \"%s\": %s", denies ? "deny" : "allow", quoted, why.message);
    }
    rule.text = must_strdup(text);
    *out = rule;
    return 0;
}

int address_range_parse(struct address_range *out, const char *text, dsec_error *err) {
    struct rule rule = {0};
    dsec_error why = {.message = "expected an IPv4 address or a CIDR"};
    bool is_range = parse(&rule, text, &why) == 0 && rule.target == RULE_CIDR && !rule.protocol && !rule.first_port;
    char quoted[QUOTED_BYTES_MAX + 4];
    rule_fini(&rule);
    quote(quoted, text);
    if (!is_range) return error_set(err, -EINVAL, "range \"%s\": %s", quoted, why.message);
    *out = (struct address_range){rule.address, rule.prefix_length};
    return 0;
}

void rule_fini(struct rule *rule) {
    free((char *)rule->text);
    free((char *)rule->name);
    free((char *)rule->path);
}

void rule_format(struct buffer *out, const struct rule *rule) {
    char address[INET_ADDRSTRLEN];
    if (rule->target == RULE_INTERNET) buffer_append_text(out, "internet");
    if (rule->target == RULE_CIDR) buffer_append_text(out, dotted(address, rule->address));
    if (rule->target == RULE_CIDR && rule->prefix_length < 32) buffer_printf(out, "/%u", rule->prefix_length);
    if (rule->target == RULE_DOMAIN) buffer_append_text(out, "*.");
    if (rule->name) buffer_append_text(out, rule->name);
    if (rule->name && rule->target == RULE_HOST && !strchr(rule->name, '.')) buffer_append_text(out, ".");
    if (rule->path) buffer_append_text(out, rule->path);
    if (rule->first_port) buffer_printf(out, ":%u", rule->first_port);
    if (rule->first_port && rule->last_port != rule->first_port) buffer_printf(out, "-%u", rule->last_port);
    if (rule->protocol) buffer_append_text(out, rule->protocol == IPPROTO_TCP ? "/tcp" : "/udp");
}
