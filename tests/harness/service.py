"""dsecd.service from the Debian packages. Only for the guest, whose disks are thrown away."""

import contextlib
import shutil
import socket
import subprocess
from pathlib import Path

from harness.settings import scaled

PACKAGES, CONFIG, STATE = Path("/var/tmp/packages"), Path("/etc/dsec/dsecd.conf"), Path("/var/lib/dsec")
HOST = f"unix:{STATE}/dsecd.sock"


def output(*command):
    """Without LD_LIBRARY_PATH, so that only what is installed is used."""
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=scaled(100))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def property_of(name, unit="dsecd"):
    return output("systemctl", "show", unit, "--value", "-p", name)


def install_packages():
    assert socket.gethostname() == "guest" and not STATE.exists()
    output("dpkg", "--install", *PACKAGES.glob("*.deb"))


@contextlib.contextmanager
def installed_packages():
    install_packages()
    try:
        yield
    finally:
        output("dpkg", "--purge", "dsecd", "dsec", "libdsec-dev", "libdsec1")
        shutil.rmtree(STATE)
