"""The work that is done in each image, and how to tell that it was."""

import re
from pathlib import Path

from processes import expect

PASSED = {
    "python": r"(?m)^[1-9]\d+ passed",
    "cpp": r"(?m)^\[  PASSED  \] 10 tests\.$",
    "java": r"OK \(3 tests\)",
}


def script(image: str) -> str:
    return (Path(__file__).parent / "task-scripts" / image).read_text()


def command(image: str) -> list[str]:
    return ["bash", "-c", script(image)]


def check(image: str, output: str) -> None:
    expect(re.search(PASSED[image], output), f"the {image} task did not pass:\n{output[-2000:]}")
