"""Pulls from docker-registry, directly and through a double that injects faults."""

import contextlib
import email.utils
import json
import subprocess
import threading

import pytest

from harness import oci
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused
from harness.daemon import Daemon
from harness.registry import (
    IDENTITY_TOKEN,
    PASSWORD,
    REMOTE_NAME,
    USER,
    Front,
    Registry,
    Reply,
    basic,
    corrupt,
    cut,
    hold,
    make_certificate,
    redirect,
    refuse,
)
from harness.settings import KIB, eventually, scaled

LOGIN = pb.RegistryCredentials(username=USER, password=PASSWORD)
CLOSED = "127.0.0.1:1"


@pytest.fixture(scope="module")
def registries(tmp_path_factory):
    """By kind of authentication. They hold the same images."""
    storage = tmp_path_factory.mktemp("storage")
    with contextlib.ExitStack() as cleanup:
        yield {
            auth: cleanup.enter_context(
                contextlib.closing(Registry(tmp_path_factory.mktemp("registry"), auth, storage))
            )
            for auth in (None, "basic", "token")
        }


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def node(scratch_root):
    """A daemon of this file's own, so that what it pulls stays out of other tests' listings."""
    (directory := scratch_root / "pulls").mkdir()
    with contextlib.closing(Daemon(directory, ["--registry-auth", directory / "auth.json"])) as daemon:
        daemon.auth_file = directory / "auth.json"
        yield daemon.start()


@pytest.fixture
def new_front(registries):
    with contextlib.ExitStack() as cleanup:
        yield lambda auth=None, tls=None: cleanup.enter_context(contextlib.closing(Front(registries[auth], tls)))


@pytest.fixture
def front(new_front):
    return new_front()


@pytest.fixture
def push(registries, rng):
    """Pushes an image whose top layer no store has. `image.name` is its REPOSITORY:TAG, and `image.top` that layer."""

    def push_image(*below, repository="team/app", **config):
        tag = rng.randbytes(6).hex()
        layer = archive(member("tag", tag.encode()), member("noise", rng.randbytes(64 * KIB)))
        image = oci.Image(*below, layer, **config)
        image.tag, image.name, image.top = tag, f"{repository}:{tag}", oci.digest(image.layer_blobs[-1])
        registries[None].push(image.name, image)
        return image

    return push_image


def assert_pulls(daemon, host, image, **fields):
    pulled = daemon.client.pull(f"{host}/{image.name}", **fields)
    assert pulled.source.endswith("@" + oci.digest(image.manifest))
    assert pulled.size_bytes >= 64 * KIB


def assert_fails(daemon, host, image, error, *words, **fields):
    with refused(error, *words):
        daemon.client.pull(f"{host}/{image.name}", **fields)
    assert f"{host}/{image.name}" not in daemon.client.list_images()


def logins(front):
    return {request.headers["Authorization"] for request in front.seen()} - {None}


def test_a_pulled_image_runs_with_its_config(node, registries, push):
    config = {"Env": ["WORD=pulled"], "WorkingDir": "tmp", "User": "nobody"}
    image = push(archive(*busybox_members()), compression="zstd", **config)
    node.dsec("image", "pull", "--name", "app", f"{registries[None].host}/{image.name}")
    done = node.dsec("run", "app", "--", "sh", "-c", 'echo "$WORD $PWD $(id -un) $(cat /tag)"', text=True)
    assert done.stdout == f"pulled /tmp nobody {image.tag}\n"


def test_an_index_gives_the_platform_that_is_asked_for(node, registries, push):
    native, other = push(), push(platform="linux/riscv64")
    index = oci.Index(other, native)
    reference = registries[None].push("team/multi:1", index)
    assert node.client.pull(reference).source.endswith(oci.digest(native.manifest))
    by_digest = f"{registries[None].host}/team/multi@{oci.digest(index.manifest)}"
    node.dsec("image", "pull", "--platform", "linux/riscv64", "--name", "other", by_digest)
    assert node.client.images.Inspect(name="other").source.endswith(oci.digest(other.manifest))
    with refused("ENOENT", "linux/s390x", "linux/riscv64", oci.NATIVE):
        node.client.pull(reference, platform="linux/s390x")
    assert_fails(node, registries[None].host, other, "ENOENT", "linux/riscv64")


def test_what_skopeo_converts_is_the_same_image(node, registries, push, scratch):
    host, image = registries[None].host, push(Env=["A=1"])
    expected = node.client.pull(f"{host}/{image.name}").digest

    def convert(destination, *flags):
        insecure = ["--src-tls-verify=false", "--dest-tls-verify=false"]
        command = [
            "skopeo",
            "--insecure-policy",
            "copy",
            *insecure,
            *flags,
            f"docker://{host}/{image.name}",
            destination,
        ]
        subprocess.run(command, check=True, capture_output=True, env={**node.env, "HOME": str(scratch)})

    convert(f"docker://{host}/team/docker:2", "--format", "v2s2")
    assert node.client.pull(f"{host}/team/docker:2").digest == expected
    for kind in ("docker-archive", "oci-archive"):
        convert(f"{kind}:{scratch / kind}:team/app:v1")
        assert node.client.import_image(kind, scratch / kind, tag="docker.io/team/app:v1").digest == expected


def test_what_cannot_be_pulled_is_refused_with_the_cause(node, front, push):
    image = push()
    with refused("ENOENT", "manifest unknown"):
        node.client.pull(f"{front.host}/team/app:missing")
    with refused("EINVAL", "lower case"):
        node.client.pull(f"{front.host}/Team/app")
    assert_fails(node, CLOSED, image, "EIO", f"cannot reach {CLOSED}")
    for body, error, words in [
        (b'{"schemaVersion": 1, "fsLayers": []}', "EINVAL", "schema 1"),
        (b"<html>Sign in to the network</html>", "EIO", "does not answer as a registry"),
        (b" " * (4096 * KIB + 1), "E2BIG", "limit"),
    ]:
        front.inject("/manifests/", lambda *_, body=body: Reply(200, body))
        assert_fails(node, front.host, image, error, words)


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_private_image_takes_the_right_login(node, registries, push, scratch, auth):
    host, image = registries[auth].host, push()
    assert_fails(node, host, image, "EACCES", "may not exist", "login")
    wrong = pb.RegistryCredentials(username=USER, password="wrong")
    assert_fails(node, host, image, "EACCES", "credentials were refused", credentials=wrong)

    config = json.dumps({"auths": {f"https://{host}/v2/": {"auth": basic()}}})
    (scratch / "config.json").write_text(config)
    node.dsec("image", "pull", f"{host}/{image.name}", env={**node.env, "DOCKER_CONFIG": str(scratch)})
    image = push()
    assert_fails(node, host, image, "EACCES", "login")
    node.auth_file.write_text(config)
    try:
        assert_pulls(node, host, image)
    finally:
        node.auth_file.unlink()
    assert PASSWORD not in node.log() and basic() not in node.log()


def test_tokens_are_had_anonymously_or_for_an_identity_token(node, registries, push):
    host, image = registries["token"].host, push()
    assert_pulls(node, host, push(repository="public/app"))
    assert_fails(node, host, image, "EACCES", "invalid_grant", credentials=pb.RegistryCredentials(identity_token="old"))
    assert_pulls(node, host, image, credentials=pb.RegistryCredentials(identity_token=IDENTITY_TOKEN))


def test_a_token_that_runs_out_is_renewed(node, registries, new_front, push):
    def expire(request, forward):
        del request.headers["Authorization"]
        return forward(request)

    front, image, issued = new_front("token"), push(), registries["token"].tokens.requests
    front.inject(image.top, expire)
    before = len(issued)
    assert_pulls(node, front.host, image, credentials=LOGIN)
    assert len(issued) == before + 2


def test_a_login_does_not_follow_a_redirect_elsewhere(node, new_front, push):
    private, storage, image = new_front("basic"), new_front(), push()
    private.inject("/blobs/", redirect(storage.url), times=None)
    private.inject("/manifests/", redirect(private.url), times=2)
    storage.inject(image.top, refuse(403, "the signature has expired"))
    assert_pulls(node, private.host, image, credentials=LOGIN)
    assert logins(private) == {f"Basic {basic()}"}
    assert len(storage.seen(image.top)) == 2 and not logins(storage)


def test_bad_redirects_are_refused(node, new_front, push, certificate, scratch):
    plain, secure, image = new_front(), new_front(tls=certificate), push()
    secure.inject(image.top, redirect(plain.url))
    assert_fails(node, secure.host, image, "EIO", "from HTTPS to plain HTTP")
    assert not plain.seen()
    plain.inject(image.top, redirect(f"file://{scratch}"))
    assert_fails(node, plain.host, image, "EIO", "other than HTTP")
    plain.inject(image.top, redirect(plain.url), times=None)
    assert_fails(node, plain.host, image, "EIO", "more than 10 times")


def test_a_pull_outlasts_passing_faults_and_resumes_a_cut_layer(node, front, push):
    image = push()
    front.inject("/manifests/", refuse(429, retry_after=email.utils.formatdate(0, usegmt=True)))
    front.inject("/manifests/", corrupt)
    front.inject(oci.digest(image.config_blob), refuse(502))
    front.inject(image.top, cut(1000), times=2)
    assert_pulls(node, front.host, image)
    assert [request.headers["Range"] for request in front.seen(image.top)] == [None, "bytes=1000-", "bytes=2000-"]


def test_a_layer_starts_over_where_ranges_are_ignored(node, front, push):
    image = push()
    front.inject(image.top, cut(1000))
    front.inject(image.top, lambda *_: Reply(200, image.layer_blobs[0]))
    assert_pulls(node, front.host, image)
    assert len(front.seen(image.top)) == 2


@pytest.mark.parametrize(
    ("fault", "attempts", "words"),
    [
        (refuse(429, "100 pulls an hour", retry_after=0), 6, ["rate limit", "100 pulls an hour"]),
        (refuse(429, retry_after=3600), 1, ["rate limit", "3600 s"]),
        (refuse(503, "down \x1b[2J for repairs", retry_after=0), 6, ["503", "down ?[2J for repairs"]),
        (corrupt, 3, ["wrong bytes", "digest"]),
        (lambda *_: Reply(200, bytes(128 * KIB)), 3, ["wrong bytes", "size"]),
    ],
    ids=["throttled", "throttled-for-long", "down", "corrupt", "too-long"],
)
def test_a_lasting_fault_ends_the_pull_and_leaves_no_image(node, front, push, fault, attempts, words):
    image = push()
    front.inject(image.top, fault, times=None)
    assert_fails(node, front.host, image, "EIO", *words)
    assert len(front.seen(image.top)) == attempts
    front.heal()
    assert_pulls(node, front.host, image)


def test_a_manifest_must_match_the_digest_that_was_asked_for(node, front, push):
    image, impostor = push(), push()
    front.inject("/manifests/", lambda *_: Reply(200, impostor.manifest), times=None)
    with refused("EIO", "digest"):
        node.client.pull(f"{front.host}/team/app@{oci.digest(image.manifest)}")


def test_a_pull_that_waits_for_the_rate_limit_does_not_hold_up_a_stop(new_daemon, front, push):
    daemon, image = new_daemon(images=False), push()
    front.inject(image.top, refuse(429, retry_after=120), times=None)
    call = daemon.client.images.Pull(reference=f"{front.host}/{image.name}")
    eventually(lambda: front.seen(image.top), "the layer to be asked for")
    daemon.stop()
    call.cancel()
    assert len(front.seen(image.top)) == 1


def test_mirrors_are_tried_in_order_without_the_registrys_login(new_daemon, new_front, push):
    origin, first, second = new_front("basic"), new_front("basic"), new_front()
    mirrors = [f"{origin.host}={url}" for url in (f"http://{CLOSED}", first.url, second.url)]
    daemon = new_daemon("--registry-mirror", ",".join(mirrors), images=False)
    assert_pulls(daemon, origin.host, push(), credentials=LOGIN)
    assert len(first.seen()) == 1 and not origin.seen()

    image = push()
    second.inject(image.top, corrupt)
    assert_pulls(daemon, origin.host, image, credentials=LOGIN)
    assert {request.target.rpartition("/")[2] for request in origin.seen()} == {image.top}
    assert not logins(first) and not logins(second)


def test_a_remote_registry_needs_trusted_tls_unless_it_is_listed(new_daemon, new_front, push, certificate):
    secure, listed, plain = new_front(tls=certificate), new_front(), new_front()
    flags = ["--insecure-registry", f"{REMOTE_NAME}:{listed.port}"]
    daemon, image = new_daemon(*flags, images=False, variables={"no_proxy": ".localhost"}), push()
    assert_fails(daemon, f"{REMOTE_NAME}:{secure.port}", image, "EIO", "certificate")
    assert_fails(daemon, f"{REMOTE_NAME}:{plain.port}", image, "EIO", "--insecure-registry")
    assert not secure.seen() and not plain.seen()
    assert_pulls(daemon, f"{REMOTE_NAME}:{listed.port}", image)


def test_proxies_and_a_private_authority_are_honoured(new_daemon, new_front, push, certificate):
    secure, proxy = new_front(tls=certificate), new_front()
    with contextlib.closing(Front(secure)) as tunnel:
        variables = {"HTTPS_PROXY": tunnel.url, "HTTP_PROXY": proxy.url, "SSL_CERT_FILE": certificate[0]}
        variables |= dict.fromkeys(["http_proxy", "https_proxy", "no_proxy"])
        flags = ["--registry-mirror", "http://mirror.localhost"]
        daemon = new_daemon(*flags, images=False, variables=variables)
        assert_pulls(daemon, REMOTE_NAME, push())
        assert {(request.method, request.target) for request in tunnel.seen()} == {("CONNECT", f"{REMOTE_NAME}:443")}
        image = push(repository="library/debian")
        daemon.client.pull(f"debian:{image.tag}")
        assert proxy.seen(f"http://mirror.localhost/v2/library/debian/blobs/{image.top}")


def test_a_list_goes_on_past_a_failure_and_a_repeat_fetches_only_what_is_missing(node, front, push, scratch):
    images = [push() for _ in range(6)]
    references = [f"{front.host}/{image.name}" for image in images]
    (scratch / "list").write_text("\n".join(references))
    front.inject(images[1].top, refuse(404, "blob unknown"))
    done = node.dsec("image", "pull", "--from-file", scratch / "list", "--jobs", "3", check=False, text=True)
    assert done.returncode != 0 and "line 2" in done.stderr and "blob unknown" in done.stderr
    assert set(references) - set(node.client.list_images()) == {references[1]}

    node.dsec("image", "pull", "--from-file", scratch / "list")
    assert references[1] in node.client.list_images()
    assert [len(front.seen(image.top)) for image in images] == [1, 2, 1, 1, 1, 1]
    assert [len(front.seen(image.tag)) for image in images] == [1, 2, 1, 1, 1, 1]


def test_many_creates_pull_once_and_a_shared_base_is_not_fetched_again(node, front, push, rng):
    base = archive(*busybox_members(), member("base", rng.randbytes(16)))
    first, second = push(base), push(base)
    front.inject(first.top, hold(release := threading.Event()))
    creates = [node.start_dsec("create", f"{front.host}/{first.name}", stdout=subprocess.PIPE) for _ in range(6)]
    try:
        eventually(lambda: front.seen(first.top), "the layer to be asked for", 60)
    finally:
        release.set()
        ids = {create.communicate(timeout=scaled(60))[0].decode().strip() for create in creates}
    assert [create.returncode for create in creates] == [0] * 6 and len(ids) == 6
    assert node.dsec("exec", ids.pop(), "--", "cat", "/tag", text=True).stdout == first.tag
    assert node.dsec("run", f"{front.host}/{second.name}", "--", "cat", "/tag", text=True).stdout == second.tag
    for part in (first.tag, first.top, second.top, oci.digest(first.layer_blobs[0])):
        assert len(front.seen(part)) == 1
    node.reset()


def test_a_create_pulls_nothing_when_that_is_turned_off(new_daemon, front, push):
    daemon, image = new_daemon("--pull-on-create", "off", images=False), push()
    with refused("ENOENT", image.name):
        daemon.client.create(f"{front.host}/{image.name}")
    assert not front.seen()
