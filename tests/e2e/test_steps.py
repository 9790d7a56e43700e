"""Each step of a create, an import, a pause, a commit and a fork fails in turn, and the daemon is killed at each.
Nothing may leak, and nothing that was acknowledged may be lost. Without --full, one failure in three and one kill in
six are tried."""

import itertools
import os

import pytest

from harness import changes, saboteur
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.settings import KIB, SEED, eventually, in_full

pytestmark = pytest.mark.patience(1500)


class Operation:
    """`check` gets what `perform` returned, in a list, or None if that was never acknowledged."""

    fields = {}

    def __init__(self, daemon):
        self.daemon, self.client = daemon, daemon.client
        self.content = os.urandom(64 * KIB)
        self.subject = self.client.create("busybox", **self.fields)
        self.subject.write("/kept", self.content)
        self.subject.detach(["sleep", "3000"])

    def assert_subject_is_whole(self):
        assert self.subject.read("/kept") == self.content and len(self.subject.processes("sleep 3000")) == 1

    def assert_image_is_whole_or_absent(self, name, acknowledged, path, content):
        if name not in self.client.list_images():
            assert not acknowledged
            return
        assert self.client.verify(name).problem_count == 0
        sandbox = self.client.create(name)
        assert sandbox.read(path) == content
        sandbox.kill()
        self.client.images.Remove(name=name)


class Create(Operation):
    """From an image that is not mounted, with no spare."""

    request = {}

    def prepare(self, name):
        self.client.import_image(name, archive(member("name", name.encode())))

    def perform(self, name):
        return self.client.create("busybox", key=name, layers=[name], argv=["sleep", "3000"], **self.request)

    def check(self, name, acknowledged):
        again = self.perform(name)
        assert not acknowledged or acknowledged[0].id == again.id
        assert again.read("/name") == name.encode() and len(again.processes("sleep 3000")) == 1
        eventually(lambda: self.client.ids() == [self.subject.id, again.id], self.client.ids)
        again.kill()


class CreateWithNetwork(Create):
    request = {"network": pb.NetworkRules(allow=["internet"]), "publish": [pb.PublishedPort(port=80)]}


class CreateMicroVM(Create):
    request = {"backend": "microvm"}


class Import(Operation):
    def prepare(self, name):
        self.data = os.urandom(64 * KIB)

    def perform(self, name):
        return self.client.import_image(name, archive(*busybox_members(), member("data", self.data)))

    def check(self, name, acknowledged):
        self.assert_image_is_whole_or_absent(name, acknowledged, "/data", self.data)


class Commit(Operation):
    def prepare(self, name):
        self.data = os.urandom(64 * KIB)
        self.subject.write("/data", self.data)

    def perform(self, name):
        return changes.commit(self.subject, name)

    def check(self, name, acknowledged):
        self.assert_image_is_whole_or_absent(name, acknowledged, "/data", self.data)


class Pause(Operation):
    def prepare(self, name):
        pass

    def perform(self, name):
        self.subject.pause()

    def check(self, name, acknowledged):
        assert not acknowledged or self.subject.pause_cause() == "asked"


class PauseMicroVM(Pause):
    fields = {"backend": "microvm"}


class Resume(Operation):
    def prepare(self, name):
        self.subject.pause()

    def perform(self, name):
        self.subject.resume()

    def check(self, name, acknowledged):
        assert not acknowledged or self.subject.pause_cause() is None


class Fork(Pause):
    def perform(self, name):
        return changes.fork(self.subject)[0]

    def check(self, name, acknowledged):
        """A fork has no key, so a copy that was made but not reported is the caller's to find."""
        copies = [each.id for each in self.client.list()[1:] if each.state == pb.SANDBOX_STATE_RUNNING]
        assert len(copies) <= 1 and (not acknowledged or copies == [acknowledged[0].id])
        for copy in map(self.client.sandbox, copies):
            assert copy.read("/kept") == self.content
            copy.kill()


def await_only(daemon, subject):
    def remains():
        folders = [
            path.name
            for pattern in ("sandboxes/*", "*vms/*", "forks/*", "spares/*")
            for path in daemon.state.glob(pattern)
        ]
        found = (
            daemon.client.ids(),
            folders,
            len(daemon.agents() + daemon.warders()),
            daemon.spares(),
            daemon.staged_files(),
        )
        return found != ([subject.id], [subject.id], 1, [], []) and found

    eventually(lambda: not remains(), lambda: f"only {subject.id} to be left: {remains()}")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return saboteur.build(tmp_path_factory.mktemp("saboteur"))


@pytest.mark.parametrize("mode, stride", [("fail", 3), ("kill", 6), *in_full(("fail", 1), ("kill", 1))])
@pytest.mark.parametrize(
    "kind", [Create, Import, Pause, Resume, Commit, *in_full(Fork, CreateWithNetwork, CreateMicroVM, PauseMicroVM)]
)
def test_a_fault_at_each_step(request, library, new_online_daemon, kind, mode, stride):
    if "MicroVM" in kind.__name__:
        request.getfixturevalue("microvms")
    stride = 1 if kind in (Pause, Resume) else stride
    daemon = new_online_daemon("--spares", "0", "--keep-mounted", "0", start=False)
    faults = saboteur.Saboteur(library, daemon, mode, stride, SEED % stride)
    operation, descriptors = kind(daemon), []
    for name in (f"round-{number}" for number in itertools.count()):
        operation.prepare(name)
        has_struck, acknowledged = faults.attempt(lambda: operation.perform(name))  # noqa: B023
        operation.check(name, acknowledged)
        operation.assert_subject_is_whole()
        await_only(daemon, operation.subject)
        descriptors.append(daemon.descriptors())
        if not has_struck:
            break
    print(f"{faults.strikes} steps; descriptors: {descriptors}")
    assert acknowledged and faults.strikes > 0
    if mode == "fail":
        eventually(
            lambda: daemon.descriptors() <= max(descriptors[:3]) + 2, lambda: f"descriptors to settle: {descriptors}"
        )
