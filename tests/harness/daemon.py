"""A real dsecd with a state directory of its own."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import grpc

from harness import host
from harness.api import pb
from harness.client import Client
from harness.settings import BUILD, MIB, VM_KERNEL, eventually, scaled

DSECD, DSEC = BUILD / "bin/dsecd", BUILD / "bin/dsec"
# Few, so that tests start sandboxes both from spares and from nothing.
SPARES = 2
# Never those of the machine. A test adds directories of its own.
NO_DEVICES = ("--cdi-dir", "/nonexistent")
# By default ASan holds on to 256 MiB of freed memory, which would look like growth.
ASAN_OPTIONS = "quarantine_size_mb=32"
OFFLINE = {
    "http_proxy": "http://127.0.0.1:1",
    "https_proxy": "http://127.0.0.1:1",
    "no_proxy": "127.0.0.1,localhost,::1",
    "DOCKER_CONFIG": "/nonexistent",
}
HELPERS = ("dsec-pager", "dsec-keeper")
WARDER = "dsec-cell"
WORKER_NAMES = ("dsec-steward", "dsec-warden", "dsec-init")
NODE_ID = re.compile(r"dsecd \S+, node ([0-9a-f]{8})")
CRASH_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:|Assertion .* failed")


def clean_environment():
    """Without the user's daemon, proxies or credentials. Only loopback can be reached: the proxy is a closed port."""
    ours = re.compile(r"DSEC_|AWS_|DOCKER_|REGISTRY_|\w+_proxy$", re.IGNORECASE)
    return {name: value for name, value in os.environ.items() if not ours.match(name)} | OFFLINE


def dsecd(*arguments, launcher=(), **options):
    """Runs a dsecd that is expected to exit by itself."""
    options.setdefault("env", clean_environment())
    command = [*launcher, DSECD, *NO_DEVICES, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=scaled(120), **options)
    assert not CRASH_REPORT.search(done.stderr), done.stderr
    return done


def _link_if_large(source, destination):
    same_disk = os.stat(source).st_dev == os.stat(os.path.dirname(destination)).st_dev
    (os.link if same_disk and os.path.getsize(source) > MIB else shutil.copy2)(source, destination)


def copy_images(source, destination):
    """Copies a stopped daemon's `images`, or a store. Large files are shared, so never change one in place."""

    def of_that_daemon_alone(directory, names):
        return [name for name in names if Path(directory, name).is_socket() or Path(directory, name) == stalls]

    stalls = Path(source, "stalls")
    shutil.copytree(source, destination, symlinks=True, ignore=of_that_daemon_alone, copy_function=_link_if_large)


def _link_finished(source, destination):
    """From a daemon that is running. It never changes a file of its cache, and a draft's name starts with a dot."""
    with contextlib.suppress(FileNotFoundError, shutil.Error):
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns(".*"), copy_function=os.link)


def _is_init(process):
    return host.status(process.pid).get("NSpid", [])[1:][-1:] == ["1"]


class Daemon:
    """`client` outlives restarts. `host` is the value for DSEC_HOST, and `env` an environment that holds it.
    `variables` are added to the daemon's own environment; the value None removes one."""

    # One that is given images also starts with these boot files and templates, to save booting its own.
    vm_cache_to_share = None

    def __init__(self, directory, flags=(), images=None, state=None, variables=None, program=DSECD):
        self.program = program
        self.state = Path(state or directory / "state")
        self.log_path = directory / "log"
        self.flags = [str(flag) for flag in flags]
        self.vm_cache = self.state / "vm-cache"
        self.socket = self.state / "dsecd.sock"
        self.host = f"unix:{self.socket}"
        self.env = {**clean_environment(), "DSEC_HOST": self.host}
        self.variables = dict(variables or {})
        self.client = Client(self.host)
        self.process = self.node_id = self.namespace = None
        self.launcher = []
        self._sessions = set()
        if images:
            copy_images(images, self.state / "images")
        if images and self.vm_cache_to_share:
            _link_finished(self.vm_cache_to_share, self.vm_cache)

    @property
    def pid(self):
        return self.process.pid

    @property
    def token(self):
        return (self.state / "admin.token").read_text().strip()

    def log(self):
        return host.read(self.log_path)

    def node(self):
        """Its own entry in the list of nodes."""
        (own,) = (node for node in self.client.nodes.List().nodes if node.id == self.node_id)
        return own

    def start(self, **options):
        """Returns once the health check answers. `options` go to Popen."""
        return self.launch(**options).await_serving()

    def launch(self, **options):
        env = {**clean_environment(), "ASAN_OPTIONS": ASAN_OPTIONS, **self.variables}
        usual = ["--state-dir", self.state, "--spares", str(SPARES), "--vm-kernel", VM_KERNEL, *NO_DEVICES]
        with open(self.log_path, "ab") as log:
            self.process = subprocess.Popen(
                [*self.launcher, self.program, *usual, *self.flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **{"env": {name: str(value) for name, value in env.items() if value is not None}, **options},
            )
        self._sessions.add(self.pid)
        return self

    def await_serving(self):
        eventually(self._serving, lambda: f"dsecd to serve:\n{self.log()[-4000:]}", 60)
        self.node_id = eventually(lambda: NODE_ID.findall(self.log()), "dsecd to name its node")[-1]
        return self

    def _serving(self):
        assert self.process.poll() is None, f"dsecd exited with {self.process.returncode}:\n{self.log()[-4000:]}"
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.socket)) != 0:
                return False
        self.client.reconnect()
        try:
            return self.client.health.Check().status == pb.HealthCheckResponse.SERVING
        except grpc.RpcError:
            return False

    def stop(self, number=signal.SIGTERM, group=False):
        """Only SIGKILL may give a status other than 0. Sandboxes go on."""
        process, self.process = self.process, None
        os.killpg(process.pid, number) if group else process.send_signal(number)
        try:
            code = process.wait(scaled(60))
        finally:
            process.kill()
        assert code == (-number if number == signal.SIGKILL else 0), f"dsecd exited with {code}:\n{self.log()[-4000:]}"

    def await_exit(self):
        """For a daemon that gives up by itself. Returns its status."""
        code = self.process.wait(scaled(60))
        self.process = None
        return code

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, number=signal.SIGKILL):
        self.stop(number)
        return self.start()

    def purge(self):
        done = dsecd("--state-dir", self.state, "--purge", launcher=self.namespace.launcher if self.namespace else ())
        assert done.returncode == 0, done.stderr

    def dsec(self, *arguments, check=True, launcher=(), **options):
        """Runs the CLI to its end, with output as bytes unless `text` is set. `options` go to subprocess.run."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"env": self.env, "timeout": scaled(120), "stdout": -1, "stderr": -1, **options}
        done = subprocess.run([*launcher, DSEC, *arguments], **options)
        assert not CRASH_REPORT.search(str(done.stderr)), done.stderr
        assert not check or done.returncode == 0, f"exit {done.returncode}: {done.stderr!r}"
        return done

    def start_dsec(self, *arguments, **options):
        """Starts the CLI and returns its Popen."""
        return subprocess.Popen([DSEC, *arguments], **{"env": self.env, "stdin": subprocess.DEVNULL, **options})

    def await_spares(self):
        eventually(lambda: (node := self.node()).spares == node.max_spares, "the spares to be made", 60)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def staged_files(self):
        """The temporary files of imports. They have no names, so the daemon's descriptors show them."""
        staging, targets = self.state / "images/staging", []
        for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(descriptor))
        return os.listdir(staging) + [target for target in targets if target.startswith(f"{staging}/")]

    @contextlib.contextmanager
    def leaking_nothing(self):
        """After the block, the daemon must come back to the descriptors that it had."""
        self.await_spares()
        before = self.descriptors()
        yield
        eventually(lambda: self.descriptors() <= before, lambda: f"{self.descriptors()} descriptors to be {before}")

    def memory(self):
        """Resident anonymous bytes."""
        return int(host.status(self.pid)["RssAnon"][0]) * 1024

    def processes(self):
        """Whatever this daemon and its predecessors started, sandboxes included."""
        return [
            process
            for process in host.processes()
            if process.session in self._sessions or (self.node_id and f"dsec-{self.node_id}" in process.cgroups)
        ]

    def agents(self):
        """PID 1 of each sandbox."""
        return [process for process in self.processes() if process.name == "dsec-agent" and _is_init(process)]

    def spares(self):
        return [process for process in self.processes() if process.name == "dsec-spare"]

    def helpers(self, *names):
        """The pager and its keeper, or those of the two that are named."""
        return [process for process in self.processes() if process.name in (names or HELPERS)]

    def workload(self):
        return [process for process in self.processes() if "/work-" in process.cgroups]

    def warders(self):
        """PID 1 of each monitor's jail."""
        return [process for process in self.processes() if process.name == WARDER and _is_init(process)]

    def monitors(self):
        """One for each virtual machine that is not paused."""
        warders = {str(warder.pid) for warder in self.warders()}
        return [process for process in self.processes() if host.status(process.pid).get("PPid", [""])[0] in warders]

    def stewards(self):
        """One for each worker of function calls."""
        return [process for process in self.processes() if process.name == "dsec-steward"]

    def worker_processes(self):
        """Stewards, wardens, inits, zygotes, and what calls run."""
        return [process for process in self.processes() if process.name in WORKER_NAMES or "/call-" in process.cgroups]

    def await_no_workers(self):
        """Idle workers stay for --keep-workers, or until the daemon ends."""
        eventually(lambda: not self.worker_processes(), lambda: f"these to go: {self.worker_processes()}", 60)

    def _sandbox_remains(self):
        sandboxes = self.state / "sandboxes"
        directories = [*sandboxes.glob("*"), *self.state.glob("*vms/*"), *self.state.glob("forks/*")]
        remains = [str(path) for path in directories] + host.mounts("self", f"{self.state}/")
        return remains + (host.mounts(self.pid, f"{sandboxes}/") if self.process else [])

    def await_empty(self):
        """Waits until the running daemon has no sandbox, and nothing is left of those it had."""

        def remains():
            node = self.node()
            if node.sandboxes or node.tearing_down:
                return [node]
            return self._sandbox_remains() + self.agents() + self.workload() + self.warders()

        eventually(lambda: not remains(), lambda: f"these to go: {remains()}", 60)

    def await_purged(self):
        def remains():
            cgroups = host.cgroups_named(f"dsec-{self.node_id}") if self.node_id else []
            disk = list(self.state.glob("spares/*")) + host.loop_devices(f"{self.state}/")
            return self._sandbox_remains() + self.processes() + cgroups + disk

        eventually(lambda: not remains(), lambda: f"--purge to remove: {remains()}")

    def reset(self):
        """Ends every sandbox and checks for leaks, leaving the daemon fit for the next test even if it crashed."""
        if self.process.poll() is not None:
            code, log = self.process.returncode, self.log()
            self.log_path.unlink()
            self.purge()
            self.start()
            raise AssertionError(f"dsecd died with {code}:\n{log[-8000:]}")
        if ids := self.client.ids():
            self.client.sandboxes.Kill(ids=ids)
        self.await_empty()

    def close(self):
        """Always purges; then fails on anything left behind, and on a sanitizer's report."""
        self.client.close()
        try:
            if self.process:
                self.stop()
            self.await_no_workers()
        finally:
            if self.state.exists():
                self.purge()
        self.await_purged()
        log = self.log()
        report = CRASH_REPORT.search(log)
        assert not report, log[report.start() :][:8000]
