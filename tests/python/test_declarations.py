"""The operations' declarations, against the recorded wire format and the C header."""

import hipdnn
import pytest
from hipdnn.backend import lib
from hipdnn.ops import OPERATIONS, UPSTREAM_OPERATIONS
from hipdnn.ops.fields import Getter, Kind, Need, Setter
from wire_reader import SCHEMA

WIRE_TYPES = {
    Kind.TENSOR: "long",
    Kind.TENSOR_LIST: "[long]",
    Kind.BOOL: "bool",
    Kind.INT32: "int",
    Kind.INT64: "long",
    Kind.FLOAT: "float",
    Kind.INT32_LIST: "[int]",
    Kind.INT64_LIST: "[long]",
    Kind.STRING: "string",
    Kind.BYTES: "[ubyte]",
}
ENUMS = {field.enum for cls in OPERATIONS for field in cls.fields() if field.enum}


@pytest.mark.parametrize("cls", UPSTREAM_OPERATIONS)
def test_fields_are_those_of_the_wire_table(cls):
    assert SCHEMA["unions"]["NodeAttributes"][cls.schema.union_tag - 1] == cls.schema.table
    declared = [
        (
            field.slot,
            field.wire_name,
            field.enum.spelling().wire_type if field.enum else WIRE_TYPES[field.kind],
            field.need is Need.NULLABLE,
        )
        for field in cls.fields()
        if not field.extension
    ]
    assert declared == [
        (slot, field["name"], field["type"], field.get("default") == "null")
        for slot, field in enumerate(SCHEMA["tables"][cls.schema.table])
    ]


@pytest.mark.parametrize("cls", OPERATIONS)
def test_each_field_has_a_c_attribute_of_its_own(cls):
    numbers = [getattr(lib, field.attribute) for field in cls.fields() if not field.extension]
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize("cls", OPERATIONS)
def test_each_getter_reads_what_its_setter_wrote_and_no_field_lacks_them(cls):
    reached = {"scale"} & {field.name for field in cls.fields()}  # By set_attn_scale.
    for name in dir(cls):
        if isinstance(getattr(cls, name), Setter):
            node, value, getter = cls(), object(), name.replace("set_", "get_", 1)
            assert isinstance(getattr(cls, getter), Getter)
            assert getattr(getattr(node, name)(value), getter)() is value
            reached |= {field for field, held in vars(node).items() if held is value}
    assert reached == {"name", "compute_data_type", *(field.name for field in cls.fields())}


@pytest.mark.parametrize("enum", sorted(ENUMS, key=str))
def test_enums_have_the_wire_numbers(enum):
    recorded = SCHEMA["enums"][enum.spelling().wire_type]["values"]
    assert {member.wire_name: member.value for member in enum} == recorded


def test_the_package_exports_what_it_lists_and_nothing_else():
    public = {name for name in vars(hipdnn) if not name.startswith("_")}
    assert public - {"ops", "cli", "jax", "torch"} == set(hipdnn.__all__) - {"__version__"}
