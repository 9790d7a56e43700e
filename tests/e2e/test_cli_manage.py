"""The verbs that manage sandboxes, and those that move files and bytes."""

import os
import socket

from harness.cli import as_json, lines
from harness.settings import MIB, eventually


def test_create_passes_every_flag_on(dsec, daemon):
    flags = "--backend container --layer base --memory 1.5g --cpus 0.5 --pids 99 --ttl 1h30m --idle 600"
    (made,) = lines(dsec, "create", *flags.split(), "--label", "a=b=c", "-eA=1", "-w/new", "-unobody", "busybox")
    expected = {"id": made, "state": "running", "node": daemon.node_id, "layers": ["base"], "labels": {"a": "b=c"}}
    expected |= {"memory_bytes": 1536 * MIB, "millicpus": 500, "max_processes": 99, "ttl_ms": 5_400_000}
    expected |= {"idle_ms": 600_000, "env": ["A=1"], "cwd": "/new", "user": "nobody"}
    seen = as_json(dsec, "inspect", made)
    assert expected.items() <= seen.items() and "cause" not in seen
    assert ["memory", "1.5GiB"] in [line.split() for line in lines(dsec, "inspect", made)]


def test_a_batch_with_a_key_prints_the_same_ids_again(dsec):
    ids = lines(dsec, "create", "--count", "5", "--key", "cli-batch", "busybox")
    assert len(set(ids)) == 5
    assert [made["id"] for made in as_json(dsec, "create", "busybox", "--count=5", "--key=cli-batch")] == ids
    done = dsec("create", "--key", "cli-batch", "base", check=False)
    assert (done.returncode, done.stdout) == (1, b"") and b"key" in done.stderr


def test_labels_select_what_is_listed_and_killed(dsec):
    doomed = lines(dsec, "create", "--count", "2", "--label", "cli=doomed", "busybox")
    (spared,) = lines(dsec, "create", "busybox")
    assert sorted(lines(dsec, "ls", "-q", "--label", "cli=doomed")) == sorted(doomed)
    assert sorted(lines(dsec, "kill", "--label", "cli=doomed")) == sorted(doomed)
    eventually(lambda: lines(dsec, "ls", "-q") == [spared], "the others to end")
    assert [ended["cause"] for ended in as_json(dsec, "ls", "--all", "--label", "cli=doomed")] == ["killed"] * 2
    done = dsec("kill", "absent", spared, check=False)
    assert (done.returncode, done.stdout.decode()) == (1, f"{spared}\n") and b"absent" in done.stderr
    assert as_json(dsec, "kill", spared) == [spared]
    assert lines(dsec, "wait", spared) == ["killed"]
    assert as_json(dsec, "ls") == []


def test_a_main_command_ends_its_sandbox_and_extend_moves_the_end(dsec):
    (made,) = lines(dsec, "create", "busybox", "sh", "-c", "echo last words; exit 3")
    assert lines(dsec, "wait", made) == ["exited 3"]
    assert as_json(dsec, "wait", made)["main_output"] == "last words\n"
    (made,) = lines(dsec, "create", "--ttl", "10m", "busybox")
    extended = as_json(dsec, "extend", made, "2h")
    assert extended["expires_unix_ms"] - extended["created_unix_ms"] >= 7_200_000
    dsec("extend", made, "1ms")
    assert lines(dsec, "wait", made) == ["expired"]


def test_no_table_or_message_holds_a_control_character(dsec):
    nasty = "a\x1b[2J\r\nforged\x9b\u202e"
    (made,) = lines(dsec, "create", "--label", f"{nasty}={nasty}", "-e", f"A={nasty}", "busybox")
    complaint = dsec("exec", made, nasty, check=False).stderr
    dsec("exec", made, "true", nasty)
    for shown in (dsec("ls").stdout, dsec("inspect", made).stdout, dsec("execs", made).stdout, complaint):
        assert "[2J" in shown.decode() and shown.decode().replace("\n", "").isprintable() and b"\nforged" not in shown
    assert as_json(dsec, "inspect", made)["labels"] == {nasty: nasty}


def test_nodes_and_doctor_see_the_daemon(dsec, daemon, sandbox):
    assert [(node["id"], node["sandboxes"]) for node in as_json(dsec, "nodes")] == [(daemon.node_id, 1)]
    assert lines(dsec, "nodes")[1].startswith(daemon.node_id)
    assert {found["check"]: found["status"] for found in as_json(dsec, "doctor")}["daemon"] == "ok"


def test_cp_places_things_as_docker_does(dsec, sandbox, scratch):
    source = scratch / "a:b"
    source.mkdir()
    (source / "run.sh").write_text("text")
    (source / "run.sh").chmod(0o755)
    os.chown(source / "run.sh", 197609, 5)
    (source / "link").symlink_to("run.sh")
    sandbox.out("mkdir /in /contents")
    for destination in ("/in", "/renamed"):
        dsec("cp", "./a:b", f"{sandbox.id}:{destination}", cwd=scratch)
    dsec("cp", "-u", "nobody", f"{source}/.", f"{sandbox.id}:/contents")
    dsec("cp", "-L", source / "link", f"{sandbox.id}:/followed")
    seen = sandbox.out("stat -c '%u %a' /in/a:b/run.sh /renamed/run.sh /contents/run.sh /followed")
    assert seen.splitlines() == ["197609 755", "197609 755", "65534 755", "197609 755"]
    assert as_json(dsec, "cp", f"{sandbox.id}:/renamed", scratch)["bytes"] == 4
    dsec("cp", "-a", f"{sandbox.id}:/renamed/run.sh", scratch / "owned")
    assert os.readlink(scratch / "renamed/link") == "run.sh"
    assert [(scratch / name).stat().st_uid for name in ("renamed/run.sh", "owned")] == [0, 197609]


def test_cp_names_what_it_skips_or_cannot_find(dsec, sandbox, scratch):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(scratch / "plug"))
        assert b"plug" in dsec("cp", scratch, f"{sandbox.id}:/copy").stderr
    for pair in ((scratch / "absent", f"{sandbox.id}:/"), (f"{sandbox.id}:/absent", scratch)):
        done = dsec("cp", *pair, check=False)
        assert done.returncode == 1 and b"absent" in done.stderr


def test_port_carries_bytes_and_each_end_of_file(dsec, sandbox, rng):
    done = dsec("port", sandbox.id, "8000", check=False)
    assert done.returncode == 1 and b"refused" in done.stderr
    server = "import socket; s = socket.create_server(('', 8000)); open('/up', 'w'); c = s.accept()[0]"
    sandbox.detach(["python3", "-c", f"{server}; c.sendall(c.makefile('rb').read()[::-1])"])
    sandbox.out("until [ -e /up ]; do sleep 0.02; done")
    data = rng.randbytes(4 * MIB)
    assert dsec("port", sandbox.id, "8000", input=data).stdout == data[::-1]
