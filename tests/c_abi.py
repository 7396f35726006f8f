"""The C ABI through plain ctypes, with upstream's numbers from data/abi-constants.tsv.

Only the library's path comes from the hipdnn package. Names drop their prefixes: an attribute is
"TENSOR_DIMENSIONS", a type tag "INT64", a status "BAD_PARAM".
"""

import contextlib
import csv
import ctypes
import json
import math
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import hipdnn
import pytest


def read_tsv(name):
    with (Path(__file__).parent / "data" / name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


CONSTANTS = read_tsv("abi-constants.tsv")
C = {row["name"].removeprefix("HIPDNN_"): int(row["value"]) for row in CONSTANTS}
STATUS_NAMES = {v: k.removeprefix("STATUS_") for k, v in C.items() if k.startswith("STATUS_")}


class FlatbufferData(ctypes.Structure):
    _fields_ = (("ptr", c_void_p), ("size", c_size_t))

    @classmethod
    def of(cls, data):
        """A view of bytes, which the caller keeps alive."""
        return cls(ctypes.cast(data, c_void_p), len(data))

    def __bytes__(self):
        return ctypes.string_at(self.ptr, self.size)


ELEMENT_TYPES = {  # Any other tag is an enum, and so an int.
    "HANDLE": c_void_p,
    "BACKEND_DESCRIPTOR": c_void_p,
    "VOID_PTR": c_void_p,
    "BOOLEAN": ctypes.c_bool,
    "INT64": c_int64,
    "FLOAT": ctypes.c_float,
    "DOUBLE": ctypes.c_double,
    "CHAR": ctypes.c_ubyte,
    "FLATBUFFER_DATA_STRUCT_EXT": FlatbufferData,
}

lib = ctypes.CDLL(str(hipdnn.library_path()))
lib.hipdnnGetErrorString.restype = lib.hipdnnVersionString_ext.restype = c_char_p


class AbiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def last_error(function=lib.hipdnnGetLastErrorString, capacity=2048):
    message = ctypes.create_string_buffer(capacity)
    function(message, c_size_t(capacity))
    return message.value.decode(errors="replace")


def call(function, *arguments):
    status = getattr(lib, function)(*arguments)
    if status:
        raise AbiError(STATUS_NAMES[status], last_error())


@contextlib.contextmanager
def refused(status, match=None):
    with pytest.raises(AbiError, match=match) as caught:
        yield
    assert caught.value.status == status, caught.value


def read_sized(function, *arguments):
    size = c_size_t()
    call(function, *arguments, c_size_t(0), byref(size), None)
    buffer = ctypes.create_string_buffer(size.value)
    call(function, *arguments, size, byref(size), buffer)
    return buffer.raw


class Owned:
    """A pointer that the library gave us, and that ctypes passes as it is."""

    destroy = None

    def __init__(self, address=None):
        self._as_parameter_ = c_void_p(address)

    @property
    def out(self):
        return byref(self._as_parameter_)

    def __del__(self):
        if self._as_parameter_:
            self.destroy(self)


class Handle(Owned):
    destroy = lib.hipdnnDestroy

    def __init__(self, device="cpu"):
        super().__init__()
        call("hipdnnCreateOnDevice_ext", self.out, device.encode())


class Descriptor(Owned):
    destroy = lib.hipdnnBackendDestroyDescriptor

    def set(self, name, tag, values, count=None):
        """Sets one value, a list, or text. None is a null array."""
        if isinstance(values, str):
            values = values.encode()
        array = None
        if values is not None:
            values = values if isinstance(values, list | tuple | bytes) else [values]
            elements = [getattr(value, "_as_parameter_", value) for value in values]
            array = (ELEMENT_TYPES.get(tag, c_int) * len(elements))(*elements)
        count = c_int64(len(values) if count is None else count)
        call("hipdnnBackendSetAttribute", self, C[f"ATTR_{name}"], C[f"TYPE_{tag}"], count, array)
        return self

    def get_into(self, name, tag, requested, array):
        """Returns the count that the library reports."""
        count = c_int64(-1)
        arguments = C[f"ATTR_{name}"], C[f"TYPE_{tag}"], c_int64(requested), byref(count), array
        call("hipdnnBackendGetAttribute", self, *arguments)
        return count.value

    def count(self, name, tag):
        return self.get_into(name, tag, 0, None)

    def get(self, name, tag, requested=None):
        """Returns a list, or bytes for CHAR."""
        requested = max(self.count(name, tag), 1) if requested is None else requested
        array = (ELEMENT_TYPES.get(tag, c_int) * requested)()
        values = array[: self.get_into(name, tag, requested, array)]
        if tag == "BACKEND_DESCRIPTOR":
            return [Descriptor(address) for address in values]
        return bytes(values) if tag == "CHAR" else values

    def one(self, name, tag):
        (value,) = self.get(name, tag, 1)
        return value

    def finalize(self):
        call("hipdnnBackendFinalize", self)
        return self

    def validate(self):
        call("hipdnnBackendValidateGraph_ext", self)

    def explain(self, handle):
        return json.loads(read_sized("hipdnnBackendExplainGraph_ext", handle, self)[:-1])

    def binary(self):
        return read_sized("hipdnnBackendGetSerializedBinaryGraph_ext", self)

    def json(self):
        return read_sized("hipdnnBackendGetSerializedJsonGraph_ext", self)[:-1].decode()


def create(kind):
    """`kind` is the descriptor type less "HIPDNN_BACKEND_" and "_DESCRIPTOR"."""
    descriptor = Descriptor()
    names = (f"BACKEND_{kind}{ending}" for ending in ("_DESCRIPTOR", "_DESCRIPTOR_EXT", "_EXT"))
    number = next(C[name] for name in names if name in C)
    call("hipdnnBackendCreateDescriptor", number, descriptor.out)
    return descriptor


def from_binary(data):
    graph = Descriptor()
    call("hipdnnBackendCreateAndDeserializeGraph_ext", graph.out, bytes(data), c_size_t(len(data)))
    return graph


def from_json(source):
    """Loads bytes, text, or a dict."""
    text = json.dumps(source) if isinstance(source, dict) else source
    data = text.encode() if isinstance(text, str) else text
    graph = Descriptor()
    call("hipdnnBackendCreateAndDeserializeJsonGraph_ext", graph.out, data, c_size_t(len(data)))
    return graph


def open_tensor(uid, dims, data_type="FLOAT", strides=None, name=""):
    """A tensor that is complete, and packed unless it has strides, but is not finalized."""
    strides = strides or [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]
    return (
        create("TENSOR")
        .set("TENSOR_UNIQUE_ID", "INT64", uid)
        .set("TENSOR_NAME_EXT", "CHAR", name)
        .set("TENSOR_DATA_TYPE", "DATA_TYPE", C[f"DATA_{data_type}"])
        .set("TENSOR_DIMENSIONS", "INT64", dims)
        .set("TENSOR_STRIDES", "INT64", strides)
    )


def tensor(*arguments, **keywords):
    return open_tensor(*arguments, **keywords).finalize()


def virtual_tensor(*arguments, **keywords):
    return open_tensor(*arguments, **keywords).set("TENSOR_IS_VIRTUAL", "BOOLEAN", True).finalize()


def open_sdpa(q, k, v, o, **more_tensors):
    node = create("OPERATION_SDPA_FWD").set("SDPA_FWD_COMP_TYPE_EXT", "DATA_TYPE", C["DATA_FLOAT"])
    for port, value in {"QDESC": q, "KDESC": k, "VDESC": v, "ODESC": o, **more_tensors}.items():
        node.set(f"OPERATION_SDPA_FWD_{port}", "BACKEND_DESCRIPTOR", value)
    return node


def sdpa(*tensors, **more_tensors):
    return open_sdpa(*tensors, **more_tensors).finalize()


def convolution(
    x,
    w,
    y,
    pre_padding=(1, 1),
    post_padding=(1, 1),
    stride=(1, 1),
    dilation=(1, 1),
    mode="CROSS_CORRELATION",
    compute_type="FLOAT",
):
    return (
        create("OPERATION_CONVOLUTION_FORWARD")
        .set("OPERATION_CONVOLUTION_FORWARD_X", "BACKEND_DESCRIPTOR", x)
        .set("OPERATION_CONVOLUTION_FORWARD_W", "BACKEND_DESCRIPTOR", w)
        .set("OPERATION_CONVOLUTION_FORWARD_Y", "BACKEND_DESCRIPTOR", y)
        .set("CONVOLUTION_PRE_PADDINGS", "INT64", pre_padding)
        .set("CONVOLUTION_POST_PADDINGS", "INT64", post_padding)
        .set("CONVOLUTION_FILTER_STRIDES", "INT64", stride)
        .set("CONVOLUTION_DILATIONS", "INT64", dilation)
        .set("CONVOLUTION_CONV_MODE", "CONVOLUTION_MODE", C[mode])
        .set("CONVOLUTION_COMP_TYPE", "DATA_TYPE", C[f"DATA_{compute_type}"])
        .finalize()
    )


def custom_op(op_id, inputs, outputs, data):
    return (
        create("OPERATION_CUSTOM_OP")
        .set("OPERATION_CUSTOM_OP_ID_EXT", "CHAR", op_id)
        .set("OPERATION_CUSTOM_OP_INPUTS_EXT", "BACKEND_DESCRIPTOR", inputs)
        .set("OPERATION_CUSTOM_OP_OUTPUTS_EXT", "BACKEND_DESCRIPTOR", outputs)
        .set("OPERATION_CUSTOM_OP_DATA_EXT", "CHAR", data)
        .set("CUSTOM_OP_COMP_TYPE_EXT", "DATA_TYPE", C["DATA_FLOAT"])
        .finalize()
    )


def graph_of(*operations):
    return create("OPERATIONGRAPH").set("OPERATIONGRAPH_OPS", "BACKEND_DESCRIPTOR", operations)


def finalized_on(handle, graph):
    return graph.set("OPERATIONGRAPH_HANDLE", "HANDLE", handle).finalize()


def open_heuristic(graph):
    return (
        create("ENGINEHEUR")
        .set("ENGINEHEUR_OPERATION_GRAPH", "BACKEND_DESCRIPTOR", graph)
        .set("ENGINEHEUR_MODE", "HEUR_MODE", C["HEUR_MODE_FALLBACK"])
    )


def ranked_configs(handle, graph):
    """Finalizes the graph, and returns the heuristic's engine configs, which are still open."""
    heuristic = open_heuristic(finalized_on(handle, graph)).finalize()
    results = "ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR"
    configs = [create("ENGINECFG") for _ in range(heuristic.count(*results))]
    array = (c_void_p * len(configs))(*(config._as_parameter_ for config in configs))
    assert heuristic.get_into(*results, len(configs), array) == len(configs)
    return configs


def plan_of(config):
    plan = create("EXECUTION_PLAN")
    plan.set("EXECUTION_PLAN_ENGINE_CONFIG", "BACKEND_DESCRIPTOR", config.finalize())
    return plan.finalize()


def best_plan(handle, graph):
    return plan_of(ranked_configs(handle, graph)[0])


def saved_plan(plan):
    return read_sized("hipdnnBackendGetSerializedExecutionPlan_ext", plan)


def container(graph, plan):
    return read_sized("hipdnnBackendGetSerializedBinaryGraphAndPlan_ext", graph, plan)


def load_plan(handle, data, how="Deserialize"):
    plan, size = Descriptor(), c_size_t(len(data))
    call(f"hipdnnBackendCreateAnd{how}ExecutionPlan_ext", handle, plan.out, bytes(data), size)
    return plan


def variant_pack(pointers, workspace=None):
    return (
        create("VARIANT_PACK")
        .set("VARIANT_PACK_UNIQUE_IDS", "INT64", list(pointers))
        .set("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", list(pointers.values()))
        .set("VARIANT_PACK_WORKSPACE", "VOID_PTR", [workspace])
        .finalize()
    )


def execute(handle, plan, pointers, workspace=None):
    call("hipdnnBackendExecute", handle, plan, variant_pack(pointers, workspace))


def run(handle, plan, arrays, make_pack=variant_pack):
    """Copies NumPy arrays, by uid, to the handle's device, executes, and copies them all back."""
    with contextlib.ExitStack() as cleanup:

        def allocate(size):
            pointer = c_void_p()
            call("hipdnnAllocate_ext", handle, c_size_t(size), byref(pointer))
            cleanup.callback(call, "hipdnnFree_ext", handle, pointer)
            return pointer

        def copy(destination, source, size):
            call("hipdnnCopy_ext", handle, destination, source, c_size_t(size))

        pointers = {uid: allocate(array.nbytes) for uid, array in arrays.items()}
        for uid, array in arrays.items():
            copy(pointers[uid], array.ctypes, array.nbytes)
        workspace = allocate(plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64"))
        call("hipdnnBackendExecute", handle, plan, make_pack(pointers, workspace))
        for uid, array in arrays.items():
            copy(array.ctypes, pointers[uid], array.nbytes)
