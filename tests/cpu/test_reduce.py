"""Norms, reductions and pooling on the CPU, where float64 formulas cannot judge them."""

import hipdnn
import numpy as np
import pytest
from devices import Engine
from hipdnn import DataType, Graph, PaddingMode, ReductionMode, ResampleMode
from operations import draw, nodes
from operations.case import Style
from operations.harness import check


def reduce(x, mode, dims):
    graph = Graph()
    tensor = graph.tensor_like(x)
    y = graph.reduction(tensor, mode=mode).set_dim(dims).set_stride([dims[1], 1])
    y.set_output(True).set_data_type(tensor.data_type)
    return graph.build(hipdnn.Handle("cpu"))({tensor: x})[y]


def max_pool(x, window):
    graph = Graph(io_data_type=DataType.FLOAT)
    tensor = graph.tensor_like(x)
    outputs = graph.resample(
        tensor,
        resample_mode=ResampleMode.MAXPOOL,
        padding_mode=PaddingMode.NEG_INF_PAD,
        window=[window],
        stride=[window],
        pre_padding=[0],
        post_padding=[0],
        generate_index=True,
    )
    for output in outputs:
        output.set_output(True)
    results = graph.build(hipdnn.Handle("cpu"))({tensor: x})
    return [results[output].ravel() for output in outputs]


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_instruction_sets(isa, monkeypatch):
    """The other tests run on the widest, and each has packs of its own width."""
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    cases = [nodes.batchnorm(Style("HALF", layout="channels_last"), [40, 37, 30])]
    for seed in range(6):
        cases += [*draw.norm("layernorm_backward", seed), *draw.reduction(seed)]
        cases += [*draw.resample(seed), *draw.resample(seed, backward=True), *draw.quantize(seed)]
    check(Engine("CPU_ENGINE", "cpu"), *cases)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize(
    "dtype", ["FLOAT", "BFLOAT16", pytest.param("HALF", marks=pytest.mark.full)]
)
def test_contiguous_floats_with_whole_and_partial_packs(isa, layout, dtype, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    style, image = Style(dtype, layout=layout), [5, 67, 3, 70]
    cases = [nodes.batchnorm(style, image), nodes.batchnorm_backward(style, image, False)]
    cases += [nodes.then(nodes.batchnorm_inference(style, image), "ADD", operand=image)]
    planes = [3, 13, 5, 203]  # Each is a split of its own, and several go to the epilogue at once.
    cases += [nodes.then(nodes.batchnorm_inference(style, planes), "ADD", operand=planes)]
    cases += [nodes.pointwise(style, "SUB", image, dims) for dims in ([1, 67, 1, 1], [5, 1, 3, 1])]
    cases += [make(style, [70, 203]) for make in (nodes.layernorm, nodes.rmsnorm_backward)]
    cases += [nodes.layernorm_backward(style, [70, 203], False, mean=1e4)]
    cases += [nodes.reduction(style, mode, image, [1, 67, 1, 1]) for mode in ("NORM2", "MAX")]
    for mode, index in ("MAXPOOL", "INT32"), ("AVGPOOL_EXCLUDE_PADDING", None):
        pool = nodes.resample(style, mode, [1, 67, 5, 139], 3, stride=2, pre=1, index=index)
        cases += [pool, nodes.resample_backward(pool)]
    check(Engine("CPU_ENGINE", "cpu"), *cases)


@pytest.mark.parametrize("dims", [[2, 2, 131, 70], [1, 2, 17, 601], [1, 1, 3, 4096]])
def test_max_pooling_s_gradient_over_several_bands_of_a_plane(dims):
    pools = [
        nodes.resample(Style(), "MAXPOOL", dims, 3, stride=stride, pre=1, index="INT32")
        for stride in (1, 2)
    ]
    check(Engine("CPU_ENGINE", "cpu"), *map(nodes.resample_backward, pools))


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize("dtype", ["FLOAT", "HALF", "BFLOAT16"])
def test_averages_of_whole_lines_with_channels_last(isa, dtype, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    style, mode = Style(dtype, layout="channels_last"), "AVGPOOL_INCLUDE_PADDING"
    pools = [
        nodes.resample(style, mode, [2, 64, 9, 70], 2, stride=2),
        nodes.resample(style, mode, [3, 83, 7, 11], (3, 4), stride=(1, 3), pre=(1, 2), post=(2, 0)),
        nodes.resample(style, mode, [1, 16, 11, 13], 2, stride=(3, 5), pre=1),
    ]
    check(Engine("CPU_ENGINE", "cpu"), *pools, *map(nodes.resample_backward, pools))


def test_an_average_with_channels_last_does_not_overflow():
    x = np.ones((1, 6, 4, 20), np.float32).transpose(0, 3, 1, 2)
    x[:, -1, 2:4, 2:] = 2.0**127
    np.testing.assert_array_equal(hipdnn.avg_pool(x, 2), x[..., ::2, ::2])


def test_an_index_outside_its_window_gets_no_gradient():
    x, dy = np.zeros((1, 1, 4, 4), np.float32), np.float32([[[[1, 2], [3, 4]]]])
    for index in [2, 1, 7, 9], [-1, 16, 2**31 - 1, -(2**31)]:
        assert not hipdnn.max_pool_backward(x, dy, np.int32(index).reshape(dy.shape), 2).any()


@pytest.mark.parametrize("dims", [[1, 1], [1, 70]])
def test_the_number_of_threads_changes_no_bit(dims, monkeypatch):
    x, sums = np.random.default_rng(0).standard_normal((5000, 70), np.float32), []
    for threads in "1", "5":
        monkeypatch.setenv("HIPDNN_NUM_THREADS", threads)
        sums.append(reduce(x, ReductionMode.ADD, dims))
    np.testing.assert_array_equal(*sums)


@pytest.mark.parametrize(("mode", "formula"), [("ADD", np.sum), ("MIN", np.min), ("MAX", np.max)])
def test_integers_past_2_to_the_53_are_exact(mode, formula):
    x = np.random.default_rng(0).integers(-(2**56), 2**56, (3, 101))
    np.testing.assert_array_equal(reduce(x, ReductionMode[mode], [3, 1]).ravel(), formula(x, 1))


def test_the_last_nan_wins_a_window():
    y, index = max_pool(np.array([[[1, np.nan, 5, np.nan, 2, 7, 7, 0]]], np.float32), 4)
    np.testing.assert_array_equal(y, [np.nan, 7])
    np.testing.assert_array_equal(index, [3, 5])


def test_indices_past_2_to_the_24_are_exact():
    x = np.zeros((1, 1, 2**24 + 1024), np.float32)
    x[..., 3::1024] = 1
    np.testing.assert_array_equal(max_pool(x, 1024)[1], np.flatnonzero(x))
