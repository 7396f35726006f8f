"""All of attention as dense NumPy formulas.

With `EXACT` arithmetic this is the float64 reference. With `plain(type)` it is what a plain
implementation in that precision gives: float32 sums, and operands rounded before each product.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import ml_dtypes
import numpy as np

BLOCK_MASK_TILE = 128


@dataclass
class Problem:
    """Dense inputs, with dims [B, H, S, D]. Rows past a length may hold anything."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    scale: float | None = None
    softcap: float | None = None
    bias: np.ndarray | None = None  # additive, or bool where True keeps
    alibi: bool = False
    slopes: np.ndarray | None = None  # in place of ALiBi's standard ones
    sink: np.ndarray | None = None  # [1, H, 1, 1]
    left: int | None = None
    right: int | None = None
    bottom_right: bool = False
    lengths_q: np.ndarray | None = None
    lengths_kv: np.ndarray | None = None
    block_mask: np.ndarray | None = None  # uint8, a bit for each tile
    dropout_mask: np.ndarray | None = None
    dropout_scale: float = 1.0
    dropout_scale_inv: float | None = None
    scales: dict = field(default_factory=dict)  # FP8's, by name: descale_q, scale_o...
    # Backward only.
    o: np.ndarray | None = None
    stats: np.ndarray | None = None
    do: np.ndarray | None = None
    dstats: np.ndarray | None = None

    @property
    def score_shape(self):
        return (*self.q.shape[:3], self.k.shape[2])

    def factor(self, *names):
        return float(np.prod([self.scales.get(name, 1.0) for name in names]))

    @property
    def score_scale(self):
        scale = self.q.shape[3] ** -0.5 if self.scale is None else self.scale
        return scale * self.factor("descale_q", "descale_k")


class Result(NamedTuple):
    value: np.ndarray
    # The size of the terms that were summed. Where they cancel, it sets the rounding error.
    term_size: float


def round_to(array, dtype):
    """Rounds to nearest. FP8 saturates."""
    if np.dtype(dtype).itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        array = np.clip(array, -largest, largest)
    return array.astype(dtype)


class Arithmetic(NamedTuple):
    sums: type
    operands: type

    def operand(self, array):
        return round_to(array, self.operands).astype(self.sums, copy=False)


EXACT = Arithmetic(np.float64, np.float64)


def plain(dtype):
    return Arithmetic(np.float32, dtype)


def alibi_slopes(heads):
    n = 1 << heads.bit_length() - 1
    h = np.arange(heads)
    return 2.0 ** np.where(h < n, -8 * (h + 1) / n, -4 * (2 * (h - n) + 1) / n)


def clamped_lengths(lengths, array):
    """[B, 1, 1, 1]"""
    batch, _, longest, _ = array.shape
    lengths = np.full(batch, longest) if lengths is None else np.clip(lengths, 0, longest)
    return lengths.reshape(batch, 1, 1, 1)


def live_rows(lengths, array):
    """[B, 1, S, 1]: the rows of an array that are not padding."""
    return np.arange(array.shape[2])[:, None] < clamped_lengths(lengths, array)


def distance_from_diagonal(p):
    i, j = np.ogrid[: p.q.shape[2], : p.k.shape[2]]
    if not p.bottom_right:
        return j - i
    return j - i - (clamped_lengths(p.lengths_kv, p.k) - clamped_lengths(p.lengths_q, p.q))


def visible(p):
    """Which keys each query sees. It broadcasts to [B, H, Sq, Skv]."""
    keep = live_rows(p.lengths_q, p.q) & live_rows(p.lengths_kv, p.k).swapaxes(2, 3)
    if p.left not in (None, -1):
        keep = keep & (distance_from_diagonal(p) >= -p.left)
    if p.right not in (None, -1):
        keep = keep & (distance_from_diagonal(p) <= p.right)
    if p.bias is not None and p.bias.dtype == bool:
        keep = keep & p.bias
    if p.block_mask is not None:
        tiles = np.unpackbits(p.block_mask, axis=3, bitorder="little").astype(bool)
        i, j = np.ogrid[: p.q.shape[2], : p.k.shape[2]]
        keep = keep & tiles[:, :, i // BLOCK_MASK_TILE, j // BLOCK_MASK_TILE]
    return keep


def _rows(array, lengths, heads, sums):
    """An input with zeros for padding, and one head for each query head."""
    array = np.where(live_rows(lengths, array), array.astype(sums), sums(0))
    return np.repeat(array, heads // array.shape[1], axis=1)


def _operands(p, sums):
    pairs = (p.q, p.lengths_q), (p.k, p.lengths_kv), (p.v, p.lengths_kv)
    return [_rows(array, lengths, p.q.shape[1], sums) for array, lengths in pairs]


def _scores(p, q, k):
    """The masked scores, and the soft cap's derivative."""
    sums = q.dtype.type
    scores, slope = q @ k.mT * sums(p.score_scale), sums(1)
    if p.softcap:
        capped = np.tanh(scores / sums(p.softcap))
        scores, slope = capped * sums(p.softcap), 1 - capped * capped
    if p.bias is not None and p.bias.dtype != bool:
        scores = np.where(p.bias == -np.inf, sums(-np.inf), scores + p.bias.astype(sums))
    if p.alibi or p.slopes is not None:
        slopes = alibi_slopes(q.shape[1]).reshape(-1, 1, 1) if p.slopes is None else p.slopes
        scores -= (slopes * abs(distance_from_diagonal(p))).astype(sums)
    return np.where(visible(p), scores, sums(-np.inf)), slope


def _exp_from(values, origin):
    """exp(values - origin), and 0 where the origin is -inf."""
    return np.exp(values - np.where(origin == -np.inf, np.inf, origin))


def _sink(p, sums):
    if p.sink is None:
        return sums(-np.inf)
    return np.where(live_rows(p.lengths_q, p.q), p.sink.astype(sums), sums(-np.inf))


def _softmax_parts(p, scores):
    """Each row's largest logit, its exponentials relative to that, and their sum."""
    sink = _sink(p, scores.dtype.type)
    peak = np.maximum(scores.max(3, keepdims=True), sink)
    weights = _exp_from(scores, peak)
    return peak, weights, weights.sum(3, keepdims=True) + _exp_from(sink, peak)


def _largest(array):
    return float(np.abs(array).max(initial=0))


def _score_size(stats):
    return 1 + _largest(stats[abs(stats) < 1e30])


def _exp_gain(stats):
    """Rounding a score once moves its weight by the score's size times half an epsilon. That is
    in the units of compare.sum_epsilon, which is four epsilons."""
    return 1 + _score_size(stats) / 8


def _sum_to(array, shape):
    """Sums over the axes along which `shape` broadcasts."""
    full = (1,) * (4 - len(shape)) + tuple(shape)
    axes = tuple(axis for axis in range(4) if full[axis] == 1)
    return array.sum(axes).reshape(shape)


def _sum_groups(array, heads):
    batch, _, rows, columns = array.shape
    return array.reshape(batch, heads, -1, rows, columns).sum(2)


def forward(p, arithmetic=EXACT):
    sums = arithmetic.sums
    q, k, v = _operands(p, sums)
    scores, _ = _scores(p, q, k)
    peak, weights, total = _softmax_parts(p, scores)
    divisor = np.where(total == 0, 1, total)
    stats = peak + np.log(divisor)
    amax_s = (weights.max(3, keepdims=True) / divisor).max()

    if p.dropout_mask is not None:
        weights *= p.dropout_mask.astype(sums)
    weights = arithmetic.operand(weights * sums(p.factor("scale_s")))
    gain = p.dropout_scale * p.factor("descale_s", "descale_v")
    o = weights @ v * sums(gain) / divisor

    score_size = _score_size(peak)
    o_size = _largest(v) * gain * p.factor("scale_s") * _exp_gain(peak)
    return {
        "o": Result(o * sums(p.factor("scale_o")), o_size * p.factor("scale_o")),
        "stats": Result(stats, score_size),
        "max": Result(peak, score_size),
        "sum_exp": Result(total, _largest(total) * score_size),
        "amax_s": Result(amax_s.reshape(1, 1, 1, 1), float(amax_s) * score_size),
        "amax_o": Result(abs(o).max().reshape(1, 1, 1, 1), o_size),
    }


def backward(p, arithmetic=EXACT):
    """The gradients, from the o and stats given. Large stats are too coarse to give the weights."""
    sums, heads = arithmetic.sums, p.q.shape[1]
    q, k, v = _operands(p, sums)
    o, do = (_rows(array, p.lengths_q, heads, sums) for array in (p.o, p.do))
    stats = np.where(live_rows(p.lengths_q, q), p.stats.astype(sums), sums(-np.inf))
    dstats = 0 if p.dstats is None else _rows(p.dstats, p.lengths_q, heads, sums)
    s = p.dropout_scale
    r = 1 / s if p.dropout_scale_inv is None else p.dropout_scale_inv
    kept = sums(s) if p.dropout_mask is None else p.dropout_mask.astype(sums) * sums(s)

    scores, cap_slope = _scores(p, q, k)
    peak, _, total = _softmax_parts(p, scores)
    is_coarse = np.isfinite(stats) & (abs(stats) > 256)
    origin, divisor = np.where(is_coarse, peak, stats), np.where(is_coarse, total, 1)
    probabilities = _exp_from(scores, origin) / divisor
    delta = (do * o).sum(3, keepdims=True) * sums(s * r) - dstats
    d_probabilities = do @ v.mT * kept
    d_scores = probabilities * (d_probabilities - delta)
    d_products = arithmetic.operand(d_scores * cap_slope)
    scale = sums(p.score_scale)

    dq = d_products @ k * scale
    dk = _sum_groups(d_products.mT @ q, k_heads := p.k.shape[1]) * scale
    dv = _sum_groups(arithmetic.operand(probabilities * kept).mT @ do, p.v.shape[1])

    # Errors in a sum of weighted terms grow as the root of the sum of the squared weights.
    squares = probabilities * probabilities
    term = (_largest(d_probabilities) + _largest(delta)) * _exp_gain(stats)
    column = _largest(_sum_groups(squares.sum(2, keepdims=True), k_heads)) ** 0.5
    results = {
        "dq": Result(dq, term * abs(scale) * _largest(k)),
        "dk": Result(dk, term * abs(scale) * _largest(q) * column),
        "dv": Result(dv, _largest(do) * s * column * _exp_gain(stats)),
    }
    if p.bias is not None and p.bias.dtype != bool:
        dbias = _sum_to(arithmetic.operand(d_scores), p.bias.shape)
        results["dbias"] = Result(dbias, term * _largest(_sum_to(squares, p.bias.shape)) ** 0.5)
    if p.sink is not None:
        share = _exp_from(_sink(p, sums), origin) / divisor
        size = term * _largest(_sum_to(share * share, p.sink.shape)) ** 0.5
        results["dsink"] = Result(_sum_to(-share * delta, p.sink.shape), size)
    return results
