"""Starting dsecd: flags, the configuration file, and sharing a machine."""

import shutil
import signal
import subprocess

import pytest

from harness.daemon import DSECD, clean_environment, dsecd
from harness.settings import BUILD, scaled

FLAGS = ["state-dir", "purge", "listen", "tls-cert", "tls-key", "socket-owner", "max-sandboxes", "keep-ended", "config"]
FLAGS += ["store", "cache-size", "store-patience", "keep-mounted", "pull-on-create"]
FLAGS += ["registry-mirror", "insecure-registry", "registry-auth"]
PROGRAMS = ["dsec-launcher", "dsec-pager", "dsec-keeper"]


@pytest.fixture
def state(new_daemon):
    """A state directory that is purged afterwards, in case a daemon starts where it should not."""
    return new_daemon(start=False, images=False).state


def test_help_names_every_flag():
    done = dsecd("--help")
    assert done.returncode == 0 and [flag for flag in FLAGS if f"--{flag}" not in done.stdout] == []


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--no-such-flag"], "no-such-flag"),
        (["stray"], "stray"),
        (["--max-sandboxes"], "max-sandboxes"),
        (["--max-sandboxes", "many"], "many"),
        (["--max-sandboxes", "-1"], "max-sandboxes"),
        (["--keep-ended", "1e99"], "keep-ended"),
        (["--socket-owner", "stranger"], "stranger"),
        (["--socket-owner", "root:strangers"], "strangers"),
        (["--listen", "127.0.0.1:port"], "127.0.0.1:port"),
        (["--store", "nowhere:x"], "dir:PATH"),
        (["--cache-size", "1M"], "cache-size"),
        (["--registry-mirror", "ftp://127.0.0.1"], "ftp://127.0.0.1"),
        (["--config", "/no/such.ini"], "/no/such.ini"),
    ],
)
def test_bad_flags_are_named(state, arguments, named):
    done = dsecd("--state-dir", state, *arguments)
    assert done.returncode > 0 and named in done.stderr


def test_a_daemon_that_is_not_root_says_so(scratch):
    shutil.copy(DSECD, scratch)
    command = [scratch / "dsecd", "--state-dir", scratch / "state"]
    done = subprocess.run(command, user=65534, capture_output=True, text=True, timeout=scaled(60))
    assert done.returncode > 0 and "root" in done.stderr


@pytest.mark.parametrize("missing", PROGRAMS)
def test_a_missing_helper_is_named(scratch, state, missing):
    for program in {"dsecd", *PROGRAMS} - {missing}:
        shutil.copy(BUILD / "bin" / program, scratch)
    command = [scratch / "dsecd", "--state-dir", state]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=scaled(60))
    assert done.returncode > 0 and missing in done.stderr


def test_a_state_directory_that_cannot_work_is_named(scratch):
    (scratch / "file").touch()
    for path in (scratch / "file", scratch / "file/beneath"):
        done = dsecd("--state-dir", path)
        assert done.returncode > 0 and str(scratch / "file") in done.stderr


def test_a_state_directory_may_hold_spaces_and_sit_behind_a_link(scratch, new_daemon):
    (scratch / "my disk é").mkdir()
    (scratch / "link").symlink_to("my disk é")
    assert new_daemon(state=scratch / "link/state").client.create("busybox").out(["echo", "ok"]) == "ok"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_flags_lie_over_the_configuration_file(scratch, new_daemon, newline):
    config = scratch / "dsecd.ini"
    config.write_bytes(newline.join(["\ufeff# limits", "", "max-sandboxes = 7", "; more", "keep-ended=5"]).encode())
    assert new_daemon("--config", config, images=False).client.node().max_sandboxes == 7
    assert new_daemon("--max-sandboxes", 9, "--config", config, images=False).client.node().max_sandboxes == 9


@pytest.mark.parametrize(
    ("line", "named"),
    [("max-sandboxs = 7", "max-sandboxs"), ("max-sandboxes = x", '"x" is not a'), ("words", "NAME = VALUE")],
)
def test_a_mistake_in_the_configuration_file_is_named(scratch, state, line, named):
    (scratch / "dsecd.ini").write_text(f"keep-ended = 5\n{line}\n")
    done = dsecd("--state-dir", state, "--config", "dsecd.ini", cwd=scratch)
    assert done.returncode > 0 and "dsecd.ini, line 2: " in done.stderr and named in done.stderr


@pytest.mark.parametrize("flags", [[], ["--purge"]])
def test_a_state_directory_in_use_is_left_alone(daemon, sandbox, flags):
    done = dsecd("--state-dir", daemon.state, *flags)
    assert done.returncode > 0 and str(daemon.state) in done.stderr
    assert int((daemon.state / "dsecd.pid").read_text()) == daemon.pid
    assert daemon.socket.exists() and sandbox.out(["echo", "alive"]) == "alive"


def test_daemons_share_a_machine_and_purge_only_their_own(daemon, sandbox, new_daemon):
    other = new_daemon()
    theirs = other.client.create("busybox")
    assert other.node_id != daemon.node_id and other.client.ids() == [theirs.id]
    other.stop()
    for _ in range(2):
        other.purge()
    assert sandbox.out(["echo", "alive"]) == "alive"


def test_an_interrupt_to_the_daemons_process_group_spares_sandboxes(new_daemon):
    daemon = new_daemon()
    node_id, sandbox = daemon.node_id, daemon.client.create("busybox")
    sleeper = sandbox.detach(["sleep", "600"])
    daemon.stop(signal.SIGINT, group=True)
    assert daemon.start().node_id == node_id
    assert not sandbox.execs()[sleeper].HasField("result")
