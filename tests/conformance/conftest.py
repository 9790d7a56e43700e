"""Every test in this folder runs once for each backend, and makes its sandboxes through `create` or `sandbox`."""

import functools

import pytest

BACKENDS = ["container"]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def create(client, backend):
    return functools.partial(client.create, backend=backend)


@pytest.fixture
def sandbox(create):
    return create()


@pytest.fixture(params=["exec", "shell"])
def run_text(request, sandbox):
    """Runs shell text both ways: as a one-shot `bash -c`, and in a stateful shell."""
    return sandbox.run if request.param == "exec" else sandbox.shell
