"""The thin layer over the C ABI, and handles."""

import copy
import gc

import hipdnn
import pytest
from hipdnn import backend
from hipdnn.backend import Attribute, AttributeType, Descriptor, DescriptorType, Status

from .support import attention_graph


def tensor_descriptor():
    return (
        Descriptor(DescriptorType.TENSOR_DESCRIPTOR)
        .set(Attribute.TENSOR_NAME_EXT, AttributeType.CHAR, "é")
        .set(Attribute.TENSOR_DATA_TYPE, AttributeType.DATA_TYPE, backend.DataType.HALF)
        .set(Attribute.TENSOR_DIMENSIONS, AttributeType.INT64, (2, 2**40))
        .set(Attribute.TENSOR_STRIDES, AttributeType.INT64, [2**40, 1])
    )


def test_enums_and_version_are_the_headers_and_the_librarys():
    assert Attribute.TENSOR_STRIDES == backend.lib.HIPDNN_ATTR_TENSOR_STRIDES == 1304
    assert (Status.BAD_PARAM, backend.DataType.HALF, DescriptorType.TENSOR_DESCRIPTOR) == (2, 2, 14)
    version = backend.ffi.string(backend.lib.hipdnnVersionString_ext()).decode()
    assert version.startswith(hipdnn.__version__)


def test_paths_for_c_callers():
    assert hipdnn.library_path().read_bytes().startswith(b"\x7fELF")
    assert "hipdnnCreate(" in (hipdnn.include_dir() / "hipdnn_backend.h").read_text()


def test_get_returns_what_was_set():
    tensor = tensor_descriptor().finalize()
    assert tensor.get(Attribute.TENSOR_DIMENSIONS, AttributeType.INT64) == [2, 2**40]
    assert tensor.get(Attribute.TENSOR_NAME_EXT, AttributeType.CHAR) == "é\0".encode()
    assert tensor.get(Attribute.TENSOR_IS_VIRTUAL, AttributeType.BOOLEAN) == [False]
    assert tensor.get(Attribute.TENSOR_RAGGED_OFFSET_DESC, AttributeType.BACKEND_DESCRIPTOR) == []


def test_a_failure_carries_the_status_and_the_librarys_message():
    with pytest.raises(hipdnn.InvalidGraphError, match="TENSOR_DIMENSIONS") as raised:
        tensor_descriptor().set(Attribute.TENSOR_DIMENSIONS, AttributeType.FLOAT, [1.0])
    assert raised.value.status is Status.BAD_PARAM
    with pytest.raises(hipdnn.UnsupportedGraphError) as raised:
        Descriptor(DescriptorType.KERNEL_CACHE_DESCRIPTOR)
    assert raised.value.status is Status.NOT_SUPPORTED


def test_a_descriptor_is_never_copied():
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(tensor_descriptor())


def test_a_graph_descriptor_keeps_its_handle_alive():
    handle = hipdnn.Handle("cpu")
    graph = Descriptor.from_binary(attention_graph().to_binary())
    graph.set(Attribute.OPERATIONGRAPH_HANDLE, AttributeType.HANDLE, handle).finalize()
    hipdnn.destroy_handle(handle)
    gc.collect()
    heuristic = (
        Descriptor(DescriptorType.ENGINEHEUR_DESCRIPTOR)
        .set(Attribute.ENGINEHEUR_OPERATION_GRAPH, AttributeType.BACKEND_DESCRIPTOR, graph)
        .set(Attribute.ENGINEHEUR_MODE, AttributeType.HEUR_MODE, backend.HeuristicMode.FALLBACK)
        .finalize()
    )
    assert len(heuristic.get(Attribute.ENGINEHEUR_RESULTS, AttributeType.BACKEND_DESCRIPTOR)) == 1


def test_handles(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    handle = hipdnn.create_handle(64)
    assert (handle.device, hipdnn.get_stream(handle)) == ("cpu", 64)
    hipdnn.set_stream(handle, 0)
    assert handle.get_stream() == 0
    assert int(handle) == handle.get() != 0
    hipdnn.destroy_handle(handle)
    with pytest.raises(hipdnn.HipdnnError, match="destroyed") as raised:
        attention_graph().build(handle)
    assert raised.value.code is hipdnn.ErrorCode.HANDLE_ERROR


@pytest.mark.parametrize("device", ["tpu", "cuda:x", "cuda:4096"])
def test_a_device_that_is_not_there_raises(device):
    with pytest.raises(hipdnn.HipdnnError, match=f"(?i){device.partition(':')[0]}"):
        hipdnn.Handle(device)
