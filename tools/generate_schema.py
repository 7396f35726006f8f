"""Turns the operation declarations in python/hipdnn/ops into data for the library's build.

Usage: generate_schema.py OUTPUT_DIR. It writes:

- operations.hpp: the enums, and a typed index for each field
- rule_table.hpp: each operation's rule function
- operation_table.hpp: one constexpr row for each field, for descriptors and codecs
- enumerator_names.hpp: the C header's enumerators as text, for messages
- graph.fbs: the FlatBuffers schema, for other programs
- schema.d: the files that were read, for ninja
"""

import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DECLARATIONS = ROOT / "python/hipdnn/ops"
C_HEADER = ROOT / "include/hipdnn_backend.h"
FBS_TEMPLATE = ROOT / "lib/graph/graph.fbs.in"

# For each Kind: the FieldKind, the type that Node::get gives, and the type in graph.fbs.
KINDS = {
    "TENSOR": ("tensor", "const Tensor*", "long"),
    "TENSOR_LIST": ("tensor_list", "TensorList", "[long]"),
    "BOOL": ("boolean", "bool", "bool"),
    "INT32": ("int32", "int64_t", "int"),
    "INT64": ("int64", "int64_t", "long"),
    "FLOAT": ("float32", "double", "float"),
    "ENUM": ("enumeration", "", ""),
    "INT32_LIST": ("int32_list", "Numbers", "[int]"),
    "INT64_LIST": ("int64_list", "Numbers", "[long]"),
    "STRING": ("string", "std::string", "string"),
    "BYTES": ("bytes", "std::string", "[ubyte]"),
}
NEEDS = {"REQUIRED": "required", "NULLABLE": "nullable", "DEFAULT": "defaulted"}
JSON_RULES = {
    "ALWAYS": "required",
    "NULL_IF_UNSET": "nullable",
    "OMITTED_IF_UNSET": "omitted",
    "DEFAULT_IF_MISSING": "defaulted",
}
NEVER_OPTIONAL = {"TENSOR", "INT64_LIST"}  # Unset, they are null and empty.
CPP_KEYWORDS = {"do"}
NAMED_C_ENUMS = (
    "hipdnnStatus_t",
    "hipdnnBackendAttributeName_t",
    "hipdnnBackendAttributeType_t",
    "hipdnnBackendDescriptorType_t",
)

# The declarations are loaded by path, so their classes have no static type here.
Operation = Any
Field = Any
WireEnum = Any


def load_declarations() -> ModuleType:
    """Imports `ops` on its own: the hipdnn package needs the library that is being built."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("ops", DECLARATIONS / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules["ops"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cpp_name(operation: Operation) -> str:
    return "".join(word.capitalize() for word in operation.schema.call.split("_"))


def header(includes: Iterable[str], namespace: str, body: Iterable[str]) -> str:
    lines = ["// Written by tools/generate_schema.py. Do not edit.", "#pragma once"]
    lines += [f'#include "{include}"' for include in includes]
    return "\n".join([*lines, f"namespace {namespace} {{", *body, "}", ""])


def enum_definition(enum: WireEnum) -> Iterator[str]:
    name = enum.spelling().wire_type
    if name == "DataType":  # Kernels need it too, so it is written by hand.
        yield from (f"static_assert(int({name}::{m.wire_name}) == {m.value});" for m in enum)
    else:
        yield f"enum class {name} {{{', '.join(f'{m.wire_name} = {m.value}' for m in enum)}}};"


def field_indices(operation: Operation) -> Iterator[str]:
    yield f"struct {cpp_name(operation)} {{"
    for index, field in enumerate(operation.fields()):
        value = field.enum.spelling().wire_type if field.enum else KINDS[field.kind.name][1]
        if field.need.name == "NULLABLE" and field.kind.name not in NEVER_OPTIONAL:
            value = f"std::optional<{value}>"
        name = field.name + "_" * (field.name in CPP_KEYWORDS)
        yield f"  static constexpr Field<{value}> {name}{{{index}}};"
    yield "};"


def operations_header(operations: list[Operation], enums: list[WireEnum]) -> str:
    body = [f"enum class OperationKind {{{', '.join(op.schema.call for op in operations)}}};"]
    body += [line for enum in enums for line in enum_definition(enum)]
    body += [line for operation in operations for line in field_indices(operation)]
    return header(["graph/graph.hpp"], "hipdnn", body)


def rules_header(operations: list[Operation]) -> str:
    names = [f"check_{operation.schema.call}" for operation in operations]
    body = [f"Rule {', '.join(names)};", f"constexpr Rule* kRules[] = {{{', '.join(names)}}};"]
    return header(["graph/rules.hpp"], "hipdnn", body)


def enum_rows(enum: WireEnum) -> Iterator[str]:
    name, attribute_type = enum.spelling().wire_type, enum.spelling().attribute_type
    yield f"constexpr EnumMember k{name}Members[] = {{"
    for member in enum:
        in_c = member.c_name or "EnumMember::kNotInC"
        yield f'  {{{member.value}, {in_c}, "{member.wire_name}", "{member.json_name}"}},'
    yield "};"
    yield f'constexpr EnumSchema k{name}{{"{name}", {attribute_type}, k{name}Members}};'


def initializer(members: dict[str, object]) -> str:
    return "  {" + ", ".join(f".{name} = {value}" for name, value in members.items()) + "},"


def field_row(operation: Operation, field: Field) -> str:
    groups = enumerate(operation.schema.together, 1)
    return initializer(
        {
            "name": f'"{field.name}"',
            "wire_name": f'"{field.wire_name}"',
            "kind": f"FieldKind::{KINDS[field.kind.name][0]}",
            "need": f"Need::{NEEDS[field.need.name]}",
            "is_output": str(field.role.name == "OUTPUT").lower(),
            "enumeration": f"&k{field.enum.spelling().wire_type}" if field.enum else "nullptr",
            "together": next((number for number, names in groups if field.name in names), 0),
            "is_extension": str(field.extension).lower(),
            "attribute": field.attribute or "{}",
            "slot": -1 if field.extension else field.slot,
            "json_group": f'"{field.json_group}"',
            "json_alias": f'"{field.json_alias}"',
            "json_rule": f"JsonRule::{JSON_RULES[field.json_presence.name]}",
            "json_as_number": str(field.json_as_number).lower(),
        }
    )


def field_rows(operation: Operation) -> Iterator[str]:
    fields = operation.fields()
    yield f"constexpr FieldSchema k{cpp_name(operation)}Fields[] = {{"
    yield from (field_row(operation, field) for field in fields)
    yield "};"
    ports = {f.name: index for index, f in enumerate(fields) if f.role.name != "PARAMETER"}
    order = dict.fromkeys([*operation.schema.tensor_order, *ports])
    indices = ", ".join(str(ports[name]) for name in order)
    yield f"constexpr int k{cpp_name(operation)}TensorOrder[] = {{{indices}}};"


def operation_row(operation: Operation) -> str:
    schema = operation.schema
    return initializer(
        {
            "kind": f"OperationKind::{schema.call}",
            "name": f'"{schema.call}"',
            "table": f'"{schema.table}"',
            "union_tag": schema.union_tag,
            "descriptor_type": schema.descriptor_type,
            "operation_type": schema.operation_type,
            "compute_type_attribute": schema.compute_type_attribute,
            "is_own": str(schema.is_own).lower(),
            "extension_id": f'"{schema.custom_op_id}"',
            "fields": f"k{cpp_name(operation)}Fields",
            "tensor_order": f"k{cpp_name(operation)}TensorOrder",
        }
    )


def table_header(operations: list[Operation], enums: list[WireEnum]) -> str:
    body = [line for enum in enums for line in enum_rows(enum)]
    body += [line for operation in operations for line in field_rows(operation)]
    body += ["constexpr OperationSchema kOperations[] = {", *map(operation_row, operations), "};"]
    return header(["graph/operations.hpp"], "hipdnn::table", body)


def names_header() -> str:
    body = ["struct Enumerator { int value; const char* name; };"]
    for members, name in re.findall(r"typedef enum \{([^}]*)\} (\w+);", C_HEADER.read_text()):
        if name in NAMED_C_ENUMS:
            rows = [f'  {{{m}, "{m}"}},' for m in re.findall(r"(HIPDNN_\w+) =", members)]
            body += [f"constexpr Enumerator k{name[len('hipdnn') : -2]}Names[] = {{", *rows, "};"]
    return header(["hipdnn_backend.h"], "hipdnn::table", body)


def fbs_block(opening: str, lines: Iterable[str]) -> str:
    return opening + " {\n" + "".join(f"  {line}\n" for line in lines) + "}"


def fbs_field(field: Field) -> str:
    fbs_type = field.enum.spelling().wire_type if field.enum else KINDS[field.kind.name][2]
    return f"{field.wire_name}: {fbs_type}{' = null' * (field.need.name == 'NULLABLE')};"


def fbs_schema(operations: list[Operation], enums: list[WireEnum]) -> str:
    operations = sorted(operations, key=lambda operation: operation.schema.union_tag)
    blocks = [
        fbs_block(
            f"enum {enum.spelling().wire_type} : byte",
            (f"{member.wire_name} = {member.value}," for member in enum),
        )
        for enum in enums
    ]
    blocks += [
        fbs_block(
            f"table {op.schema.table}", (fbs_field(f) for f in op.fields() if not f.extension)
        )
        for op in operations
    ]
    members = (f"{op.schema.table} = {op.schema.union_tag}," for op in operations)
    blocks.append(fbs_block("union NodeAttributes", members))
    return Template(FBS_TEMPLATE.read_text()).substitute(operations="\n\n".join(blocks))


def dependencies(target: Path, sources: Iterable[Path]) -> str:
    paths = [target, *sorted(DECLARATIONS.glob("*.py")), *sources]
    first, *rest = (str(path).replace(" ", r"\ ") for path in paths)
    return f"{first}: {' '.join(rest)}\n"


def main(output: Path) -> None:
    ops = load_declarations()
    operations = list(ops.OPERATIONS)
    used = (field.enum for operation in operations for field in operation.fields() if field.enum)
    enums = list(dict.fromkeys([ops.DataType, *used]))
    files = {
        "operations.hpp": operations_header(operations, enums),
        "rule_table.hpp": rules_header(operations),
        "operation_table.hpp": table_header(operations, enums),
        "enumerator_names.hpp": names_header(),
        "graph.fbs": fbs_schema(list(ops.UPSTREAM_OPERATIONS), enums),
        "schema.d": dependencies(output / "operations.hpp", [C_HEADER, FBS_TEMPLATE]),
    }
    for name, text in files.items():
        path = output / name
        # An untouched header spares ninja the compiles that depend on it.
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
