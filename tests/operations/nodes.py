"""A case of one node for each operation, from its sizes."""

import math

import hipdnn
import numpy as np
from buffers import TYPES
from hipdnn.ops.fields import Role

from operations.case import Case, normal, positive, small_integers
from operations.harness import Experiment
from operations.pointwise import arity
from operations.tracked import is_integer, largest_of

CONVOLUTIONS = ("conv_fprop", "conv_dgrad", "conv_wgrad")


def _each(value, axes):
    return [int(x) for x in np.broadcast_to(value, len(axes))]


def _output_size(size, window, stride, pre, post, dilation=1):
    return (size + pre + post - dilation * (window - 1) - 1) // stride + 1


def convolution(
    call, style, x, k, taps, *, groups=1, stride=1, dilation=1, pre=0, post=None, flip=False
):
    """A number stands for the same on each spatial axis."""
    post = pre if post is None else post
    taps, stride, pre, post, dilation = (
        _each(value, x[2:]) for value in (taps, stride, pre, post, dilation)
    )
    w = [k, x[1] // groups, *taps]
    y = [x[0], k, *map(_output_size, x[2:], taps, stride, pre, post, dilation)]
    dims = {"x": x, "w": w, "dy": y, "y": y, "dx": x, "dw": w}
    ports = {"conv_fprop": "x w y", "conv_dgrad": "dy w dx", "conv_wgrad": "dy x dw"}
    first, second, result = ports[call].split()
    case = Case(style)
    tensor = getattr(case.graph, call)(
        case.input(first, dims[first]),
        case.input(second, dims[second], "second"),
        pre_padding=pre,
        post_padding=post,
        stride=stride,
        dilation=dilation,
        conv_mode=hipdnn.ConvolutionMode["CONVOLUTION" if flip else "CROSS_CORRELATION"],
    )
    case.output(tensor, result, dims[result])
    return case


def matmul(style, m, n, k, batch_a=(), batch_b=None):
    batch_b = batch_a if batch_b is None else batch_b
    case = Case(style)
    a, b = case.input("a", [*batch_a, m, k]), case.input("b", [*batch_b, k, n], "second")
    case.output(case.graph.matmul(a, b), "c", [*map(max, batch_a, batch_b), m, n])
    return case


def _indices(case, name, values, dims):
    if values is not None:
        return case.input(name, dims, "INT32", np.array(values, np.int32))
    return None


def moe(style, tokens, experts, k, n, offsets, index=None, ks=None, top_k=0):
    """It gathers if given `index`, and scatters if given `ks` too."""
    mode = "NONE" if index is None else "GATHER" if ks is None else "SCATTER"
    rows = tokens if index is None else len(index)
    case = Case(style)
    output = case.graph.moe_grouped_matmul(
        case.input("token", [1, tokens, k]),
        case.input("weight", [experts, k, n], "second"),
        _indices(case, "first_token_offset", offsets, [len(offsets), 1, 1]),
        _indices(case, "token_index", index, [1, rows, 1]),
        _indices(case, "token_ks", ks, [1, rows, 1]),
        mode=hipdnn.MoeGroupedMatmulMode[mode],
        top_k=top_k,
    )
    case.output(output, "output", [1, rows if mode == "GATHER" else tokens, n])
    return case


def moe_backward(style, tokens, k, n, offsets):
    case = Case(style)
    dweight = case.graph.moe_grouped_matmul_bwd(
        case.input("doutput", [1, tokens, n]),
        case.input("token", [1, tokens, k], "second"),
        _indices(case, "first_token_offset", offsets, [len(offsets), 1, 1]),
    )
    case.output(dweight, "dweight", [len(offsets), k, n])
    return case


def _pointwise_values(mode, position):
    if mode in ("LOG", "SQRT", "RSQRT"):
        return lambda rng, dims: np.exp(2 * rng.standard_normal(dims))
    if mode.startswith(("CMP", "LOGICAL")) or position == 2:
        return small_integers
    if (mode, position) in (("DIV", 1), ("RECIPROCAL", 0)):
        return lambda rng, dims: rng.uniform(1, 9, dims) * rng.choice([-1, 1], dims)
    # Half are multiples of 1/2, which meet the bends of RELU, CEIL and FLOOR exactly.
    return lambda rng, dims: np.where(
        rng.random(dims) < 0.5, 3 * normal(rng, dims), small_integers(rng, dims) / 2
    )


def pointwise(style, mode, *dims, values=None, **parameters):
    """The last dims given serve for any further input."""
    dims = [*dims, dims[-1], dims[-1]][: arity(mode)]
    values = values or [_pointwise_values(mode, position) for position in range(len(dims))]
    case = Case(style)
    inputs = map(case.input, "abc", dims, ("first", "second", "first"), values)
    if mode == "GEN_INDEX":
        parameters.setdefault("axis", style.seed % len(dims[0]))
    result = case.graph.pointwise(*inputs, mode=hipdnn.PointwiseMode[mode], **parameters)
    case.output(result, "out", np.broadcast_shapes(*dims))
    return case


def reduction(style, mode, x, y, values=None):
    def factors(rng, dims):
        """Whose product stays in range. About one in three products has a zero."""
        count = math.prod(x) / math.prod(y)
        signs = rng.choice([-1, 1], dims) * (rng.random(dims) > 0.3 / count)
        return signs * np.exp(normal(rng, dims) / count)

    case = Case(style)
    values = factors if values is None and mode.startswith("MUL") else values
    tensor = case.input("x", x, values=values)
    case.output(case.graph.reduction(tensor, mode=hipdnn.ReductionMode[mode]), "y", y)
    return case


def _activations(case, dims, mean):
    return case.input("x", dims, values=lambda rng, dims: mean + normal(rng, dims))


def _parameters(case, dims, *names):
    return {name: case.input(name, dims, "parameter") for name in names}


def _outputs(case, tensors, **dims):
    """The first is of the output type, and the others are of the parameters'."""
    kinds = iter(["out", *["parameter"] * len(dims)])
    for tensor, name in zip(tensors, dims, strict=True):
        if tensor is not None:
            case.output(tensor, name, dims[name], next(kinds))
    return case


def _per_channel(x):
    return [1, x[1], *[1] * (len(x) - 2)]


def _phase(training):
    return hipdnn.NormFwdPhase["TRAINING" if training else "INFERENCE"]


def batchnorm(style, x, optional=True, mean=0.5):
    """`optional` adds the running statistics. For the others, it adds what their nodes may lack."""
    case, c = Case(style), _per_channel(x)
    inputs = _parameters(case, c, "scale", "bias")
    if optional:
        inputs |= _parameters(case, c, "prev_running_mean", "prev_running_variance")
        inputs["momentum"] = case.scalar("momentum", 0.3)
    epsilon = case.scalar("epsilon", 0.01)
    results = case.graph.batchnorm(_activations(case, x, mean), epsilon=epsilon, **inputs)
    return _outputs(case, results, y=x, mean=c, inv_variance=c, next_mean=c, next_variance=c)


def batchnorm_inference(style, x, optional=True, mean=0.5):
    """`optional` makes it the operation that takes a variance."""
    case, c = Case(style), _per_channel(x)
    inputs = _parameters(
        case, c, "mean", "scale", "bias", "variance" if optional else "inv_variance"
    )
    case.values["mean"] = lambda rng, dims: mean + normal(rng, dims)
    inputs["x"] = _activations(case, x, mean)
    if optional:
        epsilon = case.scalar("epsilon", 0.01)
        y = case.graph.batchnorm_inference_variance_ext(**inputs, epsilon=epsilon)
    else:
        y = case.graph.batchnorm_inference(**inputs)
    return _outputs(case, [y], y=x)


def _saved(case, dims, mean):
    """Not those of x, so that an engine must read them."""
    case.values["mean"] = lambda rng, dims: mean + normal(rng, dims)
    return _parameters(case, dims, "mean", "inv_variance")


def batchnorm_backward(style, x, optional=True, mean=0.5):
    case, c = Case(style), _per_channel(x)
    inputs = _parameters(case, c, "scale") | (_saved(case, c, mean) if optional else {})
    dy = case.input("dy", x, "second")
    results = case.graph.batchnorm_backward(dy, _activations(case, x, mean), **inputs)
    return _outputs(case, results, dx=x, dscale=c, dbias=c)


def _row_dims(x, axes, padded=True):
    """Of the scale and of the statistics, when the last `axes` axes are normalized."""
    scale, statistics = list(x[-axes:]), list(x[:-axes])
    return (
        ([1] * len(statistics) + scale, statistics + [1] * axes) if padded else (scale, statistics)
    )


def layernorm(style, x, optional=True, mean=0.5, axes=1):
    """Odd seeds leave the count of axes to a scale of lower rank."""
    case, derived = Case(style), style.seed % 2 and axes < len(x)
    scale, statistics = _row_dims(x, axes)
    results = case.graph.layernorm(
        _activations(case, x, mean),
        **_parameters(case, x[-axes:] if derived else scale, "scale", "bias"),
        epsilon=case.scalar("epsilon", 0.01),
        forward_phase=_phase(optional),
        normalized_dim_count=0 if derived else axes,
    )
    return _outputs(case, results, y=x, mean=statistics, inv_variance=statistics)


def layernorm_backward(style, x, optional=True, mean=0.5, axes=1):
    """Odd seeds leave the 1s out of the scale and statistics. Some give no epsilon."""
    case = Case(style)
    scale, statistics = _row_dims(x, axes, padded=style.seed % 2 == 0 or axes == len(x))
    inputs = _parameters(case, scale, "scale") | (
        _saved(case, statistics, mean) if optional else {}
    )
    if style.seed % 3:
        inputs["epsilon"] = case.scalar("epsilon", 0.01)
    dy, activations = case.input("dy", x, "second"), _activations(case, x, mean)
    results = case.graph.layernorm_backward(dy, activations, **inputs, normalized_dim_count=axes)
    return _outputs(case, results, dx=x, dscale=scale, dbias=scale)


def rmsnorm(style, x, optional=True, mean=0.5, axes=1):
    case, (scale, statistics) = Case(style), _row_dims(x, axes)
    results = case.graph.rmsnorm(
        _activations(case, x, mean),
        **_parameters(case, scale, "scale", *["bias"] * optional),
        epsilon=case.scalar("epsilon", 0.01),
        forward_phase=_phase(optional),
    )
    return _outputs(case, results, y=x, inv_rms=statistics)


def rmsnorm_backward(style, x, optional=True, mean=0.5, axes=1):
    case, (scale, statistics) = Case(style), _row_dims(x, axes)
    results = case.graph.rmsnorm_backward(
        case.input("dy", x, "second"),
        _activations(case, x, mean),
        case.input("scale", scale, "parameter"),
        case.input("inv_rms", statistics, "parameter"),
        compute_dbias=optional,
    )
    return _outputs(case, results, dx=x, dscale=scale, dbias=scale)


def resample(
    style, mode, x, window, *, stride=1, pre=0, post=None, dilation=1, zero_pad=False, index=None,
    values=None,
):  # fmt: skip
    """`index` is the type of max pooling's index, if it has one."""
    post = pre if post is None else post
    window, stride, pre, post, dilation = (
        _each(value, x[2:]) for value in (window, stride, pre, post, dilation)
    )
    y = [*x[:2], *map(_output_size, x[2:], window, stride, pre, post, dilation)]
    case = Case(style)
    pooled, winners = case.graph.resample(
        case.input("x", x, values=values),
        resample_mode=hipdnn.ResampleMode[mode],
        padding_mode=hipdnn.PaddingMode["ZERO_PAD" if zero_pad else "NEG_INF_PAD"],
        window=window,
        stride=stride,
        pre_padding=pre,
        post_padding=post,
        dilation=dilation if max(dilation) > 1 else None,
        generate_index=bool(index),
    )
    case.output(pooled, "y", y)
    if winners is not None:
        case.output(winners, "index", y, index)
    return case


def resample_backward(forward):
    """The gradient of a case from `resample`, with the index that the formula gives."""
    [node], case, index = forward.graph.nodes, Case(forward.style), None
    if node.index is not None:
        winners, *_ = Experiment(forward).expected[node.index.uid]
        index = case.input("index", node.y.dim, node.index.data_type.name, winners)
    names = ("resample_mode", "padding_mode", "window", "stride", "pre_padding", "post_padding")
    settings = {name: getattr(node, name) for name in (*names, "dilation")}
    dx = case.graph.resample_bwd(case.input("dy", node.y.dim), index=index, **settings)
    case.output(dx, "dx", node.x.dim)
    return case


def quantize(style, x, block, axis, y_type, scale_type, values=None):
    def uneven(rng, dims):
        """Blocks of many magnitudes, and some of zeros."""
        factors = np.exp2(rng.integers(-6, 7, scale)) * (rng.random(scale) > 0.1)
        return normal(rng, dims) * np.repeat(factors, block, along)

    case, along = Case(style), len(x) - 1 if axis is None else axis
    scale = [size // block if each == along else size for each, size in enumerate(x)]
    tensor = case.input("x", x, values=uneven if values is None else values)
    y, scales = case.graph.block_scale_quantize(tensor, block_size=block, axis=axis)
    case.output(y, "y", x, y_type)
    case.output(scales, "scale", scale, scale_type)
    return case


def add_dequantize(case, name, x, blocks, x_type, scale_type, negative=False):
    """Adds a dequantization to the case, and gives its virtual result."""

    def codes(rng, dims):
        most = largest_of(TYPES[x_type])
        return rng.uniform(-most, most, dims) * rng.choice([1, 0.3, 0.02], dims)

    def scales(rng, dims):
        if negative or is_integer(TYPES[scale_type]):
            return rng.integers(1, 5, dims)
        return np.exp2(rng.integers(-9, -2, dims)) * (
            scale_type == "FP8_E8M0" or positive(rng, dims)
        )

    sizes = [1] * (len(x) - len(blocks)) + list(blocks)
    scale = [-(-size // block) for size, block in zip(x, sizes, strict=True)]
    y = case.graph.block_scale_dequantize(
        case.input(name, x, x_type, codes),
        case.input(f"{name}_scale", scale, scale_type, scales),
        block_size=list(blocks),
        is_negative_scale=negative,
    )
    return y.set_data_type(hipdnn.DataType[case.style.dtype])


def dequantize(style, x, *arguments):
    """Its result must stay virtual, so a copy follows."""
    case = Case(style)
    y = add_dequantize(case, "x", x, *arguments)
    case.output(case.graph.pointwise(y, mode=hipdnn.PointwiseMode.IDENTITY), "y", x)
    return case


def after_sum(case, *, stored, operand=None):
    """Makes the x of the case's one node a sum, in x's type. It is an output if `stored`."""
    [node], summed = case.graph.nodes, Case(case.style)
    x, residual = node.x, summed.input("residual", operand or node.x.dim)
    node.x = summed.graph.pointwise(x, residual, mode=hipdnn.PointwiseMode.ADD)
    summed.output(node.x, "sum", x.dim, "first").set_output(stored)
    summed.graph.nodes.append(node)
    summed.values = case.values
    return summed


def then(case, mode, *, operand=None, virtual_type="FLOAT", **parameters):
    """Feeds the last node's first output, now virtual, to a pointwise node."""
    node, name = case.graph.nodes[-1], str(len(case.graph.nodes))
    last = next(tensor for field, tensor in node.ports(Role.OUTPUT))
    out_type = last.data_type.name
    last.set_output(False).set_data_type(hipdnn.DataType[virtual_type])
    operands = [] if operand is None else [case.input(f"operand{name}", operand)]
    result = case.graph.pointwise(last, *operands, mode=hipdnn.PointwiseMode[mode], **parameters)
    case.output(result, f"out{name}", last.dim, out_type)
    return case


def view(style, call, x, *arguments, dims):
    """`call` is a method that takes one tensor, or else a list of them."""
    case = Case(style)
    source = case.input("x", x)
    inputs = [source, source] if call == "concatenate" else source
    case.output(getattr(case.graph, call)(inputs, *arguments), "y", dims)
    return case


def softmax(style, x, axis=-1, values=None):
    case = Case(style)
    case.output(case.graph.softmax(case.input("x", x, values=values), axis), "y", x)
    return case


def gather(style, x, index, axis=0, index_type="INT32"):
    """Some indices are out of range, on either side."""
    case, axis = Case(style), axis % len(x)
    entries = case.input(
        "index", index, index_type, lambda rng, dims: rng.integers(-2, x[axis] + 2, dims)
    )
    y = case.graph.gather(case.input("x", x), entries, axis - len(x))
    case.output(y, "y", [*x[:axis], *index, *x[axis + 1 :]])
    return case


def rotary(style, x, table, **fields):
    case = Case(style)
    tables = (case.input(name, table, "second") for name in ("cos", "sin"))
    case.output(case.graph.rotary(case.input("x", x), *tables, **fields), "y", x)
    return case


def groupnorm(style, x, groups, terms=("scale", "bias"), with_statistics=False, values=None):
    case = Case(style)
    channels = [x[1]] if style.seed % 2 else [1, x[1], *[1] * len(x[2:])]
    fields = {name: case.input(name, channels, "parameter") for name in terms}
    for name in ("mean", "inv_variance") if with_statistics else ():
        fields[name] = case.output(hipdnn.Tensor(), name, [x[0], groups], "parameter")
    epsilon, source = case.scalar("epsilon", 1e-3), case.input("x", x, values=values)
    case.output(case.graph.groupnorm(source, groups=groups, epsilon=epsilon, **fields), "y", x)
    return case


def adaptive_pool(style, mode, x, size, values=None):
    case = Case(style)
    source = case.input("x", x, values=values)
    y = case.graph.adaptive_pool(source, size, mode=hipdnn.ResampleMode[mode])
    case.output(y, "y", [*x[:2], *size])
    return case
