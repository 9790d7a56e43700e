"""The Debian packages, installed with dpkg under a real systemd. This is the guest's own machine, so it may."""

import os
import signal
import time

import pytest

from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import Client
from harness.faults import COUNTING
from harness.service import CONFIG, HOST, PACKAGES, STATE, installed_packages, output, property_of
from harness.settings import eventually

pytestmark = [pytest.mark.full, pytest.mark.patience(400)]


@pytest.fixture(scope="module")
def service():
    with installed_packages(), Client(HOST) as client:
        client.import_image("busybox", archive(*busybox_members()))
        yield client


def scope():
    return output(
        "systemctl", "list-units", "--no-legend", "--plain", f"dsec-{(STATE / 'node').read_text().split()[-1]}*"
    ).split()[:1]


def test_a_command_runs_on_through_a_restart_a_crash_and_an_upgrade(service):
    assert (property_of("UnitFileState"), property_of("ActiveState")) == ("enabled", "active")
    assert output("dsec", "run", "busybox", "echo", "served") == "served"
    sandbox = service.create("busybox")
    counter, pids = sandbox.detach(["sh", "-c", COUNTING]), {property_of("MainPID")}

    output("systemctl", "restart", "dsecd")
    assert sandbox.id in output("dsec", "ls")
    pids.add(pid := property_of("MainPID"))
    os.kill(int(pid), signal.SIGKILL)
    eventually(lambda: property_of("MainPID") not in (pid, "0") and property_of("SubState") == "running", "a restart")
    pids.add(property_of("MainPID"))
    CONFIG.write_text("max-sandboxes = 77\n")
    output("dpkg", "--install", *PACKAGES.glob("dsecd_*"))

    service.reconnect()
    assert len(pids | {property_of("MainPID")}) == 4 and service.node().max_sandboxes == 77
    sandbox.touch("/stop")
    *numbers, last = sandbox.attach(counter).finish().ok().decode().splitlines()
    assert (numbers, last) == ([str(n) for n in range(len(numbers))], f"stopped at {len(numbers)}")


def test_at_a_shutdown_the_daemon_stops_before_the_sandboxes_and_no_death_is_a_result(service):
    sandbox = service.create("busybox")
    running = sandbox.start(["sh", "-c", "echo up; sleep 600"], outlive_client=True).until(b"up")
    (unit,) = scope()
    assert "dsecd.service" in property_of("Before", unit)
    output("systemctl", "stop", unit, "dsecd")
    with pytest.raises(Exception, match="UNAVAILABLE|CANCELLED"):
        running.finish()
    output("systemctl", "start", "dsecd")
    service.reconnect()
    assert sandbox.wait().blame == pb.BLAME_PLATFORM


def test_a_mistake_in_the_file_fails_the_start_with_its_line_and_is_not_retried(service):
    good = CONFIG.read_text()
    CONFIG.write_text(good + "spares = many\n")
    with pytest.raises(AssertionError):
        output("systemctl", "restart", "dsecd")
    time.sleep(2)  # twice RestartSec, since no event says that nothing happened
    assert property_of("ActiveState") == "failed"
    assert f"line {good.count(chr(10)) + 1}: --spares" in output("journalctl", "-u", "dsecd", "-n", "20")
    CONFIG.write_text(good)
    assert "valid" in output("dsecd", "--check-config")
    output("systemctl", "start", "dsecd")
    service.reconnect()


def test_removing_the_package_ends_the_sandboxes_and_keeps_the_images(service):
    service.create("busybox")
    output("dpkg", "--remove", "dsecd")
    eventually(lambda: not scope(), scope)
    assert property_of("ActiveState") == "inactive" and list(STATE.glob("images/store/packs/*"))
    assert not list(STATE.glob("sandboxes/*"))
