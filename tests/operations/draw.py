"""Random cases. A seed fixes an operation's types, layouts and options, which choose its kernels,
and then draws a few sizes."""

import math
import zlib

import numpy as np

from operations import nodes
from operations.case import Style, small_integers
from operations.pointwise import arity

FLOATS = ("HALF", "BFLOAT16", "FLOAT", "DOUBLE")
FP8 = ("FP8_E4M3", "FP8_E5M2", "FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ")
QUANTIZED = ("FP4_E2M1", "FP8_E4M3", "FP6_E2M3", "INT4", "FP6_E3M2", *FP8[1:], "INT8")
SCALE_TYPES = ("FP8_E8M0", "FLOAT", "HALF", "BFLOAT16")
POOLINGS = ("MAXPOOL", "AVGPOOL_EXCLUDE_PADDING", "MAXPOOL", "AVGPOOL_INCLUDE_PADDING", "MAXPOOL")
REDUCTIONS = ("ADD", "MAX", "NORM2", "MUL_NO_ZEROS", "AVG", "MIN", "AMAX", "NORM1", "MUL")

# Around the sizes of vectors, waves and tiles.
SIZES = (1, 2, 3, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 96, 127, 128, 129, 200, 257, 1025)
CASES_PER_SEED = 3


class Draw:
    def __init__(self, name, seed):
        self.seed, self.rng = seed, np.random.default_rng([seed, zlib.crc32(name.encode())])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def turn(self, options):
        """The first seeds cover the options between them."""
        return options[self.seed % len(options)]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def integers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def size(self, most=SIZES[-1]):
        return self.pick([size for size in SIZES if size <= most])

    def dims(self, rank, volume, least=1):
        """Of at most about that volume."""
        dims = []
        for left in reversed(range(rank)):
            dims.append(max(self.size(max(volume / math.prod(dims) / 2**left, 2)), least))
        return self.rng.permutation(dims).tolist()

    def style(self, layouts=("packed", "channels_last")):
        dtype, mixed = self.turn(FLOATS), {}
        for name in ("second_type", "out_type", "parameter_type"):
            if self.chance(0.2) and dtype != "DOUBLE":
                mixed[name] = self.pick(FLOATS[:3])
        return Style(
            dtype,
            layout=self.pick([*layouts, *layouts, "permuted", "any", "any"]),
            shifted=self.chance(0.25),
            scalars=self.pick(["constant", "runtime", "device"]),
            seed=self.seed,
            **mixed,
        )


def convolution(call, seed):
    draw = Draw(call, seed)
    style, rank, flip = draw.style(), draw.pick([2, 2, 2, 1, 3]), draw.chance(0.3)
    grouping = draw.pick(["none", "none", "groups", "depthwise"])
    for _ in range(CASES_PER_SEED):
        groups = {"none": 1, "groups": draw.pick([2, 3]), "depthwise": draw.size(33)}[grouping]
        c, k = (
            (1, draw.pick([1, 1, 2])) if grouping == "depthwise" else (draw.size(65), draw.size(65))
        )
        taps = draw.integers(1, (7, 4, 3)[rank - 1], rank)
        stride, dilation = (draw.integers(1, draw.pick([1, 3]), rank) for _ in range(2))
        pre, post = (draw.integers(0, draw.pick([0, 1, 4]), rank) for _ in range(2))
        extra = draw.integers(0, (70, 12, 4)[rank - 1], rank)
        axes = zip(taps, dilation, pre, post, extra, strict=True)
        sizes = [max(d * (r - 1) + 1 - p - q, 1) + more for r, d, p, q, more in axes]
        yield nodes.convolution(
            call, style, [draw.size(3), groups * c, *sizes], groups * k, taps,
            groups=groups, stride=stride, dilation=dilation, pre=pre, post=post, flip=flip,
        )  # fmt: skip


def matmul(seed):
    draw = Draw("matmul", seed)
    style, rank = draw.style(("packed", "transposed")), draw.pick([0, 1, 1, 2, 3])
    for _ in range(CASES_PER_SEED):
        pairs = [draw.pick([(1, 1), (2, 2), (1, 3), (2, 1), (2, 4), (6, 2)]) for _ in range(rank)]
        batch_a, batch_b = ([pair[side] for pair in pairs] for side in (0, 1))
        most = (257, 129, 65, 33)[rank]
        yield nodes.matmul(style, *(draw.size(most) for _ in "mnk"), batch_a, batch_b)


def _offsets(draw, groups, rows):
    """Some groups are empty, and sometimes no group owns the first rows."""
    offsets = sorted(draw.pick([0, rows, *draw.integers(0, rows, 6)]) for _ in range(groups))
    return offsets if draw.chance(0.3) else [0, *offsets[1:]]


def moe(seed):
    draw = Draw("moe", seed)
    style, mode = draw.style(("packed", "transposed")), draw.turn(["GATHER", "SCATTER", "NONE"])
    for _ in range(CASES_PER_SEED):
        experts, rows = draw.size(7), draw.size(257)
        tokens, routing = rows, {}
        if mode == "GATHER":
            tokens = draw.size(129)
            routing = {"index": draw.integers(0, tokens - 1, rows)}
        elif mode == "SCATTER":
            top_k = draw.size(min(experts, 3))
            tokens = rows = -(-rows // top_k) * top_k
            index, ks = divmod(draw.rng.permutation(rows), top_k)
            routing = {"index": index, "ks": ks, "top_k": top_k}
        offsets = _offsets(draw, experts * draw.pick([1, 1, 2]), rows)
        yield nodes.moe(style, tokens, experts, draw.size(129), draw.size(129), offsets, **routing)


def moe_backward(seed):
    draw = Draw("moe_backward", seed)
    style = draw.style(("packed", "transposed"))
    for _ in range(CASES_PER_SEED):
        tokens = draw.size(257)
        offsets = _offsets(draw, draw.size(7), tokens)
        yield nodes.moe_backward(style, tokens, draw.size(129), draw.size(129), offsets)


def pointwise(mode, seed):
    draw = Draw(mode, seed)
    style, rank, parameters = draw.style(), draw.pick([1, 2, 3, 4, 4, 5, 8]), {}
    options = {
        "RELU": {"relu_lower_clip": -0.5, "relu_upper_clip": 1.5, "relu_lower_clip_slope": 0.1},
        "ELU": {"elu_alpha": 0.7},
        "SWISH": {"swish_beta": 1.7},
        "SOFTPLUS": {"softplus_beta": 2.5},
    }
    for name, value in options.get(mode.partition("_")[0], {}).items():
        if draw.chance(0.6):
            parameters[name] = value
    if mode.startswith(("CMP", "LOGICAL")) and draw.chance(0.5):
        style = style.but(out_type="BOOLEAN")
    stretched = [draw.rng.random(rank) < draw.pick([0, 0, 0.5]) for _ in range(arity(mode))]
    dropped = [draw.pick([0, 0, rank // 2]) for _ in stretched]
    for _ in range(CASES_PER_SEED):
        dims = draw.dims(rank, 6000)
        each = [np.where(x, 1, dims)[n:].tolist() for x, n in zip(stretched, dropped, strict=True)]
        yield nodes.pointwise(style, mode, *each, **parameters)


def reduction(seed):
    draw = Draw("reduction", seed)
    style, mode, rank = draw.style(), draw.turn(REDUCTIONS), draw.pick([1, 2, 2, 3, 4, 4, 5, 8])
    reduced, surely = draw.rng.random(rank) < 0.4, draw.rng.integers(rank)
    reduced[surely] = True
    for _ in range(CASES_PER_SEED):
        x = draw.dims(rank, 30000)
        x[surely] = max(x[surely], 2)
        yield nodes.reduction(style, mode, x, np.where(reduced, 1, x).tolist())


def norm(name, seed):
    draw = Draw(name, seed)
    style, rank, optional = draw.style(), draw.pick([2, 3, 4, 4, 5]), seed % 3 != 1
    options = {}
    if not name.startswith("batchnorm"):
        options["axes"] = draw.pick([1, 1, *range(1, rank + name.startswith("layernorm"))])
    for _ in range(CASES_PER_SEED):
        x = draw.dims(rank, 20000)
        if not options and math.prod(x) == x[1]:
            x[0] = 2  # a channel needs more than one value
        yield getattr(nodes, name)(style, x, optional, **options)


def resample(seed, backward=False, most_dilation=1):
    draw = Draw("resample", seed)
    style, mode, rank = draw.style(), draw.turn(POOLINGS), draw.pick([2, 2, 1, 3])
    zero_pad = draw.chance(0.4)
    index = "INT32" if mode == "MAXPOOL" and (backward or draw.chance(0.7)) else None
    for _ in range(CASES_PER_SEED):
        window, stride = draw.integers(1, 4, rank), draw.integers(1, 3, rank)
        dilation = draw.integers(1, most_dilation, rank)
        extents = [d * (r - 1) + 1 for d, r in zip(dilation, window, strict=True)]
        pre, post = ([draw.pick(range(size)) for size in extents] for _ in range(2))
        extra = draw.integers(0, (70, 14, 5)[rank - 1], rank)
        axes = zip(extents, pre, post, extra, strict=True)
        x = [draw.size(3), draw.size(33), *(max(r - p - q, 1) + more for r, p, q, more in axes)]
        case = nodes.resample(
            style, mode, x, window, stride=stride, pre=pre, post=post, zero_pad=zero_pad,
            dilation=dilation, index=index, values=draw.pick([None, small_integers]),
        )  # fmt: skip
        yield nodes.resample_backward(case) if backward else case


def quantize(seed):
    draw = Draw("quantize", seed)
    style, rank = draw.style().but(dtype=draw.pick(FLOATS[:3])), draw.pick([1, 2, 2, 3, 4])
    axis, block = draw.pick([None, *range(rank)]), draw.pick([32, 32, 16, 1, 3, 128])
    for _ in range(CASES_PER_SEED):
        x = draw.dims(rank, 8000 // block)
        x[-1 if axis is None else axis] *= block
        yield nodes.quantize(style, x, block, axis, draw.turn(QUANTIZED), draw.turn(SCALE_TYPES))


def dequantize(seed):
    draw = Draw("dequantize", seed)
    style, rank = draw.style().but(dtype=draw.pick(FLOATS[:3])), draw.pick([1, 2, 2, 3, 4])
    blocks = [draw.pick([32, 16, 1, 3]) for _ in range(draw.pick([1, min(rank, 2), rank]))]
    types, negative = (draw.turn(QUANTIZED), draw.turn(SCALE_TYPES)), seed % 5 == 1
    for _ in range(CASES_PER_SEED):
        yield nodes.dequantize(style, draw.dims(rank, 8000), blocks, *types, negative)
