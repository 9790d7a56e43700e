"""The two-way streams of the API, driven one step at a time."""

import queue
from dataclasses import dataclass

from harness.api import pb

# gRPC cancels a call that is collected as garbage, and a test must decide for itself when its client goes away.
OPEN = []


def cancel_all():
    while OPEN:
        OPEN.pop().cancel()


class Stream:
    """Nothing is read until the test asks, so a Stream that is left alone is a stalled client."""

    def __init__(self, method, request_type, **first):
        self._requests = queue.SimpleQueue()
        self._request_type = request_type
        self.send(**first)
        self.call = method(iter(self._requests.get, None))
        OPEN.append(self)
        if not self.call.add_callback(self.half_close):
            self.half_close()

    def send(self, **field):
        self._requests.put(self._request_type(**field))

    def half_close(self):
        self._requests.put(None)

    def receive(self):
        """The next answer; None once the call has ended with OK."""
        return next(self.call, None)

    def cancel(self):
        self.call.cancel()


@dataclass
class Outcome:
    """What a command wrote and how it ended. The fields of ExecResult read as its own."""

    started: object
    stdout: bytes
    stderr: bytes
    result: object

    def __getattr__(self, name):
        return getattr(self.result, name)

    @property
    def ending(self):
        return self.cause, self.blame, self.exit_code

    def ok(self):
        """The standard output of a command that must have succeeded, with none of its output missing."""
        assert self.ending == (pb.EXEC_CAUSE_EXITED, pb.BLAME_WORKLOAD, 0) and not self.truncated, self.describe()
        return self.stdout

    def describe(self):
        return f"{self.result}stdout: {self.stdout[-2000:]!r}\nstderr: {self.stderr[-2000:]!r}"


class Exec(Stream):
    """Checks the order of the answers, and that offsets never go back. `gaps` holds the (stream, from, to) skipped."""

    def __init__(self, client, **first):
        super().__init__(client.execs.Exec, pb.ExecRequest, **first)
        attach = first.get("attach", pb.ExecAttach())
        self.started = self.result = None
        self.stdout, self.stderr = bytearray(), bytearray()
        self.offsets = {pb.OUTPUT_STREAM_STDOUT: attach.stdout_offset, pb.OUTPUT_STREAM_STDERR: attach.stderr_offset}
        self.gaps = []

    @property
    def id(self):
        while self.started is None:
            assert self.step(), f"the command never started: {self.result}"
        return self.started.exec_id

    def step(self):
        """Takes in one answer; false at the end of the stream."""
        answer = self.receive()
        if answer is None:
            return False
        assert self.result is None, "an answer followed the result"
        if answer.HasField("started"):
            assert self.started is None
            self.started = answer.started
        if answer.HasField("output"):
            assert self.started is not None
            self._take(answer.output)
        if answer.HasField("result"):
            self.result = answer.result
        return True

    def _take(self, output):
        expected = self.offsets[output.stream]
        assert output.offset >= expected
        if output.offset > expected:
            self.gaps.append((output.stream, expected, output.offset))
        self.offsets[output.stream] = output.offset + len(output.data)
        (self.stdout if output.stream == pb.OUTPUT_STREAM_STDOUT else self.stderr).extend(output.data)

    def until(self, text, stderr=b""):
        """Reads until stdout holds `text`, and stderr holds `stderr`. Neither stream says how far the other is."""
        while text not in self.stdout or stderr not in self.stderr:
            assert self.step(), f"no {text!r} in {self.stdout[-500:]!r}; stderr {self.stderr[-500:]!r}; {self.result}"
        return self

    def finish(self):
        while self.step():
            pass
        assert self.result is not None, "the stream ended with OK but no result"
        assert self.result.cause != pb.EXEC_CAUSE_UNSPECIFIED and self.result.blame != pb.BLAME_UNSPECIFIED
        assert self.result.exit_code != 0 or self.result.cause == pb.EXEC_CAUSE_EXITED
        assert self.result.truncated or not self.gaps, "output was skipped silently"
        return Outcome(self.started, bytes(self.stdout), bytes(self.stderr), self.result)
