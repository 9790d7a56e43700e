"""The command line's rules, ports, protected paths and incidents: against test doubles, and then a real daemon."""

import json

from harness.api import pb
from harness.scripted import CUT
from harness.settings import MIB
from harness.world import OTHER, WEB

PORT = pb.PublishedPort(port=53, udp=True, node_address="0.0.0.0", node_port=5353)
PORT_RECORD = {"port": 53, "protocol": "udp", "node_address": "0.0.0.0", "node_port": 5353}


def test_flags_are_sent_and_shown(pair):
    limits = {"max_inodes": 2000, "max_open_files": 300, "max_terminals": 4, "max_stored_output_bytes": 2 * MIB}
    shown = {"group": "g", "names": ["db", "db1"], "protected_paths": ["/a", "/b"], **limits}
    rules = {"allow": ["pypi", "*.example.org:443"], "deny": ["pypi/x/"]}
    spec = pb.SandboxSpec(image="i", network=rules, publish=[PORT, {"port": 7}, {"port": 8}], **shown)
    sandbox = pb.Sandbox(id="s", spec=spec, address="198.19.0.2", ports=[PORT], incident_count=3)
    line = (
        "create --json --allow pypi --allow *.example.org:443 --deny pypi/x/ --group g --name db --name db1 "
        "-p 0.0.0.0:5353:53/udp --publish 7-8 --protect /a --protect /b "
        "--inodes 2000 --open-files 300 --terminals 4 --stored-output 2M i"
    )
    (record,) = json.loads(pair.dsec(line, [pb.CreateResponse(sandbox=sandbox)]).stdout)
    assert pair.requests[0].spec == spec
    expected = {**shown, **rules, "address": "198.19.0.2", "ports": [PORT_RECORD], "incident_count": 3}
    assert expected.items() <= record.items()
    assert "incidents" not in record
    rows = {" ".join(row.split()) for row in pair.dsec("inspect s", [sandbox]).stdout.splitlines()}
    assert rows > {"address 198.19.0.2", "allow pypi", "deny pypi/x/", "group g", "name db1", "protected /b"}
    assert rows > {"port 0.0.0.0:5353 -> 53/udp", "inodes 2000", "open files 300", "terminals 4"}


def test_an_incidents_subject_stays_text(pair):
    """The daemon would have escaped it already."""
    subject = '%s%n"\\\x1b[2J\nstate ended'
    incidents = [
        {"kind": pb.INCIDENT_KIND_LOOKUP_REFUSED, "subject": subject, "count": 2, "last_unix_ms": 1000},
        {"kind": 99, "count": 5},
    ]
    sandbox = pb.Sandbox(id="s", state=pb.SANDBOX_STATE_RUNNING, incidents=incidents, incident_count=7)
    for verb in ("inspect", "wait"):
        assert json.loads(pair.dsec(f"{verb} --json s", [sandbox]).stdout)["incidents"] == [
            {"kind": "lookup_refused", "subject": subject, "count": 2, "first_unix_ms": 0, "last_unix_ms": 1000},
            {"kind": "unknown", "subject": "", "count": 5, "first_unix_ms": 0, "last_unix_ms": 0},
        ]
    _, first, second = (row.split(None, 4) for row in pair.dsec("inspect s", [sandbox]).stdout.splitlines()[-3:])
    assert first[:4] == ["lookup_refused", "2", "-", "1970-01-01T00:00:01Z"]
    assert first[4].startswith('%s%n"') and first[4].endswith("state ended") and "\x1b" not in first[4]
    assert second[4] == "(others)"


def test_a_call_shows_the_incidents_of_each_step(pair):
    def step(subject):
        ended = {"cause": pb.EXEC_CAUSE_EXITED, "blame": pb.BLAME_WORKLOAD}
        return {"result": ended, "incidents": [{"kind": pb.INCIDENT_KIND_SYSCALL_REFUSED, "subject": subject}]}

    answers = [pb.CallResponse(compiled=step("bpf")), pb.CallResponse(ran=step("mount"), last=True)]
    record = json.loads(pair.dsec("call --json --language c --protect t i -", answers, stdin="code").stdout)
    assert pair.requests[0].tasks[0].protected_paths == ["t"]
    assert [each["incidents"][0]["subject"] for each in (record["compile"], record)] == ["bpf", "mount"]


def test_rules_go_whole_and_only_once(pair):
    assert pair.dsec("rules --json s --none", [pb.SetRulesResponse()]).stdout == "{}\n"
    assert pair.requests == [pb.SetRulesRequest(id="s", rules={})]
    assert pair.dsec("rules s --deny a.example --allow internet", [CUT]).returncode == 1
    assert pair.requests == [pb.SetRulesRequest(id="s", rules={"allow": ["internet"], "deny": ["a.example"]})]


def test_publishing_stops_at_a_failure_and_unpublishing_goes_on(pair):
    done = pair.dsec("publish s 53/udp 80-82", [PORT], ["EADDRINUSE"])
    assert (done.returncode, done.stdout) == (1, "0.0.0.0:5353\n")
    assert [(request.port.port, request.port.udp) for request in pair.requests] == [(53, True), (80, False)]
    assert json.loads(pair.dsec("publish --json s 53/udp", [PORT]).stdout) == [PORT_RECORD]
    assert pair.dsec("unpublish s 53/udp 80", ["EIO"], [pb.UnpublishResponse()]).returncode == 1
    assert pair.requests == [pb.UnpublishRequest(id="s", port=53, udp=True), pb.UnpublishRequest(id="s", port=80)]


def test_a_sandbox_is_opened_closed_and_inspected(online):
    def dsec(*arguments, **options):
        return online.dsec(*arguments, text=True, **options)

    def reaches(address):
        return dsec("exec", made, "bash", "-c", f": </dev/tcp/{address}/7", check=False).returncode == 0

    made = dsec("create", "--allow", WEB, "-p", "80", "base").stdout.strip()
    assert (reaches(WEB), reaches(OTHER)) == (True, False)
    malformed = dsec("rules", made, "--allow", OTHER, "--allow", "10.0.0.0/33", check=False)
    assert (malformed.returncode, "10.0.0.0/33" in malformed.stderr, reaches(WEB)) == (1, True, True)
    dsec("rules", made, "--allow", "internet", "--deny", WEB)
    assert (reaches(WEB), reaches(OTHER)) == (False, True)
    where = dsec("publish", made, "81").stdout.strip()
    dsec("unpublish", made, "80")
    record = json.loads(dsec("inspect", "--json", made).stdout)
    assert [f"{port['node_address']}:{port['node_port']}" for port in record["ports"]] == [where]
    assert [incident["subject"] for incident in record["incidents"]] == [f"tcp {OTHER}:7", f"tcp {WEB}:7"]


def test_run_protects_and_gives_incidents(online):
    text = f"touch /etc/new; : </dev/tcp/{OTHER}/7"
    done = online.dsec("run", "--json", "--protect", "/etc", "--allow", WEB, "base", "bash", "-c", text, check=False)
    record = json.loads(done.stdout)
    assert "Read-only file system" in record["stderr"]
    assert [(each["kind"], each["subject"]) for each in record["incidents"]] == [
        ("connection_refused", f"tcp {OTHER}:7")
    ]
