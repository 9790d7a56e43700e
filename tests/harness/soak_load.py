"""The work of the soak. Every answer is known in advance, so each result is either right or must blame the platform."""

import collections
import hashlib
import random
import threading
import time
import uuid

import grpc

from harness import calls, streams
from harness.api import pb
from harness.archives import archive, member
from harness.client import Client, CreateFailed, failure_of
from harness.faults import attempt
from harness.settings import MIB, scaled

# The last two are gRPC's own, for a daemon that died.
PLATFORM_ERRORS = {"EIO", "ENOSPC", "ENOMEM", "EAGAIN", "ENOTCONN", "EHOSTUNREACH", "EHOSTDOWN", "ETIMEDOUT"}
PLATFORM_ERRORS |= {"UNAVAILABLE", "CANCELLED"}
BATCH = 12


class Load:
    """`wrongs` lists what must never happen, and `counts` all else."""

    def __init__(self, cluster):
        self.hosts = [node.host for node in cluster.nodes]
        self.counts, self.wrongs = collections.Counter(), []
        self.is_over, self._lock = threading.Event(), threading.Lock()

    def count(self, name, number=1):
        with self._lock:
            self.counts[name] += number

    def works(self):
        return [self.containers] * 5 + [self.microvm] * 2 + [self.function_calls, self.cold_image]

    def repeat(self, work):
        while not self.is_over.is_set():
            with Client(random.choice(self.hosts)) as client:
                self.tolerate(work, client)
            streams.OPEN.clear()

    def note_error(self, name, context):
        if name in PLATFORM_ERRORS:
            self.count(f"error {name}")
        else:
            self.wrongs.append(f"{name}: {context}")
        time.sleep(0.02)

    def tolerate(self, action, *arguments):
        """What it returns, in a list; or None after a failure."""
        try:
            return [action(*arguments)]
        except (grpc.RpcError, CreateFailed) as error:
            name, message = failure_of(error)
            self.note_error(name or error.code().name, message)
            return None

    def persist(self, client, action):
        deadline = time.monotonic() + scaled(120)
        while not (answer := self.tolerate(action, client)):
            assert time.monotonic() < deadline, self.wrongs
            with Client(random.choice(self.hosts)) as other:
                if answer := self.tolerate(action, other):
                    break
        return answer[0]

    def judge(self, outcome, exit_code, stdout):
        if outcome.blame == pb.BLAME_PLATFORM and outcome.cause:
            self.count("results that blame the platform")
        elif (outcome.cause, outcome.blame, outcome.exit_code, outcome.stdout) == (
            pb.EXEC_CAUSE_EXITED,
            pb.BLAME_WORKLOAD,
            exit_code,
            stdout,
        ):
            self.count("right results")
        else:
            self.wrongs.append(f"expected {exit_code} and {stdout}, but: {outcome.describe()}")

    def end(self, client, ids):
        def kill(through):
            assert not (answer := through.sandboxes.Kill(ids=ids)).unknown_ids, f"acknowledged, and unknown: {answer}"
            return not answer.unreachable_ids

        while ids and not self.persist(client, kill):
            time.sleep(0.1)
        for sandbox_id in ids:
            ending = self.persist(client, lambda through, sandbox_id=sandbox_id: through.sandbox(sandbox_id).wait())
            if (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_PLATFORM_FAULT, pb.BLAME_PLATFORM):
                self.count("sandboxes that the platform ended")
            elif (ending.cause, ending.blame) != (pb.SANDBOX_CAUSE_KILLED, pb.BLAME_CALLER):
                self.wrongs.append(f"{sandbox_id} ended as {ending}")

    def rollouts(self, client, count, step, backend="container", **fields):
        """`step` gives a command, its status and its output. What a cut-off create has made ends with its lifetime."""
        made, failures = attempt(
            client, count, uuid.uuid4().hex, seconds=120, backend=backend, ttl_ms=100_000, **fields
        )
        for name in failures:
            self.note_error(name, f"a create of {fields}")
        self.count(backend, len(made))
        steps = [(client.sandbox(sandbox_id), *step()) for sandbox_id in made.values()]
        running = [
            (sandbox.start(["sh", "-c", text], key=random.choice(["", "k"])), *right) for sandbox, text, *right in steps
        ]
        for command, *right in running:
            for outcome in self.tolerate(command.finish) or []:
                self.judge(outcome, *right)
        self.end(client, list(made.values()))

    @staticmethod
    def arithmetic():
        a, b, status = random.randrange(10**6), random.randrange(10**6), random.choice([0, 3])
        return (
            f"echo $(({a} * {b})) >/product && read n </product && echo $n && exit {status}",
            status,
            b"%d\n" % (a * b),
        )

    def containers(self, client):
        self.rollouts(client, BATCH, self.arithmetic)

    def microvm(self, client):
        self.rollouts(client, 1, self.arithmetic, "microvm", memory_bytes=128 * MIB)
        self.is_over.wait(2)

    def function_calls(self, client):
        numbers = random.sample(range(10**6), 4)
        for number, run in zip(
            numbers, calls.call_each(client, "print(int(input()) ** 2)", [str(n) for n in numbers]), strict=True
        ):
            self.count("function calls")
            self.judge(run, 0, b"%d\n" % number**2)
        self.is_over.wait(0.3)

    def cold_image(self, client):
        """No cache can have it, so the store's outages reach running commands."""
        data, name = random.randbytes(MIB // 4), f"cold-{uuid.uuid4().hex}"
        self.is_over.wait(1)
        client.import_image(name, archive(member("data", data)))
        self.count("imports")
        digest = f"{hashlib.md5(data).hexdigest()}  /data\n".encode()
        self.rollouts(client, 2, lambda: ("sleep 0.5; md5sum /data", 0, digest), layers=[name])
