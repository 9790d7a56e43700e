"""Journals as the API gives them, and uploads that a test feeds step by step."""

import os
import queue
from dataclasses import dataclass, field

from harness.api import pb
from harness.sandbox import chunks


@dataclass
class Entry:
    call: object
    input: bytes = b""
    files: list = field(default_factory=list)
    output: dict = field(default_factory=lambda: {pb.OUTPUT_STREAM_STDOUT: b"", pb.OUTPUT_STREAM_STDERR: b""})
    outcome: object = None

    @property
    def kind(self):
        return self.call.WhichOneof("call")

    @property
    def stdout(self):
        return self.output[pb.OUTPUT_STREAM_STDOUT]


def read(client, sandbox_id):
    """The header, and the entries."""
    first, *rest = client.journals.Read(sandbox_id=sandbox_id)
    entries = []
    for piece in (piece for answer in rest for piece in answer.pieces):
        match piece.WhichOneof("piece"):
            case "call":
                entries.append(Entry(piece.call))
            case "more_text":
                entries[-1].call.exec.shell.text += piece.more_text
            case "input":
                entries[-1].input += piece.input
            case "file":
                entries[-1].files.append(piece.file)
            case "output":
                entries[-1].output[piece.output.stream] += piece.output.data
            case "outcome":
                entries[-1].outcome = piece.outcome
    return first.header, entries


def entries(sandbox):
    return read(sandbox.client, sandbox.id)[1]


class Upload:
    """Keywords are the fields of UploadStart. `call` is its future."""

    def __init__(self, sandbox, path, **fields):
        self._requests = queue.SimpleQueue()
        start = pb.UploadStart(sandbox_id=sandbox.id, path=os.fsencode(path), **fields)
        self._requests.put(pb.UploadRequest(start=start))
        self.call = sandbox.client.files.Upload(iter(self._requests.get, None))
        self.call.add_done_callback(lambda _: self._requests.put(None))

    def send(self, *tree):
        for entry, content in tree:
            self._requests.put(pb.UploadRequest(entry=entry))
            for data in chunks(content):
                self._requests.put(pb.UploadRequest(data=data))
        return self

    def finish(self):
        self._requests.put(pb.UploadRequest(finish=True))
        return self.call
