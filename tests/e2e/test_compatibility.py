"""The two promises: programs keep working, and what a release stored opens whole. A later format is refused."""

import contextlib
import re
import shutil
import sqlite3
import subprocess

import pytest

from harness import journals, moves, surface
from harness.api import pb
from harness.client import refused
from harness.daemon import dsecd
from harness.faults import reboot
from harness.settings import REPOSITORY


@pytest.mark.parametrize("name", surface.SURFACES)
def test_nothing_that_was_released_has_changed_and_all_that_is_new_is_recorded(name):
    now, released = set(surface.SURFACES[name]()), surface.recorded(name)
    assert sorted(released - now) == [], "this would break programs"
    assert sorted(now - released) == [], "record it, as harness/surface.py says"


@pytest.fixture
def released(new_daemon):
    """A daemon that has not started, on the state directory that tests/data/README.md describes."""
    daemon = new_daemon(images=False, start=False)
    daemon.state.mkdir()
    subprocess.run(["tar", "-C", daemon.state, "-xf", REPOSITORY / "tests/data/state-0.1.tar.gz"], check=True)
    return daemon


def test_the_state_of_the_first_release_opens_whole(released):
    client = released.start().client
    team = client.within("team")
    assert [(each.path, each.quota.sandboxes.value) for each in team.projects.List().projects] == [("/team", 5)]
    assert [list(each.rights) for each in team.tokens.List().tokens] == [[pb.RIGHT_READ]]
    assert team.jobs.Inspect(name="run").job.epoch > 0
    assert {name: team.verify(name).problem_count for name in team.list_images()} == {"root": 0, "changed": 0}
    assert team.create("changed").read("/written") == b"by a sandbox\n"
    killed, running, stored = team.list(include_ended=True, job="run")
    causes = [each.ending.cause for each in (killed, running, stored)]
    assert causes == [pb.SANDBOX_CAUSE_KILLED, pb.SANDBOX_CAUSE_NODE_LOST, pb.SANDBOX_CAUSE_STORED]
    assert team.create("root", job="run", key="first").id == killed.id
    upload, command = journals.entries(team.sandbox(killed.id))
    assert (upload.call.upload.path, command.outcome.result.exit_code) == (b"/written", 127)
    assert moves.restore(team.sandbox(stored.id)).read("/written") == b"before it was stored\n"


def raise_version(path):
    if path.suffix == ".db":
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_text(re.sub(r"\d+", "99", path.read_text(), count=1))


@pytest.mark.parametrize("name", ["node", "boot", "sandboxes.db", "records.db", "images/format"])
def test_a_later_format_is_refused_and_left_as_it_is(released, name):
    released.start().stop()
    shutil.copytree(released.state, spare := released.state.with_name("spare"), ignore=shutil.ignore_patterns("*.sock"))
    raise_version(path := released.state / name)
    before = path.read_bytes()
    done = dsecd("--state-dir", released.state, "--spares", "0")
    assert done.returncode == 1 and "format" in done.stderr and "99" in done.stderr, done.stderr
    assert before == (path.read_bytes())
    shutil.copy(spare / "node", released.state)


def test_a_sandbox_of_a_later_daemon_is_left_running_for_it(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create("busybox")
    daemon.stop()

    def set_protocol(version):
        """Of two values of a field, the later counts. This is field 31."""
        with contextlib.closing(sqlite3.connect(daemon.state / "sandboxes.db")) as database, database:
            ((record,),) = database.execute("SELECT record FROM records")
            database.execute("UPDATE records SET record = ?", [record + bytes([0xF8, 0x01, version])])

    set_protocol(99)
    done = dsecd("--state-dir", daemon.state)
    assert done.returncode == 1 and "its agent speaks version 99" in done.stderr
    set_protocol(1)
    daemon.start()
    assert sandbox.out(["echo", "alive"]) == "alive"


def test_after_a_reboot_a_sandbox_whose_record_never_reached_the_disk_is_lost_and_not_unknown(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create("busybox")
    never_made = daemon.client.sandbox(sandbox.id[:8] + "0" * 24)
    with refused("ESRCH"):
        never_made.inspect()
    reboot(daemon)
    (daemon.state / "sandboxes.db-wal").unlink()
    for _ in range(2):
        assert daemon.start().client.ids(include_ended=True) == []
        assert sandbox.wait().cause == pb.SANDBOX_CAUSE_NODE_LOST
        result = sandbox.run(["true"])
        assert (result.blame, result.sandbox_cause) == (pb.BLAME_PLATFORM, pb.SANDBOX_CAUSE_NODE_LOST)
        daemon.stop()
    daemon.flags += ["--keep-ended", "0"]
    daemon.start()
    with refused("ESRCH"):
        sandbox.inspect()
