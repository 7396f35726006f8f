"""The one-call functions and their gradients, against PyTorch in float64.

The kernels are tested in tests/operations. This is about arguments, results and the plan cache.
"""

import functools
import re

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DeviceArray, InvalidGraphError, UnsupportedGraphError
from hipdnn._functional import convolution, norms, pooling, recipe
from hipdnn._functional.cache import cached_call

from .support import assert_close, random

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
F = torch.nn.functional

ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def arrays(*dims, dtype=np.float32):
    return [random(*dim, dtype=dtype, seed=seed) for seed, dim in enumerate(dims)]


def reference(function, *inputs):
    """PyTorch's result, a gradient for it, and the gradients that this gives the inputs."""
    leaves = [torch.tensor(x.astype(np.float64), requires_grad=True) for x in inputs]
    y = function(*leaves)
    dy = random(*y.shape, dtype=inputs[0].dtype, seed=99)
    gradients = torch.autograd.grad(y, leaves, torch.tensor(dy.astype(np.float64)))
    return y.detach().numpy(), dy, [gradient.numpy() for gradient in gradients]


def assert_all_close(actual, expected, tolerance=1e-5):
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted, tolerance)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def is_channels_last(x):
    return np.moveaxis(x, 1, -1).flags.c_contiguous


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 3, 9), (4, 3, 3), {}),
        (
            (2, 6, 9, 8),
            (4, 3, 3, 2),
            {"stride": 2, "padding": (1, 2), "dilation": [2, 1], "groups": 2},
        ),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 3), {"stride": (1, 2, 3), "padding": 1}),
        ((1, 2, 3, 3), (4, 2, 3, 3), {}),
    ],
)
def test_conv(x, w, options):
    x, w, bias = arrays(x, w, w[:1])
    conv = functools.partial(getattr(F, f"conv{x.ndim - 2}d"), **options)
    y, dy, gradients = reference(conv, x, w, bias)
    assert_close(hipdnn.conv(x, w, bias, **options), y)
    assert_all_close(hipdnn.conv_backward(x, w, dy, return_dbias=True, **options), gradients)
    assert_all_close(hipdnn.conv_backward(x, w, dy, return_dx=False, **options), gradients[1:2])


def test_conv_with_uneven_padding_keeps_channels_last():
    x, w = map(channels_last, arrays((2, 3, 6, 5), (4, 3, 3, 3)))
    y, dy, gradients = reference(lambda x, w: F.conv2d(F.pad(x, (1, 1, 0, 2)), w), x, w)
    padding = [[0, 2], 1]
    results = [hipdnn.conv(x, w, padding=padding), *hipdnn.conv_backward(x, w, dy, padding=padding)]
    assert_all_close(results, [y, *gradients])
    assert all(map(is_channels_last, results))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_epilogue_adds_bias_and_residual_before_the_activation(activation):
    x, w, bias, residual, a, b = arrays((2, 3, 5), (5, 3, 1), (5,), (2, 5, 5), (2, 5, 3), (3, 5))
    options = {"residual": residual, "activation": activation}

    def expected(sums):
        return ACTIVATIONS[activation](torch.tensor(sums + residual).double()).numpy()

    assert_close(hipdnn.conv(x, w, bias, **options), expected(w[..., 0] @ x + bias[:, None]))
    assert_close(hipdnn.matmul(a, b, bias, **options), expected(a @ b + bias))
    y = hipdnn.batch_norm(residual, bias, bias, bias, bias**2, epsilon=0, **options)
    column = bias[:, None]
    assert_close(y, expected((residual - column) * np.sign(column) + column))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4), (4, 5)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (6, 4, 5)),
        ((1, 4), (4, 1)),
        ((2, 1, 4), (1, 4, 5)),
    ],
)
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray])
def test_matmul(a, b, arrange):
    a, b, bias = map(arrange, arrays(a, b, b[-1:]))
    c, dc, gradients = reference(lambda a, b, bias: a @ b + bias, a, b, bias)
    assert_close(hipdnn.matmul(a, b, bias), c)
    assert_all_close(hipdnn.matmul_backward(a, b, dc, return_dbias=True), gradients)
    assert_all_close(hipdnn.matmul_backward(a, b, dc, return_db=False), gradients[:1])


def test_sums_are_rounded_only_once():
    a, b, bias = (np.array(x, np.float16) for x in ([[2048, 1]], [[1], [1]], [-2048]))
    assert hipdnn.matmul(a, b, bias).tolist() == [[1]]


NORM_SHAPES = [
    ((2, 3, 8), 1),
    ((2, 3, 8), 2),
    ((8,), 1),
    ((3, 8), 2),
    ((2, 1, 8), 2),
    ((2, 8, 1), 2),
]


@pytest.mark.parametrize(("dim", "axes"), NORM_SHAPES)
def test_layer_norm(dim, axes):
    x, scale, bias = arrays(dim, dim[-axes:], dim[-axes:])
    y, dy, gradients = reference(
        lambda x, *rest: F.layer_norm(x, scale.shape, *rest, eps=0.1), x, scale, bias
    )
    assert_close(hipdnn.layer_norm(x, scale, epsilon=0.1), y - bias)
    found, mean, inv_variance = hipdnn.layer_norm(x, scale, bias, epsilon=0.1, return_stats=True)
    over = {"axis": tuple(range(-axes, 0)), "keepdims": True, "dtype": np.float64}
    assert_all_close(
        [found, mean, inv_variance], [y, x.mean(**over), (x.var(**over) + 0.1) ** -0.5]
    )
    backward = functools.partial(hipdnn.layer_norm_backward, x, scale, dy, mean, inv_variance)
    assert_all_close(backward(return_dbias=True), gradients)
    assert_all_close(backward(), gradients[:2])


@pytest.mark.parametrize(("dim", "axes"), NORM_SHAPES)
def test_rms_norm(dim, axes):
    x, scale, bias = arrays(dim, dim[-axes:], dim[-axes:])
    y, dy, gradients = reference(
        lambda x, w, b: F.rms_norm(x, scale.shape, w, eps=0.1) + b, x, scale, bias
    )
    assert_close(hipdnn.rms_norm(x, scale, epsilon=0.1), y - bias)
    found, inv_rms = hipdnn.rms_norm(x, scale, bias, epsilon=0.1, return_stats=True)
    assert_close(found, y)
    assert_all_close(hipdnn.rms_norm_backward(x, scale, dy, inv_rms, return_dbias=True), gradients)
    assert_all_close(hipdnn.rms_norm_backward(x, scale, dy, inv_rms), gradients[:2])


@pytest.mark.parametrize("dim", [(5, 3), (2, 3, 4, 5)])
def test_batch_norm(dim):
    x, scale, bias, running_mean, root = arrays(dim, *[(3,)] * 4)
    running = [running_mean, root**2]
    theirs = [torch.tensor(each).double() for each in running]
    y, _, _ = reference(lambda x, *rest: F.batch_norm(x, *theirs, *rest), x, scale, bias)
    assert_close(hipdnn.batch_norm(x, scale, bias, *running), y)

    y, dy, gradients = reference(
        lambda x, *rest: F.batch_norm(x, *theirs, *rest, True, 0.3), x, scale, bias
    )
    found, _, _, *updated = hipdnn.batch_norm_training(x, scale, bias, *running, momentum=0.3)
    assert_all_close([found, *updated], [y, *(each.numpy() for each in theirs)])
    _, *statistics = hipdnn.batch_norm_training(x, scale, bias)
    assert_all_close(hipdnn.batch_norm_backward(x, scale, dy, *statistics), gradients)


POOLINGS = [((2, 3, 9), 2, {}), ((2, 3, 8, 7), (3, 2), {"stride": 2, "padding": 1})]


@pytest.mark.parametrize(
    ("dim", "window", "options"),
    [*POOLINGS, ((2, 3, 9, 8), (3, 2), {"stride": 1, "padding": 1, "dilation": (2, 3)})],
)
def test_max_pool(dim, window, options):
    x = channels_last(random(*dim) - 5)  # Padding would win if it counted as 0.
    pool = functools.partial(getattr(F, f"max_pool{x.ndim - 2}d"), kernel_size=window, **options)
    y, dy, (dx,) = reference(pool, x)
    found, index = hipdnn.max_pool(x, window, return_index=True, **options)
    assert_all_close([found, hipdnn.max_pool(x, window, **options)], [y, y])
    assert index.dtype == np.int32
    assert np.array_equal(index, pool(torch.tensor(x), return_indices=True)[1])
    assert_close(hipdnn.max_pool_backward(x, dy, index, window, **options), dx)
    assert is_channels_last(found)


@pytest.mark.parametrize(("dim", "window", "options"), POOLINGS)
@pytest.mark.parametrize("counted", [False, True])
def test_avg_pool(dim, window, options, counted):
    x, pool = random(*dim), getattr(F, f"avg_pool{len(dim) - 2}d")
    y, dy, (dx,) = reference(lambda x: pool(x, window, count_include_pad=counted, **options), x)
    assert_close(hipdnn.avg_pool(x, window, count_padding=counted, **options), y)
    assert_close(hipdnn.avg_pool_backward(x, dy, window, count_padding=counted, **options), dx)


@pytest.mark.parametrize(
    ("dtype", "sums", "tolerance"),
    [
        (np.float16, np.float32, 1e-3),
        (ml_dtypes.bfloat16, np.float32, 8e-3),
        (np.float64, np.float64, 1e-13),
    ],
)
def test_results_have_the_type_of_x_and_statistics_that_of_the_sums(dtype, sums, tolerance):
    x, scale = arrays((4, 16), (16,), dtype=dtype)
    y, _, _ = reference(lambda x, scale: F.layer_norm(x, (16,), scale, eps=0.1), x, scale)
    found, mean, _ = hipdnn.layer_norm(x, scale, epsilon=0.1, return_stats=True)
    assert (found.dtype, mean.dtype) == (dtype, sums)
    assert_close(found, y, tolerance)


def test_result_is_of_the_first_arrays_library():
    a, b = arrays((3, 4), (4, 5))
    assert isinstance(hipdnn.matmul(torch.tensor(a), b), torch.Tensor)
    assert_close(hipdnn.matmul(DeviceArray.from_numpy(a, "cpu"), b).numpy(), a @ b)


def test_plan_is_kept_for_new_values_and_not_for_new_strides():
    x, scale, w = arrays((2, 4, 4), (4,), (3, 4, 2))
    cached_call.cache_clear()
    for epsilon in (0.1, 0.2):
        hipdnn.rms_norm(x, scale, epsilon=epsilon)
        hipdnn.conv(x, w, padding=[[1, 0]], stride=np.array([2]))
    assert cached_call.cache_info().misses == 2
    assert_close(hipdnn.rms_norm(x.mT, scale), hipdnn.rms_norm(x.mT.copy(), scale))
    assert cached_call.cache_info().misses == 3


X, W, C, M = arrays((2, 4, 6, 6), (3, 4, 3, 3), (4,), (4, 6))

REFUSALS = {
    "groups is 1, but must be x's 4 channels divided by w's 2": lambda: hipdnn.conv(X, W[:, :2]),
    "x has dims [4, 6], but must be [N, C, ...]": lambda: hipdnn.conv(M, W),
    "w is [3, 4, 3], and must have rank 4": lambda: hipdnn.conv(X, W[..., 0]),
    "bias has dims [4], but must have [3]": lambda: hipdnn.conv(X, W, C),
    "residual has dims [4], but must have [2, 3, 4, 4]": lambda: hipdnn.conv(X, W, residual=C),
    "stride must be an integer, or one for each of the 2": lambda: hipdnn.conv(X, W, stride=1.5),
    "stride is [0, 0], and must": lambda: hipdnn.conv(X, W, stride=0),
    "padding must be an integer": lambda: hipdnn.conv(X, W, padding="same"),
    'activation must be one of "relu"': lambda: hipdnn.conv(X, W, activation="swish"),
    "dy has dims [2, 4, 6, 6], but must have [2, 3, 4, 4]": lambda: hipdnn.conv_backward(X, W, X),
    "is asked for no gradient": lambda: hipdnn.matmul_backward(
        M, M.T, M[:, :4], return_da=False, return_db=False
    ),
    "a has dims [4], but must be [..., M, K]": lambda: hipdnn.matmul(C, M),
    "b is [4, 6], and must have 6 rows": lambda: hipdnn.matmul(M, M),
    "batch axes do not broadcast": lambda: hipdnn.matmul(X, X[:, :2]),
    "b is [6, 4], and must have 0 rows": lambda: hipdnn.matmul(M[:, :0], M.T),
    "and only N may be 0": lambda: hipdnn.max_pool(X[:, :, :0], 2),
    "stands for a size of 0": lambda: hipdnn.avg_pool_backward(X, X[:0], 1),
    "the result would have dims [0, 3, 0, 0]": lambda: hipdnn.conv(X[:0], W, dilation=3),
    "scale has dims [4], but must have [6]": lambda: hipdnn.layer_norm(X, C),
    "bias has dims [4], but must have [6]": lambda: hipdnn.rms_norm(X, M[0], C),
    "inv_rms has dims [4], but must have [4, 1]": lambda: hipdnn.rms_norm_backward(M, M[0], M, C),
    "epsilon must be a number, at least 0, not -1": lambda: hipdnn.rms_norm(M, M[0], epsilon=-1),
    "epsilon must be finite": lambda: hipdnn.rms_norm(M, M[0], epsilon=np.nan),
    "return_stats must be True or False": lambda: hipdnn.rms_norm(M, M[0], return_stats="no"),
    "variance has dims [6], but must have [4]": lambda: hipdnn.batch_norm(X, C, C, C, M[0]),
    "must be given together": lambda: hipdnn.batch_norm_training(X, C, C, C),
    "window must be an integer": lambda: hipdnn.max_pool(X, (2, 2, 2)),
    "the window [7, 7] is longer than the padded x": lambda: hipdnn.avg_pool(X, 7),
    "dy is [2, 4, 6, 6], and must be [2, 4, 3, 3]": lambda: hipdnn.avg_pool_backward(X, X, 2),
    "index has type FLOAT": lambda: hipdnn.max_pool_backward(X, X, X, 1),
}


def test_an_empty_batch_gives_empty_results_and_gradients_of_zero():
    x, bias, row = X[:0], C[:3], M[0]
    y = hipdnn.conv(x, W, bias)
    pooled, index = hipdnn.max_pool(x, 2, return_index=True)
    rows, *row_statistics = hipdnn.layer_norm(x, row, return_stats=True)
    _, inv_rms = hipdnn.rms_norm(x, row, return_stats=True)
    channels, mean, inv_variance, *running = hipdnn.batch_norm_training(x, C, C, C, C**2)
    assert (y.shape, pooled.shape, rows.shape) == ((0, 3, 4, 4), (0, 4, 3, 3), x.shape)
    assert channels.shape == hipdnn.batch_norm(x, C, C, C, C).shape == x.shape
    assert np.array_equal(running, [C, C**2])
    for gradients, inputs in [
        (hipdnn.conv_backward(x, W, y, return_dbias=True), (x, W, bias)),
        (hipdnn.matmul_backward(x, M.T, hipdnn.matmul(x, M.T), return_dbias=True), (x, M.T, C)),
        (hipdnn.layer_norm_backward(x, row, x, *row_statistics), (x, row)),
        (hipdnn.rms_norm_backward(x, row, x, inv_rms), (x, row)),
        (hipdnn.batch_norm_backward(x, C, x, mean, inv_variance), (x, C, C)),
        ([hipdnn.max_pool_backward(x, pooled, index, 2)], [x]),
        ([hipdnn.avg_pool_backward(x, hipdnn.avg_pool(x, 2), 2)], [x]),
    ]:
        for gradient, like in zip(gradients, inputs, strict=True):
            np.testing.assert_array_equal(gradient, np.zeros_like(like), strict=True)


def test_matmul_with_no_features_still_has_its_epilogue_and_dbias():
    a, b = M[:, :0], M[:0]
    assert_close(hipdnn.matmul(a, b, M[0], residual=M, activation="relu"), (M + M[0]).clip(0))
    assert_close(hipdnn.matmul(a, b, activation="sigmoid"), np.full(M.shape, 0.5))
    assert_close(hipdnn.matmul_backward(a, b, M, return_dbias=True)[2], M.sum(0))


@pytest.mark.parametrize(
    ("function", "option", "good", "bad"),
    [
        *(
            (functools.partial(hipdnn.conv_backward, X, W, X[:, :3, :4, :4]), *case)
            for case in [
                ("stride", 1, 1.0),
                ("stride", (1, 1), (1, 1.0)),
                ("dilation", [1, 1], np.ones(2)),
                ("padding", 0, 0.0),
                ("padding", ((0, 0), 0), ((0, 0.0), 0)),
                ("groups", 1, 1.0),
                ("return_dx", True, 1.0),
                ("deterministic", True, 1.0),
                ("threads", 1, 1.0),
            ]
        ),
        (functools.partial(hipdnn.max_pool, X), "window", (2, 2), (2.0, 2)),
        (functools.partial(hipdnn.avg_pool, X, 2), "count_padding", False, 0.0),
        (functools.partial(hipdnn.rms_norm, M, M[0]), "return_stats", True, 1.0),
    ],
)
def test_a_warm_cache_refuses_what_a_cold_one_does(function, option, good, bad):
    cached_call.cache_clear()
    for _ in ("cold", "warm"):
        with pytest.raises(InvalidGraphError, match=f"{option} .*must be"):
            function(**{option: bad})
        function(**{option: good})


def test_recipes_compose_into_one_graph():
    x, w, bias, scale = arrays((2, 3, 6, 6), (4, 3, 3, 3), (4,), (2,))
    graph = hipdnn.Graph()
    given = {graph.tensor_like(each): each for each in (x, w, bias, scale)}
    tensors = dict(zip(("x", "w", "bias", "scale"), given, strict=True))
    norm = {"scale": tensors.pop("scale"), "epsilon": recipe.constant(graph, 1)}
    (y,) = recipe.apply(
        graph, convolution.conv, convolution.ConvSettings(activation="relu"), **tensors
    )
    (y,) = recipe.apply(graph, pooling.max_pool, pooling.PoolSettings(2, 2), x=y)
    y = recipe.strided(graph, y, [2], [2], 5)
    (y,) = recipe.apply(graph, norms.layer_norm, norms.NormSettings(), x=y, **norm)
    y.set_output(True)
    found = graph.build(hipdnn.Handle("cpu"))(given)[y]
    features = F.conv2d(*(torch.tensor(each).double() for each in (x, w, bias))).relu()
    expected = F.max_pool2d(features, 2).flatten()[5:9:2]
    expected = F.layer_norm(expected, [2], torch.tensor(scale).double(), eps=1)
    assert_close(found, expected.numpy())


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_argument_is_named(message):
    with pytest.raises(InvalidGraphError, match=re.escape(message)):
        REFUSALS[message]()


def test_other_refusals():
    with pytest.raises(TypeError, match="conv has no keyword 'strides'"):
        hipdnn.conv(X, W, strides=2)
    with pytest.raises(TypeError, match=r"w must be a NumPy, .* not NoneType"):
        hipdnn.conv(X, None)
    with pytest.raises(UnsupportedGraphError, match="a has type INT32"):
        hipdnn.matmul(M.astype(np.int32), M.T)
    with pytest.raises(UnsupportedGraphError, match="it runs on a GPU"):
        hipdnn.matmul(M, M.T, engine="GPU_ENGINE")


@pytest.mark.gpu
def test_block_on_the_gpu(gpu_device):
    def block(x, w, bias):
        y = hipdnn.max_pool(hipdnn.conv(x, w, bias, activation="relu"), 2)
        return hipdnn.layer_norm(y, bias, epsilon=0.1)

    inputs = arrays((2, 3, 10, 10), (4, 3, 3, 3), (4,))
    found = block(*(DeviceArray.from_numpy(x, gpu_device) for x in inputs))
    assert found.device == gpu_device
    assert_close(found.numpy(), block(*inputs), 1e-4)
