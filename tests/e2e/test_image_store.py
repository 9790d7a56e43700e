"""Looking after a store: listing, verifying, healing and collecting, with several nodes at work on it."""

import contextlib
import json

import pytest

from harness import oci
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import last_answer, refused, spec
from harness.daemon import dsecd
from harness.settings import KIB, eventually, in_full

DATA = ("packs/", "layers/")


@pytest.fixture
def new_node(s3_double, new_daemon):
    """Each has a cold cache, and all share the double."""
    return lambda *flags: new_daemon("--store", s3_double.url, *flags, images=False)


def holding(*contents):
    """An image with a layer for each of /0, /1 and so on."""
    return oci.image_archive(*(archive(member(f"{n}", content)) for n, content in enumerate(contents)))


def assert_holds(client, name, *contents):
    assert client.verify(name).problem_count == 0
    sandbox = client.create(name)
    assert [sandbox.read(f"/{n}") for n in range(len(contents))] == list(contents)
    sandbox.kill()


def test_every_node_lists_inspects_and_removes_the_same_images(new_node, rng):
    first, second = new_node(), new_node()
    noise, text = rng.randbytes(100 * KIB), b"words " * 100_000
    made = {name: first.client.import_image(name, holding(noise, text)) for name in ("a", "a/b", "a-b", "a:1", "B")}
    assert list(second.client.list_images()) == sorted(made)
    image = second.client.images.Inspect(name="a/b")
    assert image == made["a/b"]
    assert [layer.size_bytes for layer in image.layers] == [len(noise), len(text)]
    assert image.size_bytes == len(noise) + len(text) and len(noise) < image.stored_bytes < 2 * len(noise)
    assert json.loads(second.dsec("image", "inspect", "--json", "a/b").stdout)["digest"] == image.digest
    second.dsec("image", "rm", "a", "a:1")
    assert list(first.client.list_images()) == ["B", "a-b", "a/b"]
    for call in (first.client.images.Inspect, first.client.images.Remove, first.client.verify):
        with refused("ENOENT", "a:1"):
            call(name="a:1")


@pytest.mark.parametrize(("count", "size"), [(40, 60 * KIB), *in_full((1100, 0))])
def test_a_long_list_comes_in_pages(new_node, count, size):
    node, names = new_node(), sorted(f"n{'/-'[n % 2]}{n}" for n in range(count))
    for name in names:
        node.client.import_image(name, oci.image_archive(), env=[f"A={'x' * size}"])
    page = node.client.images.List()
    assert page.next_page_token and 0 < len(page.images) < count
    assert list(node.client.list_images()) == node.dsec("image", "ls", "-q", text=True).stdout.split() == names


DAMAGE = [("packs/", "corrupt"), ("packs/", "short"), ("packs/", "missing"), ("layers/", "corrupt")]


@pytest.mark.parametrize(("folder", "how"), [*DAMAGE, *in_full(("layers/", "short"), ("layers/", "missing"))])
def test_verify_names_damage_and_importing_again_heals_it(s3_double, new_node, rng, folder, how):
    node, contents = new_node(), [rng.randbytes(300 * KIB) for _ in range(2)]
    node.client.import_image("lower", holding(contents[0]))
    spared = s3_double.keys(folder)
    node.client.import_image("hurt", holding(*contents))
    assert node.client.verify("hurt").checked_bytes >= sum(map(len, contents))
    (key,) = set(s3_double.keys(folder)) - set(spared)
    s3_double.damage(key, how)

    report = node.client.verify("hurt")
    assert report.problem_count == 1 and "layer 2" in report.problems[0]
    assert folder == "layers/" or key in report.problems[0]
    done = node.dsec("image", "verify", "hurt", check=False, text=True)
    assert done.returncode == 1 and report.problems[0] in done.stdout + done.stderr
    node.dsec("image", "verify", "lower")

    node.client.import_image("hurt", holding(*contents))
    assert_holds(node.client, "hurt", *contents)


def test_verify_does_not_take_an_outage_for_damage(s3_double, new_node):
    client = new_node().client
    client.import_image("whole", holding(b"content"))
    with s3_double.fail("packs/"), refused(("EIO", "ETIMEDOUT")):
        client.verify("whole")
    assert not s3_double.keys("damaged/")
    assert_holds(client, "whole", b"content")


def remove(s3_double, client, *names):
    """A node lets go of what it has imported a moment after it answers."""
    for name in names:
        client.images.Remove(name=name)
    eventually(lambda: not s3_double.keys("pins/"), "the imports' pins to go")


def test_gc_frees_what_is_unused_and_nothing_else(s3_double, new_node, rng):
    node, (shared, moved, removed, replaced, failed) = new_node(), (rng.randbytes(200 * KIB) for _ in range(5))
    client, everything = node.client, (*DATA, "indexes/", "chains/", "condemned/")
    client.import_image("earlier", archive(member("elsewhere", moved)))
    only_its_pack_is_needed = s3_double.keys("layers/", "chains/")
    client.import_image("kept", holding(shared, moved))
    needed = sorted(set(s3_double.keys(*everything)) - set(only_its_pack_is_needed))
    client.import_image("removed", holding(shared, removed))
    client.import_image("replaced", holding(replaced))
    client.import_image("replaced", holding(shared))
    with refused("EINVAL"):
        client.import_image("failed", oci.image_archive(archive(member("0", failed)), archive(member("../up", b""))))
    remove(s3_double, client, "earlier", "removed")
    before, size = s3_double.keys(*everything), s3_double.size(*DATA)

    foreseen = client.collect(dry_run=True)
    assert s3_double.keys(*everything) == before
    report = client.collect()
    assert s3_double.keys(*everything) == needed
    assert report == foreseen == pb.CollectReport(layers=4, packs=3, freed_bytes=size - s3_double.size(*DATA))
    assert client.collect() == pb.CollectReport()
    assert_holds(client, "kept", shared, moved)
    client.import_image("removed", holding(shared, removed))
    assert_holds(client, "removed", shared, removed)


def test_gc_spares_a_removed_image_while_a_sandbox_on_another_node_has_it(s3_double, new_node, rng):
    """None of the sandboxes has read its file yet. Of their daemons one runs, one is stopped and one was killed."""
    collector, runners = new_node().client, {name: new_node("--keep-mounted", "0") for name in "abc"}
    contents = {name: rng.randbytes(200 * KIB) for name in runners}
    for name, content in contents.items():
        collector.import_image(name, holding(content))
    needed = s3_double.keys(*DATA)
    collector.import_image("unused", holding(b"unused"))
    remove(s3_double, collector, "unused")
    sandboxes = {name: runner.client.create(name) for name, runner in runners.items()}
    runners["b"].stop()
    runners["c"].kill()
    for name in runners:
        collector.images.Remove(name=name)
    collector.collect()
    assert s3_double.keys(*DATA) == needed

    for name in "bc":
        runners[name].start()
    assert collector.collect(dry_run=True) == pb.CollectReport()
    for name, sandbox in sandboxes.items():
        assert sandbox.read("/0") == contents[name]
        sandbox.kill()
    eventually(lambda: collector.collect(dry_run=True).packs == len(runners), "the nodes to let go")


def test_gc_spares_what_imports_on_another_node_have_put_or_count_on(s3_double, new_node, rng):
    """Each is held at another step. It has found a layer, and the chunks of a second, that no image names."""
    collector, importer = new_node().client, new_node().client
    contents = {held: [rng.randbytes(50 * KIB) for _ in range(3)] for held in ("packs", "layers", "names")}
    for held, (same_layer, same_chunks, _) in contents.items():
        collector.import_image(held, holding(same_layer, b"", same_chunks))
    remove(s3_double, collector, *contents)
    with contextlib.ExitStack() as obstacles:
        calls = []
        for held in contents:
            obstacle = obstacles.enter_context(s3_double.hold(f"{held}/", "PUT", times=1))
            calls.append(importer.start_import(held, holding(*contents[held])))
            obstacle.wait()
        assert collector.collect().layers > 0
    for held, call in zip(contents, calls, strict=True):
        last_answer(call)
        assert_holds(collector, held, *contents[held])


@pytest.mark.full
def test_an_image_can_be_imported_again_at_each_step_of_its_collection(s3_double, new_node, rng):
    collector, importer = new_node().client, new_node().client
    steps = {"condemned": "PUT", "layers": "DELETE", "packs": "DELETE"}
    contents = {step: rng.randbytes(50 * KIB) for step in steps}
    for step, content in contents.items():
        importer.import_image(step, holding(content))
    remove(s3_double, importer, *steps)
    obstacles = {step: s3_double.hold(f"{step}/", method) for step, method in steps.items()}
    call = collector.images.Collect()
    for step, obstacle in obstacles.items():
        with obstacle:
            obstacle.wait()
            importer.import_image(step, holding(contents[step]))
    assert last_answer(call).report.packs == 2
    for step, content in contents.items():
        assert_holds(collector, step, content)


@pytest.mark.parametrize("unreadable", ["names/kept", "pins/"])
def test_gc_deletes_nothing_if_it_cannot_see_what_is_used(s3_double, new_node, unreadable):
    client = new_node().client
    client.import_image("kept", holding(b"kept"))
    before = s3_double.keys(*DATA)
    with s3_double.fail(unreadable, status=403), refused("EIO"):
        client.collect()
    s3_double.damage(*s3_double.keys("names/"), "short")
    with refused(("EIO", "EBADMSG"), "kept"):
        client.collect()
    assert s3_double.keys(*DATA) == before


def test_a_store_of_a_later_format_is_refused(s3_double, new_node, new_daemon):
    """By a new node at start-up, and by one that knew the store at each call."""
    earlier, stranger = new_node(), new_daemon(images=False, start=False)
    earlier.client.import_image("image", holding(b""))
    earlier.stop()
    s3_double.objects["format/99"] = b"99"
    done = dsecd("--state-dir", stranger.state, *earlier.flags)
    assert done.returncode == 1 and "format 99" in done.stderr
    before, client = s3_double.keys(*DATA, "names/"), earlier.start().client
    for call, *arguments in (
        (client.list_images,),
        (client.create, "image"),
        (client.verify, "image"),
        (client.collect,),
        (client.import_image, "other", holding(b"other")),
        (lambda: client.images.Remove(name="image"),),
    ):
        with refused(("ENOTSUP", "EIO"), "format 99"):
            call(*arguments)
    assert s3_double.keys(*DATA, "names/") == before


def test_a_mounted_image_still_starts_during_an_outage(s3_double, new_node):
    client = new_node().client
    client.import_image("warm", archive(*busybox_members()))
    client.import_image("cold", holding(b"cold"))
    assert client.create("warm").download("/bin/busybox") and client.create("warm").out(["echo", "up"]) == "up"
    with s3_double.fail() as outage:
        cold = client.sandboxes.Create(spec=spec("cold"))

        def start_after_a_failed_lookup():
            looked_up = any(request.key.startswith("names/warm") for request in outage.caught)
            sandbox = client.create("warm")
            assert sandbox.out(["echo", "up"]) == "up"
            sandbox.kill()
            return looked_up

        eventually(start_after_a_failed_lookup, "the node to look for the name again")
    (answer,) = cold
    assert client.sandbox(answer.sandbox.id).read("/0") == b"cold"
