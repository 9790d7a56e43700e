"""What only the guest can show: the daemon under systemd, on pure cgroup v2, with loop devices."""

import os
import pwd
import re
import subprocess
from pathlib import Path

from harness import host
from harness.settings import BUILD, REPOSITORY, eventually

USER = os.environ.get("SUDO_USER")


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def cgroup_of(pid):
    return Path("/sys/fs/cgroup" + host.read(f"/proc/{pid}/cgroup").strip().removeprefix("0::"))


def test_these_tests_run_by_sudo_in_a_login_session_on_pure_cgroup_v2():
    assert output("stat", "-fc", "%T", "/sys/fs/cgroup") == "cgroup2fs"
    session = re.fullmatch(r"session-(\w+)\.scope", cgroup_of("self").name)[1]
    assert output("loginctl", "show-session", session, "--value", "-p", "Name") == USER != "root"


def test_sandboxes_live_in_a_delegated_scope_outside_the_login_session(daemon, sandbox):
    sandbox.detach(["sleep", "600"])
    for process in daemon.agents() + daemon.workload():
        (scope,) = (part for part in cgroup_of(process.pid).parts if part.endswith(".scope"))
        assert not scope.startswith("session-")
        assert output("systemctl", "show", scope, "--value", "-p", "Delegate") == "yes"


def test_limits_hold_after_systemd_reloads(client):
    sandbox = client.create("busybox", memory_bytes=16 << 20)
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    for each in (sandbox, client.create("busybox", memory_bytes=16 << 20)):
        assert each.run(["tail", "/dev/zero"]).oom_kills == 1


def test_an_image_is_mounted_once_for_all_its_sandboxes(new_daemon):
    daemon = new_daemon()
    daemon.client.create("busybox")
    devices = host.loop_devices(f"{daemon.state}/")
    daemon.client.create_many(3, "busybox")
    assert host.loop_devices(f"{daemon.state}/") == devices
    # Later kernels mount an image straight from its file.
    assert bool(devices) or not os.uname().release.startswith("6.1.")


def test_purge_leaves_no_unit(new_daemon):
    daemon = new_daemon()
    daemon.client.create("busybox")

    def units():
        return output("systemctl", "list-units", "--all", "--no-legend", f"*{daemon.node_id}*")

    assert units()
    daemon.kill()
    daemon.purge()
    eventually(lambda: not units(), units)


def test_the_user_can_run_the_demonstration_without_sudo(new_daemon):
    daemon = new_daemon("--socket-owner", USER)
    user = pwd.getpwnam(USER)
    env = {**daemon.env, "PATH": f"{BUILD}/bin:/usr/bin"}
    shown = subprocess.check_output([REPOSITORY / "deploy/demo", "5"], user=user.pw_uid, group=user.pw_gid, env=env)
    assert b"reward 1" in shown
