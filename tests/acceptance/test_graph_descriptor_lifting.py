"""What upstream's TestGraphDescriptorLifting requires of the graph descriptor, test for test."""

from ctypes import c_int64, c_void_p

import c_abi
from c_abi import C, refused
from wire_reader import read_graph, tensors_by_uid

SHAPES = {
    1000: ([1, 3, 32, 32], [3072, 1024, 32, 1]),
    1001: ([64, 3, 3, 3], [27, 9, 3, 1]),
    1002: ([1, 64, 32, 32], [65536, 1024, 32, 1]),
    1003: ([1, 64, 32, 32], [65536, 1024, 32, 1]),
    1004: ([128, 64, 3, 3], [576, 9, 3, 1]),
    1005: ([1, 128, 32, 32], [131072, 1024, 32, 1]),
}
FIRST, SECOND = (1000, 1001, 1002), (1003, 1004, 1005)
TYPE_ROLES = ("COMPUTE", "INTERMEDIATE", "IO")
MIXED = ("HALF", "BFLOAT16", "FLOAT")
OPS = "OPERATIONGRAPH_OPS", "BACKEND_DESCRIPTOR"
ENGINE_ID = "OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT", "INT64"


def conv(uids=FIRST, **parameters):
    tensors = (c_abi.tensor(uid, SHAPES[uid][0], strides=SHAPES[uid][1]) for uid in uids)
    return c_abi.convolution(*tensors, **parameters)


def with_handle(graph):
    return graph.set("OPERATIONGRAPH_HANDLE", "HANDLE", c_abi.Handle())


def build(*operations, types=("FLOAT",) * 3, engine=None, name=None):
    graph = with_handle(c_abi.create("OPERATIONGRAPH")).set(*OPS, operations)
    for role, data_type in zip(TYPE_ROLES, types, strict=True):
        graph.set(f"OPERATIONGRAPH_{role}_DATA_TYPE_EXT", "DATA_TYPE", C[f"DATA_{data_type}"])
    if engine is not None:
        graph.set(*ENGINE_ID, engine)
    if name is not None:
        graph.set("OPERATIONGRAPH_NAME_EXT", "CHAR", name)
    return graph.finalize().binary()


def reload(data):
    return with_handle(c_abi.from_binary(data)).finalize()


def reloaded_wire(*operations):
    return read_graph(reload(build(*operations)).binary())


def convolution_uids(wire):
    assert {node["attributes_type"] for node in wire["nodes"]} == {"ConvolutionFwdAttributes"}
    return [
        tuple(node["attributes"][f"{role}_tensor_uid"] for role in "xwy") for node in wire["nodes"]
    ]


def assert_mixed_types(graph):
    for role, data_type in zip(TYPE_ROLES, MIXED, strict=True):
        found = graph.one(f"OPERATIONGRAPH_{role}_DATA_TYPE_EXT", "DATA_TYPE")
        assert found == C[f"DATA_{data_type}"]


def test_DeserializePreservesConvFpropNode():
    wire = reloaded_wire(conv())
    assert convolution_uids(wire) == [FIRST]
    assert len(wire["tensors"]) == 3
    for field in ("pre_padding", "post_padding", "stride", "dilation"):
        assert wire["nodes"][0]["attributes"][field] == [1, 1]


def test_DeserializePreservesMultipleNodes():
    wire = reloaded_wire(conv(), conv(SECOND))
    assert convolution_uids(wire) == [FIRST, SECOND]
    assert len(wire["tensors"]) == 6


def test_DeserializePreservesTensorData():
    tensors = tensors_by_uid(reloaded_wire(conv()))
    assert len(tensors) == 3
    for uid in FIRST:
        assert tensors[uid]["data_type"] == "FLOAT"
        assert (tensors[uid]["dims"], tensors[uid]["strides"]) == SHAPES[uid]


def test_DeserializePreservesGraphLevelAttributes():
    graph = reload(build(conv(), types=MIXED, engine=42))
    assert_mixed_types(graph)
    assert graph.get(*ENGINE_ID, 1) == [42]


def test_LiftedGraphSerializesToSameBinary():
    data = build(conv(), types=MIXED, engine=99)
    assert reload(data).binary() == data


def test_DeserializePreservesNodeTensorUids():
    wire = reloaded_wire(conv())
    assert convolution_uids(wire) == [FIRST]
    assert sorted(tensor["uid"] for tensor in wire["tensors"]) == list(FIRST)


def test_DeserializePreservesConvolutionParameters():
    lists = {"pre_padding": [2, 3], "post_padding": [4, 5], "stride": [2, 2], "dilation": [2, 2]}
    wire = reloaded_wire(conv(**lists, compute_type="HALF"))
    (node,) = wire["nodes"]
    assert {field: node["attributes"][field] for field in lists} == lists
    assert node["attributes"]["conv_mode"] == "CROSS_CORRELATION"
    assert (node["compute_data_type"], wire["compute_data_type"]) == ("HALF", "FLOAT")


def test_DeserializePreservesConvolutionModeConvolution():
    (node,) = reloaded_wire(conv(mode="CONVOLUTION"))["nodes"]
    assert node["attributes"]["conv_mode"] == "CONVOLUTION"


def test_DoubleRoundTrip():
    first = build(conv(), types=MIXED, engine=77)
    second = reload(first).binary()
    graph = reload(second)
    assert first == second == graph.binary()
    assert graph.one(*ENGINE_ID) == 77
    wire = read_graph(graph.binary())
    assert convolution_uids(wire) == [FIRST]
    assert len(wire["tensors"]) == 3
    assert tuple(wire[f"{role.lower()}_data_type"] for role in TYPE_ROLES) == MIXED


def test_SetOperationsAfterDeserializeSucceeds():
    graph = with_handle(c_abi.from_binary(build(conv())))
    graph.set(*OPS, conv(compute_type="HALF"))
    assert graph.count(*OPS) == 2


def test_GetAttributeOpsAfterDeserializeSucceeds():
    assert reload(build(conv())).count(*OPS) == 1


def test_DeserializeOnlyFinalize():
    data = build(conv(), types=MIXED, engine=42)
    graph = c_abi.from_binary(data)
    with_handle(graph)
    graph.finalize()
    assert graph.binary() == data


def test_FlatBufferFlowFinalizePreservesSerialization():
    data = build(conv())
    rewritten = reload(data).binary()
    assert rewritten == data
    wire = read_graph(rewritten)
    assert convolution_uids(wire) == [FIRST]
    assert len(wire["tensors"]) == 3
    assert tensors_by_uid(wire)[1000]["dims"] == [1, 3, 32, 32]


def test_GetAttributeWrongTypeForOpsOnCApiFlow():
    graph = with_handle(c_abi.graph_of(conv())).finalize()
    with refused("BAD_PARAM"):
        graph.get_into("OPERATIONGRAPH_OPS", "INT64", 1, (c_int64 * 1)())


def test_GetAttributeRequestedCountTooSmallOnCApiFlow():
    graph = with_handle(c_abi.graph_of(conv())).set(*OPS, conv(SECOND)).finalize()
    with refused("BAD_PARAM"):
        graph.get_into(*OPS, 1, (c_void_p * 2)())


def test_DeserializeCorruptedBufferThrows():
    with refused("BAD_PARAM"):
        c_abi.from_binary(bytes.fromhex("DEADBEEF00010203"))


def test_GetAttributeOpsOnFlatBufferFlowWorksWithoutFinalization():
    assert c_abi.from_binary(build(conv())).count(*OPS) == 1


def test_GetAttributeDataTypesWithoutFinalization():
    assert_mixed_types(c_abi.from_binary(build(conv(compute_type="HALF"), types=MIXED)))


def test_DeserializePreservesGraphName():
    graph = reload(build(conv(), name="TestGraphName"))
    assert graph.count("OPERATIONGRAPH_NAME_EXT", "CHAR") == 14
    assert graph.get("OPERATIONGRAPH_NAME_EXT", "CHAR", 14) == b"TestGraphName\0"
    assert read_graph(graph.binary())["name"] == "TestGraphName"
