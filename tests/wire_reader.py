"""Decodes a binary graph with Python's `flatbuffers` and the schema in data/wire-format.json.

It shares nothing with the library's codec. A table becomes a dict with every field of the schema:
an absent one holds its default, or None if it is nullable, a string, a vector or a struct. An enum
becomes its name, and a union `x` becomes `x_type` (the member's name, or "NONE") and `x`.
"""

import json
from pathlib import Path

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

SCHEMA = json.loads((Path(__file__).parent / "data" / "wire-format.json").read_text())

SCALARS = {
    "bool": number_types.BoolFlags,
    "byte": number_types.Int8Flags,
    "ubyte": number_types.Uint8Flags,
    "int": number_types.Int32Flags,
    "uint": number_types.Uint32Flags,
    "long": number_types.Int64Flags,
    "float": number_types.Float32Flags,
    "double": number_types.Float64Flags,
}
OFFSET_BYTES = 4


def read_graph(data, root="Graph"):
    data = bytes(data)
    return read_table(Table(data, encode.Get(packer.uoffset, data, 0)), root)


def tensors_by_uid(graph):
    tensors = {tensor["uid"]: tensor for tensor in graph["tensors"]}
    assert len(tensors) == len(graph["tensors"]), "a uid is repeated"
    return tensors


def read_table(table, name):
    def next_position():
        offset = table.Offset(next(vtable_offsets))
        return table.Pos + offset if offset else None

    vtable_offsets = iter(range(4, 1 << 16, 2))
    result = {}
    for field in SCHEMA["tables"][name]:
        key, kind = field["name"], field["type"]
        if kind in SCHEMA["unions"]:
            tag_position, position = next_position(), next_position()
            tag = read_value(table, tag_position, "ubyte") if tag_position else 0
            member = result[f"{key}_type"] = ["NONE", *SCHEMA["unions"][kind]][tag]
            if member in SCHEMA["structs"] and position:  # A union holds a struct by offset.
                position = table.Indirect(position)
            result[key] = read_value(table, position, member) if tag and position else None
        else:
            position = next_position()
            result[key] = read_value(table, position, kind) if position else default_of(field)
    return result


def default_of(field):
    kind, default = field["type"], field.get("default")
    if default is not None:
        return None if default == "null" else default
    if kind in SCHEMA["enums"]:
        return enum_name(kind, 0)
    return SCALARS[kind].py_type(0) if kind in SCALARS else None


def enum_name(kind, number):
    return {value: name for name, value in SCHEMA["enums"][kind]["values"].items()}[number]


def read_value(table, position, kind):
    if kind in SCALARS:
        return table.Get(SCALARS[kind], position)
    if kind in SCHEMA["enums"]:
        return enum_name(kind, read_value(table, position, SCHEMA["enums"][kind]["type"]))
    if kind == "string":
        return table.String(position).decode()
    if kind in SCHEMA["tables"]:
        return read_table(Table(table.Bytes, table.Indirect(position)), kind)
    if kind in SCHEMA["structs"]:  # In each of them, all members are of one type.
        members = SCHEMA["structs"][kind]
        return {
            member["name"]: read_value(table, position + i * width(member["type"]), member["type"])
            for i, member in enumerate(members)
        }
    element, _, count = kind.strip("[]").partition(":")
    if not count:  # A vector, as opposed to a struct's array.
        vector = table.Indirect(position)
        count, position = read_value(table, vector, "uint"), vector + OFFSET_BYTES
    return [read_value(table, position + i * width(element), element) for i in range(int(count))]


def width(kind):
    return SCALARS[kind].bytewidth if kind in SCALARS else OFFSET_BYTES
