"""The configuration file, and `dsecd --check-config`."""

import re

import pytest

from harness.daemon import dsecd
from harness.settings import GIB, REPOSITORY

BOM = b"\xef\xbb\xbf"


def test_a_file_as_windows_saves_it_is_checked_and_then_obeyed(scratch, new_daemon):
    lines = ["# Ours", "[dsecd]", "", "  max-sandboxes = 7  # for now", "disk-reserve=1.5 GiB", "keep-ended: 1h 30min"]
    lines += ['node-labels = "rack=b"', "max-memory-use = 90%", "pull-on-create = No", "; the end"]
    (path := scratch / "dsecd.conf").write_bytes(BOM + "\r\n".join(lines).encode())
    for spelling in (["--check-config", path], ["--config", path, "--check-config"]):
        done = dsecd(*spelling, "--state-dir", scratch / "state")
        assert (done.returncode, done.stdout) == (0, f"{path}: the settings are valid\n")
    assert not (scratch / "state").exists()
    node = new_daemon("--config", path).node()
    assert (node.max_sandboxes, node.disk_reserve_bytes, node.labels) == (7, 1.5 * GIB, ["rack=b"])


@pytest.mark.parametrize(
    "line, words",
    [
        ("max-sandbox = 5", "unknown option --max-sandbox"),
        ("keep-ended = 1.5s", "whole seconds"),
        ("cache-size = 10 apples", "not a size"),
        ("cloud = perhaps", "neither on nor off"),
        ("log-format = xml", "text|json"),
        ("listen = 7070", "HOST:PORT"),
        ("gossip = :7071", "needs --cluster-key"),
        ("tls-key = /nonexistent", "go together"),
        ("docker-socket = docker.sock", "absolute path"),
        ("node-labels = a b", "node-labels"),
        ("socket-owner = nobody-at-all", "no such user"),
        ("store = ftp://host/images", "dir:PATH"),
        ("registry-mirror = ftp://host", "registry-mirror"),
        ("languages = /nonexistent", "/nonexistent"),
        ("services = /nonexistent", "/nonexistent"),
        ("net-range = 8.8.0.0/16", "must be private"),
        ("resolvers = dns.example.org", "ADDRESS"),
        ("open-ranges = 10.0.0.0/33", "open-ranges"),
        ("open-ports = 9-1", "open-ports"),
        ("etcd = localhost:2379", "URLs such as"),
    ],
)
def test_a_mistake_names_its_line_at_a_check_and_at_a_start(scratch, line, words):
    (path := scratch / "dsecd.conf").write_text(f"# One\nspares = 1\n{line}\nkeep-mounted = 5m\n")
    checked, started = dsecd("--check-config", path), dsecd("--config", path, "--state-dir", scratch / "state")
    assert checked.returncode == 2 and started.returncode != 0 and not (scratch / "state").exists()
    for done in (checked, started):
        assert f"{path}, line 3: " in done.stderr and words in done.stderr


def test_a_flags_mistake_is_not_blamed_on_the_line_that_it_overrides(scratch):
    (path := scratch / "dsecd.conf").write_text("listen = :7070\n")
    done = dsecd("--check-config", path, "--listen", "7070")
    assert done.returncode == 2 and "HOST:PORT" in done.stderr and "line" not in done.stderr


def test_every_example_in_the_packaged_file_is_valid(scratch):
    (scratch / "any.pem").write_text("-----BEGIN CERTIFICATE-----\n")
    text = re.sub(r"^#(?=[a-z])", "", (REPOSITORY / "deploy/systemd/dsecd.conf").read_text(), flags=re.M)
    text = re.sub(r"= /etc/dsec/\S+", f"= {scratch}/any.pem", text).replace("root:dsec", "root:root")
    (path := scratch / "dsecd.conf").write_text(text)
    done = dsecd("--check-config", path)
    assert done.returncode == 0 and "\ngossip" in text, done.stderr


def test_the_manual_has_every_flag():
    flags = set(re.findall(r"^  (--[a-z-]+)", dsecd("--help").stdout, re.M)) - {"--help", "--version"}
    assert not flags - set(re.findall(r"`(--[a-z-]+)", (REPOSITORY / "docs/daemon.md").read_text()))
