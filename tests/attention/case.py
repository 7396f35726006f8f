"""What a test asks of an engine, and random inputs for it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from buffers import TYPES, BriefRepr

from attention import philox, reference
from attention.storage import BHSD, Layout


@dataclass(frozen=True, eq=False, repr=False)
class Case(BriefRepr):
    dtype: str = "BFLOAT16"
    backward: bool = False
    batch: int = 2
    heads: tuple = (2, 2, 2)  # of Q, K and V
    seq: tuple = (33, 47)  # queries and keys
    dim: tuple = (64, 64)  # of Q and K, and of V

    scale: float | None = None
    # Where the scale, seed and other scalars come from: "value" (an attribute, for the scale),
    # "device" (a tensor), "constant" (stored in the graph) or "runtime" (a host pointer).
    scalars: str = "value"
    softcap: float | None = None
    alibi: bool = False
    slopes: str | None = None  # ALiBi with slopes of its own, spelled as the bias: "bh11"
    sink: bool = False

    causal: bool = False
    left: int | None = None
    right: int | None = None
    bottom_right: bool = False
    block_mask: bool = False

    lengths_q: tuple | None = None
    lengths_kv: tuple | None = None
    # "padded"; "packed" by cu_seqlens; "ragged" by offsets alone; "ragged with lengths".
    batching: str = "padded"
    hints: tuple | None = None  # max_seqlen_q and max_seqlen_kv, by default `seq`
    page_size: tuple = (None, None)  # of K and V

    bias: str | None = None  # a letter for each axis that it has in full, else 1: "b1qk", "k"
    bias_type: str | None = None  # by default the inputs' type
    dropout: float | None = None
    dropout_seed: tuple = (0x1234_5678_9ABC_DEF1, 2**32 + 5)  # seed and offset
    dropout_mask: str | None = None  # spelled as the bias
    dropout_mask_type: str = "UINT8"
    dropout_scales: tuple = (None, None)  # dropout_scale and dropout_scale_inv
    fp8_scales: bool = False

    # Optional tensors: stats, max, sum_exp, rng_dump, amax_s, amax_o; dstats, dbias, dsink.
    extras: tuple = ()
    out_type: str | None = None  # of O and the gradients, by default the inputs' type
    stats_type: str | None = None
    stats_rank: int = 4
    deterministic: bool = False
    knobs: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)  # more of them, by the name of the setter

    layout: Layout = BHSD  # of Q, K, V, O and their gradients
    layouts: dict = field(default_factory=dict)  # exceptions to that, and for other tensors
    far: bool = False  # the outermost axis of those spans more than 2^31 elements
    wild: bool = False  # page ids and the two ends of cu_seqlens are out of range

    edit: Callable | None = None  # changes the random inputs in place
    seed: int = 0

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def work(self):
        """The multiplications of a forward pass, with tiles of 64 counted in full."""
        rows, columns, depth = (-(-size // 64) * 64 for size in (*self.seq, sum(self.dim)))
        return self.batch * self.heads[0] * rows * columns * depth

    @property
    def paged(self):
        return any(self.page_size)

    def layout_of(self, role):
        rows = role in ("q", "k", "v", "o", "do", "dq", "dk", "dv")
        return self.layouts.get(role, self.layout if rows else BHSD)

    def shape_of(self, role):
        (hq, hk, hv), (sq, skv), (dqk, dv) = self.heads, self.seq, self.dim
        shapes = {"q": (hq, sq, dqk), "k": (hk, skv, dqk), "v": (hv, skv, dv), "o": (hq, sq, dv)}
        return (self.batch, *shapes[role.removeprefix("d")])

    def score_shape(self, letters="bhqk"):
        sizes = dict(zip("bhqk1", (self.batch, self.heads[0], *self.seq, 1), strict=True))
        return tuple(sizes[letter] for letter in letters)

    def type_of(self, role):
        wide = "DOUBLE" if self.dtype == "DOUBLE" else "FLOAT"
        if role in ("q", "k", "v"):
            return TYPES[self.dtype]
        names = {
            **dict.fromkeys(("o", "do", "dq", "dk", "dv"), self.out_type or self.dtype),
            "bias": self.bias_type or self.dtype,
            "dbias": self.bias_type or self.dtype,
            "stats": self.stats_type or wide,
            "dstats": wide,
            "dropout_mask": self.dropout_mask_type,
        }
        return TYPES[names.get(role, "FLOAT")]


# Exact in float32. No product of some of them is 1, so none can be left out unseen.
FP8_SCALES = {
    "descale_q": 0.75,
    "descale_k": 1.25,
    "descale_v": 1.5,
    "descale_s": 1 / 32,
    "scale_s": 56.0,
    "scale_o": 0.625,
}


def as_float32(value):
    return None if value is None else float(np.float32(value))


def draw_problem(case):
    """Random inputs. A backward problem's o and stats are the exact ones, rounded."""
    rng = np.random.default_rng(case.seed)

    def normal(role, shape):
        values = rng.standard_normal(shape, np.float32)
        if case.type_of(role) == np.float64:
            values = values * np.float64(1.1)  # to fill the mantissa
        return values.astype(case.type_of(role))

    def lengths(values):
        return None if values is None else np.array(values)

    p = reference.Problem(
        *(normal(role, case.shape_of(role)) for role in "qkv"),
        scale=as_float32(case.scale),
        softcap=as_float32(case.softcap),
        alibi=case.alibi,
        left=case.left,
        right=0 if case.causal else case.right,
        bottom_right=case.bottom_right,
        lengths_q=lengths(case.lengths_q),
        lengths_kv=lengths(case.lengths_kv),
        scales=dict(FP8_SCALES) if case.fp8_scales else {},
    )
    if case.bias:
        shape = case.score_shape(case.bias)
        p.bias = rng.random(shape) < 0.7 if case.bias_type == "BOOLEAN" else normal("bias", shape)
    if case.slopes:
        p.slopes = abs(normal("alibi_slopes", case.score_shape(case.slopes))) / 8
    if case.sink:
        p.sink = 2 * normal("sink", case.score_shape("1h11"))
    if case.block_mask:
        rows, columns = (-(-size // reference.BLOCK_MASK_TILE) for size in case.seq)
        shape = (*case.score_shape("bh"), rows, -(-columns // 8))
        p.block_mask = rng.integers(0, 256, shape, np.uint8)
    _draw_dropout(case, p, rng)
    if case.backward:
        # Whatever its type, a tensor core takes dO in the inputs' precision.
        p.do = normal("q", case.shape_of("do")).astype(case.type_of("do"))
        if "dstats" in case.extras:
            p.dstats = normal("dstats", case.score_shape("bhq1"))
    if case.edit:
        case.edit(p)
    return p


def _draw_dropout(case, p, rng):
    probability = as_float32(case.dropout or 0)
    scale, p.dropout_scale_inv = map(as_float32, case.dropout_scales)
    p.dropout_scale = 1 / (1 - probability) if scale is None else scale
    if case.dropout_mask:
        mask = rng.random(case.score_shape(case.dropout_mask)) < 0.7
        if case.dropout_mask_type not in ("UINT8", "BOOLEAN"):
            mask = mask * rng.choice([0.5, 1.0], mask.shape)  # it is a multiplier
        p.dropout_mask = mask.astype(case.type_of("dropout_mask"))
    elif probability:
        p.dropout_mask = philox.dropout_mask(case.score_shape(), probability, *case.dropout_seed)


def add_forward_results(case, p):
    results = reference.forward(p)
    p.o, p.stats = (results[role].value.astype(case.type_of(role)) for role in ("o", "stats"))
