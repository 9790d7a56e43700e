"""Keys when daemons, front-ends, agents and clients die."""

import concurrent.futures
import random
import signal
import subprocess
import time

import grpc
import pytest

from harness import host, journals
from harness.client import Client, failure_of, refused
from harness.endings import exited
from harness.settings import eventually, scaled
from harness.trees import directory, file


def sleepers(daemon, seconds):
    return [process for process in daemon.workload() if process.command == f"sleep {seconds}"]


def test_what_ends_without_a_daemon_is_kept_or_said_to_be_unknown(new_daemon):
    daemon = new_daemon()
    kept, lost = daemon.client.create_many(2)
    command = "echo before; sleep 771; echo after; exit 6"
    count = 80  # more than an agent keeps of commands without a key
    for number in range(count):
        kept.detach(command, key=f"k{number}")
    lost.detach(["sleep", "772"], key="k")
    eventually(lambda: len(sleepers(daemon, 771)) == count, "the commands to start")
    daemon.kill()
    for sleeper in sleepers(daemon, 771):
        sleeper.kill(signal.SIGPIPE)
    (parent,) = {host_parent(sleeper) for sleeper in sleepers(daemon, 772)}
    (agent,) = (agent for agent in daemon.agents() if agent.pid == parent)
    agent.kill(signal.SIGKILL)
    eventually(lambda: not daemon.workload(), "every command to end without the daemon")
    daemon.start()

    for number in range(count):
        outcome = kept.run(command, key=f"k{number}")
        assert (outcome.stdout, outcome.ending) == (b"before\nafter\n", exited(6))
    with refused("ENODATA", "unknown", "platform_fault"):
        lost.run(["sleep", "772"], key="k")
    assert journals.entries(lost)[0].outcome.error.name == "ENODATA"


def host_parent(process):
    return int(host.status(process.pid)["PPid"][0])


class Rollout:
    """Steps that are not safe to repeat, each of which shows all that came before it."""

    def __init__(self, target, sandbox_id, seed):
        self.target, self.id, self.seed, self.repeats = target, sandbox_id, seed, 0

    def step(self, sandbox, number, impatience):
        rng, key = random.Random(f"{self.seed} {number}"), f"step {number}"
        kind = rng.choice(["exec", "shell", "stdin", "file", "tree"])
        data = rng.randbytes(rng.choice([1, 1000, 600_000]))
        if kind == "file":
            return sandbox.write("/w/state", data, key=key)
        if kind == "tree":
            tree = [directory(), *(file(name, data) for name in "abc")]
            return sandbox.upload(f"/w/{number}", tree, name=b"source", key=key)
        text = f"echo {number} | tee -a /w/log /w/state; sleep 0.0{rng.randrange(3)}; cksum /w/log /w/state"
        if kind == "shell":
            running = sandbox.start_shell(f"{text}; echo $((++steps))", key=key)
        elif kind == "exec":
            running = sandbox.start(f"{text}; seq {len(data) // 8}", key=key, collect=rng.random() < 0.5)
        else:
            running = sandbox.start(f"cat >> /w/log; {text}", key=key, open_stdin=True)
            running.send(input=data)
            running.send(close_stdin=True)
        if impatience and impatience.random() < 0.2:
            time.sleep(impatience.random() / 100)
            running.cancel()
        return running.finish().ok()

    def persist(self, action):
        """As a trainer that has started again would, on a new connection."""
        deadline = time.monotonic() + scaled(60)
        while True:
            with Client(self.target) as client:
                try:
                    return action(client.sandbox(self.id))
                except grpc.RpcError as error:
                    assert failure_of(error)[0] in (None, "ENOTCONN", "ECANCELED") and time.monotonic() < deadline, (
                        error
                    )
            self.repeats += 1
            time.sleep(0.02)

    def run(self, goes_on, impatience=None):
        self.persist(lambda sandbox: sandbox.out("mkdir /w", key="start"))
        results = []
        while goes_on(len(results)):
            results.append(self.persist(lambda sandbox: self.step(sandbox, len(results), impatience)))
        listing = "cd /w; find . -printf '%p %m\\n' | sort; find . -type f | sort | xargs -r cksum"
        return results, self.persist(lambda sandbox: sandbox.out(listing, key="end"))


@pytest.mark.parametrize("crashes", [5, pytest.param(60, marks=pytest.mark.full)])
def test_rollouts_end_as_if_undisturbed(new_daemon, rng, crashes):
    daemon = new_daemon()
    seeds = [rng.getrandbits(32) for _ in range(4)]
    rollouts = [Rollout(daemon.host, daemon.client.create().id, seed) for seed in seeds]
    is_over = False
    with concurrent.futures.ThreadPoolExecutor(len(seeds)) as pool:
        running = [pool.submit(each.run, lambda _: not is_over, random.Random(each.seed)) for each in rollouts]
        try:
            for _ in range(crashes):
                time.sleep(rng.uniform(0, 0.4))
                daemon.restart()
        finally:
            is_over = True
        disturbed = [each.result() for each in running]

        def undisturbed(seed, steps):
            return Rollout(daemon.host, daemon.client.create().id, seed).run(lambda done: done < steps)

        assert list(pool.map(undisturbed, seeds, [len(results) for results, _ in disturbed])) == disturbed
    assert all(each.repeats > 0 for each in rollouts) and all(results for results, _ in disturbed)


def test_the_cli_repeats_by_itself_across_a_crash(new_daemon, scratch, rng):
    daemon = new_daemon()
    sandbox = daemon.client.create()
    (scratch / "source").mkdir()
    (scratch / "source/data").write_bytes(data := rng.randbytes(3 << 20))
    command = "read word; echo x >> /count; seq 3; until [ -e /tree/data ]; do sleep 0.02; done; echo $word"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with daemon.start_dsec("exec", "-i", "--key", "k", sandbox.id, "bash", "-c", command, **pipes) as running:
        running.stdin.write(b"last\n")
        running.stdin.close()
        assert running.stdout.readline() == b"1\n"
        try:
            daemon.restart()
            daemon.dsec("cp", "--key", "copy", scratch / "source", f"{sandbox.id}:/tree")
        except BaseException:
            running.kill()
            raise
        assert running.stdout.read() == b"2\n3\nlast\n"
    assert running.returncode == 0
    daemon.dsec("cp", "--key", "copy", scratch / "source", f"{sandbox.id}:/tree")
    assert (sandbox.read("/count"), sandbox.read("/tree/data"), sandbox.out("ls /tree")) == (b"x\n", data, "data")
    refusal = daemon.dsec("shell", "--key", "k", sandbox.id, "true", check=False)
    assert refusal.returncode == 125 and b"another request" in refusal.stderr


def test_a_command_and_its_journal_outlast_a_front_end(new_cluster):
    cluster = new_cluster(1, 2, flags=["--keep-ended", "0"], listen=True)
    first, second = cluster.fronts
    sandbox = second.client.create()
    command = "echo x >> /count; echo before; until [ -e /go ]; do sleep 0.02; done; cat /count"
    env = {**first.env, "DSEC_HOST": f"{first.tcp},{second.tcp}", "DSEC_TOKEN": first.token}
    first.client.sandbox(sandbox.id).start(command, key="k").until(b"before\n")
    arguments = ["exec", "--key", "k", sandbox.id, "bash", "-c", command]
    with first.start_dsec(*arguments, env=env, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"before\n"
        first.kill()
        sandbox.touch("/go")
        assert running.stdout.read() == b"x\n"
    assert running.returncode == 0
    sandbox.kill()
    eventually(lambda: not second.client.ids(include_ended=True), "the sandbox to be forgotten")
    header, entries = journals.read(second.client, sandbox.id)
    assert header.ending.cause and [entry.stdout for entry in entries] == [b"before\nx\n", b""]
