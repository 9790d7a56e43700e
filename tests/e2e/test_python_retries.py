"""What the Python package repeats and what it waits for, against scripted test doubles of a front-end."""

import time

import pytest

import dsec as sdk
from harness.api import pb
from harness.scripted import CUT
from harness.settings import scaled


@pytest.mark.parametrize(
    "change",
    [lambda box: box.set_rules(allow=["example.org"]), lambda box: box.publish(80), lambda box: box.unpublish(80)],
    ids=["set_rules", "publish", "unpublish"],
)
def test_a_change_to_a_network_is_not_repeated(pair, change):
    pair.expect([CUT], [pb.SetRulesResponse()])
    with sdk.Client(pair.env["DSEC_HOST"]) as client, pytest.raises(sdk.Unavailable):
        change(client.sandbox("any"))
    assert len(pair.calls) == 1


def test_the_kill_of_a_job_is_repeated_and_outlasts_the_clients_timeout(pair):
    timeout = scaled(1)
    opened = pb.JobResponse(job=pb.Job(name="train", epoch=1, lease_ms=3_600_000))
    pair.expect([opened], [CUT], [lambda _: time.sleep(1.5 * timeout), pb.JobResponse(sandboxes=7)])
    with sdk.Client(pair.env["DSEC_HOST"], timeout=timeout) as client:
        assert client.open_job("train").kill().sandboxes == 7
