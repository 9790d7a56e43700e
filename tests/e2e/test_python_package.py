"""Installing the Python package, its examples, and its adapters. The harnesses are test doubles, from tests/doubles."""

import asyncio
import filecmp
import glob
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.api import METHOD_PATHS
from harness.settings import REPOSITORY, scaled

PACKAGE, EXAMPLES = REPOSITORY / "sdk/python", REPOSITORY / "examples/python"


def run(daemon, *command, path=PACKAGE, **options):
    env = daemon.env | {"PYTHONPATH": str(path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=scaled(120), **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_committed_messages_are_those_of_the_protos(scratch):
    subprocess.run([PACKAGE / "generate", scratch], check=True)
    if subprocess.run(["protoc", "--version"], capture_output=True).stdout.split()[1].rpartition(b".")[0] != b"3.21":
        pytest.skip("another release of protoc spells them differently")
    names = os.listdir(scratch / "dsec/v1")
    assert filecmp.cmpfiles(scratch / "dsec/v1", PACKAGE / "dsec/v1", names, shallow=False)[0] == names


def test_every_call_of_the_api_is_there_and_also_blocks():
    import dsec

    source = "".join(path.read_text() for path in (PACKAGE / "dsec").glob("*.py"))
    for method in (path.removeprefix("/dsec.v1.") for path in METHOD_PATHS if path.startswith("/dsec.")):
        assert f'"{method}"' in source or f'act_on_job(self._link, "{method.removeprefix("Jobs/")}"' in source, method
    for name in ("Client", "Sandbox", "Process", "PortStream", "Job"):
        missing = set(dir(getattr(dsec, f"Async{name}"))) - set(dir(getattr(dsec, name))) - {"started"}
        assert not [each for each in missing if not each.startswith("_")]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs_and_runs_the_example(daemon, scratch, way):
    pip = [sys.executable, glob.glob("/usr/share/python-wheels/pip-*.whl")[0] + "/pip"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    shutil.copytree(PACKAGE, scratch / "clone/sdk/python")
    if way == "wheel":
        run(daemon, *pip, "wheel", *offline, "-w", scratch, scratch / "clone/sdk/python", path="")
        (source,) = scratch.glob("dsec-*-py3-none-any.whl")
    else:
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm test"
        run(daemon, "sh", "-c", commit, cwd=scratch / "clone")
        source = f"git+file://{scratch}/clone#subdirectory=sdk/python"
    run(daemon, *pip, "install", *offline, "--target", scratch / "site", source, path="")
    assert (scratch / "site/dsec/py.typed").exists() and (scratch / "site/dsec/v1/exec_pb2.pyi").exists()
    assert (
        run(daemon, sys.executable, EXAMPLES / "rollouts.py", "base", path=scratch / "site") == "[0.0, 0.0, 1.0, 0.0]\n"
    )


def test_the_manuals_example_runs(daemon):
    example = (REPOSITORY / "docs/python.md").read_text().partition("```python")[2].partition("```")[0]
    assert "assert" in example and run(daemon, sys.executable, "-c", example) == ""


def test_the_reward_function_for_verl(daemon):
    program = """import verl_reward
truth = '{"inputs": ["1", "2", "3", "x"], "outputs": ["2", "4", "7", ""]}'
for answer in ("```python\\nprint(0)\\n``` or rather\\n```python\\nprint(2 * int(input()))\\n```", "no code"):
    print(verl_reward.compute_score("code", answer, truth))"""
    assert run(daemon, sys.executable, "-c", program, path=f"{PACKAGE}:{EXAMPLES}") == "0.5\n0.0\n"


@pytest.fixture
def doubles(monkeypatch, online):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/doubles")
    monkeypatch.setenv("DSEC_HOST", online.host)


def test_a_trial_as_harbor_runs_it(doubles, online, world, scratch):
    from dsec.adapters.harbor import DsecEnvironment

    def policy(mode, *hosts):
        return SimpleNamespace(network_mode=SimpleNamespace(name=mode), allowed_hosts=hosts)

    for name, text in {"environment/Dockerfile": "FROM base\nWORKDIR /app\n", "tests/test.sh": "cat answer"}.items():
        (scratch / name).parent.mkdir()
        (scratch / name).write_text(text)
    config = SimpleNamespace(docker_image=None, cpus=1, memory_mb=512, storage_mb=1024, workdir=None)
    settings = {"environment_dir": scratch / "environment", "environment_name": "a task", "task_env_config": config}
    reach = "exec 3<>/dev/tcp/one.example.org/80"

    async def trial():
        environment = DsecEnvironment(session_id="s", network_policy=policy("NO_NETWORK"), **settings)
        await environment.start(force_build=False)
        await environment.exec("echo $A > answer; sleep 600 >/dev/null 2>&1 &", env={"A": "1"})
        assert (await environment.exec("pgrep -c sleep; id -u", user=12)).stdout == "1\n12\n"
        assert (await environment.exec(reach)).return_code == 1
        await environment._apply_network_policy(policy("ALLOWLIST", "one.example.org"))
        assert (await environment.exec(reach)).return_code == 0
        await environment.upload_dir(scratch / "tests", "/tests")
        await environment.exec("bash /tests/test.sh > /logs/verifier/reward.txt", timeout_sec=60)
        await environment.download_dir("/logs/verifier", scratch)
        await environment.stop(delete=True)

    asyncio.run(trial())
    assert (scratch / "reward.txt").read_text() == "1\n" and online.client.ids() == []
    (scratch / "environment/docker-compose.yaml").touch()
    with pytest.raises(ValueError, match="compose"):
        DsecEnvironment(session_id="s", **settings)


def test_sessions_as_swe_rex_runs_them(doubles, online):
    from swerex import exceptions
    from swerex.runtime import abstract as rex

    from dsec.adapters.swerex import DsecDeployment

    async def episode():
        deployment = DsecDeployment("base")
        await deployment.start()
        runtime = deployment.runtime

        async def act(command, **fields):
            return await runtime.run_in_session(rex.BashAction(command=command, **fields))

        await runtime.write_file(rex.WriteFileRequest(path="/rc", content="A=é"))
        await runtime.create_session(rex.CreateBashSessionRequest(startup_source=["/rc"]))
        await act("cd /usr")
        assert (await act("echo $A\npwd")).output == "é\n/usr\n"
        assert (await act("(exit 3)", check="silent")).exit_code == 3
        with pytest.raises(exceptions.NonZeroExitCodeError):
            await act("false")
        with pytest.raises(exceptions.SessionDoesNotExistError):
            await act("true", session="other")
        await act("python3", is_interactive_command=True, expect=[">>> "])
        assert (await act("6 * 7", is_interactive_command=True, expect=[">>> "])).output == "42"
        await act("quit()", is_interactive_quit=True)
        await act("echo waiting; sleep 600", expect=["waiting"])
        await runtime.run_in_session(rex.BashInterruptAction())
        assert (await act("pwd")).output == "/usr\n"
        assert (await runtime.execute(rex.Command(command="cat /rc >&2", shell=True))).stderr == "A=é"
        assert (await runtime.read_file(rex.ReadFileRequest(path="/rc"))).content == "A=é"
        await deployment.stop()

    asyncio.run(episode())
    assert online.client.ids() == []
