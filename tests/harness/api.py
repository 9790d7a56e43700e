"""The messages and services of proto/, loaded through protoc. `pb` holds every message class and enum value."""

import subprocess
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, message_factory

from harness.settings import REPOSITORY


def _describe():
    root = REPOSITORY / "proto"
    sources = [*root.glob("dsec/v1/*.proto"), *root.glob("grpc/**/*.proto")]
    command = ["protoc", f"--proto_path={root}", "--include_imports", "--descriptor_set_out=/dev/stdout", *sources]
    return descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file


FILES = _describe()
MESSAGES = message_factory.GetMessages(FILES)

pb = SimpleNamespace(
    **{name.rpartition(".")[2]: message for name, message in MESSAGES.items()},
    **{value.name: value.number for file in FILES for enum in file.enum_type for value in enum.value},
)
METHOD_PATHS = [
    f"/dsec.v1.{service.name}/{method.name}"
    for file in FILES
    if file.package == "dsec.v1"
    for service in file.service
    for method in service.method
]


def bind_services(channel):
    """Maps "sandboxes", "execs", ... to namespaces of gRPC callables, each with its `request_type`."""
    services = {}
    for file in FILES:
        for service in file.service:
            methods = {m.name: _bind(channel, f"/{file.package}.{service.name}/{m.name}", m) for m in service.method}
            services[service.name.lower()] = methods
    return services


def _bind(channel, path, method):
    shape = "_".join("stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming))
    request, response = MESSAGES[method.input_type[1:]], MESSAGES[method.output_type[1:]]
    call = getattr(channel, shape)(path, request.SerializeToString, response.FromString)
    # An upload answers once, at its end. As a future it can be fed step by step, and cancelled.
    return SimpleNamespace(call=call.future if shape == "stream_unary" else call, request_type=request)
