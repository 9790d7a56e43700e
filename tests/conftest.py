"""Fixtures for the end-to-end tests and the conformance suite. docs/testing.md describes them."""

import contextlib
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import disks, host, isolation, settings, sharing, stock, streams, vms  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.daemon import Daemon  # noqa: E402
from harness.etcd import Etcd  # noqa: E402
from harness.guarded import Guarded  # noqa: E402
from harness.inside import Inside  # noqa: E402
from harness.network import Network  # noqa: E402
from harness.scripted import serve_pair  # noqa: E402
from harness.stores import S3Double  # noqa: E402
from harness.world import World  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="add the slow tests")
    parser.addoption("--claims", type=Path, help="divide the tests with other processes that are given this directory")


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests start dsecd, so they need root: use sudo tests/run")
    host.isolate()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    claims = session.config.getoption("--claims")
    if not claims or session.testsfailed:
        return None
    sharing.run_share(session, claims)
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """Fails a test that hangs, so that its daemon is still purged, and ends the streams that it left open."""
    mark = item.get_closest_marker("patience")
    seconds = settings.scaled(mark.args[0] if mark else 180)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"still running after {seconds:.0f} s"))
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    streams.cancel_all()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """CI's machine can run every test, so a skip there is a failure, unless it is for want of outside data or
    of a GPU."""
    report = (yield).get_result()
    is_excused = item.get_closest_marker("outside_data") or item.get_closest_marker("gpu")
    if report.skipped and os.environ.get("CI") and not is_excused:
        report.outcome, report.longrepr = "failed", f"not allowed under CI: {report.longrepr[2]}"


@pytest.fixture(scope="session")
def scratch_root():
    """On a real disk, with a path short enough for a socket's name, and open to every user."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="dsec-", dir="/var/tmp"))
    root.chmod(0o755)
    yield root
    shutil.rmtree(root)


def new_directory(parent):
    directory = Path(tempfile.mkdtemp(prefix="", dir=parent))
    directory.chmod(0o755)
    return directory


@pytest.fixture
def scratch(scratch_root):
    """An empty directory that, unlike tmp_path, other users can reach."""
    directory = new_directory(scratch_root)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def stock_images(scratch_root):
    """An image store that holds "base" and "busybox", for other daemons to start from."""
    images = stock.make_store(new_directory(scratch_root), os.environ.get("DSEC_IMAGES"))
    with contextlib.closing(Daemon(new_directory(scratch_root), images=images)) as first:
        isolation.prove(first.start())
    return images


@pytest.fixture(scope="session")
def shared_daemon(scratch_root, stock_images):
    with contextlib.closing(Daemon(new_directory(scratch_root), images=stock_images)) as shared:
        Daemon.vm_cache_to_share = shared.vm_cache
        yield shared.start()


@pytest.fixture
def daemon(shared_daemon):
    """The daemon that most tests share. Afterwards its sandboxes are killed, and must leave nothing behind."""
    yield shared_daemon
    shared_daemon.reset()


@pytest.fixture(scope="session")
def microvms(shared_daemon):
    """Skips without microVMs. Otherwise proves one isolated, which leaves a template for this and later daemons."""
    vms.need_backend(shared_daemon)
    sandbox = shared_daemon.client.create("busybox", backend="microvm")
    vms.prove_guest(shared_daemon, sandbox).kill()


@pytest.fixture(scope="session")
def fullvm_daemon(scratch_root, shared_world):
    with contextlib.closing(Daemon(new_directory(scratch_root))) as private:
        vms.need_backend(shared_world.attach(private).start(), "fullvm")
        yield private


@pytest.fixture
def fullvms(fullvm_daemon):
    """As `daemon`, but one that is kept for disks and snapshots, has no other images, and is joined to `world`."""
    yield fullvm_daemon
    fullvm_daemon.reset()


@pytest.fixture(scope="session")
def debian_snapshot(fullvm_daemon, scratch_root):
    """Imports "debian-disk", boots it by BIOS, and returns the name of a snapshot at its login prompts."""
    return disks.boot_and_snapshot(fullvm_daemon, new_directory(scratch_root))


@pytest.fixture
def machine(fullvms, debian_snapshot):
    """A full VM of Debian on the daemon `fullvms`, with an agent. Nobody has logged in."""
    return fullvms.client.create(debian_snapshot, **disks.DEBIAN)


@pytest.fixture
def new_daemon(scratch_root, stock_images):
    """new_daemon(*flags) starts a private daemon, which is purged and checked for leaks after the test."""
    with contextlib.ExitStack() as cleanup:

        def make(*flags, start=True, images=True, state=None, variables=None):
            directory = new_directory(scratch_root)
            cleanup.callback(shutil.rmtree, directory)
            private = Daemon(directory, flags, stock_images if images else None, state, variables)
            cleanup.callback(private.close)
            return private.start() if start else private

        yield make


def cluster_maker(scratch_root, stock_images):
    with contextlib.ExitStack() as cleanup:

        def make(workers=2, fronts=0, **options):
            directory = new_directory(scratch_root)
            cleanup.callback(shutil.rmtree, directory)
            cluster = Cluster(directory, stock_images, **options)
            cleanup.callback(cluster.close)
            return cluster.grow(workers, fronts)

        yield make


@pytest.fixture
def new_cluster(scratch_root, stock_images):
    """new_cluster(workers, fronts, **options of Cluster) gives a settled cluster, which is purged after the test."""
    yield from cluster_maker(scratch_root, stock_images)


@pytest.fixture(scope="module")
def new_module_cluster(scratch_root, stock_images):
    """The same, for a module's own fixture. Call Cluster.reset after each test."""
    yield from cluster_maker(scratch_root, stock_images)


@pytest.fixture(scope="module")
def new_network():
    """new_network() gives a switch for a cluster's `network`."""
    with contextlib.ExitStack() as cleanup:
        yield lambda: cleanup.enter_context(contextlib.closing(Network()))


@pytest.fixture(scope="session")
def shared_world(scratch_root):
    with contextlib.closing(World(new_directory(scratch_root))) as made:
        yield made


@pytest.fixture
def world(shared_world):
    """The made-up outside world, which has seen nothing yet."""
    shared_world.reset()
    return shared_world


@pytest.fixture(scope="session")
def shared_online_daemon(scratch_root, stock_images, shared_world):
    with contextlib.closing(Daemon(new_directory(scratch_root), images=stock_images)) as shared:
        yield shared_world.attach(shared).start()


@pytest.fixture
def online(shared_online_daemon, world):
    """As `daemon`, but on a machine that is joined to `world`."""
    yield shared_online_daemon
    shared_online_daemon.reset()


@pytest.fixture
def new_online_daemon(world, new_daemon):
    """As `new_daemon`, each on a machine of its own that is joined to `world`."""

    def make(*flags, start=True, **options):
        private = world.attach(new_daemon(*flags, start=False, **options))
        return private.start() if start else private

    return make


@pytest.fixture
def inside(request, world):
    """inside(daemon=online, **spec) creates a container, in whose network namespace the test can open sockets."""
    with contextlib.ExitStack() as cleanup:

        def make(daemon=None, **fields):
            made = Inside(daemon or request.getfixturevalue("online"), **fields)
            return cleanup.enter_context(contextlib.closing(made))

        yield make


@pytest.fixture
def etcd(scratch):
    """A running etcd. Ask for it before new_daemon or new_cluster, so that it outlasts the daemons."""
    with contextlib.closing(Etcd(scratch)) as server:
        yield server.start()


@pytest.fixture
def s3_double():
    """An empty store for `--store`. Ask for it before new_daemon, so that it outlasts the daemons."""
    with contextlib.closing(S3Double()) as double:
        yield double


@pytest.fixture
def client(daemon):
    return daemon.client


@pytest.fixture
def dsec(daemon):
    """dsec("ls", "--json") runs the CLI against the shared daemon."""
    return daemon.dsec


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two test doubles of a front-end, which answer the CLI from scripts."""
    with serve_pair(tmp_path_factory.mktemp("pair")) as served:
        yield served


@pytest.fixture
def sandbox(client):
    """A running sandbox of the Debian image."""
    return client.create()


@pytest.fixture(scope="session")
def proven_calls(shared_daemon):
    """Nothing, but it first proves the shared daemon's calls to be isolated."""
    isolation.prove_calls(shared_daemon)


@pytest.fixture
def guarded(request, proven_calls, client):
    """Runs programs in one of harness.guarded.PLACES, which is given as an indirect parameter."""
    return Guarded(client, request.param)


@pytest.fixture
def rng(request):
    """Seeded by DSEC_SEED and the test's name."""
    print(f"DSEC_SEED={settings.SEED}")
    return random.Random(f"{settings.SEED} {request.node.name}")
