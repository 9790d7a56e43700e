"""One sandbox, as a test wants to speak of it."""

import os

from harness.api import pb
from harness.settings import KIB, eventually
from harness.streams import Exec, Stream

CHUNK = 256 * KIB
INCIDENT_KINDS = {
    number: name.removeprefix("INCIDENT_KIND_").lower()
    for name, number in vars(pb).items()
    if name.startswith("INCIDENT_KIND_")
}


def encoded(texts):
    return [os.fsencode(text) for text in texts]


def awaiting(path):
    """Shell text that waits until the test calls Sandbox.touch."""
    return f"until [ -e {path} ]; do sleep 0.02; done"


def chunks(data):
    return (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))


class Sandbox:
    """A `command` is a list of arguments, or text for `bash -c`. Keywords are the fields of ExecStart."""

    def __init__(self, client, sandbox_id, created=None):
        self.client, self.id, self.created = client, sandbox_id, created

    def inspect(self):
        """Without the times of its start, so that it compares with what a create or a list gave."""
        described = self.client.sandboxes.Inspect(id=self.id)
        described.ClearField("start_times")
        return described

    def start_times(self):
        return self.client.sandboxes.Inspect(id=self.id).start_times

    def wait(self):
        """How the sandbox ended."""
        ended = self.client.sandboxes.Wait(id=self.id)
        assert ended.state == pb.SANDBOX_STATE_ENDED
        return ended.ending

    def kill(self):
        assert list(self.client.sandboxes.Kill(ids=[self.id]).ids) == [self.id]

    def pause(self):
        assert self.client.machines.Pause(id=self.id).sandbox.state == pb.SANDBOX_STATE_PAUSED

    def resume(self):
        assert self.client.machines.Resume(id=self.id).sandbox.state == pb.SANDBOX_STATE_RUNNING

    def pause_cause(self):
        """Such as "asked" or "lease"; None unless it is paused."""
        found = self.inspect()
        assert (found.state == pb.SANDBOX_STATE_PAUSED) == bool(found.pause_cause)
        return (None, "asked", "idle", "job", "lease", "pressure", "expiry")[found.pause_cause]

    def await_pause_cause(self, cause):
        eventually(lambda: self.pause_cause() == cause, lambda: f"the pause's cause to be {cause}: {self.inspect()}")

    def set_rules(self, allow=(), deny=()):
        self.client.networks.SetRules(id=self.id, rules=pb.NetworkRules(allow=allow, deny=deny))

    def publish(self, port, **fields):
        """Takes the fields of PublishedPort, and returns one."""
        return self.client.networks.Publish(id=self.id, port=pb.PublishedPort(port=port, **fields))

    def unpublish(self, port, udp=False):
        self.client.networks.Unpublish(id=self.id, port=port, udp=udp)

    def incidents(self):
        """Counts, by pairs such as ("lookup_refused", "example.org")."""
        return {(INCIDENT_KINDS[each.kind], each.subject): each.count for each in self.inspect().incidents}

    def start(self, command=(), env=(), **fields):
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        return Exec(self.client, start=pb.ExecStart(sandbox_id=self.id, argv=encoded(argv), env=encoded(env), **fields))

    def run(self, command, stdin=None, **fields):
        running = self.start(command, open_stdin=stdin is not None, **fields)
        if stdin is not None:
            for data in chunks(stdin):
                running.send(input=data)
            running.send(close_stdin=True)
        return running.finish()

    def out(self, command, **fields):
        """The output of a command that must succeed, as text without its last newline."""
        return self.run(command, **fields).ok().decode().removesuffix("\n")

    def detach(self, command, **fields):
        """Returns the exec's id."""
        running = self.start(command, detach=True, **fields)
        exec_id = running.id
        assert not running.step()
        return exec_id

    def attach(self, exec_id, **fields):
        return Exec(self.client, attach=pb.ExecAttach(sandbox_id=self.id, exec_id=exec_id, **fields))

    def start_shell(self, text, name="", **fields):
        return self.start(shell=pb.ShellCommand(name=name, text=os.fsencode(text)), **fields)

    def shell(self, text, name="", **fields):
        return self.start_shell(text, name, **fields).finish()

    def signal(self, number, exec_id=0, shell=""):
        self.client.execs.Signal(sandbox_id=self.id, exec_id=exec_id, shell=shell, signal=number)

    def execs(self):
        return {info.exec_id: info for info in self.client.execs.List(sandbox_id=self.id).execs}

    def await_result(self, exec_id):
        """Waits for an exec to end, without reading its output."""
        eventually(lambda: self.execs()[exec_id].HasField("result"), f"exec {exec_id} to end")
        return self.execs()[exec_id].result

    def touch(self, path):
        self.out(["touch", path])

    def processes(self, prefix):
        """The command lines inside that start with `prefix`, sorted."""
        return sorted(line for line in self.out(["ps", "-o", "args", "-A"]).splitlines() if line.startswith(prefix))

    def await_processes(self, prefix, count):
        eventually(lambda: len(self.processes(prefix)) == count, f"{count} of `{prefix}`")

    def upload(self, path, tree, **fields):
        """`tree` holds pairs of a FileEntry and its data."""

        def requests():
            yield pb.UploadRequest(start=pb.UploadStart(sandbox_id=self.id, path=os.fsencode(path), **fields))
            for entry, content in tree:
                yield pb.UploadRequest(entry=entry)
                yield from (pb.UploadRequest(data=data) for data in chunks(content))
            yield pb.UploadRequest(finish=True)

        self.client.files.Upload(requests()).result()

    def download(self, path, **fields):
        tree = []
        for answer in self.client.files.Download(sandbox_id=self.id, path=os.fsencode(path), **fields):
            if answer.HasField("entry"):
                tree.append((answer.entry, bytearray()))
            else:
                tree[-1][1].extend(answer.data)
        return [(entry, bytes(content)) for entry, content in tree]

    def write(self, path, content, mode=0o644, **fields):
        self.upload(path, [(pb.FileEntry(type=pb.FILE_TYPE_REGULAR, mode=mode, size=len(content)), content)], **fields)

    def read(self, path):
        ((entry, content),) = self.download(path)
        assert entry.type == pb.FILE_TYPE_REGULAR
        return content

    def connect(self, port):
        start = pb.ConnectStart(sandbox_id=self.id, port=port)
        stream = Stream(self.client.ports.Connect, pb.ConnectRequest, start=start)
        assert stream.receive().connected
        return stream
