"""What the command line prints. `dsec` is the fixture, or a daemon's method of that name."""

import json


def as_json(dsec, *arguments):
    return json.loads(dsec("--json", *arguments).stdout)


def lines(dsec, *arguments):
    return dsec(*arguments, text=True).stdout.splitlines()
