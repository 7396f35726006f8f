"""Assembles the installed headers, with the C++ frontend's part that follows from the declarations.

Usage: generate_frontend.py OUTPUT_DIR VERSION. It writes:

- frontend/: the C++ headers of include/, and in hipdnn_frontend/ these:
  - generated/Enums.hpp: the enums and their names
  - generated/Attributes.hpp: a class for each operation
  - generated/Operations.hpp: the method of Graph that adds each
  - version.h, and upstream's header names under attributes/ and node/
- include/: the same with the C headers, for the Python package
- headers.d: the files that were read, for ninja
"""

import dataclasses
import inspect
import itertools
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType

from generate_schema import (
    CPP_KEYWORDS,
    ROOT,
    Field,
    Operation,
    dependencies,
    load_declarations,
)

INCLUDE = ROOT / "include"
SETTERS = set(
    re.findall(
        r"struct (\w+)Setters", (INCLUDE / "hipdnn_frontend/attributes/Attributes.hpp").read_text()
    )
)
TYPES = {
    "TENSOR": "detail::TensorPtr",
    "TENSOR_LIST": "std::vector<detail::TensorPtr>",
    "BOOL": "bool",
    "INT32": "int32_t",
    "INT64": "int64_t",
    "FLOAT": "float",
    "INT32_LIST": "std::vector<int32_t>",
    "INT64_LIST": "std::vector<int64_t>",
    "STRING": "std::string",
    "BYTES": "std::vector<uint8_t>",
}
SCALARS = ("BOOL", "INT32", "INT64", "FLOAT", "ENUM")

# The enums that no graph stores, with their members from 0 on.
PLAIN_ENUMS = {
    "ErrorCode": """
        OK INVALID_VALUE HIPDNN_BACKEND_ERROR ATTRIBUTE_NOT_SET GRAPH_NOT_SUPPORTED
        SHAPE_DEDUCTION_FAILED INVALID_TENSOR_NAME INVALID_VARIANT_PACK
        GRAPH_EXECUTION_PLAN_CREATION_FAILED GRAPH_EXECUTION_FAILED HEURISTIC_QUERY_FAILED
        UNSUPPORTED_GRAPH_FORMAT CUDA_API_FAILED CUDNN_BACKEND_API_FAILED INVALID_CUDA_DEVICE
        HANDLE_ERROR NVRTC_COMPILATION_FAILED
    """,
    "BehaviorNote": """
        RUNTIME_COMPILATION REQUIRES_LAYOUT_TRANSFORM SUPPORTS_GRAPH_CAPTURE
        EXTERNAL_LIBRARY_DEPENDENCY SUPPORTS_EXECUTION_PLAN_SERIALIZATION
    """,
    "HeuristicMode": "FALLBACK A B",
    "BuildPlanPolicy": "HEURISTICS_CHOICE ALL",
    "KnobValueType": "NOT_SET INT64 FLOAT64 STRING",
    "PluginLoadingMode": "ADDITIVE ABSOLUTE",
}

# Upstream's names that follow no pattern.
CLASS_ALIASES = {
    "ConvFpropAttributes": "ConvolutionFpropAttributes",
    "ConvDgradAttributes": "ConvolutionDgradAttributes",
    "ConvWgradAttributes": "ConvolutionWgradAttributes",
    "SdpaAttributes": "SDPA_attributes",
    "SdpaBackwardAttributes": "SDPA_backward_attributes",
}
NODE_NAMES = {
    "layernorm": "LayerNormNode",
    "batchnorm_inference_variance_ext": "BatchnormInferenceNodeVarianceExt",
}


def header(includes: Iterable[str], body: Iterable[str] = ()) -> str:
    lines = ["// Written by tools/generate_frontend.py. Do not edit.", "#pragma once"]
    return "\n".join([*lines, *(f"#include <{name}>" for name in includes), *body, ""])


def namespace(name: str, body: Iterable[str]) -> list[str]:
    return ["", f"namespace hipdnn_frontend{name} {{", *body, "}"]


def comment(text: str | None, indent: str = "") -> list[str]:
    return [f"{indent}// {line}".rstrip() for line in inspect.cleandoc(text or "").splitlines()]


# Enums


def enum_lines(name: str, members: list[tuple[int, str, str]]) -> Iterator[str]:
    """Each member is its value, its name and its name in JSON."""
    yield f"enum class {name} : int32_t {{"
    yield from (f"  {member} = {value}," for value, member, _ in members)
    yield "};"
    yield f"using {name}_t = {name};"
    yield f"inline detail::EnumMembers members({name}) {{"
    yield "  static constexpr detail::EnumMembers kMembers = {"
    yield from (f'      {{{value}, "{member}", "{text}"}},' for value, member, text in members)
    yield "  };\n  return kMembers;\n}"
    text = "std::string" if name == "ErrorCode" else "const char*"
    yield f"inline {text} to_string({name} value) {{"
    yield "  return detail::find_member(members(value), int(value)).name;\n}"
    yield f"inline std::ostream& operator<<(std::ostream& stream, {name} value) {{"
    yield "  return stream << to_string(value);\n}\n"


def enums_header(ops: ModuleType) -> str:
    used = (field.enum for each in ops.OPERATIONS for field in each.fields() if field.enum)
    body = []
    for enum in dict.fromkeys([ops.DataType, *used]):
        members = [(each.value, name, each.json_name) for name, each in enum.__members__.items()]
        body += [*comment(enum.__doc__), *enum_lines(enum.__name__, members)]
    for name, members in PLAIN_ENUMS.items():
        body += enum_lines(name, [(*each, "") for each in enumerate(members.split())])
    includes = ["cstdint", "hipdnn_frontend/detail/EnumMember.hpp", "ostream", "string"]
    return header(includes, namespace("", body))


# Attribute classes


def member(field: Field) -> str:
    return field.name + "_" * (field.name in CPP_KEYWORDS)


def value_type(field: Field) -> str:
    if field.kind.name == "FLOAT" and field.extension:  # It is stored with all its digits.
        return "double"
    return field.enum.__name__ if field.enum else TYPES[field.kind.name]


def literal(value: object) -> str:
    """What goes between the braces of an initializer."""
    if isinstance(value, list | tuple | bytes):
        return ", ".join(map(literal, value))
    if hasattr(value, "json_name"):
        return f"{type(value).__name__}::{value.name}"
    return "" if value is None else json.dumps(value)


def member_type(operation: Operation, field: Field) -> str:
    is_optional = field.kind.name in SCALARS and getattr(operation(), field.name) is None
    return f"std::optional<{value_type(field)}>" if is_optional else value_type(field)


def accessed_field(operation: Operation, name: str) -> Field | None:
    """The field that a method stores or returns, if `accessors` made it."""
    kind, probe = type(getattr(operation, name)).__name__, operation()
    vars(probe).update({field.name: field for field in operation.fields()})
    if kind == "Setter":
        getattr(probe, name)(None)
        return next(
            (each for each in operation.fields() if getattr(probe, each.name) is None), None
        )
    found = getattr(probe, name)() if kind == "Getter" else None
    return found if found in operation.fields() else None


def accessor_lines(operation: Operation) -> Iterator[str]:
    """Those that Python declares, and the setters that only latch a reason."""
    cls = operation.__name__
    for name in dir(operation):
        field = accessed_field(operation, name)
        if field and name.startswith("set_"):
            store = f"this->{member(field)} = std::move(value); return *this;"
            yield f"  {cls}& {name}({value_type(field)} value) {{ {store} }}"
        elif field:
            result = member_type(operation, field)
            result = result if field.kind.name in (*SCALARS, "TENSOR") else f"const {result}&"
            yield f"  {result} {name}() const {{ return {member(field)}; }}"
        elif reason := latched_reason(operation, name):
            latch = f"return latch_unsupported({json.dumps(reason)});"
            yield f"  template <class T>\n  {cls}& {name}(const T&) {{ {latch} }}"


def latched_reason(operation: Operation, name: str) -> str:
    code = getattr(getattr(operation, name), "__code__", None)
    if code is None or "_latch_unsupported" not in code.co_names:
        return ""
    return getattr(operation(), name)(False).get_unsupported_reason()


def field_row(field: Field) -> str:
    """A port also has the role that names its tensor: Q, or dQ for a gradient of attention."""
    role = re.sub("^D(?=[OQKV]$)", "d", field.name.upper())
    role = f', "{role}"' if field.role.name != "PARAMETER" else ""
    return f'        {{"{field.wire_name}", {member(field)}{role}}},'


def class_lines(operation: Operation) -> Iterator[str]:
    cls, schema = operation.__name__, operation.schema
    bases = (base.__name__.strip("_").removesuffix("Attributes") for base in operation.__mro__)
    base = next(name for name in bases if name in SETTERS)
    yield from comment(operation.__doc__)
    yield f"class {cls} : public detail::{base}Setters<{cls}> {{"
    yield f' public:\n  static constexpr char kTable[] = "{schema.table}";\n'
    for field in operation.fields():
        default = literal(getattr(operation(), field.name))
        yield f"  {member_type(operation, field)} {member(field)}{{{default}}};"
    yield from ["", *accessor_lines(operation), ""]
    yield "  std::vector<detail::Field> fields() {\n    return {"
    yield '        {"name", name},\n        {"compute_data_type", compute_data_type},'
    yield from map(field_row, operation.fields())
    yield "    };\n  }\n};"
    for alias in filter(None, [f"{schema.call.capitalize()}_attributes", CLASS_ALIASES.get(cls)]):
        yield f"using {alias} = {cls};"
    yield f"using {node_name(operation)} = Node<{cls}>;\n"


def node_name(operation: Operation) -> str:
    return NODE_NAMES.get(operation.schema.call, f"{operation.schema.node_name}Node")


def attributes_header(ops: ModuleType) -> str:
    body = [line for operation in ops.OPERATIONS for line in class_lines(operation)]
    return header(["hipdnn_frontend/node/Node.hpp"], namespace("::graph", body))


# Graph methods


def ports(operation: Operation) -> dict[str, Field]:
    """In the order of their declarations."""
    fields = {field.name: field for field in operation.fields() if field.role.name != "PARAMETER"}
    return {
        each.name: fields[each.name]
        for each in dataclasses.fields(operation)
        if each.name in fields
    }


def arguments_of(operation: Operation, method: Callable[..., object]) -> list[Field]:
    """The ports that Python's method takes before the attributes, or else the required inputs."""
    names = itertools.takewhile("attributes".__ne__, inspect.signature(method).parameters)
    fields = ports(operation)
    return [fields[name] for name in names if name in fields] or required(operation, "INPUT")


def required(operation: Operation, role: str) -> list[Field]:
    fields = ports(operation).values()
    return [field for field in fields if (field.role.name, field.need.name) == (role, "REQUIRED")]


def method_lines(operation: Operation, method: Callable[..., object]) -> Iterator[str]:
    arguments = arguments_of(operation, method)
    results = [f"result(attributes.{member(field)})" for field in required(operation, "OUTPUT")]
    returned = {0: "void", 1: "TensorPtr"}.get(
        len(results), f"std::array<TensorPtr, {len(results)}>"
    )
    parameters = [f"{value_type(field)} {member(field)}" for field in arguments]
    parameters.append(f"graph::{operation.__name__} attributes")
    yield f"  {returned} {operation.schema.call}({', '.join(parameters)}) {{"
    for field in arguments:
        condition = f"if ({member(field)}) " if field.kind.name == "TENSOR" else ""
        yield f"    {condition}attributes.{member(field)} = {member(field)};"
    if results:
        yield f"    {returned} results{{{', '.join(results)}}};"
    yield f'    add(attributes, "{operation.schema.node_name}");'
    yield "    return results;\n  }" if results else "  }"


def operations_header(ops: ModuleType) -> str:
    families = ops.methods.GraphMethods.__subclasses__()
    methods = {name: method for family in families for name, method in vars(family).items()}
    body = ["class GeneratedOperations : public NodeList {", " public:"]
    for operation in ops.OPERATIONS:
        body += method_lines(operation, methods[operation.schema.call])
    body += ["};", "", "inline graph::INode* new_node(const std::string& table) {"]
    body += [
        f'  if (table == "{each.schema.table}") return new graph::{node_name(each)};'
        for each in ops.OPERATIONS
    ]
    body += ['  invalid("these headers are older than the library, and lack " + table);', "}"]
    includes = ["array", "hipdnn_frontend/generated/Attributes.hpp"]
    return header(includes, namespace("::detail", body))


# Files


def version_header(version: str) -> str:
    numbers = zip(["MAJOR", "MINOR", "PATCH"], re.findall(r"\d+", version), strict=False)
    values = [*numbers, ("TWEAK", '""'), ("STRING", f'"{version}"')]
    return header([], [f"#define HIPDNN_FRONTEND_VERSION_{name} {value}" for name, value in values])


def generated_files(ops: ModuleType, version: str) -> dict[str, str]:
    files = {
        "generated/Enums.hpp": enums_header(ops),
        "generated/Attributes.hpp": attributes_header(ops),
        "generated/Operations.hpp": operations_header(ops),
        "version.h": version_header(version),
    }
    files |= dict.fromkeys(["Logging.hpp", "Utilities.hpp"], header(["hipdnn_frontend.hpp"]))
    for operation in ops.OPERATIONS:
        cls = re.sub("^Conv(?=[A-Z])", "Convolution", operation.__name__)
        names = [f"attributes/{cls}.hpp", f"node/{node_name(operation)}.hpp"]
        files |= dict.fromkeys(names, header(["hipdnn_frontend/generated/Attributes.hpp"]))
    return files


def main(output: Path, version: str) -> None:
    frontend, everything = output / "frontend", output / "include"
    for folder in (frontend, everything):
        shutil.rmtree(folder, ignore_errors=True)
    for source in INCLUDE.rglob("*.hpp"):
        (target := frontend / source.relative_to(INCLUDE)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    (frontend / "hipdnn_frontend/generated").mkdir()
    for name, text in generated_files(load_declarations(), version).items():
        (frontend / "hipdnn_frontend" / name).write_text(text)
    for folder in (INCLUDE, frontend):
        shutil.copytree(folder, everything, dirs_exist_ok=True)
    for folder in (frontend, everything):
        folder.touch()

    # With the folders, so that a new header counts.
    read = [INCLUDE, *INCLUDE.rglob("*"), ROOT / "tools/generate_schema.py"]
    (output / "headers.d").write_text(dependencies(everything, read))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
