"""The 164 programs of HumanEval, each in a container of its own: real rewards, in both directions."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.endings import exited
from harness.settings import SHARED, scaled_ms

DATA = SHARED / "data/HumanEval.jsonl.gz"

pytestmark = [
    pytest.mark.outside_data,
    pytest.mark.skipif(not DATA.exists(), reason=f"{DATA} is absent; see DSEC_SHARED"),
]


def grade(client, body_of):
    """Maps each task to its outcome."""
    with gzip.open(DATA) as lines:
        problems = [json.loads(line) for line in lines]
    assert len(problems) == 164

    def run(sandbox, problem):
        program = f"{problem['prompt']}{body_of(problem)}\n{problem['test']}\ncheck({problem['entry_point']})\n"
        sandbox.write("/program.py", program.encode())
        return problem["task_id"], sandbox.run(["python3", "/program.py"], timeout_ms=scaled_ms(60))

    with ThreadPoolExecutor(4) as pool:
        return dict(pool.map(run, client.create_many(len(problems)), problems))


def test_every_solution_passes(client):
    outcomes = grade(client, lambda problem: problem["canonical_solution"])
    assert {task: outcome.describe() for task, outcome in outcomes.items() if outcome.ending != exited(0)} == {}


def test_every_emptied_body_fails_in_its_checks(client):
    for task, outcome in grade(client, lambda _: "    pass\n").items():
        assert outcome.ending == exited(1) and b", in check\n" in outcome.stderr, task
