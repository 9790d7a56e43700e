"""The store's drivers: s3 against a real SeaweedFS, and 3fs against a test double of its client library."""

import os
import subprocess

import pytest

from harness import archives
from harness.certificates import self_signed
from harness.s3 import SECRET_KEY, S3Server
from harness.settings import BUILD, SEED, scaled

WITH_DOUBLE = {"LD_LIBRARY_PATH": str(BUILD / "usrbio-double")}
# None removes a variable. Whatever this machine has set must not lead the tests elsewhere.
NOT_OURS = {name: None for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"))[0]


@pytest.fixture(scope="module")
def s3(tmp_path_factory, certificate):
    with S3Server(tmp_path_factory.mktemp("s3"), tls=(certificate, certificate.with_suffix(".key"))) as server:
        yield server


def assert_passes(program, *arguments, variables=None):
    """Runs one of the store's cmocka programs, and returns its output."""
    done = subprocess.run(
        [BUILD / "bin" / program, *arguments],
        env={"DSEC_SEED": str(SEED), **(variables or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=scaled(170),
    )
    assert done.returncode == 0 and "[       OK ]" in done.stdout, done.stdout
    return done.stdout


def test_s3_keeps_the_contract_over_tls(s3, certificate):
    url = s3.url("contract/a+b", s3.tls_endpoint)
    assert_passes("test_store_contract", url, variables={**s3.env, "AWS_CA_BUNDLE": certificate})
    assert s3.request("GET", "/contract/a+b/odd/a+b:c@d/Z_9-.+:@") == (200, b"plus")


def test_s3_lists_more_than_a_page(s3):
    assert_passes("test_store_contract", s3.url("pages"), "long", variables=s3.env)


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("wrong secret", "EACCES", "SignatureDoesNotMatch"),
        ("no keys", "EACCES", "AWS_ACCESS_KEY_ID is not set"),
        ("no bucket", "EIO", "NoSuchBucket"),
        ("unknown authority", "EIO", "certificate"),
    ],
)
def test_s3_that_is_set_up_wrongly_says_how_and_is_not_taken_for_empty(s3, fault, code, words):
    url, variables = {
        "wrong secret": (s3.url(), {**s3.env, "AWS_SECRET_ACCESS_KEY": f"{SECRET_KEY}!"}),
        "no keys": (s3.url(), {}),
        "no bucket": (s3.url().replace(s3.bucket, "absent", 1), s3.env),
        "unknown authority": (s3.url(endpoint=s3.tls_endpoint), s3.env),
    }[fault]
    assert SECRET_KEY not in assert_passes("test_store_contract", url, code, words, variables=variables)


@pytest.mark.full
def test_s3_gives_up_on_a_hung_connection():
    assert_passes("test_store_s3_answers", "slow")


def test_3fs_keeps_the_contract_without_its_library(scratch):
    (scratch / "3fs-virt/iovs").mkdir(parents=True)
    output = assert_passes("test_store_contract", f"3fs:{scratch}/store")
    assert "without USRBIO: libhf3fs_api_shared.so" in output


def assert_image_crosses(new_daemon, url, variables):
    """The second daemon has nothing but the store to find the image in."""
    importer, runner = (new_daemon("--store", url, images=False, variables={**NOT_OURS, **variables}) for _ in "ab")
    importer.client.import_image("busybox", archives.archive(*archives.busybox_members()))
    assert runner.dsec("run", "busybox", "echo", "through the store").stdout == b"through the store\n"


def test_image_imported_on_one_node_runs_on_another_through_s3(s3, new_daemon):
    assert_image_crosses(new_daemon, s3.url("images"), s3.env)


def test_image_imported_on_one_node_runs_on_another_through_the_3fs_double(scratch, new_daemon):
    (scratch / "3fs-virt/iovs").mkdir(parents=True)
    assert_image_crosses(new_daemon, f"3fs:{scratch}/store", WITH_DOUBLE)
    assert (scratch / "3fs-virt/reads").stat().st_size > 0
