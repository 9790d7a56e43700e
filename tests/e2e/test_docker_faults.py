"""dsec-docker's statuses when the platform fails. Harnesses take 1 from `exec` for the command's own."""

import shutil
import subprocess

import pytest

from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import refused
from harness.daemon import CRASH_REPORT
from harness.limits import EXT4, loop_disk
from harness.sandbox import awaiting
from harness.settings import BUILD, MIB, scaled


@pytest.fixture
def small_disk(scratch):
    with loop_disk(scratch, 64 * MIB, [*EXT4, "-b", "4096"]) as point:
        yield point


def docker(daemon, *arguments, status=0):
    command = [BUILD / "bin/dsec-docker", *arguments]
    done = subprocess.run(command, env=daemon.env, input="", capture_output=True, text=True, timeout=scaled(120))
    assert not CRASH_REPORT.search(done.stderr) and done.returncode == status, done.stderr
    return done


def start(daemon, name):
    made = docker(daemon, "run", "-d", "--network", "none", "--name", name, "busybox", "sleep", "600")
    return daemon.client.sandbox(made.stdout.strip())


def test_a_lost_container_gives_125_however_it_is_named(daemon):
    lost = start(daemon, "lost-box")
    (agent,) = daemon.agents()
    agent.kill()
    lost.wait()
    for reference in (lost.id, lost.id[:-1], "lost-box"):
        assert "platform has lost" in docker(daemon, "exec", reference, "true", status=125).stderr
    start(daemon, "lost-box")
    docker(daemon, "rm", "-f", "lost-box")
    assert "No such container" in docker(daemon, "exec", "lost-box", "true", status=1).stderr


def test_a_container_that_is_too_busy_to_answer_is_not_taken_for_one_that_has_not_started(daemon):
    busy = start(daemon, "busy-box")
    command = busy.detach(["sh", "-c", "echo up; sleep 600"])
    with refused("EAGAIN", "1024 calls"):
        for _ in range(1025):
            busy.attach(command).until(b"up")
    assert "1024 calls" in docker(daemon, "exec", busy.id, "true", status=125).stderr
    assert docker(daemon, "wait", busy.id, status=1).stdout == ""
    assert docker(daemon, "inspect", "-f", "{{.State.Running}}", busy.id).stdout == "true\n"
    docker(daemon, "rm", "-f", busy.id)


@pytest.mark.parametrize("flags", [[], ["--rm"]])
def test_a_container_whose_command_the_platform_ended_gives_125(small_disk, new_daemon, flags):
    daemon = new_daemon("--disk-reserve", "0", images=False, state=small_disk / "state")
    daemon.client.import_image("busybox", archive(*busybox_members()))
    command = ["sh", "-c", f"{awaiting('/dev/shm/go')}; exit 3"]
    made = docker(daemon, "run", "-d", *flags, "--network", "none", "--name", "box", "busybox", *command)
    sandbox = daemon.client.sandbox(made.stdout.strip())
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - MIB))
    sandbox.write("/dev/shm/go", b"")
    assert sandbox.attach(1).finish().ending[1] == pb.BLAME_PLATFORM
    for _ in range(2):
        assert "command was ended" in docker(daemon, "exec", "box", "true", status=125).stderr
