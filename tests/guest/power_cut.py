"""A real reboot: `tests/guest/run --power-cut` resets the guest, without a sync, between these two tests."""

import json
import os
from pathlib import Path

import pytest

from harness import changes
from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import Client
from harness.service import HOST, install_packages, output, property_of
from harness.settings import eventually

NOTES = Path("/var/tmp/before-the-cut.json")
pytestmark = pytest.mark.patience(400)


def test_before():
    install_packages()
    output("sync")
    with Client(HOST) as client:
        client.import_image("busybox", archive(*busybox_members()))
        team = client.make_project("team", sandboxes=5)
        token = team.tokens.Create().token.id
        team.jobs.Open(name="run", lease_ms=3_600_000)
        sandbox, content = team.create("busybox", job="run"), os.urandom(32).hex()
        sandbox.out(["sh", "-c", f"echo {content} >/kept"], key="step-1")
        changes.commit(sandbox, "committed")
        sandbox.detach(["sleep", "600"])
        newest = team.create("busybox")
        NOTES.write_text(json.dumps({"ids": [sandbox.id, newest.id], "content": content, "token": token}))


def test_after():
    notes = json.loads(NOTES.read_text())
    eventually(lambda: property_of("SubState") == "running", "dsecd to start at boot", 60)
    with Client(HOST) as client:
        team = client.within("team")
        for sandbox_id in notes["ids"]:
            ending = team.sandbox(sandbox_id).wait()
            assert (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_NODE_LOST, pb.BLAME_PLATFORM)
        assert not team.verify("committed").problems
        assert team.create("committed").out(["cat", "/kept"]) == notes["content"]
        assert [token.id for token in team.tokens.List().tokens] == [notes["token"]]
        assert team.jobs.Inspect(name="run").job.epoch > 0
        assert len(team.create_many(4, "busybox")) == 4
