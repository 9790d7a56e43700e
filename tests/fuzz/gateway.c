/* The bytes of a connection to the HTTP port, and then to the Docker socket; and those as a body for /run_code.
 * The front is a test double: any token is good, one sandbox exists, commands succeed, and all else is missing. */
#include "gateway/gateway.h"

#include "fuzz/fuzz.h"
#include "gateway/code_request.h"
#include "gateway/e2b/private.h"

#include <dsec/v1/exec.pb-c.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SANDBOX_ID "0123456789abcdef0123456789abcdef"

/* Turns of the loop without an answer, after which the client hangs up. */
enum { QUIET_TURNS = 12 };

struct door {
    struct sockaddr_un address;
    socklen_t size;
};

static uv_loop_t loop;
static struct door doors[2];

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void __wrap_front_identify(struct front *front, const struct rpc_credentials *credentials, caller_callback done,
                           void *owner);
void __wrap_front_identify(struct front *front, const struct rpc_credentials *credentials, caller_callback done,
                           void *owner) {
    (void)front, (void)credentials;
    done(owner, &CALLER_NODE, NULL);
}

serve_fn __wrap_identify_for_sandbox;
int __wrap_identify_for_sandbox(struct exchange *x, dsec_error *err) {
    x->sandbox_id = SANDBOX_ID;
    return exchange_identify(x, x->token = "token", err);
}

void __wrap_metrics_handle(struct http_request *request, void *gateway);
void __wrap_metrics_handle(struct http_request *request, void *gateway) {
    (void)gateway;
    http_reply(request, 204, NULL, &(struct buffer){0});
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void answer(struct rpc_call *call, const struct rpc_method *method, const void *request, void *context) {
    (void)request, (void)context;
    Dsec__V1__Sandbox *sandbox = MESSAGE(Sandbox, sandbox, .id = SANDBOX_ID, .node = "01234567", .project = "/",
                                         .address = "", .state = DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_RUNNING,
                                         .spec = MESSAGE(SandboxSpec, sandbox_spec, .image = "base"));
    if (strstr(method->path, "/Inspect"))
        rpc_reply(call, sandbox);
    else if (strstr(method->path, "/Create"))
        rpc_reply(call, MESSAGE(CreateResponse, create_response,
                                .outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX, .sandbox = sandbox));
    else if (strstr(method->path, "/List"))
        rpc_reply(call, MESSAGE(ListResponse, list_response, .n_sandboxes = 1, .sandboxes = &sandbox));
    else
        rpc_reply(call,
                  MESSAGE(ExecResponse, exec_response,
                          .started = MESSAGE(ExecStarted, exec_started, .exec_id = 2, .pid = 2),
                          .result = MESSAGE(ExecResult, exec_result, .cause = DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_EXITED,
                                            .blame = DSEC__V1__BLAME__BLAME_WORKLOAD)));
}

/* The kernel picks a name in the abstract namespace. */
static int listen_at(struct door *door) {
    *door = (struct door){{AF_UNIX}, sizeof door->address};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &door->address, sizeof(sa_family_t)) < 0 || listen(fd, 8) < 0 ||
        getsockname(fd, &door->address, &door->size) < 0)
        abort();
    return fd;
}

static void start(void) {
    static const struct rpc_method methods[] = {{"/dsec.v1.Sandboxes/Inspect", &dsec__v1__inspect_request__descriptor},
                                                {"/dsec.v1.Sandboxes/Create", &dsec__v1__create_request__descriptor},
                                                {"/dsec.v1.Sandboxes/List", &dsec__v1__list_request__descriptor},
                                                {"/dsec.v1.Execs/Exec", &dsec__v1__exec_request__descriptor},
                                                {0}};
    static const struct rpc_method *const tables[] = {methods, NULL};
    static struct workflows workflows = {&loop};
    static struct front front = {&loop, .workflows = &workflows};
    static struct gateway gateway = {&front, NULL, "a secret of some length"};
    dsec_error err;
    signal(SIGPIPE, SIG_IGN);
    if (uv_loop_init(&loop) < 0 ||
        rpc_server_new(&workflows.server, &loop, tables, &(struct rpc_gate){.route = answer}, NULL, &err) < 0 ||
        gateway_start(&gateway, listen_at(&doors[0]), NULL, NULL, &err) < 0 ||
        gateway_start_engine(&gateway, listen_at(&doors[1]), &err) < 0)
        abort();
}

static void converse(const struct door *door, const uint8_t *data, size_t size) {
    static char reply[1 << 16];
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, &door->address, door->size) < 0 || fd_write_all(fd, data, size) < 0) abort();
    bool has_answer = false;
    for (int quiet = 0; quiet < QUIET_TURNS; quiet++) {
        uv_run(&loop, UV_RUN_NOWAIT);
        ssize_t length = read(fd, reply, sizeof reply);
        if (length == 0) break;
        assert(length < 0 || has_answer || memcmp(reply, "HTTP/1.", 7) == 0);
        if (length > 0) has_answer = true, quiet = 0;
    }
    close(fd);
    for (int turn = 0; turn < 4; turn++) uv_run(&loop, UV_RUN_NOWAIT);
}

/* The first blank line gets the right Content-Length before it, which mutation would seldom keep. */
static void add_length(struct buffer *out, const uint8_t *data, size_t size) {
    const uint8_t *gap = memmem(data, size, "\n\n", 2);
    size_t head = gap ? (size_t)(gap - data) : size;
    buffer_append(out, data, head);
    if (!gap) return;
    buffer_printf(out, "\r\nHost: localhost\r\nX-API-Key: k\r\nAuthorization: Bearer k\r\nContent-Length: %zu\r\n\r\n",
                  size - head - 2);
    buffer_append(out, gap + 2, size - head - 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!doors[0].size) start();
    AUTO_BUFFER struct buffer request = {0};
    add_length(&request, data, size);
    for (size_t i = 0; i < COUNT_OF(doors); i++) converse(&doors[i], buffer_data(&request), buffer_size(&request));
    AUTO_FREE char *body = exact_copy(data, size);
    struct code_request code;
    dsec_error err = {0};
    accepted(code_request_parse(&code, body, size, &err), &err);
    code_request_fini(&code);
    return 0;
}
