"""A daemon's HTTP port, and its metrics."""

import http.client
import re

from harness import host
from harness.settings import scaled

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")


def with_http(daemon):
    """For one that has not started. Its address is then `daemon.http`."""
    daemon.http = f"127.0.0.1:{host.free_port()}"
    daemon.flags += ["--http", daemon.http]
    return daemon


def get(daemon, path, token=None, method="GET"):
    """The response, with its `body`. The token is the admin's by default, and "" sends none."""
    token = daemon.token if token is None else token
    connection = http.client.HTTPConnection(daemon.http, timeout=scaled(60))
    connection.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


class Metrics:
    """One scrape. Calling it sums the samples of a name that have the given labels, of which there must be some."""

    def __init__(self, daemon):
        response = get(daemon, "/metrics")
        assert response.status == 200, response.body
        self.text = response.body.decode()
        found = (SAMPLE.fullmatch(line).groups("") for line in self.text.splitlines() if not line.startswith("#"))
        self.samples = [(name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(v)) for name, labels, v in found]

    def __call__(self, name, **wanted):
        values = [value for each, labels, value in self.samples if each == name and wanted.items() <= labels.items()]
        assert values, f"no sample of {name} has {wanted}"
        return sum(values)
