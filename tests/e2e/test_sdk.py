"""libdsec: runs the programs of tests/sdk against real daemons, and checks what is installed."""

import concurrent.futures
import contextlib
import os
import re
import shlex
import signal
import socket
import struct
import subprocess

import grpc
import pytest

from harness import archives, host, oci, registry
from harness.api import pb
from harness.certificates import self_signed
from harness.daemon import clean_environment
from harness.settings import BUILD, REPOSITORY, SEED, eventually, in_full
from harness.world import WEB

LIBRARY = BUILD / "lib/libdsec.so"
EXAMPLES = REPOSITORY / "examples"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_cases(topic, env, scratch, pattern="*", steer=None):
    """Runs a cmocka program. Each order that it gives is a method of `steer`, and its arguments."""
    ours, theirs = socket.socketpair()
    env = {**env, "DSEC_TEST_IMAGE": "base", "DSEC_TEST_CONTROL": str(theirs.fileno())}
    env |= {"DSEC_SEED": str(SEED), "TMPDIR": str(scratch)}
    command = [BUILD / f"bin/sdk_{topic}", pattern]
    with ours, theirs, open(scratch / "report", "w+", errors="replace") as report:
        program = subprocess.Popen(command, env=env, stdout=report, stderr=report, pass_fds=[theirs.fileno()])
        try:
            theirs.close()
            for order in ours.makefile():
                method, *arguments = order.split()
                getattr(steer, method)(*arguments)
                ours.sendall(b".")
            program.wait()
        finally:
            program.kill()
            report.seek(0)
            print(text := report.read())
    assert program.returncode == 0
    assert re.search(r"PASSED  \] [1-9]", text)
    cmocka_line = r"\[.*| \d+ SKIPPED TEST\(S\)|"
    assert all(re.fullmatch(cmocka_line, line) for line in text.splitlines()), "the library must print nothing"


@pytest.fixture(params=["unix", "tcp", "tls"])
def reachable(request, new_daemon, scratch):
    """A private daemon, and the environment that reaches it in one of the three ways."""
    if request.param == "unix":
        private = new_daemon()
        return private, private.env
    address = f"127.0.0.1:{host.free_port()}"
    flags, env = ["--listen", address], {**clean_environment(), "DSEC_HOST": address, "no_grpc_proxy": "127.0.0.1"}
    if request.param == "tls":
        certificate, key = self_signed(scratch)
        flags += ["--tls-cert", certificate, "--tls-key", key]
        env["DSEC_TLS_CA"] = str(certificate)
    private = new_daemon(*flags)
    return private, {**env, "DSEC_TOKEN": private.token + "\r\n"}


@pytest.mark.parametrize("topic", ["sandboxes", "exec", "streams", "files", "images"])
def test_calls(daemon, scratch, topic):
    run_cases(topic, daemon.env, scratch)


def test_running_out_of_memory(daemon, scratch):
    run_cases("no_memory", daemon.env, scratch, "each_call_*")


def test_function_calls(new_daemon, scratch):
    private = new_daemon("--languages", REPOSITORY / "tests/harness/made.ini")
    run_cases("calls", private.env, scratch, steer=private)


@pytest.mark.full
def test_function_calls_across_restarts_on_each_transport(reachable, scratch):
    private, env = reachable
    run_cases("calls", env, scratch, "restarts_*", steer=private)


def test_running_out_of_memory_with_several_addresses(daemon, scratch):
    run_cases("no_memory", {**daemon.env, "DSEC_HOST": f"unix:{scratch}/absent,{daemon.host}"}, scratch, "each_call_*")


@pytest.mark.parametrize("pattern", ["a_machine_*", *in_full("a_paused_*")])
def test_machines(fullvms, debian_snapshot, scratch, pattern):
    run_cases("machines", {**fullvms.env, "DSEC_TEST_SNAPSHOT": debian_snapshot}, scratch, pattern)


def test_networks(online, scratch):
    run_cases("networks", {**online.env, "DSEC_TEST_SERVER": WEB}, scratch)


def test_projects_and_tokens(daemon, scratch):
    run_cases("projects", daemon.env, scratch)


class Fronts:
    """Takes orders for the front-end at an address."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.at = {node.tcp: node for node in cluster.fronts}

    def kill(self, address):
        self.at[address].kill()

    def freeze(self, address):
        self.at[address].process.send_signal(signal.SIGSTOP)

    def thaw(self, address):
        self.at[address].process.send_signal(signal.SIGCONT)
        self.cluster.settle()


def test_failing_over(new_cluster, scratch):
    fronts = Fronts(cluster := new_cluster(1, 2, listen=True))
    env = {**clean_environment(), "DSEC_HOST": ",".join(fronts.at), "DSEC_TOKEN": cluster.fronts[0].token}
    try:
        run_cases("failover", env, scratch, steer=fronts)
    finally:
        for node in cluster.running:
            node.process.send_signal(signal.SIGCONT)


def test_pulls(daemon, scratch):
    image = oci.Image(*(archives.archive(archives.member(name, b"sdk pull")) for name in "ab"))
    with contextlib.closing(registry.Registry(scratch / "registry", "basic")) as served:
        env = {"DSEC_TEST_USER": registry.USER, "DSEC_TEST_PASSWORD": registry.PASSWORD}
        run_cases("pull", {**daemon.env, **env, "DSEC_TEST_REFERENCE": served.push("sdk:1", image)}, scratch)


def test_threads_and_hundreds_of_sandboxes(daemon, scratch):
    run_cases("concurrency", {**daemon.env, "DSEC_TEST_SANDBOXES": "300"}, scratch)


@pytest.mark.full
@pytest.mark.patience(1800)
def test_one_thread_drives_ten_thousand_sandboxes(new_daemon, scratch):
    private = new_daemon("--max-sandboxes", 10_001)
    run_cases("concurrency", {**private.env, "DSEC_TEST_SANDBOXES": "10000"}, scratch, "one_thread_*")
    eventually(lambda: private.client.node().tearing_down == 0, "teardown", 900)


@pytest.mark.parametrize("topic", ["fork", "restart"])
def test_on_each_transport(reachable, scratch, topic):
    private, env = reachable
    run_cases(topic, env, scratch, steer=private)


def misbehaviours():
    """A test double of the daemon, for answers that the real one never gives, or gives slowly."""

    def execute(requests, _):
        started = pb.ExecResponse(started=pb.ExecStarted(exec_id=1))

        def output(offset, data):
            return pb.ExecResponse(output=pb.ExecOutput(stream=pb.OUTPUT_STREAM_STDOUT, offset=offset, data=data))

        ended = pb.ExecResponse(result=pb.ExecResult(cause=pb.EXEC_CAUSE_EXITED, stdout_bytes=14))
        yield from {
            "no-result": [started],
            "no-cause": [started, pb.ExecResponse(result=pb.ExecResult())],
            "repeated-output": [started, output(0, b"a"), output(0, b"a"), ended],
            "hole": [started, output(0, b"head"), output(10, b"tail"), ended],
        }[next(requests).start.sandbox_id]

    def create(request, _):
        if request.spec.image == "bad-index":
            yield pb.CreateResponse(index=1, sandbox=pb.Sandbox())
        if request.spec.image == "full":
            yield pb.CreateResponse(error=pb.Error(name="EAGAIN", message="full", retry_after_ms=1500))

    def listing(*_):
        return pb.ListResponse(unreachable_nodes=["n1", "n2"])

    def kill(request, _):
        return pb.KillResponse(unreachable_nodes=["n1"], unreachable_ids=request.ids)

    def download(request, context):
        def entry(path, kind=pb.FILE_TYPE_REGULAR, target=b""):
            return pb.DownloadResponse(entry=pb.FileEntry(path=path, type=kind, mode=0o755, target=target))

        root, data = entry(b"", pb.FILE_TYPE_DIRECTORY), pb.DownloadResponse(data=b"changed")
        link = entry(b"link", pb.FILE_TYPE_SYMLINK, b"../outside")
        yield from {
            "no-entry": [],
            "dot-dot": [root, entry(b"../outside/victim"), data],
            "absolute": [root, entry(request.path + b"/outside/victim"), data],
            "through-symlink": [root, link, entry(b"link/victim"), data],
            "hard-link-out": [root, link, entry(b"hard", pb.FILE_TYPE_HARDLINK, b"link/victim")],
            "nul": [root, entry(b"a\0b"), data],
            "cut-short": [entry(b""), data],
        }[request.sandbox_id]
        if request.sandbox_id == "cut-short":
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut short")

    def call(requests, context):
        (task,) = next(requests).tasks
        passed = {
            "result": {"cause": pb.EXEC_CAUSE_EXITED, "blame": pb.BLAME_WORKLOAD},
            "stdout": b" ".join(task.inputs),
        }
        spoiled = {"result": {"cause": pb.EXEC_CAUSE_TIMEOUT, "blame": pb.BLAME_PLATFORM, "exit_code": 124}}
        last_twice = [{"input": len(task.inputs) - 1, "ran": passed}] * 2
        answers = {
            "no-answer": [{"compiled": passed, "last": True}],
            "no-cause": [{"ran": {}}],
            "bad-task": [{"task": 1, "ran": passed}],
            "bad-input": [{"input": 1, "ran": passed}],
            "bad-fragment": [{"fragment": {"data": b"xx", "total_size": 1}}],
            "spoiled-run": [{"ran": spoiled}],
            "spoiled-compile": [{"compiled": spoiled}],
            "one-by-one": [] if task.inputs[-1] == b"never" else last_twice,
        }
        yield from (pb.CallResponse(**answer) for answer in answers[task.language])
        if task.language == "one-by-one":
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut short")

    def screenshot(request, context):
        if request.id != "no-picture":
            yield pb.ScreenshotResponse(png=b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
        yield pb.ScreenshotResponse(png=struct.pack(">II", 640, 480))
        if request.id == "cut-short":
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut short")

    def fork(request, _):
        yield pb.CreateResponse(sandbox={"spec": {"labels": dict(request.labels)}})

    def always(*responses):
        return lambda *_: iter(responses)

    streamed = grpc.unary_stream_rpc_method_handler
    snapshot = always(pb.ImportResponse(progress={"step": "store"}), pb.ImportResponse(image={"name": "i"}))
    troubled = pb.Sandbox(spec={"network": {"deny": ["d"]}}, ports=[{"port": 7}], incidents=[{"subject": "s"}])
    paused, running = ({"state": state} for state in (pb.SANDBOX_STATE_PAUSED, pb.SANDBOX_STATE_RUNNING))
    for service, method, shape, body, request in [
        ("Machines", "Pause", streamed, always(pb.PauseResponse(sandbox=paused)), pb.PauseRequest),
        ("Machines", "Resume", streamed, always(pb.ResumeResponse(sandbox=running)), pb.ResumeRequest),
        ("Machines", "Fork", streamed, fork, pb.ForkRequest),
        ("Machines", "Snapshot", streamed, snapshot, pb.SnapshotRequest),
        ("Machines", "Screenshot", streamed, screenshot, pb.ScreenshotRequest),
        ("Machines", "Input", streamed, always(pb.InputResponse()), pb.InputRequest),
        ("Networks", "Publish", streamed, always(pb.PublishedPort(node_port=5)), pb.PublishRequest),
        ("Sandboxes", "Inspect", streamed, always(troubled), pb.InspectRequest),
        ("Calls", "Call", grpc.stream_stream_rpc_method_handler, call, pb.CallRequest),
        ("Execs", "Exec", grpc.stream_stream_rpc_method_handler, execute, pb.ExecRequest),
        ("Sandboxes", "Create", grpc.unary_stream_rpc_method_handler, create, pb.CreateRequest),
        ("Sandboxes", "List", grpc.unary_unary_rpc_method_handler, listing, pb.ListRequest),
        ("Sandboxes", "Kill", grpc.unary_unary_rpc_method_handler, kill, pb.KillRequest),
        ("Files", "Download", grpc.unary_stream_rpc_method_handler, download, pb.DownloadRequest),
    ]:
        handler = shape(body, request.FromString, lambda response: response.SerializeToString())
        yield grpc.method_handlers_generic_handler(f"dsec.v1.{service}", {method: handler})


@pytest.mark.parametrize(("topic", "pattern"), [("misbehaving", "*"), ("no_memory", "*_on_a_machine")])
def test_against_a_double(scratch, topic, pattern):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        double = grpc.server(threads, list(misbehaviours()))
        double.add_insecure_port(address := f"unix:{scratch}/double.sock")
        double.start()
        try:
            run_cases(topic, {**clean_environment(), "DSEC_HOST": address}, scratch, pattern)
        finally:
            double.stop(0).wait()


def test_exports_equal_the_version_script_and_the_headers():
    headers = "".join(path.read_text() for path in (REPOSITORY / "include/dsec").glob("*.h"))
    declared = set(re.findall(r"^DSEC_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    listed = set(re.findall(r"(dsec_\w+);", (REPOSITORY / "sdk/c/libdsec.map").read_text()))
    symbols = [line.split() for line in output_of("nm", "-D", "--defined-only", LIBRARY).splitlines()]
    exported = {name for _, kind, name in symbols if kind != "A"}
    assert "dsec_client_new" in declared
    assert declared == listed
    assert {name.partition("@@DSEC_")[0] for name in exported} == declared
    assert all("@@DSEC_" in name for name in exported)


def test_the_library_has_its_soname_and_neither_prints_nor_exits():
    dynamic = output_of("readelf", "--dynamic", LIBRARY)
    assert "soname: [libdsec.so.1]" in dynamic
    assert "libuv" not in dynamic
    imported = set(re.findall(r" U (\w+)", output_of("nm", "-D", "--undefined-only", LIBRARY)))
    assert "grpc_init" in imported
    assert not imported & {"abort", "exit", "_exit", "stderr", "stdout", "printf", "puts", "signal", "sigaction"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An installed tree, moved afterwards."""
    parent = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD / "sdk/c", "--prefix", parent / "first")
    return (parent / "first").rename(parent / "moved")


def sanitizer_flags():
    sanitizers = re.search(r"^DSEC_SANITIZE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    return [f"-fsanitize={sanitizers}"] if sanitizers else []


def pkg_config(installed, *questions):
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(next(installed.rglob("dsec.pc")).parent)}
    return shlex.split(output_of("pkg-config", *questions, "dsec", env=env))


@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]], ids=["c", "c++"])
def test_each_header_stands_alone_and_options_have_no_padding(installed, language):
    check = [*language, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", *pkg_config(installed, "--cflags")]
    for header in (installed / "include/dsec").iterdir():
        output_of(*check, "-", input=f"#include <dsec/{header.name}>\n")
    headers = "".join(path.read_text() for path in (installed / "include/dsec").iterdir())
    options = re.findall(r"typedef struct (\w+) \{\s+uint32_t size, flags;", headers)
    assert "dsec_exec_opts" in options
    source = "#include <dsec/dsec.h>\n" + "".join(f"{name} {name}_v = {name.upper()}_INIT;\n" for name in options)
    output_of(*check, "-", input=source)
    padded = subprocess.run([*check, "-Wpadded", "-"], input=source, capture_output=True, text=True).stderr
    lines = re.findall(r"(/\S+\.h):(\d+):\d+: error: padding", padded)
    assert lines, "results do have padding"
    for path, number in lines:
        with open(path) as header:
            before = "".join(header.readlines()[: int(number)])
        assert re.findall(r"typedef struct (\w+) \{", before)[-1] not in options


@pytest.fixture(scope="module")
def rollout(installed):
    program = installed.parent / "rollout"
    (libdir,) = pkg_config(installed, "--variable=libdir")
    flags = ["-Wall", "-Wextra", "-Werror", *sanitizer_flags(), *pkg_config(installed, "--cflags", "--libs")]
    output_of("cc", EXAMPLES / "rollout.c", "-o", program, *flags, f"-Wl,-rpath,{libdir}")
    return program


def check_rewards(program, env):
    lines = output_of(program, "base", "6", env=env).splitlines()
    assert sorted(lines[:-1]) == [f"rollout {index}: reward {1 - index % 2}" for index in range(6)]
    assert lines[-1] == "6 of 6 rollouts have a reward"


def test_the_example_built_with_pkg_config(rollout, reachable):
    private, env = reachable
    check_rewards(rollout, env)
    assert not private.client.ids()
    if "DSEC_TOKEN" in env:
        refused = subprocess.run([rollout, "base"], env={**env, "DSEC_TOKEN": "wrong"}, capture_output=True, text=True)
        assert refused.returncode == 1
        assert "token" in refused.stderr


def test_the_example_built_with_find_package(installed, daemon, scratch):
    flags = " ".join(sanitizer_flags())
    output_of("cmake", "-S", EXAMPLES, "-B", scratch, f"-DCMAKE_PREFIX_PATH={installed}", f"-DCMAKE_C_FLAGS={flags}")
    output_of("cmake", "--build", scratch)
    check_rewards(scratch / "rollout", daemon.env)


def test_the_example_withholds_a_reward_that_is_not_the_workloads_doing(rollout, new_daemon):
    private = new_daemon()
    hanging = archives.member("usr/bin/python3", b"#!/bin/sh\ntouch /grading\nexec sleep 600\n", mode=0o755)
    private.client.import_image("hanging", archives.archive(*archives.busybox_members(), hanging))
    with subprocess.Popen([rollout, "hanging", "1"], env=private.env, stdout=subprocess.PIPE, text=True) as worker:
        (sandbox_id,) = eventually(private.client.ids, "the worker's sandbox")
        inspect = private.client.sandboxes.Inspect
        eventually(lambda: inspect(id=sandbox_id).state == pb.SANDBOX_STATE_RUNNING, "it to start", 60)
        eventually(lambda: "python3" in str(private.client.execs.List(sandbox_id=sandbox_id)), "grading to begin")
        private.client.sandboxes.Kill(ids=[sandbox_id])
        assert worker.stdout.read().splitlines() == [
            "rollout 0: withheld: sandbox_ended, blame caller",
            "0 of 1 rollouts have a reward",
        ]
    assert worker.returncode == 1
