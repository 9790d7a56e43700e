"""What programs can depend on, as lines of text. tests/compat holds the lines of the last release, and all must stay.

cd tests && python3 -m harness.surface    # adds what is new to that record, and never removes a line
"""

import importlib
import inspect
import json
import re
import subprocess

from google.protobuf import descriptor_pb2

from harness.settings import BUILD, REPOSITORY

RECORDS = REPOSITORY / "tests/compat"


def _output(*command, **options):
    return subprocess.check_output(command, **options)


def _message(message, scope):
    kinds = descriptor_pb2.FieldDescriptorProto
    for field in message.field:
        kind = field.type_name[1:] or kinds.Type.Name(field.type).removeprefix("TYPE_").lower()
        repeated = "repeated " * (field.label == kinds.LABEL_REPEATED)
        choice = f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
        yield f"{scope}.{message.name} {field.number}: {repeated}{kind} {field.name}{choice}"
    for inner in message.nested_type:
        yield from _message(inner, f"{scope}.{message.name}")


def protocols():
    """With the internal messages, which are stored and sent to older nodes."""
    root = REPOSITORY / "proto"
    described = _output(
        "protoc", f"--proto_path={root}", "--descriptor_set_out=/dev/stdout", *root.glob("dsec/*/*.proto")
    )
    for file in descriptor_pb2.FileDescriptorSet.FromString(described).file:
        for message in file.message_type:
            yield from _message(message, file.package)
        for enum in file.enum_type:
            yield from (f"{file.package}.{enum.name} {value.number}: {value.name}" for value in enum.value)
        for service, m in ((each, method) for each in file.service for method in each.method):
            request, response = (
                "stream " * m.client_streaming + m.input_type[1:],
                "stream " * m.server_streaming + m.output_type[1:],
            )
            yield f"{file.package}.{service.name}/{m.name}: {request} -> {response}"


def _constant(node):
    return node["value"] if "value" in node else next(map(_constant, node.get("inner", [])), None)


def _structs(nodes):
    """One that lies within another, or in an array, cannot even grow."""
    structs = {
        n["name"]: [f for f in n["inner"] if f["kind"] == "FieldDecl"] for n in nodes if n.get("completeDefinition")
    }
    for name, fields in structs.items():
        for place, (field, after) in enumerate(zip(fields, [*fields[1:], {"name": ""}], strict=True)):
            yield f"struct {name} {place}: {field['type']['qualType']} {field['name']}"
            inner, pointer = re.fullmatch(r"(?:const )?(?:struct )?(\w*)(.*)", field["type"]["qualType"]).groups()
            if inner in structs and (not pointer or (pointer == " *" and after["name"].endswith("count"))):
                yield f"struct {inner} has {len(structs[inner])} fields"


def library():
    symbols = _output("nm", "--dynamic", "--defined-only", BUILD / "lib/libdsec.so", text=True)
    yield from (f"symbol {name.replace('@@', '@')}" for name in re.findall(r" (dsec_\S+)", symbols))
    clang = ["clang", f"-I{REPOSITORY}/include", REPOSITORY / "include/dsec/dsec.h"]
    tree = json.loads(_output(*clang, "-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    nodes = [node for node in tree if node.get("name", "").startswith("dsec_")]
    yield from _structs(nodes)
    yield from (f"{n['name']}: {n['type']['qualType']}" for n in nodes if n["kind"] in ("FunctionDecl", "TypedefDecl"))
    for enum in (node for node in tree if node["kind"] == "EnumDecl"):
        value = -1
        for constant in (each for each in enum["inner"] if each.get("name", "").startswith("DSEC_")):
            value = int(_constant(constant) or value + 1)
            yield f"{constant['name']} = {value}"
    yield from (f"macro {name}" for name in re.findall(r"#define (DSEC_\w+)", _output(*clang, "-E", "-dM", text=True)))


def commands():
    for program in ("dsecd", "dsec", "dsec-docker"):
        overview = _output(BUILD / "bin" / program, "--help", text=True)
        for verb in re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", overview, re.M) or [""]:
            text = _output(BUILD / "bin" / program, *verb.split(), "--help", text=True)
            for flags in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", text, re.M):
                yield from (" ".join(f"{program} {verb} {flag}".split()) for flag in flags if flag)


def _parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = each.kind.name.lower() if each.kind > each.POSITIONAL_OR_KEYWORD else place
        yield f"{name} {where}: {each.name}{' may be left out' * (each.default is not each.empty)}"


def python():
    package = importlib.import_module("dsec")
    for name in package.__all__:
        kind = getattr(package, name)
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__ if not base.__name__.startswith("_"))
        for attribute, value in inspect.getmembers(kind):
            if (attribute == "__init__" or not attribute.startswith("_")) and value is not getattr(
                Exception, attribute, 0
            ):
                yield from (
                    _parameters(f"{name}.{attribute}", value) if inspect.isfunction(value) else [f"{name}.{attribute}"]
                )


SURFACES = {each.__name__: each for each in (protocols, library, commands, python)}


def recorded(name):
    return set((RECORDS / f"{name}.txt").read_text().splitlines())


if __name__ == "__main__":
    import sys

    sys.path.append(str(REPOSITORY / "sdk/python"))
    for name, lines in SURFACES.items():
        (RECORDS / f"{name}.txt").touch()
        (RECORDS / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(recorded(name) | set(lines()))))
