"""`dsec image pull`, progress bars and long waits, against a test double of the daemon that answers on cue."""

import base64
import collections
import concurrent.futures
import contextlib
import json
import subprocess
import threading

import grpc
import pytest

from harness.api import pb
from harness.daemon import CRASH_REPORT, DSEC, clean_environment
from harness.settings import scaled
from harness.terminal import Terminal

HOST = "127.0.0.1:1"
DIGEST = "sha256:" + "0" * 64
NASTY = "a\x1b[2J\r\nforged"


class Double:
    """What a pull does depends on its repository's name."""

    def __init__(self, scratch):
        self.env = {**clean_environment(), "DSEC_HOST": f"unix:{scratch}/double.sock", "TERM": "xterm"}
        self.requests, self.tries = [], collections.Counter()
        self.lock, self.go_on = threading.Lock(), threading.Event()
        self.together = None
        self.running = self.most_running = 0

    def refuse(self, context, name, message):
        context.set_trailing_metadata([("dsec-error", name)])
        context.abort(grpc.StatusCode.UNKNOWN, message)

    def pull(self, request, context):
        with self.lock:
            self.requests.append(request)
            self.tries[request.reference] += 1
        if "busy" in request.reference and self.tries[request.reference] == 1:
            self.refuse(context, "EAGAIN", "at its limit")
        if "absent" in request.reference:
            self.refuse(context, "ENOENT", f"no such image {NASTY}")
        yield pb.ImportResponse(progress=pb.Progress(step=f"fetch {NASTY}", done_bytes=1024, total_bytes=4096))
        if "slow" in request.reference:
            self.go_on.wait()
        if self.together:
            self.meet()
        yield pb.ImportResponse(image=pb.Image(name=request.name, digest=DIGEST))

    def meet(self):
        with self.lock:
            self.running += 1
            self.most_running = max(self.most_running, self.running)
        self.together.wait(scaled(60))
        with self.lock:
            self.running -= 1

    def create(self, _, context):
        self.go_on.wait()
        self.refuse(context, "ENOENT", "the pull failed")

    def verify(self, *_):
        yield pb.VerifyImageResponse(report=pb.VerifyReport(problem_count=3, problems=[NASTY]))

    def collect(self, request, _):
        self.requests.append(request)
        yield pb.CollectResponse(report=pb.CollectReport(layers=1, packs=2, freed_bytes=3072))

    def dsec(self, *arguments, lines=(), **variables):
        done = subprocess.run(
            [DSEC, *arguments], env=self.env | variables, input="\n".join(lines), capture_output=True, text=True
        )
        assert not CRASH_REPORT.search(done.stderr), done.stderr
        return done

    def pull_list(self, lines, *flags, **variables):
        return self.dsec("image", "pull", "--from-file", "-", *flags, lines=lines, **variables)

    @contextlib.contextmanager
    def on_terminal(self, *arguments):
        with Terminal() as terminal, subprocess.Popen([DSEC, *arguments], env=self.env, **terminal.options) as process:
            try:
                yield terminal, process
            finally:
                process.kill()


@pytest.fixture
def double(scratch):
    made = Double(scratch)

    def handler(body, request):
        return grpc.unary_stream_rpc_method_handler(body, request.FromString, lambda answer: answer.SerializeToString())

    images = {"Pull": handler(made.pull, pb.PullRequest), "Verify": handler(made.verify, pb.VerifyImageRequest)}
    images["Collect"] = handler(made.collect, pb.CollectRequest)
    services = {"Images": images, "Sandboxes": {"Create": handler(made.create, pb.CreateRequest)}}
    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        handlers = [grpc.method_handlers_generic_handler(f"dsec.v1.{name}", it) for name, it in services.items()]
        server = grpc.server(threads, handlers)
        server.add_insecure_port(made.env["DSEC_HOST"])
        server.start()
        yield made
        made.go_on.set()
        server.stop(0).wait()


def test_references_are_pulled_in_order_and_a_failure_stops_no_other(double):
    done = double.dsec("image", "pull", "--platform", "linux/arm64", f"{HOST}/absent", f"{HOST}/busy:1")
    assert (done.returncode, done.stdout) == (1, f"{DIGEST}\n")
    assert done.stderr.startswith(f"dsec: {HOST}/absent: no such image a") and done.stderr[:-1].isprintable()
    assert [(it.name, it.platform, it.if_missing) for it in double.requests] == [
        (f"{HOST}/{name}", "linux/arm64", False) for name in ("absent", "busy:1", "busy:1")
    ]
    done = double.dsec("image", "pull", "--json", "--name", "mine", f"{HOST}/a")
    assert ([image["name"] for image in json.loads(done.stdout)], done.stderr) == (["mine"], "")


def test_a_long_list_goes_on_past_bad_lines_and_a_busy_node(double):
    good = [f"{HOST}/good:{number}" for number in range(300)] + [f"{HOST}/busy"]
    done = double.pull_list(["\ufeff# images\r", f"{HOST}/absent\r", f"{HOST}/Bad", "", *good, *good[:9]])
    assert done.returncode == 1
    assert sorted(done.stdout.splitlines()) == sorted(f"{DIGEST} {name}" for name in good)
    *failures, summary = done.stderr.splitlines()
    assert sorted(line[:13] for line in failures) == ["dsec: line 2:", "dsec: line 3:"]
    assert summary == "dsec: 301 of 303 images are in the store; 2 failed"
    assert len(double.requests) == 303 and all(request.if_missing for request in double.requests)


def test_a_list_gives_json_and_can_refresh(double):
    done = double.pull_list([f"{HOST}/a one", f"{HOST}/absent two"], "--json", "--refresh")
    result = json.loads(done.stdout)
    assert ([image["name"] for image in result["images"]], result["untried"]) == (["one"], 0)
    assert [(it["line"], it["name"], it["error"]) for it in result["failed"]] == [(2, "two", "ENOENT")]
    assert done.returncode == 1 and not any(request.if_missing for request in double.requests)


@pytest.mark.parametrize(("flags", "jobs"), [((), 8), (("--jobs", "3"), 3)])
def test_a_list_is_pulled_so_many_at_once(double, flags, jobs):
    double.together = threading.Barrier(jobs)
    assert double.pull_list([f"{HOST}/a:{number}" for number in range(3 * jobs)], *flags).returncode == 0
    assert double.most_running == jobs


def test_a_list_stops_without_a_daemon_and_utf16_is_refused(double, scratch):
    done = double.pull_list([f"{HOST}/a:{number}" for number in range(1000)], DSEC_HOST=f"unix:{scratch}/none")
    assert done.returncode == 1 and done.stderr.endswith("1 failed, and 999 were not tried\n")
    (scratch / "list").write_text(f"{HOST}/a", "utf-16")
    done = double.dsec("image", "pull", "--from-file", scratch / "list")
    assert done.returncode == 1 and "save it as UTF-8" in done.stderr and not double.requests


def test_each_registry_gets_only_its_own_login(double, scratch):
    helper = scratch / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "<token>", "Secret": "ticket"}'\n""")
    helper.chmod(0o755)
    auths = {HOST: {"auth": base64.b64encode(b"me:se:cret").decode()}}
    (scratch / "config.json").write_text(json.dumps({"auths": auths, "credHelpers": {"127.0.0.1:2": "test"}}))
    lines = [f"127.0.0.1:{port}/a:{tag}" for tag in (1, 2) for port in (1, 2, 3)]
    assert double.pull_list(lines, "--jobs", "1", DOCKER_CONFIG=str(scratch), PATH=str(scratch)).returncode == 0
    logins = [request.credentials for request in double.requests]
    assert [(it.username, it.password, it.identity_token) for it in logins] == 2 * [
        ("me", "se:cret", ""),
        ("", "", "ticket"),
        ("", "", ""),
    ]
    (scratch / "config.json").write_text("{")
    done = double.dsec("image", "pull", f"{HOST}/a", DOCKER_CONFIG=str(scratch))
    assert done.returncode == 1 and "config.json" in done.stderr


def test_a_terminal_shows_the_daemons_step_and_erases_it_before_the_result(double):
    with double.on_terminal("image", "pull", f"{HOST}/slow") as (terminal, process):
        terminal.expect(rb"fetch a\x1b[2J\x0d\x0aforged: 127.0.0.1:1/slow [#####...............]  25% 1KiB of 4KiB")
        double.go_on.set()
        terminal.expect(f"\r\x1b[K{DIGEST}\r\n".encode())
        assert process.wait() == 0


def test_a_terminal_shows_how_much_of_a_list_is_done(double, scratch):
    (scratch / "list").write_text("".join(f"{HOST}/{name}\n" for name in ("slow", "a", "absent", "b")))
    with double.on_terminal("image", "pull", "--from-file", scratch / "list") as (terminal, process):
        terminal.expect(b"\rpull [###############.....]  75% 3 of 4, 1 failed")
        double.go_on.set()
        terminal.expect(b"dsec: 3 of 4 images")
        assert process.wait() == 1


def test_a_terminal_is_told_which_pull_a_sandbox_waits_for(double):
    with (
        double.on_terminal("create", f"{HOST}/a") as (first, create),
        double.on_terminal("run", "--layer", f"{HOST}/b", "base") as (second, run),
    ):
        first.expect(f"dsec: waiting for {HOST}/a: ".encode())
        second.expect(f"dsec: waiting for {HOST}/b: ".encode())
        double.go_on.set()
        for terminal in (first, second):
            terminal.expect(b"the pull failed")
        assert (create.wait(), run.wait()) == (1, 125)


def test_verify_escapes_problems_and_counts_those_left_out(double):
    done = double.dsec("image", "verify", "x")
    assert (done.returncode, done.stdout) == (1, "x: damaged\n  a\\x1b[2J\\x0d\\x0aforged\n  and 2 more\n")


def test_gc_deletes_unless_it_is_a_dry_run(double):
    assert double.dsec("image", "gc").stdout == "freed 3KiB in 1 layer and 2 packs\n"
    assert double.dsec("image", "gc", "--dry-run").stdout.startswith("would free 3KiB")
    assert [request.dry_run for request in double.requests] == [False, True]
