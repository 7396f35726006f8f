"""Small descriptors of every kind, for the tests of the C ABI."""

from ctypes import c_int64
from unittest import mock

import c_abi
import flatbuffers
import wire_reader
from c_abi import Handle, create, graph_of, sdpa, tensor

DESCRIPTOR, FLATBUFFER = "BACKEND_DESCRIPTOR", "FLATBUFFER_DATA_STRUCT_EXT"
NULL_POINTER, NOT_FINALIZED = "BAD_PARAM_NULL_POINTER", "BAD_PARAM_NOT_FINALIZED"
DIMS = [1, 2, 8, 4]
CPU_ENGINE = -390659045688246536


def fnv1a(name):
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return c_int64(value).value


def node():
    return sdpa(*(tensor(uid, DIMS) for uid in range(4)))


def finalized_graph():
    return c_abi.finalized_on(Handle(), graph_of(node()))


def open_engine(engine_id=CPU_ENGINE):
    engine = create("ENGINE").set("ENGINE_OPERATION_GRAPH", DESCRIPTOR, finalized_graph())
    return engine.set("ENGINE_GLOBAL_INDEX", "INT64", engine_id)


def open_config():
    return create("ENGINECFG").set("ENGINECFG_ENGINE", DESCRIPTOR, open_engine().finalize())


def open_knob(name, tag, value):
    choice = create("KNOB_CHOICE").set("KNOB_CHOICE_KNOB_TYPE", "CHAR", name)
    return choice.set("KNOB_CHOICE_KNOB_VALUE", tag, value)


def knob(name, tag, value):
    return open_knob(name, tag, value).finalize()


def choose(config, **knobs):
    choices = [knob(name, "INT64", value) for name, value in knobs.items()]
    return config.set("ENGINECFG_KNOB_CHOICES", DESCRIPTOR, choices) if choices else config


def open_plan():
    plan = create("EXECUTION_PLAN")
    return plan.set("EXECUTION_PLAN_ENGINE_CONFIG", DESCRIPTOR, open_config().finalize())


def open_knob_info(tag="INT64", default=0):
    info = create("KNOB_INFO").set("KNOB_INFO_TYPE", "CHAR", "example.knob")
    return info.set("KNOB_INFO_DEFAULT_VALUE", tag, default)


def open_pack(pointers):
    pack = create("VARIANT_PACK").set("VARIANT_PACK_UNIQUE_IDS", "INT64", list(pointers))
    return pack.set("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", list(pointers.values()))


def timer(*actions, handle=None):
    control = create("PROFILING_CONTROL").set("PROFILING_HANDLE_EXT", "HANDLE", handle or Handle())
    for action in actions:
        control.set(f"PROFILING_{action}_EXT", "BOOLEAN", True)
    return control


def serialized_setting(name, value):
    """A KnobSetting with an IntValue, written by Python's flatbuffers."""
    builder = flatbuffers.Builder()
    text = builder.CreateString(name)
    builder.StartObject(1)
    builder.PrependInt64Slot(0, value, 0)
    number = builder.EndObject()
    builder.StartObject(3)
    builder.PrependUOffsetTRelativeSlot(0, text, 0)
    builder.PrependUint8Slot(1, 1, 0)
    builder.PrependUOffsetTRelativeSlot(2, number, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def choose_serialized(config, *buffers):
    views = [c_abi.FlatbufferData.of(each) for each in buffers]
    return config.set("KNOB_CHOICE_SERIALIZED_VALUE", FLATBUFFER, views)


# The payload of a built-in engine's plan, as docs/formats.md gives it.
PAYLOAD_TABLES = {
    "Payload": [
        ("version", "uint"),
        ("graph", "[ubyte]"),
        ("config", "[ubyte]"),
        ("arch", "string"),
        ("kernels", "[Kernel]"),
    ],
    "Kernel": [("source_hash", "long"), ("checksum", "long"), ("binary", "[ubyte]")],
}


def recipe_of(saved_plan):
    payload = bytes(wire_reader.read_graph(saved_plan, "SerializedExecutionPlan")["plugin_payload"])
    assert payload[4:8] == b"HDPL"
    tables = {
        table: [{"name": name, "type": kind} for name, kind in fields]
        for table, fields in PAYLOAD_TABLES.items()
    }
    with mock.patch.dict(wire_reader.SCHEMA["tables"], tables):
        return wire_reader.read_graph(payload, "Payload")
