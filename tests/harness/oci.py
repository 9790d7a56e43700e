"""OCI and Docker images, made in memory from tar layers.

Each format comes as a dict from path to bytes, which a test may damage, and then `pack` or `write`.
"""

import gzip
import hashlib
import json
import os
import subprocess

from harness.archives import archive, member

NATIVE = "linux/" + {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
REF_NAME = "org.opencontainers.image.ref.name"


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def blob_path(content):
    return "blobs/" + digest(content).replace(":", "/")


def encode(document):
    return json.dumps(document).encode()


def compress(content, compression):
    """`compression` is "plain", "gzip" or "zstd"."""
    if compression == "zstd":
        return subprocess.check_output(["zstd", "-1"], input=content)
    return gzip.compress(content, 1, mtime=0) if compression == "gzip" else {"plain": content}[compression]


def describe(media_type, content, **more):
    return {"mediaType": media_type, "digest": digest(content), "size": len(content), **more}


def _platform(text):
    return dict(zip(("os", "architecture", "variant"), text.split("/"), strict=False))


class Image:
    """`layers` are tar archives, lowest first. Other keywords go into the config: Env, WorkingDir, User, Cmd...

    `layer_blobs` and `diff_ids` may be changed, and the documents follow."""

    def __init__(self, *layers, compression="gzip", platform=NATIVE, **config):
        self.layers, self.platform, self.config = layers, platform, config
        self.layer_type = LAYER if compression == "plain" else f"{LAYER}+{compression}"
        self.layer_blobs = [compress(layer, compression) for layer in layers]
        self.diff_ids = [digest(layer) for layer in layers]

    @property
    def config_blob(self):
        root = {"type": "layers", "diff_ids": self.diff_ids}
        return encode({**_platform(self.platform), "config": self.config, "rootfs": root})

    @property
    def manifest(self):
        layers = [describe(self.layer_type, blob) for blob in self.layer_blobs]
        config = describe(CONFIG, self.config_blob)
        return encode({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers})

    @property
    def descriptor(self):
        return describe(MANIFEST, self.manifest, platform=_platform(self.platform))

    @property
    def blobs(self):
        return [*self.layer_blobs, self.config_blob, self.manifest]


class Index:
    """An image for each of several platforms."""

    def __init__(self, *images):
        self.manifest = encode({"schemaVersion": 2, "mediaType": INDEX, "manifests": [i.descriptor for i in images]})
        self.descriptor = describe(INDEX, self.manifest)
        self.blobs = [*(blob for image in images for blob in image.blobs), self.manifest]


def _by_tag(images, default):
    return images if isinstance(images, dict) else {default: images}


def layout(images):
    """An OCI layout of an Image or Index, tagged "latest", or of a dict of them by tag."""
    images = _by_tag(images, "latest")
    manifests = [{**image.descriptor, "annotations": {REF_NAME: tag}} for tag, image in images.items()]
    return {
        **{blob_path(blob): blob for image in images.values() for blob in image.blobs},
        "index.json": encode({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}),
        "oci-layout": encode({"imageLayoutVersion": "1.0.0"}),
    }


def docker_save(images):
    """As Docker 25 and later write it: a layout, and manifest.json. Takes an Image, or a dict by REPOSITORY:TAG."""
    images = _by_tag(images, "saved:latest")
    files, entries = layout(images), []
    index = json.loads(files["index.json"])
    for (name, image), descriptor in zip(images.items(), index["manifests"], strict=True):
        full_name = name if "/" in name else f"docker.io/library/{name}"
        descriptor["annotations"] = {"io.containerd.image.name": full_name, REF_NAME: name.rpartition(":")[2]}
        layers = [blob_path(blob) for blob in image.layer_blobs]
        entries.append({"Config": blob_path(image.config_blob), "RepoTags": [name], "Layers": layers})
    return {**files, "index.json": encode(index), "manifest.json": encode(entries)}


def old_docker_save(images):
    """As earlier versions write it: plain layers in folders, and a symlink (a str) for a layer that occurs again."""
    files, entries, repositories, first_path = {}, [], {}, {}
    for name, image in _by_tag(images, "saved:latest").items():
        paths, folder = [], ""
        for layer in image.layers:
            folder = digest(f"{folder} {digest(layer)}".encode())[7:]
            paths.append(path := f"{folder}/layer.tar")
            files[f"{folder}/VERSION"], files[f"{folder}/json"] = b"1.0", encode({"id": folder})
            files[path] = layer if first_path.setdefault(layer, path) == path else f"../{first_path[layer]}"
        config_path = f"{digest(image.config_blob)[7:]}.json"
        files[config_path] = image.config_blob
        entries.append({"Config": config_path, "RepoTags": [name], "Layers": paths})
        repository, _, tag = name.rpartition(":")
        repositories.setdefault(repository, {})[tag] = folder
    return {**dict(sorted(files.items())), "manifest.json": encode(entries), "repositories": encode(repositories)}


def pack(files):
    """The tar archive of a format's files, in the dict's order."""
    return archive(*(member(path, link=it) if isinstance(it, str) else member(path, it) for path, it in files.items()))


def write(files, directory):
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).symlink_to(content) if isinstance(content, str) else (directory / path).write_bytes(content)
    return directory


def image_archive(*layers, **keywords):
    """The OCI archive of one Image."""
    return pack(layout(Image(*layers, **keywords)))
