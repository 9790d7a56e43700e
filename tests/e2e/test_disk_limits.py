"""The watchdog that limits containers' disks. tests/guest has the project quotas."""

import signal
import time

import pytest

from harness.archives import archive, busybox_members
from harness.client import refused
from harness.limits import DISK_FULL, limit_incidents, loop_disk, take
from harness.settings import GIB, MIB, eventually, in_full

SMALL = {"disk_bytes": 16 * MIB}
PRELUDE = """
import ctypes, mmap, os, signal, threading
libc = ctypes.CDLL(None, use_errno=True)
def deleted():
    fd = os.open("/file", os.O_RDWR | os.O_CREAT); os.unlink("/file"); return fd
def fill(fd, mebibytes=24):
    os.write(fd, bytes(mebibytes << 20)); return fd
"""
HIDING_PLACES = {
    "a deleted file": "fill(deleted())",
    "a deleted file of the image": "fd = os.open('/etc/passwd', os.O_RDWR); os.unlink('/etc/passwd'); fill(fd)",
    "files that never had a name": "for _ in range(24): fill(os.open('/', os.O_TMPFILE | os.O_RDWR), 1)",
    "mappings alone": """
for _ in range(24):
    fd = fill(deleted(), 1); libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0); os.close(fd)""",
    "blocks beyond the end": """
for n in range(3):
    fd = os.open(f"/{n}", os.O_RDWR | os.O_CREAT)
    assert libc.fallocate(fd, 1, ctypes.c_long(0), ctypes.c_long(8 << 20)) == 0""",
    "the bottom of a deep tree": """
for _ in range(900): os.mkdir("d" * 100); os.chdir("d" * 100)
os.close(fill(os.open("file", os.O_RDWR | os.O_CREAT), 16))""",
    "copies of the image's files": """
for folder, _, names in os.walk("/usr/bin"):
    for name in names: os.utime(f"{folder}/{name}", follow_symlinks=False)""",
}


def assert_ended_for(sandbox, subject):
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == DISK_FULL and subject in ending.detail
    assert limit_incidents(sandbox) == {subject: 1}


def test_each_way_of_taking_too_much_ends_that_sandbox_alone(client):
    honest = client.create(**SMALL)
    honest.out(
        "head -c 12M /dev/zero >/a; ln /a /b; ln /a /c; truncate -s 1T /sparse; head -c 24M /dev/zero >/dev/shm/a"
    )
    honest.start(["python3", "-c", f"{PRELUDE}fill(os.memfd_create('a')); print(flush=True); signal.pause()"]).until(
        b"\n"
    )
    hiders = dict(zip(HIDING_PLACES, client.create_many(len(HIDING_PLACES), **SMALL), strict=True))
    commands = {
        place: sandbox.start(["python3", "-c", f"{PRELUDE}{HIDING_PLACES[place]}\nsignal.pause()"])
        for place, sandbox in hiders.items()
    }
    for place, sandbox in hiders.items():
        outcome = commands[place].finish()
        assert (outcome.sandbox_cause, outcome.blame) == DISK_FULL, f"{place}: {outcome.describe()}"
        assert_ended_for(sandbox, "disk")
    assert honest.out("wc -c </c") == str(12 * MIB) and not honest.incidents()


def test_too_many_files_end_a_sandbox(client):
    sandbox = client.create("busybox", max_inodes=1024)
    sandbox.start(["sh", "-c", "mkdir /many; cd /many; seq 1200 | xargs touch"])
    assert_ended_for(sandbox, "inodes")


def test_an_allocation_beyond_the_limit_fails_and_the_sandbox_goes_on(client):
    sandbox = client.create(**SMALL)
    assert b"No space" in sandbox.run("fallocate -l 100M /file").stderr
    assert sandbox.out("fallocate -l 8M /file && fallocate -l 32M /dev/shm/file && stat -c %b /file") == "16384"
    assert limit_incidents(sandbox) == {"disk": 1}


def test_allocations_are_paced(client):
    """The descriptor is a bad one, so nothing is taken. Only a lower bound is asserted."""
    sandbox = client.create(disk_bytes=GIB)
    started = time.monotonic()
    attempt = "libc.fallocate(-1, 0, ctypes.c_long(0), ctypes.c_long(400 << 20)) == -1 or sys.exit()"
    assert take(sandbox, attempt, 4) == (0, 4)
    assert time.monotonic() - started > 0.5


def test_the_limit_outlasts_a_restart_and_covers_the_time_between(new_daemon):
    daemon = new_daemon()
    meanwhile, later = daemon.client.create_many(2, "busybox", **SMALL)
    write = "head -c 24000000 /dev/zero >/file"
    meanwhile.detach(["sh", "-c", f"trap '{write}; exec sleep 600' USR1; touch /armed; sleep 500 & wait"])
    eventually(lambda: list(daemon.state.glob("sandboxes/*/upper/armed")), "the trap")
    (shell,) = (process for process in daemon.workload() if process.command.startswith("sh -c trap"))
    daemon.kill()
    shell.kill(signal.SIGUSR1)
    eventually(lambda: shell.command == "sleep 600", "the file to be written")
    daemon.start()
    assert_ended_for(meanwhile, "disk")
    later.start(["sh", "-c", write])
    assert_ended_for(later, "disk")


@pytest.fixture
def small_disk(scratch):
    with loop_disk(scratch, GIB) as point:
        yield point


@pytest.mark.parametrize("hog", in_full("cat /dev/zero >/file", "i=0; while fallocate -l 30M /$i; do i=$((i+1)); done"))
def test_an_endless_writer_is_ended_while_its_neighbour_has_room(small_disk, new_daemon, hog):
    daemon = new_daemon(images=False, state=small_disk / "state")
    daemon.client.import_image("busybox", archive(*busybox_members()))
    neighbour, writer = daemon.client.create_many(2, "busybox", disk_bytes=32 * MIB, millicpus=250)
    working = neighbour.start(["sh", "-ec", "until [ -e /stop ]; do head -c 4000000 /dev/zero >/file; rm /file; done"])
    outcome = writer.run(["sh", "-c", hog])
    assert (outcome.sandbox_cause, outcome.blame) == DISK_FULL and b"No space" not in outcome.stderr
    neighbour.touch("/stop")
    working.finish().ok()


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("disk_bytes", 16 * MIB - 1, "disk"),
        ("max_inodes", 1023, "inodes"),
        ("max_open_files", 255, "open files"),
        ("max_open_files", (1 << 20) + 1, "open files"),
        ("max_terminals", 1025, "terminals"),
        ("max_stored_output_bytes", MIB - 1, "stored output"),
    ],
)
def test_a_limit_out_of_range_is_refused_by_name(client, field, value, words):
    with refused("EINVAL", words):
        client.create("busybox", **{field: value})
