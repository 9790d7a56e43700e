"""The walls of a container, tried from inside with calls that are harmless if they succeed."""

import errno
import functools
import json
import os
import platform
import socket

import pytest

from harness import host
from harness.api import pb
from harness.settings import MIB, eventually, scaled_ms
from harness.usage import SPINNER, starved

ID_BASE = 1 << 30
DOCKER_CAPABILITIES = 0xA80425FB
SYSCALLS = {
    "x86_64": {"keyctl": 250, "bpf": 321, "perf_event_open": 298, "userfaultfd": 323, "io_uring_setup": 425},
    "aarch64": {"keyctl": 219, "bpf": 280, "perf_event_open": 241, "userfaultfd": 282, "io_uring_setup": 425},
}
TRY_EACH = """
import ctypes, json, os, resource, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
def attempt(text):
    try: exec(text)
    except OSError as error: return error.errno
    return 0
print(json.dumps({text: attempt(text) for text in sys.argv[1:]}))
"""


def errors_of(sandbox, *statements):
    """Each Python statement's errno inside, or 0."""
    return json.loads(sandbox.out(["python3", "-c", TRY_EACH, *statements]))


def assert_forbidden(sandbox, *statements):
    refusals = (errno.EPERM, errno.EACCES, errno.EROFS, errno.ENOSYS)
    assert {text: code for text, code in errors_of(sandbox, *statements).items() if code not in refusals} == {}


def test_root_inside_is_nobody_special_outside(daemon, sandbox):
    sandbox.detach(["sleep", "600"])
    (sleeper,) = daemon.workload()
    assert host.status(sleeper.pid)["Uid"] == host.status(sleeper.pid)["Gid"] == [str(ID_BASE)] * 4
    for status in (host.status(process.pid) for process in (sleeper, *daemon.agents())):
        assert min(map(int, status["Uid"] + status["Gid"] + status["Groups"])) > ID_BASE / 2
    assert sandbox.out("cat /proc/self/{u,g}id_map").split() == ["0", str(ID_BASE), str(ID_BASE)] * 2


def test_a_setuid_file_made_inside_is_out_of_other_users_reach(daemon, sandbox):
    sandbox.write("/made-inside", b"", 0o4755)
    (path,) = (daemon.state / "sandboxes").rglob("made-inside")
    assert path.stat().st_uid == ID_BASE
    assert any(not parent.stat().st_mode & 0o001 for parent in path.parents)


@pytest.mark.in_guest
def test_sandboxes_share_no_namespace(client):
    # Each command stays alive, or the number of its cgroup namespace could be used again.
    command = "readlink /proc/self/ns/{user,mnt,pid,net,ipc,uts,cgroup}; echo listed; sleep 600"
    running = [sandbox.start(command) for sandbox in client.create_many(2)]
    for each in running:
        each.until(b"listed")
    assert len({name for each in running for name in bytes(each.stdout).split()[:-1]}) == 14


def test_only_its_own_processes_and_mounts_show(sandbox):
    assert len(sandbox.out(["ps", "-A", "-o", "pid="]).split()) == 2
    points = [line.split()[4] for line in sandbox.out(["cat", "/proc/self/mountinfo"]).splitlines()]
    assert [point for point in points if point != "/" and point.split("/")[1] not in ("proc", "sys", "dev")] == []
    assert sandbox.out("find /dev -type b -o -name mem -o -name kmsg -o -name kvm") == ""


def test_the_network_is_its_own_loopback_alone(sandbox):
    assert (
        sandbox.out("grep -l 0x.*[13579bdf]$ /sys/class/net/*/flags; tail -n +2 /proc/net/route")
        == "/sys/class/net/lo/flags"
    )
    with socket.create_server(("127.0.0.1", 0)) as outside:
        attempt = f"socket.create_connection({outside.getsockname()})"
        assert errors_of(sandbox, attempt) == {attempt: errno.ECONNREFUSED}
    assert sandbox.out("tail -n +2 /proc/net/unix") == ""


def test_capabilities_are_dockers(sandbox):
    def capabilities(user):
        lines = sandbox.out("grep -E '^Cap(Eff|Bnd|Amb)' /proc/self/status", user=user).splitlines()
        return [int(line.split()[1], 16) for line in lines]

    assert capabilities("root") == [DOCKER_CAPABILITIES, DOCKER_CAPABILITIES, 0]
    assert capabilities("nobody") == [0, DOCKER_CAPABILITIES, 0]


@pytest.mark.in_guest
def test_seccomp_closes_the_kernels_riskier_doors(sandbox):
    assert sandbox.out("grep ^Seccomp: /proc/self/status").split()[1] == "2"
    # With these arguments an unfiltered call fails in some other way, or does nothing.
    calls = [
        f"checked(libc.syscall({number}, 1, 0, 0, 0, 0))  # {name}"
        for name, number in SYSCALLS[platform.machine()].items()
    ]
    assert_forbidden(sandbox, *calls, "checked(libc.unshare(0x10000000))  # a user namespace")


def test_the_kernels_settings_cannot_be_reached(sandbox):
    assert_forbidden(
        sandbox,
        "checked(libc.mount(b'none', b'/mnt', b'tmpfs', 0, None))",
        "checked(libc.umount2(b'/dev/shm', 0))",
        "os.mknod('/null', 0o20600, os.makedev(1, 3))",
        "os.open('/proc/sys/vm/swappiness', os.O_WRONLY)",
        "os.open('/sys/class/net/lo/mtu', os.O_WRONLY)",
    )
    assert sandbox.out("find /sys/fs/cgroup -type f -writable") == ""


def test_a_workload_can_trace_and_limit_its_own_children(sandbox):
    child = "import subprocess; pid = subprocess.Popen(['sleep', '600'], stdout=-3, stderr=-3).pid; "
    allowed = errors_of(
        sandbox,
        "resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))",
        "os.nice(1)",
        "os.sched_setaffinity(0, os.sched_getaffinity(0))",
        child + "checked(libc.ptrace(0x4206, pid, 0, 0))",
        child + "resource.prlimit(pid, resource.RLIMIT_NOFILE, (50, 50))",
    )
    assert {text: code for text, code in allowed.items() if code} == {}


def test_pid_1_ignores_every_signal(sandbox):
    sandbox.run("for n in {1..64}; do kill -$n 1; done 2>/dev/null; true").ok()
    assert sandbox.out(["echo", "alive"]) == "alive"


@pytest.mark.in_guest
def test_pid_1_cannot_be_traced_read_limited_or_starved(sandbox):
    assert_forbidden(
        sandbox,
        "checked(libc.ptrace(0x4206, 1, 0, 0))  # PTRACE_SEIZE",
        "open('/proc/1/mem', 'rb')",
        "os.readlink('/proc/1/exe')",
        "os.readlink('/proc/1/fd/' + os.listdir('/proc/1/fd')[0])",
        "resource.prlimit(1, resource.RLIMIT_NOFILE, (3, 3))",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
        "os.sched_setaffinity(1, {0})",
        "os.write(os.open('/proc/1/oom_score_adj', os.O_WRONLY), b'1000')",
    )
    errors_of(sandbox, "os.setpriority(os.PRIO_USER, 0, 19)", "os.setpriority(os.PRIO_PGRP, 1, 19)")
    assert sandbox.out(["nice"]) == str(os.nice(0))


def test_a_repeated_program_is_confined_alike_and_costs_the_agent_nothing(daemon, sandbox):
    """From its second run on, a program that is alone in its sandbox borrows the agent's memory until its exec."""
    view = "grep -E '^(Uid|Groups|Cap|Sig[BIC]|Seccomp)' /proc/self/status; ls /proc/self/fd; env; cat /proc/1/environ"
    first, second = (sandbox.run(view, user="nobody", env=["A=1"]) for _ in range(2))
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr) and b"denied" in second.stderr
    assert sandbox.run("true", cwd="/missing").cause == pb.EXEC_CAUSE_NOT_STARTED

    (agent,) = daemon.agents()
    many = [f"V{number}=" for number in range(1000)]
    sizes = []
    for _ in range(2):
        for _ in range(30):
            sandbox.run(["/bin/true"], env=many).ok()
        sizes.append(int(host.status(agent.pid)["RssAnon"][0]))
    assert sizes[1] - sizes[0] < 120


def test_many_small_hogs_never_get_pid_1_killed(client):
    sandbox = client.create("busybox", memory_bytes=8 * MIB)
    hogs = "echo 0 > /proc/self/oom_score_adj; for n in $(seq 30); do tail /dev/zero & done; wait"
    outcome = sandbox.run(["sh", "-c", hogs])
    assert outcome.blame == pb.BLAME_WORKLOAD and outcome.oom_kills
    assert sandbox.inspect().state == pb.SANDBOX_STATE_RUNNING


def test_idle_sandboxes_hold_two_descriptors_each_and_never_wake(daemon, client):
    client.create("busybox").kill()
    daemon.await_empty()
    before = daemon.descriptors()
    for sandbox in client.create_many(20, "busybox"):
        sandbox.out(["true"])
    eventually(lambda: daemon.descriptors() <= before + 2 * 20, lambda: f"{daemon.descriptors()} to fall from {before}")
    watched = daemon.agents()
    assert len(watched) == 20

    def switches():
        return [host.status(agent.pid)["voluntary_ctxt_switches"] for agent in watched]

    def quiet_for_a_while():
        start = switches()
        client.create("busybox", ttl_ms=1500).wait()
        return switches() == start

    eventually(quiet_for_a_while, "the agents to stay asleep", 8)


SPIN_ON_EACH_CPU_IN_TURN = """
import os, time
while True:
    for cpu in CPUS:
        os.sched_setaffinity(0, [cpu])
        until = time.monotonic() + 0.5
        while time.monotonic() < until: pass
"""


def test_a_starved_command_that_moves_between_processors_is_seen_to_be_starved(client):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    sandbox = client.create()
    for cpu in cpus * 5:
        client.create().detach(["taskset", "-c", str(cpu), *SPINNER], timeout_ms=scaled_ms(60))
    program = SPIN_ON_EACH_CPU_IN_TURN.replace("CPUS", str(cpus))
    outcome = sandbox.run(["python3", "-c", program], timeout_ms=4000)
    assert (outcome.cause, outcome.blame) == (pb.EXEC_CAUSE_TIMEOUT, pb.BLAME_PLATFORM), outcome.describe()


@pytest.mark.parametrize("command", [["sleep", "600"], SPINNER])
@pytest.mark.alone
def test_a_timeout_blames_the_platform_only_if_the_node_starved_the_command(client, command):
    neighbours = client.create_many(6 * len(os.sched_getaffinity(0)), "busybox")
    sandbox = client.create("busybox")
    for neighbour in neighbours:
        neighbour.detach(SPINNER, timeout_ms=60_000)
    spins = command is SPINNER
    run = functools.partial(sandbox.run, command, timeout_ms=2000)
    outcome = starved(run) if spins else run()
    assert (outcome.cause, outcome.blame) == (
        pb.EXEC_CAUSE_TIMEOUT,
        pb.BLAME_PLATFORM if spins else pb.BLAME_WORKLOAD,
    )
    assert (outcome.stalled_ns > outcome.wall_ns / 2) == spins
