/* What a sandbox sends to the network: DNS questions, the names in TLS and HTTP, and refused packets. */
#include "fuzz/fuzz.h"
#include "netd/dns_message.h"
#include "netd/http_reader.h"
#include "netd/packet.h"
#include "netd/sniff.h"

#include <sys/socket.h>

static void assert_printable(const char *name) {
    assert(strlen(name) < HOST_NAME_SIZE);
    for (; *name; name++) assert(*name > ' ' && *name <= '~');
}

static void answer_question(const uint8_t *data, size_t size) {
    static const uint32_t addresses[DNS_ADDRESSES_MAX];
    struct dns_question question;
    uint8_t answer[DNS_MESSAGE_MAX];
    enum dns_code code = dns_read_question(&question, data, size);
    if (code == DNS_IGNORED) return;
    if (code == DNS_OK) assert_printable(question.name);
    size_t length = dns_write_answer(answer, &question, code, addresses, code ? 0 : DNS_ADDRESSES_MAX, 1);
    assert(length >= DNS_HEADER_BYTES && length <= DNS_MESSAGE_MAX && memcmp(answer, data, 2) == 0);
}

/* Once it is sure, more bytes must not change its mind: a client could otherwise show two names. */
static void sniff(const uint8_t *data, size_t size) {
    char name[HOST_NAME_SIZE], early_name[HOST_NAME_SIZE];
    AUTO_FREE uint8_t *start = exact_copy(data, size / 2);
    enum sniff early = sniff_client(early_name, start, size / 2), whole = sniff_client(name, data, size);
    assert_printable(name);
    assert(whole != SNIFF_UNSURE || size < SNIFF_SURE_BYTES);
    assert(early <= SNIFF_TLS_PARTIAL || (early == whole && strcmp(early_name, name) == 0));
    sniff_is_web_server(data, size);
    sniff_is_quic(data, size);
}

static void refuse_packet(const uint8_t *data, size_t size) {
    struct packet packet;
    uint8_t refusal[PACKET_REFUSAL_MAX];
    if (packet_read(&packet, data, size)) packet_write_refusal(refusal, packet.headers);
}

static void read_http(const uint8_t *data, size_t size) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) return;
    fd_write_all(ends[1], data, size);
    close(ends[1]);
    struct http_reader reader = {ends[0], (enum http_reading)(size % READING_BYTES)};
    http_reader_restart(&reader);
    for (enum http_event event; (event = http_reader_step(&reader)) < EVENT_MALFORMED;) {
        assert(event != EVENT_BLOCKED && reader.header_count <= HTTP_HEADERS_MAX);
        if (event == EVENT_END) http_reader_restart(&reader);
    }
    http_reader_fini(&reader);
    close(ends[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    answer_question(data, size);
    sniff(data, size);
    refuse_packet(data, size);
    read_http(data, size);
    return 0;
}
