"""The Debian packages and `cmake --install`, used from outside the checkout. tests/guest has the systemd unit."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest
import yaml

from harness.daemon import Daemon, clean_environment, dsecd
from harness.settings import BUILD, REPOSITORY


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(scratch_root):
    """Where the four packages are unpacked."""
    root = scratch_root / "unpacked"
    packages = output(REPOSITORY / "deploy/make-packages", "--build", BUILD, scratch_root / "packages").split()[-4:]
    assert [output("dpkg-deb", "-f", each, "Package").strip() for each in packages] == [
        "dsecd",
        "dsec",
        "libdsec1",
        "libdsec-dev",
    ]
    assert "libuv1" in output("dpkg-deb", "-f", packages[0], "Depends")
    for package in packages:
        output("dpkg-deb", "--extract", package, root)
    yield root
    shutil.rmtree(root)


@pytest.fixture
def installed(root, scratch, stock_images):
    with contextlib.closing(Daemon(scratch, images=stock_images, program=root / "usr/bin/dsecd")) as daemon:
        daemon.env["PATH"] = f"{root}/usr/bin:/usr/bin:/bin"
        yield daemon.start()


def test_a_rollout_runs_on_what_the_packages_hold(root, installed, scratch):
    assert "reward 1" in output(root / "usr/share/dsec/deploy/demo", "3", env=installed.env, cwd="/")
    folder = next(root.rglob("dsec.pc")).parent
    flags = output("pkg-config", "--cflags", "--libs", "dsec", env=clean_environment() | {"PKG_CONFIG_PATH": folder})
    output("cc", root / "usr/share/doc/libdsec-dev/rollout.c", "-o", scratch / "rollout", *flags.split())
    assert "reward" in output(scratch / "rollout", "base", env=installed.env | {"LD_LIBRARY_PATH": folder.parent})
    assert {os.path.dirname(os.readlink(f"/proc/{each.pid}/exe")) for each in installed.helpers()} == {
        f"{root}/usr/libexec/dsec"
    }
    assert "kernel." in output(root / "usr/share/dsec/deploy/raise-limits")


def test_cmake_installs_the_same_under_any_prefix(root, scratch):
    output("cmake", "--install", BUILD, "--prefix", scratch, "--strip")
    packaged = {
        str(path.relative_to(root / "usr")).removesuffix(".gz") for path in root.glob("usr/**/*") if path.is_file()
    }
    found = {str(path.relative_to(scratch)) for path in scratch.rglob("*") if path.is_file()}
    assert found == {name for name in packaged if not name.endswith("/copyright")}
    assert output(scratch / "bin/dsecd", "--version").startswith("dsecd ")


@pytest.mark.parametrize("program, section", [("dsecd", 8), ("dsec", 1), ("dsec-docker", 1)])
def test_a_manual_page_is_well_formed_and_has_every_verb_and_flag(root, program, section):
    page = root / f"usr/share/man/man{section}/{program}.{section}.gz"
    output("mandoc", "-Tlint", "-Wwarning", page)
    text = re.sub(r".\x08", "", output("mandoc", "-Tascii", page))
    names = re.findall(r"^  ([a-z-]+(?: [a-z]+)?) ", output(root / "usr/bin" / program, "--help"), re.M)
    assert len(names) > 15 and [name for name in names if not re.search(rf"^ +{name}\b", text, re.M)] == []


def offers(shell, root, daemon, line):
    share = root / "usr/share"
    program, *_, last = line.split(" ")
    scripts = {
        "bash": f". {share}/bash-completion/completions/{program}; COMP_LINE=$0; COMP_POINT=${{#0}}; "
        f"_{program} {program} '{last}'; printf '%s\\n' \"${{COMPREPLY[@]}}\"",
        "fish": f"source {share}/fish/vendor_completions.d/dsec.fish; complete -C $argv[1]",
        # compadd and _files work only at a prompt, so these are test doubles.
        "zsh": 'compadd() { print -l -- ${(P)2} }; _files() {}; words=("${(@s: :)0}"); CURRENT=$#words; '
        f". {share}/zsh/vendor-completions/_dsec",
    }
    return sorted(
        output(shell, "-c", scripts[shell], line, env=daemon.env | {"HOME": daemon.state.parent}, cwd="/").split()
    )


def test_completion_offers_verbs_flags_images_and_ids(root, installed):
    sandbox = installed.client.create("busybox")
    cases = {
        "dsec im": ["image"],
        "dsec image p": ["prune", "pull"],
        "dsec run --memo": ["--memory"],
        "dsec run --memory 1G bu": ["busybox"],
        "dsec create --layer bas": ["base"],
        f"dsec exec -i {sandbox.id[:4]}": [sandbox.id],
        f"dsec exec {sandbox.id} --tim": [],
    }
    for shell in ("bash", "zsh", "fish"):
        assert {line: offers(shell, root, installed, line) for line in cases} == cases
    assert offers("bash", root, installed, "dsecd --check") == ["--check-config"]


@pytest.mark.parametrize("name", ["nodes.yaml", "front.yaml"])
def test_a_kubernetes_pod_has_settings_that_the_daemon_accepts(scratch, name):
    folder = REPOSITORY / "deploy/kubernetes"
    workload, service = yaml.safe_load_all((folder / name).read_text())
    pod = workload["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    (scratch / "key").write_text(os.urandom(32).hex())
    places = {"/etc/dsec/config/dsecd.conf": folder / "dsecd.conf", "$(ADDRESS):7071": "10.0.0.1:7071"}
    arguments = [places.get(argument, argument) for argument in container["args"]]
    done = dsecd("--check-config", *arguments, "--cluster-key", scratch / "key")
    assert done.returncode == 0, done.stderr
