"""The formula of each operation, in float64.

Each function has the name of its `Graph` method. It takes the node and the node's inputs, and gives
every output that the operation can have. Nothing here calls the library.
"""

import math

import ml_dtypes
import numpy as np
from buffers import TYPES

from operations.pointwise import formulas
from operations.tracked import Tracked, largest_of, product, where

DEFAULT_EPSILON = 1e-5  # of a backward pass that recomputes its statistics and is given none


def sum_of_products(function, a, b):
    return product(function, a, b, roundings=2)  # one for the products, and one for their sum


# Windows


def _pad(node, x, value=0):
    widths = [(0, 0), (0, 0), *zip(node.pre_padding, node.post_padding, strict=True)]
    return np.pad(x, widths, constant_values=value)


def _crop(node, padded, dims):
    axes = zip(node.pre_padding, dims[2:], strict=True)
    return padded[(..., *(slice(pre, pre + size) for pre, size in axes))]


def _taps(node, padded, window, dilation=None):
    """Each position in the window, and a view of what it meets at each output position."""
    dilation = dilation or [1] * len(window)
    for tap in np.ndindex(*window):
        axes = zip(tap, window, dilation, node.stride, padded.shape[2:], strict=True)
        runs = (slice(r * d, size - (taps - 1 - r) * d, u) for r, taps, d, u, size in axes)
        yield tap, padded[(..., *runs)]


# Convolution


def _by_group(x, groups):
    """[N, C, ...] as [N, G, C / G, positions]."""
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, -1)


def _filter_taps(node, padded, w):
    """For each tap, a view of the filters as [G, K / G, C / G], and of the input that it meets."""
    groups = padded.shape[1] // w.shape[1]
    if node.conv_mode.name == "CONVOLUTION":
        w = np.flip(w, range(2, w.ndim))
    for tap, met in _taps(node, padded, w.shape[2:], list(node.dilation)):
        yield w[(..., *tap)].reshape(groups, -1, w.shape[1], copy=False), met


def conv_fprop(node, x, w):
    def convolve(x, w):
        y = 0
        for filters, met in _filter_taps(node, _pad(node, x), np.ascontiguousarray(w)):
            y = y + filters @ _by_group(met, len(filters))
        return y.reshape(len(x), len(w), *met.shape[2:])

    return {"y": sum_of_products(convolve, x, w)}


def conv_dgrad(node, dy, w):
    def spread(dy, w):
        padded = _pad(node, np.zeros(node.dx.dim))
        for filters, met in _filter_taps(node, padded, np.ascontiguousarray(w)):
            met += (filters.mT @ _by_group(dy, len(filters))).reshape(met.shape)
        return _crop(node, padded, node.dx.dim)

    return {"dx": sum_of_products(spread, dy, w)}


def conv_wgrad(node, dy, x):
    def correlate(dy, x):
        dw = np.zeros(node.dw.dim)
        for filters, met in _filter_taps(node, _pad(node, x), dw):
            filters[...] = (_by_group(dy, len(filters)) @ _by_group(met, len(filters)).mT).sum(0)
        return dw

    return {"dw": sum_of_products(correlate, dy, x)}


# Matrix products


def _repeat_to(x, dims):
    for axis, size in enumerate(dims):
        x = np.repeat(x, size // x.shape[axis], axis)
    return x


def matmul(node, a, b):
    batch = list(map(max, a.shape[:-2], b.shape[:-2]))
    return {"c": sum_of_products(lambda a, b: _repeat_to(a, batch) @ _repeat_to(b, batch), a, b)}


def _integers(index):
    return index.value.ravel().astype(np.int64)


def _groups(first_token_offset, rows):
    starts = np.clip(_integers(first_token_offset), 0, rows)
    return enumerate(map(slice, starts, [*starts[1:], rows]))


def moe_grouped_matmul(node, token, weight, first_token_offset, token_index=None, token_ks=None):
    tokens = token.shape[1]
    rows = tokens if node.mode.name == "NONE" else token_index.shape[1]
    source = destination = np.arange(rows)
    if node.mode.name == "GATHER":
        source = np.clip(_integers(token_index), 0, tokens - 1)
    elif node.mode.name == "SCATTER":
        slots = _integers(token_index) * node.top_k + _integers(token_ks)
        destination = np.clip(slots, 0, tokens - 1)

    def multiply(token, weight):
        output = np.zeros((1, rows if node.mode.name == "GATHER" else tokens, weight.shape[2]))
        for group, owned in _groups(first_token_offset, rows):
            output[0, destination[owned]] = token[0, source[owned]] @ weight[group % len(weight)]
        return output

    return {"output": sum_of_products(multiply, token, weight)}


def moe_grouped_matmul_bwd(node, doutput, token, first_token_offset):
    def multiply(doutput, token):
        groups = _groups(first_token_offset, token.shape[1])
        return np.stack([token[0, owned].T @ doutput[0, owned] for _, owned in groups])

    return {"dweight": sum_of_products(multiply, doutput, token)}


# Pointwise operations and reductions


def pointwise(node, **inputs):
    result = formulas(node)[node.mode.name](*(inputs[port] for port in sorted(inputs)))
    return {"out_0": result.moved(lambda array: np.broadcast_to(array, node.out_0.dim))}


def reduction(node, x):
    axes = tuple(axis for axis, size in enumerate(node.y.dim) if size < x.shape[axis])

    def multiply(factors):
        result = factors.prod(axes, keepdims=True)
        return Tracked(result, abs(result) * math.sqrt(factors.size / result.size))

    def largest(x):
        return x.moved(lambda array: array.max(axes, keepdims=True))

    modes = {
        "ADD": lambda: x.sum(axes),
        "AVG": lambda: x.mean(axes),
        "MUL": lambda: multiply(x.value),
        "MUL_NO_ZEROS": lambda: multiply(np.where(x.value == 0, 1, x.value)),
        "MIN": lambda: -largest(-x),
        "MAX": lambda: largest(x),
        "AMAX": lambda: largest(abs(x)),
        "NORM1": lambda: abs(x).sum(axes),
        "NORM2": lambda: (x * x).sum(axes).sqrt(),
    }
    return {"y": modes[node.mode.name]()}


# Normalization


def _moments(x, axes):
    mean = x.mean(axes)
    return mean, ((x - mean) * (x - mean)).mean(axes)


def statistics_of(x, axes, mean, inv_variance, epsilon=None):
    """The saved ones, with x's rank, or else new ones."""
    if mean is None:
        mean, variance = _moments(x, axes)
        return mean, (variance + (epsilon.reshape(()) if epsilon else DEFAULT_EPSILON)).rsqrt()
    dims = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return mean.reshape(dims), inv_variance.reshape(dims)


def _standardize_backward(g, normalized, inv_variance, axes):
    return inv_variance * (g - g.mean(axes) - normalized * (g * normalized).mean(axes))


def _all_but_channels(x):
    return (0, *range(2, len(x.shape)))


def batchnorm_inference(node, x, mean, inv_variance, scale, bias):
    return {"y": scale * ((x - mean) * inv_variance) + bias}


def batchnorm_inference_variance_ext(node, x, mean, variance, scale, bias, epsilon):
    return batchnorm_inference(node, x, mean, (variance + epsilon.reshape(())).rsqrt(), scale, bias)


def batchnorm(
    node, x, scale, bias, epsilon, prev_running_mean=None, prev_running_variance=None, momentum=None
):
    mean, variance = _moments(x, _all_but_channels(x))
    inv_variance = (variance + epsilon.reshape(())).rsqrt()
    results = batchnorm_inference(node, x, mean, inv_variance, scale, bias)
    if momentum:
        count, momentum = x.value.size / x.shape[1], momentum.reshape(())
        kept, unbiased = 1 - momentum, variance * (count / (count - 1))
        results["next_running_mean"] = kept * prev_running_mean + momentum * mean
        results["next_running_variance"] = kept * prev_running_variance + momentum * unbiased
    return results | {"mean": mean, "inv_variance": inv_variance}


def batchnorm_backward(node, dy, x, scale, mean=None, inv_variance=None):
    axes = _all_but_channels(x)
    mean, inv_variance = statistics_of(x, axes, mean, inv_variance)
    normalized = (x - mean) * inv_variance
    return {
        "dx": scale * _standardize_backward(dy, normalized, inv_variance, axes),
        "dscale": (dy * normalized).sum(axes),
        "dbias": dy.sum(axes),
    }


def _layernorm_axes(node, x, scale):
    """The leading axes, and the normalized ones."""
    rank, count = len(x.shape), node.normalized_dim_count
    if count <= 0:
        count = len(scale.shape)
        if count == rank:
            count -= next((axis for axis, size in enumerate(scale.shape) if size > 1), rank - 1)
    return range(rank - count), range(rank - count, rank)


def _shaped(results, node):
    """Statistics and the parameters' gradients may be declared with or without their 1s."""
    return {
        port: result.reshape(getattr(node, port).dim)
        for port, result in results.items()
        if getattr(node, port)
    }


def layernorm(node, x, scale, bias, epsilon):
    _, axes = _layernorm_axes(node, x, scale)
    mean, inv_variance = statistics_of(x, axes, None, None, epsilon)
    y = scale * ((x - mean) * inv_variance) + bias
    return _shaped({"y": y, "mean": mean, "inv_variance": inv_variance}, node)


def layernorm_backward(node, dy, x, scale, mean=None, inv_variance=None, epsilon=None):
    leading, axes = _layernorm_axes(node, x, scale)
    mean, inv_variance = statistics_of(x, axes, mean, inv_variance, epsilon)
    normalized = (x - mean) * inv_variance
    results = {
        "dx": _standardize_backward(dy * scale, normalized, inv_variance, axes),
        "dscale": (dy * normalized).sum(leading),
        "dbias": dy.sum(leading),
    }
    return _shaped(results, node)


def _rmsnorm_axes(x, scale):
    first = len(x.shape)
    while first > 1 and scale.shape[first - 1] == x.shape[first - 1]:
        first -= 1
    return range(first), range(first, len(x.shape))


def rmsnorm(node, x, scale, epsilon, bias=0):
    inv_rms = ((x * x).mean(_rmsnorm_axes(x, scale)[1]) + epsilon.reshape(())).rsqrt()
    return {"y": scale * x * inv_rms + bias, "inv_rms": inv_rms}


def rmsnorm_backward(node, dy, x, scale, inv_rms):
    leading, axes = _rmsnorm_axes(x, scale)
    g, normalized = dy * scale, x * inv_rms
    return {
        "dx": inv_rms * (g - normalized * (g * normalized).mean(axes)),
        "dscale": (dy * normalized).sum(leading),
        "dbias": dy.sum(leading),
    }


# Pooling


def _windows(node, x, padding=0):
    """[taps, N, C, ...]: what each window covers, in window order."""
    return np.stack(
        [met for _, met in _taps(node, _pad(node, x, padding), node.window, node.dilation)]
    )


def _divisor(node, dims):
    if node.resample_mode.name == "AVGPOOL_INCLUDE_PADDING":
        return math.prod(node.window)
    return np.maximum(_windows(node, np.ones((1, 1, *dims[2:]))).sum(0), 1)


def resample_fwd(node, x):
    if node.resample_mode.name != "MAXPOOL":
        return {"y": x.summed(lambda x: _windows(node, x).sum(0)) / _divisor(node, x.shape)}
    values = _windows(node, x.value, 0 if node.padding_mode.name == "ZERO_PAD" else -np.inf)
    positions = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    last_nan = len(values) - 1 - np.isnan(values)[::-1].argmax(0)
    winners = np.where(np.isnan(values).any(0), last_nan, values.argmax(0))[None]
    return {
        "y": Tracked(values.max(0), _windows(node, x.size).max(0)),
        "index": Tracked(np.take_along_axis(_windows(node, positions, -1), winners, 0)[0]),
    }


def resample_bwd(node, dy, index=None):
    dims = node.dx.dim

    def spread(shares):
        padded = _pad(node, np.zeros(dims))
        for _, met in _taps(node, padded, node.window, node.dilation):
            met += shares
        return _crop(node, padded, dims)

    def route(dy):
        dx = np.zeros((*dims[:2], math.prod(dims[2:])))
        named = (index.value >= 0) & (index.value < dx.shape[2])
        np.add.at(dx, (*np.nonzero(named)[:2], index.value[named].astype(int)), dy[named])
        return dx.reshape(dims)

    if node.resample_mode.name == "MAXPOOL":
        return {"dx": dy.summed(route)}
    return {"dx": (dy / _divisor(node, dims)).summed(spread)}


# Block scales


def block_scale_dequantize(node, x, scale):
    blocks = [1] * (len(x.shape) - len(node.block_size)) + list(node.block_size)
    index = np.ix_(*(np.arange(size) // block for size, block in zip(x.shape, blocks, strict=True)))
    factors = scale.value[index]
    if node.is_negative_scale:
        return {"y": x * Tracked(-factors).apply(np.exp2, np.exp2)}
    return {"y": x * factors}


def _round_up(value, dtype):
    """Of numbers that are not negative, whose bits rise as they do."""
    if dtype is ml_dtypes.float8_e8m0fnu:
        return np.exp2(np.clip(np.ceil(np.log2(value)), -127, 127))
    nearest = value.astype(dtype)
    codes = nearest.view(f"u{nearest.itemsize}")
    return (codes + (nearest.astype(np.float64) < value)).view(dtype).astype(np.float64)


def block_scale_quantize(node, x):
    axis, block = len(x.shape) - 1 if node.axis is None else node.axis, node.block_size
    y_type, scale_type = TYPES[node.y.data_type.name], TYPES[node.scale.data_type.name]
    blocks = x.value.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])
    largest = largest_of(y_type)
    scale = _round_up(abs(blocks).max(axis + 1) / largest, scale_type)
    divisors = np.repeat(scale, block, axis)
    y = where(divisors == 0, 0, x / divisors)
    is_exact = np.frexp(divisors)[0] == 0.5  # a power of two, so that ties must go to even
    return {"y": Tracked(y.value, np.where(is_exact, 0, y.size)), "scale": Tracked(scale)}
