"""The standard health service, and what a node says of itself."""

import socket

import grpc
import pytest

from harness.api import pb
from harness.daemon import dsecd


@pytest.mark.parametrize("service", ["", "dsec.v1.Sandboxes", "dsec.v1.Execs"])
def test_check_reports_serving(client, service):
    assert client.health.Check(service=service).status == pb.HealthCheckResponse.SERVING


def test_check_of_an_unknown_service_is_not_found(client):
    with pytest.raises(grpc.RpcError) as caught:
        client.health.Check(service="no.such.Service")
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize(("service", "status"), [("", "SERVING"), ("no.such.Service", "SERVICE_UNKNOWN")])
def test_watch_answers_at_once_and_stays_open(client, service, status):
    watch = client.health.Watch(service=service)
    assert next(watch).status == getattr(pb.HealthCheckResponse, status)
    client.health.Check()
    assert watch.cancel()


def test_node_describes_itself_and_counts_its_sandboxes(client):
    made = client.create_many(3, "busybox")
    node = client.node()
    assert (node.hostname, node.sandboxes) == (socket.gethostname(), 3)
    assert "container" in node.backends and node.max_sandboxes >= 3
    assert node.version and node.version in dsecd("--version").stdout
    assert all(sandbox.id.startswith(node.id) and sandbox.created.node == node.id for sandbox in made)
